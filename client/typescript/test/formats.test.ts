import assert from "node:assert/strict";
import { test } from "node:test";
import { type Content, GenerateContentResponse } from "@google/genai";
import OpenAI from "openai";
import { content, local, ToolError, type TurnError, Worker } from "../src/index.js";
import { startAll, startClient, startRelay, textsOf, turnError } from "./support.js";

const openAi = (body: object) =>
  new OpenAI({ apiKey: "mock", fetch: () => Promise.resolve(Response.json(body)) });
const calls = [
  { id: "a", name: "echo", input: { text: "hi" } },
  { id: "b", name: "charge", input: {} },
];

/** The same turn as each provider's SDK gives it, with something in it that is no client call. */
const responses: Record<string, () => object | Promise<object>> = {
  anthropic: () => ({
    role: "assistant",
    stop_reason: "tool_use",
    content: [
      { type: "server_tool_use", id: "srvtoolu_1", name: "web_search", input: {} },
      ...calls.map((call) => ({ type: "tool_use", ...call })),
    ],
  }),
  "anthropic, resumed after a fallback": () => ({
    role: "assistant",
    stop_reason: "tool_use",
    incomplete_content: [],
    content: [
      { type: "tool_use", id: "dropped", name: "echo", input: {} },
      { type: "fallback" },
      ...calls.map((call) => ({ type: "tool_use", ...call })),
    ],
  }),
  "openai-chat": () => {
    const tool_calls = calls.map(({ id, name, input }) => ({
      id,
      type: "function",
      function: { name, arguments: JSON.stringify(input) },
    }));
    const message = { role: "assistant", content: "Looking.", tool_calls };
    const body = { object: "chat.completion", choices: [{ finish_reason: "tool_calls", message }] };
    return openAi(body).chat.completions.create({ model: "mock", messages: [] });
  },
  "openai-responses": () => {
    const items = calls.map(({ id, name, input }) => ({
      type: "function_call",
      id: `fc_${id}`,
      call_id: id,
      name,
      arguments: JSON.stringify(input),
    }));
    const output = [{ type: "reasoning", id: "rs_1", summary: [] }, ...items];
    return openAi({ object: "response", status: "completed", output }).responses.create({});
  },
  gemini: () => {
    const parts = calls.map(({ name, input }) => ({ functionCall: { name, args: input } }));
    const content = { role: "model", parts: [{ text: "Looking." }, ...parts] };
    const candidates = [{ finishReason: "STOP", content }];
    return Object.assign(new GenerateContentResponse(), { candidates });
  },
  "bedrock-converse": () => {
    const uses = calls.map(({ id, name, input }) => ({ toolUse: { toolUseId: id, name, input } }));
    const content = [{ reasoningContent: { redactedContent: Uint8Array.of(1) } }, ...uses];
    const output = { message: { role: "assistant", content } };
    return { $metadata: { httpStatusCode: 200 }, stopReason: "tool_use", output };
  },
};

const error = "Not executed: the tool service could not be reached.";
const unsentReplies: Record<string, unknown[]> = {
  "openai-chat": calls.map(({ id }) => ({
    role: "tool",
    tool_call_id: id,
    content: `Error: ${error}`,
  })) satisfies OpenAI.ChatCompletionMessageParam[],
  "openai-responses": calls.map(({ id }) => ({
    type: "function_call_output",
    call_id: id,
    output: `Error: ${error}`,
  })) satisfies OpenAI.Responses.ResponseInputItem[],
  gemini: [
    {
      role: "user",
      parts: calls.map(({ name }) => ({ functionResponse: { name, response: { error } } })),
    },
  ] satisfies Content[],
  "bedrock-converse": [
    {
      role: "user",
      content: calls.map(({ id }) => ({
        toolResult: { toolUseId: id, content: [{ text: error }], status: "error" },
      })),
    },
  ],
};

for (const [format, reply] of Object.entries(unsentReplies)) {
  test(`${format}: a turn that reaches no server is answered in its own format`, async (t) => {
    const fan = startClient(t, { server: (await startRelay(t, undefined)).address, retryForMs: 0 });
    const response = (await responses[format]?.()) ?? assert.fail("no such response");
    assert.deepEqual((await turnError(fan.execute(response))).messages, reply);
  });
}

for (const [format, reply] of Object.entries(unsentReplies)) {
  test(`${format}: a call with a blank name is answered without a server too`, async (t) => {
    const fan = startClient(t, { server: (await startRelay(t, undefined)).address, retryForMs: 0 });
    const turn = JSON.stringify(await responses[format]?.()).replace('"echo"', '""');
    const expected: unknown = JSON.parse(JSON.stringify(reply).replace('"echo"', '"unnamed_tool"'));
    assert.deepEqual((await turnError(fan.execute(turn))).messages, expected);
  });
}

const anthropic = Object.entries(responses).filter(([format]) => format.startsWith("anthropic"));
for (const [format, respond] of anthropic) {
  test(`${format}: the reply after a lost server answers the calls that the server's does`, async (t) => {
    const { fan, relay, log } = await startAll(t, { retryForMs: 0 });
    const response = await respond();
    const lost = await turnError(
      fan.execute(response, {
        onProgress(event) {
          if (event.type === "finished") relay.cut();
        },
      }),
    );
    const unknown = /Outcome unknown[^"]*/.exec(JSON.stringify(lost.messages))?.[0];
    assert.ok(unknown && !log.includes("charge ended"));

    const charge = () => Promise.reject(new ToolError(unknown));
    const served = await fan.execute(response, { local: { charge } });
    const blocks = ({ messages }: Pick<TurnError, "messages">) =>
      messages.flatMap((message) => message.content.map((block) => ({ ...block, content: "" })));
    assert.deepEqual([blocks(lost), textsOf(lost)], [blocks(served), textsOf(served)]);
  });
}

test("bedrock-converse: an image comes as bytes, which is what AWS's SDK takes", async () => {
  const gif = Buffer.from("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7", "base64");
  await using fan = await local(new Worker().read({ name: "draw", run: () => content(gif) }));
  const { messages } = await fan.execute([{ toolUse: { toolUseId: "a", name: "draw" } }]);
  const image = { format: "gif", source: { bytes: gif } };
  const toolResult = { toolUseId: "a", content: [{ image }] };
  assert.deepEqual(messages, [{ role: "user", content: [{ toolResult }] }]);
});
