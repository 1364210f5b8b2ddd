import assert from "node:assert/strict";
import { test } from "node:test";
import type { PendingCall } from "../src/index.js";
import { startAll, textsOf, turnError, turnOf } from "./support.js";

const shout = ({ text }: { text: string }) => text.toUpperCase();

test("local tools answer their calls in place, also inside a batch", async (t) => {
  const { fan } = await startAll(t);
  const invocations = [{ name: "shout", arguments: '{"text":"inner"}' }];
  const response = turnOf(
    ["echo", { text: "a" }],
    ["shout", { text: "b" }],
    ["batch_tool", { invocations }],
    "shout",
    "toString",
  );
  const { results } = await fan.execute(response, { local: { shout } });
  assert.deepEqual([results[0]?.text, results[1]?.text], ["a", "B"]);
  assert.deepEqual(JSON.parse(results[2]?.text ?? ""), [{ tool_name: "shout", output: "INNER" }]);
  assert.deepEqual([results[3]?.outcome, results[4]?.outcome], ["failed", "unknown_tool"]);
});

test("a turn that was cut off runs no local tool and asks nobody", async (t) => {
  const { fan } = await startAll(t);
  const hook = t.mock.fn(() => true);
  const response = { ...turnOf("mine", "charge"), stop_reason: "max_tokens" };
  const { results } = await fan.execute(response, { local: { mine: hook }, approve: hook });
  assert.deepEqual(
    results.map((result) => result.outcome),
    ["skipped", "skipped"],
  );
  assert.equal(hook.mock.callCount(), 0);
});

test("approve sees writes and unknown tools, batched or not, and only true approves", async (t) => {
  const { fan, log, open } = await startAll(t);
  open();
  const asked: string[] = [];
  const approve = ({ toolName, input }: PendingCall) => {
    asked.push(toolName);
    return input.verdict as boolean | string;
  };
  const response = turnOf(
    ["charge", { verdict: true }],
    "echo",
    ["charge", { verdict: "Too dear." }],
    ["batch_tool", { invocations: [{ name: "charge", arguments: { verdict: 1 } }] }],
    "absent",
  );
  const texts = textsOf(await fan.execute(response, { approve, policy: "parallel" }));
  assert.deepEqual(asked, ["charge", "charge", "charge", "absent"]);
  assert.equal(texts[2], "Not executed: the call was not approved. Too dear.");
  assert.deepEqual(log, ["charge began", "charge ended"]);
});

test("a refusal holds whatever the call's id is", async (t) => {
  const { fan, log, open } = await startAll(t);
  open();
  const response = [{ type: "tool_use", id: "__proto__", name: "charge", input: {} }];
  assert.match(textsOf(await fan.execute(response, { approve: () => false })).join(), /approved/);
  assert.deepEqual(log, []);
});

test("nothing runs if the hook throws, or the turn is aborted while it waits", async (t) => {
  const { fan, log } = await startAll(t);
  const mine = t.mock.fn();
  const response = turnOf("mine", "charge");
  const broken = () => Promise.reject(new Error("no terminal"));
  await assert.rejects(fan.execute(response, { local: { mine }, approve: broken }), /no terminal/);

  const controller = new AbortController();
  const approve = () =>
    new Promise<boolean>(() => {
      controller.abort();
    });
  const options = { local: { mine }, approve, signal: controller.signal };
  const error = await turnError(fan.execute(response, options));
  assert.deepEqual(
    textsOf(error).map((text) => text.split(":")[0]),
    ["Not executed", "Not executed"],
  );
  assert.deepEqual([log, mine.mock.callCount()], [[], 0]);
});

test("a local result survives the loss of the server", async (t) => {
  const { fan, relay, saw } = await startAll(t, { retryForMs: 0 });
  const running = fan.execute(turnOf(["shout", { text: "kept" }], "charge"), { local: { shout } });
  await saw("charge began");
  relay.cut();
  assert.equal(textsOf(await turnError(running))[0], "KEPT");
});
