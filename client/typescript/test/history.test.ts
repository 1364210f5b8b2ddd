import assert from "node:assert/strict";
import { test } from "node:test";
import { startClient, startServer } from "./support.js";

test("a conversation comes back mended, in the shape that it came in", async (t) => {
  const fan = startClient(t, { server: (await startServer(t)).address });
  const call = { type: "tool_use", id: "a", name: "echo", input: {} };
  const messages = [{ role: "assistant", content: [call] }];

  const { findings, callsPerTurn, repaired } = await fan.checkHistory(messages);
  assert.deepEqual([findings.map(({ rule }) => rule), callsPerTurn], [["missing_result"], 1]);
  assert.equal(repaired[1]?.content[0]?.type, "tool_result");

  const text = JSON.stringify(repaired, null, 2);
  assert.equal((await fan.checkHistory(text)).repaired, text);
  await assert.rejects(fan.checkHistory({}), { code: "INVALID_ARGUMENT" });
});
