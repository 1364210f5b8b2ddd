import assert from "node:assert/strict";
import { test } from "node:test";
import { fallbackMessages, ToolError, type TurnEvent } from "../src/index.js";
import { startAll, textsOf, turnError, turnOf, until } from "./support.js";

const batch = ["batch_tool", { invocations: [{ name: "echo" }, { name: "absent" }] }] as [
  string,
  unknown,
];

test("inspect lists the calls and their keys, and runs none", async (t) => {
  const { fan, log } = await startAll(t);
  const calls = await fan.inspect(turnOf(["charge", { cents: 5 }], batch));
  assert.deepEqual(
    calls.map(({ toolName, answerKey, effect, runnable, input }) => [
      toolName,
      answerKey,
      effect,
      runnable,
      input,
    ]),
    [
      ["charge", "a", "write", true, { cents: 5 }],
      ["echo", "#1.0", "read", true, {}],
      ["absent", "#1.1", undefined, true, {}],
    ],
  );
  assert.deepEqual(log, []);
});

test("a call whose input is not JSON is inspected, and is no obstacle to a hook", async (t) => {
  const { fan } = await startAll(t);
  const turn = [{ id: "a", type: "function", function: { name: "charge", arguments: '{"cut' } }];
  assert.deepEqual(
    (await fan.inspect(turn)).map(({ runnable, input }) => [runnable, input]),
    [[false, {}]],
  );
  const { results } = await fan.execute(turn, { approve: () => assert.fail("asked") });
  assert.equal(results[0]?.outcome, "invalid_input");
});

test("an answered call is neither run nor put to a hook", async (t) => {
  const { fan, log } = await startAll(t);
  const turn = await fan.execute(turnOf("charge", batch, "charge"), {
    answers: { a: { paid: true }, "#1.1": "by hand", c: new ToolError("Declined.") },
    approve: () => assert.fail("asked"),
  });
  assert.deepEqual(
    turn.results.map(({ isError }) => isError),
    [false, false, true],
  );
  assert.deepEqual([turn.results[0]?.text, turn.results[2]?.text], ['{"paid":true}', "Declined."]);
  assert.match(turn.results[1]?.text ?? "", /by hand/);
  assert.deepEqual(log, []);
});

test("answers survive the loss of the server, and a batch with one is not denied", async (t) => {
  const { fan, relay } = await startAll(t, { retryForMs: 0 });
  relay.target = undefined;
  const answers = { a: "paid", "#1.0": "done" };
  const texts = textsOf(await turnError(fan.execute(turnOf("charge", batch, "echo"), { answers })));
  assert.deepEqual(
    texts.map((text) => text.split(":")[0]),
    ["paid", "Outcome unknown", "Not executed"],
  );
});

test("cancel stops a turn by its id or its key, and says if none is running", async (t) => {
  const { fan } = await startAll(t);
  for (const byKey of [false, true]) {
    const events: TurnEvent[] = [];
    const idempotencyKey = byKey ? "key" : undefined;
    const running = fan.execute(turnOf("hold"), {
      idempotencyKey,
      onProgress: (event) => events.push(event),
    });
    await until(() => events.some(({ type }) => type === "started"));
    const { turnId } = events[0] as { turnId: string };
    assert.equal(await fan.cancel(idempotencyKey ? { idempotencyKey } : { turnId }), true);
    assert.equal((await running).results[0]?.outcome, "cancelled");
  }
  assert.equal(await fan.cancel({ idempotencyKey: "other" }), false);
  await assert.rejects(fan.cancel("key" as never), /either \{ turnId \}/);
});

test("fallbackMessages answers every call with the given text, or else as unknown", () => {
  const turn = turnOf("echo", "charge");
  assert.deepEqual(textsOf({ messages: fallbackMessages(turn, "Stop.") }), ["Stop.", "Stop."]);
  assert.match(
    textsOf({ messages: fallbackMessages(JSON.stringify(turn)) }).join(),
    /^Outcome unknown/,
  );
  assert.deepEqual(fallbackMessages("not JSON"), []);
});
