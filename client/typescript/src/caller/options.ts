/** What a caller can say about a turn, and how it goes on the wire. */

import { create } from "@bufbuild/protobuf";
import { MAX_MESSAGE_BYTES } from "../net/channel.js";
import * as wire from "../gen/toolfan/v1/turn_pb.js";
import type { OptionNames } from "../known-options.js";
import { optionalDuration, positiveDuration } from "../time.js";
import type { TurnEvent } from "./turn.js";

const FORMATS = {
  anthropic: wire.Format.ANTHROPIC,
  "openai-chat": wire.Format.OPENAI_CHAT,
  "openai-responses": wire.Format.OPENAI_RESPONSES,
  gemini: wire.Format.GEMINI,
  "bedrock-converse": wire.Format.BEDROCK_CONVERSE,
};
export type Format = keyof typeof FORMATS;

const POLICIES = {
  auto: wire.Policy.AUTO,
  parallel: wire.Policy.PARALLEL,
  sequential: wire.Policy.SEQUENTIAL,
};
export type Policy = keyof typeof POLICIES;

export interface TurnOptions {
  /** Bounds the whole turn. Calls that are late become error results; nothing is thrown. */
  timeoutMs?: number;
  /** Bounds each call. */
  callTimeoutMs?: number;
  /** Overrides `callTimeoutMs` by tool name. */
  timeoutMsByTool?: Record<string, number>;
  /** Overrides `timeoutMsByTool` by tool_use id. */
  timeoutMsById?: Record<string, number>;
  /** Which calls may overlap. By default all do, unless one writes what another touches. */
  policy?: Policy;
  /** By default, the format that the turn is written in. */
  format?: Format;
  /** Names or `*` patterns, of which those with a leading `!` exclude. Any other tool is unknown to this turn. */
  allowedTools?: readonly string[];
  /** Handed to every tool, and never shown to the model. */
  context?: Record<string, string>;
  /** Lets you send the turn again, from any process: no write of it runs twice. */
  idempotencyKey?: string;
  /** Keeps stateful tools on one worker across turns. */
  conversation?: string;
  /** The text that all results together may hold. */
  maxTextBytes?: number;
  /** Cancels the turn, which then rejects with a `TurnError`. */
  signal?: AbortSignal;
  /** Told as calls start, report progress and finish. */
  onProgress?: (event: TurnEvent) => void;
}

export const TURN_OPTIONS: OptionNames<TurnOptions> = {
  timeoutMs: true,
  callTimeoutMs: true,
  timeoutMsByTool: true,
  timeoutMsById: true,
  policy: true,
  format: true,
  allowedTools: true,
  context: true,
  idempotencyKey: true,
  conversation: true,
  maxTextBytes: true,
  signal: true,
  onProgress: true,
};

export function writeOptions(options: TurnOptions): wire.TurnOptions {
  const { maxTextBytes = 0 } = options;
  // The encoder would reject it too, but without naming the option.
  if (maxTextBytes >>> 0 !== maxTextBytes) {
    throw new RangeError(`maxTextBytes must be a whole number of bytes, not ${maxTextBytes}`);
  }
  return create(wire.TurnOptionsSchema, {
    policy: choose("policy", POLICIES, options.policy),
    format: writeFormat(options.format),
    turnTimeout: optionalDuration("timeoutMs", options.timeoutMs),
    callTimeout: optionalDuration("callTimeoutMs", options.callTimeoutMs),
    timeoutByTool: durations("timeoutMsByTool", options.timeoutMsByTool),
    timeoutById: durations("timeoutMsById", options.timeoutMsById),
    allowedTools: writeAllowedTools(options.allowedTools),
    context: writeContext(options.context),
    idempotencyKey: options.idempotencyKey,
    conversation: options.conversation,
    maxTextBytes,
    maxResponseBytes: MAX_MESSAGE_BYTES,
  });
}

export function writeContext(context: Record<string, string> = {}): Record<string, string> {
  for (const [name, value] of Object.entries(context)) {
    if (typeof value !== "string") throw new TypeError(`context.${name} must be a string`);
  }
  return context;
}

export function writeFormat(format: Format | undefined): wire.Format | undefined {
  return choose("format", FORMATS, format);
}

export function writeAllowedTools(allowed: readonly string[] | undefined): string[] {
  // On the wire an empty list allows everything, which a list filtered down to nothing never means.
  if (allowed?.length === 0) throw new RangeError("allowedTools is empty: leave it out for all");
  return [...(allowed ?? [])];
}

/** True if one of the patterns that begin with `!` matches the name. */
export function isExcluded(name: string, allowed: readonly string[] = []): boolean {
  return allowed.some((pattern) => {
    if (!pattern.startsWith("!")) return false;
    const literals = pattern
      .slice(1)
      .split("*")
      .map((text) => text.replace(/\W/g, "\\$&"));
    return new RegExp(`^${literals.join(".*")}$`).test(name);
  });
}

/** The response of any provider's SDK, a plain value, or JSON text. */
export function writeTurn(response: object | string): string {
  if (typeof response === "string") {
    // UTF-8 would turn a lone surrogate into U+FFFD, and a tool would run on changed input.
    return response.replace(/\p{Surrogate}/gu, (half) => JSON.stringify(half).slice(1, -1));
  }
  if (typeof response !== "object" || (response as unknown) === null) {
    throw new TypeError(`the turn must be a model's response, a value or JSON text`);
  }
  if ("then" in response) throw new TypeError("the turn is a promise: await it first");
  if (Symbol.asyncIterator in response) throw new TypeError("the turn is a stream: use feed");
  return JSON.stringify(response);
}

export function choose<T>(
  setting: string,
  choices: Record<string, T>,
  name?: string,
): T | undefined {
  if (name === undefined) return undefined;
  if (Object.hasOwn(choices, name)) return choices[name];
  throw new RangeError(`${setting} must be one of ${Object.keys(choices).join(", ")}, not ${name}`);
}

function durations(setting: string, byName: Record<string, number> = {}) {
  return Object.fromEntries(
    Object.entries(byName).map(([name, ms]) => [name, positiveDuration(`${setting}.${name}`, ms)]),
  );
}
