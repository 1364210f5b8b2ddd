import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import Anthropic from "@anthropic-ai/sdk";
import { startAll, textsOf, turnError, until } from "./support.js";

/** The official SDK's stream, on a response whose events the test writes. */
function modelStream() {
  const body = new TransformStream<Uint8Array>();
  const writer = body.writable.getWriter();
  const fetch = () => Promise.resolve(new Response(body.readable));
  const stream = new Anthropic({ apiKey: "mock", fetch }).messages.stream({
    model: "mock",
    max_tokens: 1,
    messages: [],
  });
  const emit = (...events: (Record<string, unknown> & { type: string })[]) => {
    const text = events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
    void writer.write(Buffer.from(text.join("")));
  };
  emit({ type: "message_start", message: { role: "assistant", content: [], usage: {} } });
  let blocks = 0;
  return {
    stream,
    emit,
    call(name: string, input = {}) {
      const index = blocks++;
      const block = { type: "tool_use", id: `id${index}`, name, input: {} };
      const delta = { type: "input_json_delta", partial_json: JSON.stringify(input) };
      emit(
        { type: "content_block_start", index, content_block: block },
        { type: "content_block_delta", index, delta },
        { type: "content_block_stop", index },
      );
    },
    stop(stop_reason = "tool_use") {
      emit({ type: "message_delta", delta: { stop_reason }, usage: {} }, { type: "message_stop" });
      void writer.close();
    },
  };
}

test("a read starts while the model writes, a write after it, and the caller sees every event", async (t) => {
  const { fan, log, open, saw } = await startAll(t);
  open();
  const model = modelStream();
  const feed = fan.feed(model.stream);
  const seen: string[] = [];
  const reading = (async () => {
    for await (const event of feed) seen.push(event.type);
  })();
  model.call("hold");
  model.call("charge");
  model.call("echo", { text: "last" });
  await saw("hold ended");
  assert.deepEqual(log, ["hold began", "hold ended"]);
  model.stop();
  await reading;
  assert.deepEqual(textsOf(await feed.result()), ["hold done", "charge done", "last"]);
  assert.deepEqual([seen.length, seen[0], seen.at(-1)], [12, "message_start", "message_stop"]);
});

test("a feed that is read after the model has finished has each call once", async (t) => {
  const { fan } = await startAll(t);
  const model = modelStream();
  const feed = fan.feed(model.stream);
  model.call("echo", { text: "once" });
  model.stop();
  await model.stream.finalMessage();
  assert.deepEqual(textsOf(await feed.result()), ["once"]);
  assert.throws(() => fan.feed(model.stream), /the stream has begun/);
});

test("the model's error is the feed's, and stops its reads", async (t) => {
  const { fan, log, saw } = await startAll(t);
  const model = modelStream();
  const result = fan.feed(model.stream).result();
  model.call("hold");
  model.call("charge");
  await saw("hold began");
  model.emit({ type: "error", error: { type: "overloaded_error", message: "Overloaded" } });
  await assert.rejects(result, Anthropic.APIError);
  await saw("hold signalled");
  assert.ok(!log.includes("charge began"));
});

test("leaving the loop early runs no write", async (t) => {
  const { fan, log } = await startAll(t);
  const model = modelStream();
  const feed = fan.feed(model.stream);
  model.call("charge");
  for await (const event of feed) if (event.type === "content_block_stop") break;
  assert.equal((await feed.result()).results[0]?.outcome, "skipped");
  assert.deepEqual(log, []);
});

test("a feed is replayed to a server that comes up late", async (t) => {
  const { fan, relay, server } = await startAll(t, { retryForMs: 60_000 });
  relay.target = undefined;
  const model = modelStream();
  const result = fan.feed(model.stream).result();
  model.call("echo", { text: "kept" });
  model.stop();
  await until(() => relay.connections > 1);
  relay.target = server.address;
  assert.deepEqual(textsOf(await result), ["kept"]);
});

for (const ending of ["cut", "abort", "timeout"]) {
  test(`after a ${ending} in mid-stream, the reply also answers later calls`, async (t) => {
    const { fan, relay, saw, log } = await startAll(t, { retryForMs: 0 });
    const model = modelStream();
    const controller = new AbortController();
    const idempotencyKey = ending === "abort" ? "key" : undefined;
    const timeoutMs = ending === "timeout" ? 2000 : undefined;
    const result = fan
      .feed(model.stream, { signal: controller.signal, timeoutMs, idempotencyKey })
      .result();
    model.call("hold");
    model.call("charge");
    await saw("hold began");
    if (ending === "cut") relay.cut();
    if (ending === "abort") controller.abort();
    await saw("hold signalled");
    model.call("charge");
    model.stop();
    const ids = (await turnError(result)).messages[0]?.content.map((block) => block.tool_use_id);
    assert.deepEqual(ids, ["id0", "id1", "id2"]);
    assert.ok(!log.includes("charge began"));
  });
}

test("an approval hook is refused, not ignored", async (t) => {
  const { fan } = await startAll(t);
  const options = { timeoutMs: 1000, approve: () => false };
  assert.throws(() => fan.feed(modelStream().stream, options), /use execute/);
});

const FOREIGN_EVENTS = {
  "OpenAI Chat": { object: "chat.completion.chunk", choices: [{ delta: { tool_calls: [] } }] },
  "OpenAI Responses": { type: "response.created", response: {} },
  Vercel: { type: "tool-call", toolCallId: "a", toolName: "echo", input: {} },
  "unparsed SSE": "event: message_start",
};
for (const [name, event] of Object.entries(FOREIGN_EVENTS)) {
  test(`a stream of ${name} events is refused, and still reaches the caller`, async (t) => {
    const { fan } = await startAll(t);
    async function* stream() {
      for (let n = 0; n < 3; n++) yield await sleep(50, event as { type: string });
    }
    const feed = fan.feed(stream(), { idempotencyKey: "key" });
    const seen = [];
    for await (const relayed of feed) seen.push(relayed);
    assert.deepEqual(seen, [event, event, event]);
    await assert.rejects(feed.result(), { name: "ToolfanError", code: "INVALID_ARGUMENT" });
  });
}
