import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { betaZodTool } from "@anthropic-ai/sdk/helpers/beta/zod";
import { z } from "zod";
import { content, local, OutcomeUnknownError, Worker } from "../src/index.js";
import {
  defer,
  gatedWorker,
  PNG,
  serving,
  startClient,
  startRelay,
  startServer,
  startWorker,
  temporaryFolder,
  textsOf,
  turnOf,
  until,
} from "./support.js";

test("a zod schema is listed, and gives defaults, transforms and refinements", async (t) => {
  const inputSchema = z.object({
    city: z
      .string()
      .describe("Where")
      .transform((city) => city.toUpperCase()),
    days: z
      .int()
      .refine((days) => days % 2 === 1, "must be odd")
      .default(3),
  });
  const worker = new Worker().read({
    name: "forecast",
    inputSchema,
    extra: { defer_loading: true },
    run: ({ city, days }) => `${city} ${days.toFixed()}`,
  });
  const fan = await serving(t, worker);
  const [listed] = await fan.tools<{ input_schema: { required: string[] }; defer_loading: true }>();
  assert.deepEqual([listed?.input_schema.required, listed?.defer_loading], [["city"], true]);

  const inputs = [{ city: "Oslo" }, { city: "Oslo", days: 2 }, { city: 5 }];
  const turn = await fan.execute(
    turnOf(...inputs.map((input) => ["forecast", input] as [string, unknown])),
  );
  assert.deepEqual(textsOf(turn).slice(0, 2), [
    "OSLO 3",
    "Not executed: the input is invalid. days: must be odd",
  ]);
  assert.equal(turn.results[2]?.outcome, "invalid_input");
});

test("zod's string formats register, and are enforced", async (t) => {
  const samples: [z.ZodType, string][] = [
    [z.email(), "a@example.com"],
    [z.hostname(), "example.com"],
    [z.iso.duration(), "P1D"],
    [z.iso.datetime(), "2020-02-29T10:00:00Z"],
    [z.uuid(), "123e4567-e89b-42d3-a456-426614174000"],
    [z.emoji(), "🦀"],
    [z.base64(), "aGk="],
    [z.string().regex(/^(.)\1$/), "aa"],
  ];
  const worker = new Worker();
  samples.forEach(([value], n) => {
    worker.read({ name: `t${n}`, inputSchema: z.object({ value }), run: () => "ok" });
  });
  const fan = await serving(t, worker);
  for (const [n, [, value]] of samples.entries()) {
    const turn = await fan.execute(turnOf([`t${n}`, { value }], [`t${n}`, { value: "? !" }]));
    assert.equal(turn.results[0]?.text, "ok", value);
    assert.match(turn.results[1]?.text ?? "", /^Not executed/, value);
  }
});

test("a betaZodTool is served as it is", async (t) => {
  const tool = betaZodTool({
    name: "draw",
    description: "Draws.",
    inputSchema: z.object({ title: z.string() }),
    strict: true,
    run: ({ title }, context) => [
      { type: "text", text: `${title} for ${context?.toolUse.id}` },
      { type: "image", source: { type: "base64", media_type: "image/png", data: PNG } },
    ],
  });
  const fan = await serving(t, new Worker().read(tool));
  const [listed] = await fan.tools<{ description: string; strict: boolean }>();
  assert.deepEqual([listed?.description, listed?.strict], ["Draws.", true]);
  const [result] = (await fan.execute(turnOf(["draw", { title: "Cat" }]))).results;
  assert.deepEqual([result?.text, result?.content[1]?.type], ["Cat for a", "image"]);
});

test("whatever a tool returns or throws becomes its own result", async (t) => {
  const circle: unknown[] = [];
  circle.push(circle);
  const tools: Record<string, () => unknown> = {
    nothing: () => undefined,
    json: () => [1, { big: 2n ** 64n }],
    half: () => "cut \ud83e",
    image: () => Buffer.from(PNG, "base64"),
    block: () => content({ type: "tool_reference", tool_name: "json" }),
    circle: () => circle,
    // eslint-disable-next-line @typescript-eslint/prefer-promise-reject-errors
    rejects: () => Promise.reject({ status: 503 }),
    unsure: () => Promise.reject(new OutcomeUnknownError("the bank hung up")),
  };
  const worker = new Worker({ log: () => undefined });
  for (const [name, run] of Object.entries(tools)) worker.write({ name, run });
  const fan = await serving(t, worker);
  const { results } = await fan.execute(turnOf(...Object.keys(tools)), { policy: "parallel" });
  const [nothing, json, half, image, block, circular, rejects, unsure] = results;
  assert.equal(nothing?.outcome, "succeeded");
  assert.equal(json?.text, '[1,{"big":"18446744073709551616"}]');
  assert.equal(half?.text, "cut \ufffd");
  assert.equal(image?.content[0]?.type, "image");
  assert.equal(block?.content[0]?.type, "block");
  assert.match(circular?.text ?? "", /^The tool ran, but/);
  assert.equal(rejects?.outcome, "failed");
  assert.deepEqual([unsure?.outcome, unsure?.mayHaveTakenEffect], ["worker_lost", true]);
});

test("results that together pass the frame limit all arrive; one that does alone fails", async (t) => {
  const inputSchema = z.object({ mib: z.int() });
  const worker = new Worker().read({
    name: "big",
    inputSchema,
    run: ({ mib }) => "x".repeat(mib << 20),
  });
  const fan = await serving(t, worker);
  const { results } = await fan.execute(
    turnOf(...[17, 33, 17].map((mib) => ["big", { mib }] as [string, unknown])),
  );
  assert.deepEqual(
    results.map((result) => [result.outcome, result.attempts]),
    [
      ["succeeded", 1],
      ["failed", 1],
      ["succeeded", 1],
    ],
  );
});

test("writes to different resources overlap, and to the same one do not", async (t) => {
  const begun: unknown[] = [];
  const worker = new Worker().write({
    name: "save",
    resources: { files: "a/b" },
    async run(input) {
      begun.push(input["a/b"]);
      await until(() => begun.includes("y"));
    },
  });
  const fan = await serving(t, worker);
  await fan.execute(
    turnOf(["save", { "a/b": "x" }], ["save", { "a/b": "x" }], ["save", { "a/b": "y" }]),
  );
  assert.deepEqual(begun, ["x", "y", "x"]);
});

test("a read that ignores its timeout frees its slot", async (t) => {
  const { worker } = gatedWorker({ slots: 1 });
  const fan = await serving(t, worker);
  const turn = await fan.execute(turnOf("hold", "echo"), { timeoutMsById: { a: 100 } });
  assert.deepEqual(
    turn.results.map((result) => result.outcome),
    ["timed_out", "succeeded"],
  );
});

test("a lost stream stops reads, and its write moves to the next with its slot", async (t) => {
  const server = await startServer(t);
  const relay = await startRelay(t, server.address);
  const { worker, log, open, saw } = gatedWorker({ slots: 3 });
  await startWorker(t, worker, { server: relay.address });
  defer(t, open);
  const fan = startClient(t, { server: server.address });
  const first = fan.execute(turnOf("charge", "hold"));
  await Promise.all([saw("charge began"), saw("hold began")]);

  relay.cut();
  await until(() => log.length === 4);
  assert.deepEqual(log.slice(2), ["hold signalled", "hold began"]);
  // If the write were counted as held too, no slot would be left.
  const echo = await fan.execute(turnOf(["echo", { text: "free" }]), { timeoutMs: 20_000 });
  assert.deepEqual(textsOf(echo), ["free"]);
  open();
  assert.deepEqual(textsOf(await first), ["charge done", "hold done"]);
  assert.deepEqual(log.slice(4).sort(), ["charge ended", "hold ended", "hold ended"]);
});

test("a write that nobody recalls keeps its slot until it ends", async (t) => {
  const [server, next] = await Promise.all([startServer(t), startServer(t)]);
  const relay = await startRelay(t, server.address);
  const { worker, log, open, saw } = gatedWorker({ slots: 2 });
  let arrived = 0;
  worker.read({
    name: "meet",
    async run() {
      arrived++;
      await until(() => arrived === 2);
      return "met";
    },
  });
  const running = await startWorker(t, worker, { server: relay.address });
  defer(t, open);
  const lost = startClient(t, { server: server.address, retryForMs: 0 }).execute(turnOf("charge"));
  lost.catch(() => undefined);
  await saw("charge began");

  relay.target = next.address;
  await server.kill();
  await until(() => running.welcomes() === 2);
  const fan = startClient(t, { server: next.address });
  const held = fan.execute(turnOf("hold"));
  await saw("hold began");
  // The read holds the one slot that is left, so the server keeps further calls to itself.
  const { results } = await fan.execute(turnOf("echo"), { timeoutMs: 100 });
  assert.deepEqual([results[0]?.outcome, results[0]?.attempts], ["timed_out", 0]);
  assert.deepEqual(log, ["charge began", "hold began"]);

  open();
  await held;
  const both = await fan.execute(turnOf("meet", "meet"), { timeoutMs: 20_000 });
  assert.deepEqual(textsOf(both), ["met", "met"]);
  assert.equal(running.welcomes(), 2);
});

test("a worker that is stopped while it is cut off hands its results over first", async (t) => {
  const server = await startServer(t);
  const relay = await startRelay(t, server.address);
  const { worker, log, open, saw } = gatedWorker();
  const running = await startWorker(t, worker, { server: relay.address });
  defer(t, open);
  const turn = startClient(t, { server: server.address }).execute(turnOf("charge"));
  await saw("charge began");
  relay.cut();
  open();
  await running.stop();
  assert.deepEqual(textsOf(await turn), ["charge done"]);
  assert.deepEqual(log, ["charge began", "charge ended"]);
});

test("a silent server is dropped", async (t) => {
  const relay = await startRelay(t, (await startServer(t)).address);
  const lines: string[] = [];
  const { worker } = gatedWorker({ heartbeatMs: 400, log: (line) => lines.push(line) });
  const running = await startWorker(t, worker, { server: relay.address });
  relay.silence();
  await until(() => running.welcomes() > 1);
  assert.match(lines.join(), /missed three heartbeats/);
});

test("a worker joins the next server while it finishes a write for a draining one", async (t) => {
  const [old, next] = await Promise.all([startServer(t), startServer(t)]);
  const relay = await startRelay(t, old.address);
  const { worker, open, saw } = gatedWorker();
  const running = await startWorker(t, worker, { server: relay.address });
  defer(t, open);
  const turn = startClient(t, { server: old.address }).execute(turnOf("charge"));
  await saw("charge began");

  relay.target = next.address;
  const exited = old.kill("SIGTERM");
  await until(() => running.welcomes() === 2);
  const echo = startClient(t, { server: next.address }).execute(turnOf(["echo", { text: "new" }]));
  assert.deepEqual(textsOf(await echo), ["new"]);
  open();
  assert.deepEqual(textsOf(await turn), ["charge done"]);
  await exited;
});

test("a worker that is stopped finishes its calls first", async (t) => {
  const { address } = await startServer(t);
  const { worker, open, saw, log } = gatedWorker();
  const running = await startWorker(t, worker, { server: address });
  defer(t, open);
  const turn = startClient(t, { server: address }).execute(turnOf("charge"));
  await saw("charge began");
  const stopped = running.stop().then(() => log.push("stopped"));
  open();
  await stopped;
  assert.deepEqual(textsOf(await turn), ["charge done"]);
  assert.deepEqual(log, ["charge began", "charge ended", "stopped"]);
});

test("a wrong token is fatal to a worker, and a token file is read afresh", async (t) => {
  const folder = temporaryFolder(t);
  const file = (name: string, token: string) => {
    writeFileSync(join(folder, name), `${token.repeat(8)}\n`);
    return join(folder, name);
  };
  const { address: server } = await startServer(
    t,
    `--caller-token-file=${file("callers", "call")}`,
    `--worker-token-file=${file("workers", "work")}`,
  );
  const { worker } = gatedWorker();
  await assert.rejects(worker.run({ server, token: "x".repeat(20) }), { code: "UNAUTHENTICATED" });
  await startWorker(t, worker, { server, token: "work".repeat(8) });

  const fan = startClient(t, { server, tokenFile: file("mine", "stale") });
  await assert.rejects(fan.tools(), { code: "UNAUTHENTICATED" });
  file("mine", "call");
  assert.equal((await fan.tools()).length, 3);
});

test("mistakes in tools are named", async () => {
  const run = () => "";
  assert.throws(() => gatedWorker().worker.read({ name: "echo", run }), /echo already/);
  const inputSchema = z.object({ when: z.date() });
  assert.throws(() => new Worker().read({ name: "due", inputSchema, run }), /due has no JSON/);
  assert.throws(() => new Worker({ slots: 0 }), /slots must be a positive integer/);
  await assert.rejects(local(new Worker().read({ name: "two words", run })), {
    code: "INVALID_ARGUMENT",
    message: /two words/,
  });
});
