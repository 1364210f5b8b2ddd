import assert from "node:assert/strict";
import { suite, test } from "node:test";
import { Client, type TurnEvent } from "../src/index.js";
import { startAll, textsOf, turnError, turnOf, until } from "./support.js";

for (const multiplex of [false, true]) {
  suite(multiplex ? "multiplexed" : "an RPC a turn", () => {
    test("results keep the model's order, and progress the order of events", async (t) => {
      const { fan, open } = await startAll(t, { multiplex });
      const events: TurnEvent[] = [];
      const idsOf = (type: string) =>
        events.flatMap((event) =>
          event.type === type && "position" in event ? event.toolUseId : [],
        );
      const running = fan.execute(turnOf("hold", ["echo", { text: "hi" }]), {
        onProgress: (event) => events.push(event),
      });
      await until(() => idsOf("finished").length > 0 && idsOf("progress").length > 0);
      open();
      const turn = await running;
      assert.deepEqual(textsOf(turn), ["hold done", "hi"]);
      assert.deepEqual(idsOf("finished"), ["b", "a"]);
      assert.deepEqual(events[0], { type: "accepted", turnId: turn.id });
    });

    test("many turns at once, small and large, each get their own result", async (t) => {
      const { fan, relay } = await startAll(t, { multiplex });
      const texts = Array.from({ length: 300 }, (_, n) => `${n}`.repeat(n % 3 ? 9000 : 1));
      texts.push("é".repeat(100_000));
      const turns = await Promise.all(texts.map((text) => fan.execute(turnOf(["echo", { text }]))));
      assert.deepEqual(turns.flatMap(textsOf), texts);
      assert.equal(relay.connections, 1);
    });

    for (const idempotencyKey of [undefined, "key"]) {
      test(`an abort stops a turn and gives the server's reply, key ${idempotencyKey}`, async (t) => {
        const { fan, saw } = await startAll(t, { multiplex });
        const controller = new AbortController();
        const running = fan.execute(turnOf("hold", "charge", "charge"), {
          idempotencyKey,
          signal: controller.signal,
        });
        await Promise.all([saw("hold began"), saw("charge began")]);
        controller.abort("enough");
        const error = await turnError(running);
        assert.deepEqual([error.code, error.cause], ["CANCELLED", "enough"]);
        assert.match(textsOf(error)[1] ?? "", /may have taken effect/);
        assert.match(textsOf(error)[2] ?? "", /^Not executed/);
        await Promise.all([saw("hold signalled"), saw("charge signalled")]);
      });
    }

    test("a refused turn is an error without a reply, and spares the others", async (t) => {
      const { fan, open } = await startAll(t, { multiplex });
      const other = fan.execute(turnOf("hold"));
      await assert.rejects(fan.execute("{"), { name: "ToolfanError", code: "INVALID_ARGUMENT" });
      open();
      assert.deepEqual(textsOf(await other), ["hold done"]);
    });

    test("closing the client lets a running turn finish", async (t) => {
      const { fan, open, saw } = await startAll(t, { multiplex });
      const running = fan.execute(turnOf("charge"));
      await saw("charge began");
      await fan.close();
      await assert.rejects(fan.execute(turnOf("charge")), /closed/);
      open();
      assert.deepEqual(textsOf(await running), ["charge done"]);
    });
  });
}

test("a turn that is aborted beforehand is not sent", async (t) => {
  const { fan, relay } = await startAll(t);
  const error = await turnError(fan.execute(turnOf("charge"), { signal: AbortSignal.abort() }));
  assert.match(textsOf(error).join(), /^Not executed/);
  assert.equal(relay.connections, 0);
});

test("options reach the server", async (t) => {
  const { fan } = await startAll(t);
  const outcomes = async (...request: Parameters<Client["execute"]>) =>
    (await fan.execute(...request)).results.map((result) => result.outcome).join();
  for (const timeout of [
    { timeoutMs: 20.5 },
    { callTimeoutMs: 20 },
    { timeoutMsByTool: { hold: 20 } },
    { timeoutMsById: { a: 20 } },
  ]) {
    assert.equal(await outcomes(turnOf("hold"), timeout), "timed_out");
  }
  const sequential = { policy: "sequential", allowedTools: ["ec*"] } as const;
  assert.equal(await outcomes(turnOf("hold", "echo"), sequential), "unknown_tool,skipped");
  const long = turnOf(["echo", { text: "x".repeat(9000) }]);
  assert.equal((await fan.execute(long, { maxTextBytes: 2000 })).results[0]?.truncated, true);
});

test("a lone surrogate fails its own call, in a value and in JSON text", async (t) => {
  const { fan } = await startAll(t);
  const turn = turnOf(["echo", { text: "\ud83e" }], ["echo", { text: "🦀" }]);
  for (const response of [turn, JSON.stringify(turn).replace("\\ud83e", "\ud83e")]) {
    const { results } = await fan.execute(response);
    assert.deepEqual([results[0]?.outcome, results[1]?.text], ["invalid_input", "🦀"]);
  }
});

test("a fault in onProgress does not lose the result", async (t) => {
  const { fan } = await startAll(t);
  const warn = t.mock.method(process, "emitWarning", () => undefined);
  const onProgress = () => assert.fail("broken display");
  assert.deepEqual(textsOf(await fan.execute(turnOf(["echo", { text: "x" }]), { onProgress })), [
    "x",
  ]);
  assert.match(String(warn.mock.calls[0]?.arguments[0]), /broken display/);
});

test("tools are listed by pattern, and a wait names what is missing", async (t) => {
  const { fan } = await startAll(t);
  const listed = await fan.tools({ allowedTools: ["ch*"], waitFor: ["charge"] });
  assert.deepEqual(
    listed.map((tool) => tool.name),
    ["charge"],
  );
  const batch = await fan.tools({ includeBatchTool: true });
  assert.ok(batch.some((tool) => tool.name === "batch_tool"));
  await assert.rejects(fan.tools({ waitFor: ["echo", "absent"], waitMs: 100 }), {
    code: "DEADLINE_EXCEEDED",
    message: "no worker offers absent",
  });
});

test("mistakes are named before anything is sent", async (t) => {
  const { fan, relay } = await startAll(t);
  const turn = turnOf("charge");
  await assert.rejects(fan.execute(Promise.resolve(turn)), /await it first/);
  await assert.rejects(fan.execute(undefined as never), /must be a model's response/);
  await assert.rejects(fan.execute(turn, { timeoutMs: NaN }), /timeoutMs must be a positive/);
  await assert.rejects(fan.execute(turn, { allowedTools: [] }), /allowedTools is empty/);
  await assert.rejects(fan.execute(turn, { policy: "fast" as never }), /one of auto, parallel/);
  await assert.rejects(fan.execute(turn, { context: { id: 7 as never } }), /context.id must be/);
  const server = relay.address;
  assert.throws(() => new Client({ server: `ftp://${server}` }), /must be http:/);
  assert.throws(() => new Client({ server, caFile: "ca.pem" }), /not an https/);
  assert.throws(() => new Client({ server, tokenFile: "absent-file" }), /absent-file/);
  assert.throws(() => new Client({ server, token: "sec\nret" }), /^TypeError: a token must be/);
  assert.equal(relay.connections, 0);
});
