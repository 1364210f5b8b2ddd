/**
 * The reply to a turn whose server was lost. This is the only place where the package knows the
 * providers' formats; every other reply comes from the server.
 */

import { writeTurn } from "./options.js";
import type { AnthropicReply, ResultContent } from "./turn.js";

export interface KnownResult {
  toolUseId?: string;
  isError: boolean;
  content: readonly ResultContent[];
}

type Json = Partial<Record<string, unknown>>;
interface Result {
  isError: boolean;
  text: string;
}

interface Provider {
  isCall(item: Json): boolean;
  idOf(item: Json): unknown;
  reply(calls: (readonly [Json, Result])[]): unknown[];
}

export const UNKNOWN =
  "Outcome unknown: the connection to the tool service was lost. " +
  "The call may have taken effect, so check before repeating it.";
export const NOT_SENT = "Not executed: the tool service could not be reached.";
export const TOO_LATE = "Not executed: the turn had already timed out or been cancelled.";

/** For a batch of which the caller may have run a part itself. */
export const PARTLY_ANSWERED: KnownResult = {
  isError: true,
  content: [{ type: "text", text: UNKNOWN }],
};

/** For the formats that have no error flag. */
const marked = ({ isError, text }: Result) => (isError ? `Error: ${text}` : text);

const anthropic: Provider = {
  isCall: (item) => item.type === "tool_use",
  idOf: (call) => call.id,
  reply: (calls) => [
    {
      role: "user",
      content: calls.map(([call, { isError, text }]) => ({
        type: "tool_result",
        tool_use_id: call.id ?? null,
        content: text,
        ...(isError ? { is_error: true } : {}),
        ...copy(call, "toolset_name"),
      })),
    },
  ],
};

const openAiChat: Provider = {
  isCall: (item) => "id" in item && (isObject(item.function) || isObject(item.custom)),
  idOf: (call) => call.id,
  reply: (calls) =>
    calls.map(([call, result]) => ({
      role: "tool",
      tool_call_id: call.id,
      content: marked(result),
    })),
};

const openAiResponses: Provider = {
  isCall: (item) => item.type === "function_call" || item.type === "custom_tool_call",
  idOf: (call) => call.call_id,
  reply: (calls) =>
    calls.map(([call, result]) => {
      const program = copy(object(call.caller), "caller_id");
      return {
        type: `${call.type as string}_output`,
        ...copy(call, "call_id"),
        output: marked(result),
        ...(program.caller_id ? { caller: { type: "program", ...program } } : {}),
      };
    }),
};

const gemini: Provider = {
  isCall: (item) => isObject(item.functionCall ?? item.function_call),
  idOf: (part) => object(part.functionCall ?? part.function_call).id,
  reply: (calls) => [
    {
      role: "user",
      parts: calls.map(([part, { isError, text }]) => {
        const call = object(part.functionCall ?? part.function_call);
        const response = isError ? { error: text } : { output: text };
        // The name is required, also where the model left the call's own blank.
        const named = { name: "unnamed_tool", ...copy(call, "name") };
        return { functionResponse: { ...copy(call, "id"), ...named, response } };
      }),
    },
  ],
};

const bedrock: Provider = {
  isCall: (item) => {
    const call = item.toolUse ?? item.tool_use;
    return isObject(call) && call.type !== "server_tool_use";
  },
  idOf: (block) => object(block.toolUse ?? block.tool_use).toolUseId,
  reply: (calls) => [
    {
      role: "user",
      content: calls.map(([block, { isError, text }]) => ({
        toolResult: {
          toolUseId: bedrock.idOf(block) ?? null,
          content: [{ text }],
          ...(isError ? { status: "error" } : {}),
        },
      })),
    },
  ],
};

/**
 * Messages that answer every call of a model's response with an error, in the response's own
 * format. It needs no server. By default the text says that the call may have taken effect.
 */
export function fallbackMessages<Message = AnthropicReply>(
  response: object | string,
  text: string = UNKNOWN,
): Message[] {
  return fallbackReply(writeTurn(response), new Map(), text) as Message[];
}

/** Answers each call with its result in `known`, by position, or else with the error `text`. */
export function fallbackReply(
  turnJson: string,
  known: ReadonlyMap<number, KnownResult>,
  text: string,
): unknown[] {
  const found = findCalls(turnJson);
  const answered = found?.calls.map((call, position) => {
    const result = known.get(position);
    // A fallback in a feed can drop calls, which moves the others.
    const moved = call.type === "tool_use" && (result?.toolUseId ?? call.id) !== call.id;
    return [call, result && !moved ? asText(result) : { isError: true, text }] as const;
  });
  return found && answered ? found.provider.reply(answered) : [];
}

/** The id of each call, in the model's order. It is empty for a call that has none. */
export function callIds(turnJson: string): string[] {
  const found = findCalls(turnJson);
  const ids = found?.calls.map((call) => found.provider.idOf(call)) ?? [];
  return ids.map((id) => (typeof id === "string" ? id : ""));
}

function findCalls(turnJson: string): { provider: Provider; calls: Json[] } | undefined {
  const turn = parse(turnJson);
  let items = itemsOf(turn).map(object);
  // With resumption on, Anthropic's SDK drops the calls before a fallback from the history.
  if (object(turn).incomplete_content) {
    items = items.slice(items.findLastIndex((item) => item.type === "fallback") + 1);
  }
  // In OpenAI's Responses, a call that the provider has run has its output beside it.
  const outputs = items.filter(({ type }) => typeof type === "string" && type.endsWith("_output"));
  const answered = new Set(outputs.map((output) => output.call_id));
  items = items.filter((item) => !(openAiResponses.isCall(item) && answered.has(item.call_id)));
  return [anthropic, bedrock, gemini, openAiResponses, openAiChat]
    .map((provider) => ({ provider, calls: items.filter((item) => provider.isCall(item)) }))
    .find(({ calls }) => calls.length > 0);
}

/** The Anthropic turn that a stream's events have described so far, without inputs. */
export function turnOfEvents(eventsJson: readonly string[]): string {
  const blocks = new Map<unknown, unknown>();
  let incomplete_content: unknown;
  for (const event of eventsJson.map(parse).map(object)) {
    incomplete_content ??= event.incomplete_content;
    incomplete_content ??= object(event.message ?? event.delta).incomplete_content;
    if (event.type === "message_start") {
      itemsOf(event.message).forEach((block, index) => blocks.set(index, block));
    } else if (event.type === "content_block_start") {
      blocks.set(event.index, event.content_block);
    } else if (event.type === "content_block_stop" && event.incomplete) {
      blocks.delete(event.index);
    }
  }
  return JSON.stringify({ content: [...blocks.values()], incomplete_content });
}

/** Descends from a whole response to the list that holds its calls. */
function itemsOf(turn: unknown): unknown[] {
  if (Array.isArray(turn)) return turn;
  const { choices, candidates, output, message, tool_calls, content, parts } = object(turn);
  const alternatives = choices ?? candidates;
  const inner = Array.isArray(alternatives)
    ? (alternatives[0] as unknown)
    : [tool_calls, output, message, content, parts].find((it) => isObject(it) && it.length !== 0);
  return inner ? itemsOf(inner) : [];
}

function asText({ isError, content }: KnownResult): Result {
  const parts = content.map((piece) =>
    piece.type === "text" ? piece.text : "[non-text content lost]",
  );
  return { isError, text: parts.join("\n").trim() || "(no output)" };
}

/** The field, unless it is missing or empty. */
function copy(from: Json, field: string): Json {
  return from[field] ? { [field]: from[field] } : {};
}

function isObject(value: unknown): value is Json {
  return typeof value === "object" && value !== null;
}

function object(value: unknown): Json {
  return isObject(value) ? value : {};
}

function parse(json: string): unknown {
  try {
    return JSON.parse(json.trimStart());
  } catch {
    return undefined;
  }
}
