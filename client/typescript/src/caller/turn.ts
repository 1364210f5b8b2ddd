/** A turn's result and progress as plain values, and how they are read from the wire. */

import { type Code, messageOf, ToolfanError } from "../errors.js";
import type { Content } from "../gen/toolfan/v1/tool_pb.js";
import * as wire from "../gen/toolfan/v1/turn_pb.js";
import { milliseconds } from "../time.js";

/** The reply to an Anthropic turn. It can be appended to a `MessageParam[]` as it is. */
export interface AnthropicReply {
  role: "user";
  content: {
    type: "tool_result";
    tool_use_id: string;
    is_error?: boolean;
    // eslint-disable-next-line @typescript-eslint/no-explicit-any -- the provider's own blocks
    content?: string | any[];
  }[];
}

export interface Turn<Message = AnthropicReply> {
  id: string;
  /** To append to the conversation, after the model's own message. Empty if it made no call. */
  messages: Message[];
  /** One for each call, in the model's order. */
  results: ToolResult[];
  elapsedMs: number;
  /** Empty if the turn has no trace. */
  traceId: string;
}

export type Outcome = Lowercase<keyof typeof wire.Outcome>;

export type ResultContent =
  | { type: "text"; text: string }
  | { type: "image"; data: Uint8Array; mediaType: string }
  | { type: "block"; block: unknown };

export interface Position {
  /** Counted from 0. */
  call: number;
  /** Set for an invocation inside a `batch_tool` call. */
  invocation?: number;
}

export interface ToolResult {
  toolUseId: string;
  toolName: string;
  position: Position;
  outcome: Outcome;
  isError: boolean;
  /** The text pieces of `content`, a line each. */
  text: string;
  content: ResultContent[];
  /** Nobody knows how this write ended, so it may have run. */
  mayHaveTakenEffect: boolean;
  /** How many times the call was handed to a worker. */
  attempts: number;
  waitedMs: number;
  ranMs: number;
  truncated: boolean;
  /** For a `batch_tool` call, how each invocation ended, without content. */
  invocations: ToolResult[];
}

export type TurnEvent =
  | { type: "accepted"; turnId: string }
  | ({ type: "started"; toolName: string; worker: string; attempt: number } & OfCall)
  | ({ type: "progress"; message: string; fraction?: number } & OfCall)
  | ({ type: "finished" } & ToolResult);

interface OfCall {
  toolUseId: string;
  position: Position;
}

/** The turn was cancelled, or the server was lost for good. The conversation can still go on. */
export class TurnError<Message = AnthropicReply> extends ToolfanError {
  override name = "TurnError";

  constructor(
    code: Code,
    message: string,
    /** A full reply: the results that are known, and an error for every other call. */
    readonly messages: Message[],
    options?: ErrorOptions,
  ) {
    super(code, message, options);
  }
}

export function readTurn<Message>(result: wire.TurnResult): Turn<Message> {
  return {
    id: result.turnId,
    messages: readMessages(result.messagesJson) as Message[],
    results: result.results.map(readResult),
    elapsedMs: milliseconds(result.elapsed),
    traceId: result.traceId,
  };
}

/** Bedrock's SDK takes an image's bytes, and would encode base64 text a second time. */
function readMessages(json: string): unknown {
  if (!json.includes('"source":{"bytes":')) return JSON.parse(json);
  return JSON.parse(json, (key, value: unknown) =>
    key === "bytes" && typeof value === "string" ? Buffer.from(value, "base64") : value,
  );
}

/** Undefined for a heartbeat, and for the result itself. */
export function readEvent({ event }: wire.TurnEvent): TurnEvent | undefined {
  switch (event.case) {
    case "accepted":
      return { type: "accepted", turnId: event.value.turnId };
    case "started": {
      const { toolName, worker, attempt } = event.value;
      return { type: "started", ...ofCall(event.value), toolName, worker, attempt };
    }
    case "progress": {
      const { message, fraction } = event.value;
      return { type: "progress", ...ofCall(event.value), message, fraction };
    }
    case "finished":
      return { type: "finished", ...readResult(event.value) };
    default:
      return undefined;
  }
}

export function tellProgress(
  onProgress: ((event: TurnEvent) => void) | undefined,
  event: TurnEvent,
): void {
  try {
    onProgress?.(event);
  } catch (error) {
    // A fault in a progress display must not lose the results of writes.
    process.emitWarning(`onProgress threw: ${messageOf(error)}`, "ToolfanWarning");
  }
}

function ofCall({ toolUseId, position }: { toolUseId: string; position?: wire.Position }): OfCall {
  return { toolUseId, position: { call: position?.call ?? 0, invocation: position?.invocation } };
}

function readResult(result: wire.ToolResult): ToolResult {
  const { text, content } = readContents(result.content);
  const { toolUseId, position } = ofCall(result);
  return {
    toolUseId,
    toolName: result.toolName,
    position,
    outcome: readOutcome(result.outcome),
    isError: result.isError,
    text,
    content,
    mayHaveTakenEffect: result.mayHaveTakenEffect,
    attempts: result.attempts,
    waitedMs: milliseconds(result.waited),
    ranMs: milliseconds(result.ran),
    truncated: result.truncated,
    invocations: result.invocations.map(readResult),
  };
}

export function readOutcome(outcome: wire.Outcome): Outcome {
  // A newer server may know outcomes that this package does not.
  return ((wire.Outcome[outcome] as string | undefined) ?? "UNSPECIFIED").toLowerCase() as Outcome;
}

export function readContents(pieces: Content[]): Pick<ToolResult, "text" | "content"> {
  const content = pieces.map(readContent).filter((piece) => piece !== undefined);
  const texts = content.filter((piece) => piece.type === "text").map((piece) => piece.text);
  return { text: texts.join("\n"), content };
}

function readContent({ kind }: Content): ResultContent | undefined {
  switch (kind.case) {
    case "text":
      return { type: "text", text: kind.value };
    case "image":
      return { type: "image", data: kind.value.data, mediaType: kind.value.mediaType };
    case "blockJson":
      return { type: "block", block: JSON.parse(kind.value) };
    default:
      return undefined;
  }
}
