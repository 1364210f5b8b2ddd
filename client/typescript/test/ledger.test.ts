import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { type Client, OutcomeUnknownError, Worker } from "../src/index.js";
import {
  defer,
  gatedWorker,
  serving,
  startClient,
  startDurableServer,
  startRelay,
  startServer,
  startWorker,
  turnError,
  turnOf,
  until,
} from "./support.js";

async function startBank(t: TestContext) {
  const { address } = await startServer(t, "--ledger-context=user");
  const worker = new Worker({ name: "bank" })
    .write({ name: "pay", allowRounding: true, run: (_input, call) => call.turnId })
    .write({ name: "wire", run: () => Promise.reject(new OutcomeUnknownError("no answer")) });
  await startWorker(t, worker, { server: address });
  return startClient(t, { server: address });
}

/** The ledger's only row, once it has this outcome. */
async function rowOnce(fan: Client, outcome: string) {
  const giveUpAt = performance.now() + 30_000;
  let rows = await fan.writes();
  while (rows[0]?.outcome !== outcome && performance.now() < giveUpAt) {
    await sleep(10);
    rows = await fan.writes();
  }
  assert.deepEqual([rows.length, rows[0]?.outcome], [1, outcome]);
  return rows[0];
}

test("a write's row has its turn, its context and every digit of its input", async (t) => {
  const fan = await startBank(t);
  const inputJson = '{"to":9007199254740993,"cents":5}';
  const turn = await fan.execute(
    `[{"type":"tool_use","id":"a","name":"pay","input":${inputJson}}]`,
    {
      context: { user: "u7", token: "secret" },
    },
  );
  assert.equal(turn.results[0]?.text, turn.id);
  const row = await rowOnce(fan, "succeeded");
  assert.deepEqual(row, {
    ...row,
    tool: "pay",
    toolUseId: "a",
    turnId: turn.id,
    worker: "bank",
    inDoubt: false,
    input: { to: "9007199254740993", cents: 5 },
    inputJson,
    context: { user: "u7" },
    resolution: undefined,
  });
  for (const time of [row.startedAt, row.endedAt]) {
    assert.ok(Math.abs(Date.now() - Number(time)) < 60_000);
  }
});

test("each condition narrows the list, and a clipped input is not read", async (t) => {
  const fan = await startBank(t);
  await fan.execute(turnOf(["pay", { n: 1 }]), { conversation: "c", context: { user: "u7" } });
  await sleep(5);
  await fan.execute(turnOf(["wire", { n: 2 }]));
  await sleep(5);
  await fan.execute(turnOf(["pay", { n: 3, memo: "x".repeat(100_000) }]));
  const listed = async (options: Parameters<Client["writes"]>[0]) =>
    (await fan.writes(options)).map((row) => (row.inputClipped ? row.input : row.input?.n));
  assert.deepEqual(await listed({ since: 600_000 }), [undefined, 2, 1]);
  assert.deepEqual(await listed({ since: new Date(Date.now() - 600_000), limit: 2 }), [
    undefined,
    2,
  ]);
  assert.deepEqual(await listed({ tool: "wire" }), [2]);
  assert.deepEqual(await listed({ inDoubt: true }), [2]);
  assert.deepEqual(await listed({ conversation: "c" }), [1]);
  assert.deepEqual(await listed({ context: { user: "u7" } }), [1]);
  await sleep(20);
  assert.deepEqual(await listed({ since: 1 }), []);
});

test("a ledger of several pages is listed whole", async (t) => {
  const fan = await startBank(t);
  const calls = Array.from({ length: 500 }, () => "pay");
  for (let n = 0; n < 5; n++) await fan.execute(turnOf(...calls), { policy: "parallel" });
  assert.equal(new Set((await fan.writes()).map((row) => row.id)).size, 2500);
});

test("a write in doubt is resolved once, and a refusal is not tried again", async (t) => {
  const fan = await startBank(t);
  await fan.execute(turnOf("wire"));
  const { id = "" } = (await rowOnce(fan, "worker_lost")) ?? {};
  const row = await fan.resolve(id, "not_done", { note: "asked the bank" });
  assert.deepEqual([row.inDoubt, row.resolution, row.note], [false, "not_done", "asked the bank"]);
  assert.ok(row.resolvedAt instanceof Date);
  assert.deepEqual(await fan.writes({ inDoubt: true }), []);
  const signal = AbortSignal.timeout(15_000);
  await assert.rejects(fan.resolve(id, "done", { signal }), { code: "FAILED_PRECONDITION" });
});

test("mistakes in asking the ledger are named", async (t) => {
  const fan = await startBank(t);
  await assert.rejects(fan.writes({ limit: 0 }), /limit must be a positive integer/);
  await assert.rejects(fan.writes({ tool: "" }), /must not be empty/);
  await assert.rejects(fan.writes({ since: new Date(NaN) }), /since must be a positive/);
  await assert.rejects(fan.writes({ in_doubt: true } as object), /no option in_doubt/);
  await assert.rejects(fan.writes({ context: { other: "x" } }), { code: "INVALID_ARGUMENT" });
  await assert.rejects(fan.resolve("x", "not-done" as "done"), /one of done, not_done/);
  const caller = await serving(t, gatedWorker().worker);
  await assert.rejects(caller.writes(), { code: "PERMISSION_DENIED" });
});

test("an abort ends a listing that the server does not answer", async (t) => {
  const relay = await startRelay(t, (await startServer(t)).address);
  const fan = startClient(t, { server: relay.address });
  assert.deepEqual(await fan.writes(), []);
  relay.silence();
  await assert.rejects(fan.writes({ signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
});

test("a leaving worker stays for a write that has lost its stream", async (t) => {
  const server = await startDurableServer(t);
  const { worker, open, saw } = gatedWorker();
  const running = await startWorker(t, worker, { server: server.address });
  defer(t, open);
  const lost = startClient(t, { server: server.address, retryForMs: 0 }).execute(turnOf("charge"));
  await saw("charge began");
  await rowOnce(startClient(t, { server: server.address }), "running");
  await Promise.all([server.kill(), turnError(lost)]);
  await server.restart();
  await until(() => running.welcomes() === 2);

  const stopped = running.stop();
  const fan = startClient(t, { server: server.address });
  await rowOnce(fan, "running");
  open();
  await stopped;
  assert.equal((await rowOnce(fan, "succeeded"))?.inDoubt, false);
});
