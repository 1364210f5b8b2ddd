/** The ways to define a tool, and the one form in which the worker holds it. */

import { isDeepStrictEqual } from "node:util";
import { create } from "@bufbuild/protobuf";
import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { Effect, type Tool, ToolSchema } from "../gen/toolfan/v1/tool_pb.js";
import { checkOptions, type OptionNames } from "../known-options.js";
import type { Log } from "../log.js";
import type { Fail, ToolPolicy } from "../running/answer.js";
import { InputReader } from "../running/digits.js";
import { isPlainObject } from "../running/json.js";
import { forbidReading, refusalOf } from "../running/rounding.js";
import type { Schema } from "../schema-paths.js";
import { optionalDuration } from "../time.js";
import { invalidInput } from "./issues.js";
import { declareResources } from "./resources.js";
import { blocksAsContent, fromRunnable, type RunnableTool } from "./runnable.js";
import { jsonSchemaOf, listedJson } from "./schema.js";

/** What a running tool knows about its call. */
export interface Call {
  readonly toolUseId: string;
  /** The id of the call's turn, as `Turn.id` and the ledger have it. */
  readonly turnId: string;
  /** The input as the model wrote it, with every digit. */
  readonly inputJson: string;
  /** From the caller, and never shown to the model. */
  readonly context: Readonly<Record<string, string>>;
  /** The same on every attempt at this call: pass it to services that deduplicate. */
  readonly idempotencyKey: string;
  /** Aborts when the call is cancelled or its time is up. */
  readonly signal: AbortSignal;
  readonly timeLeftMs: number;
  /** Reports progress, with a fraction from 0 to 1 if it is known. */
  progress(message: string, fraction?: number): void;
}

export interface ToolOptions {
  /**
   * What the tool touches: each scope, with the input field or JSON Pointer that says which one,
   * or `""` for all of the scope. With none, the tool may touch anything.
   */
  resources?: Record<string, string | readonly string[]>;
  /** The longest that a call may take. */
  timeoutMs?: number;
  /** The provider toolset that the tool is a member of, such as `browser`. */
  toolset?: string;
  /** Keeps the calls of one conversation on one worker. */
  stateful?: boolean;
  /** Also sends an unusually slow call to a second worker. For reads that are not stateful. */
  hedge?: boolean;
  /** Further fields of the tool's Anthropic definition, such as `strict`. */
  extra?: Record<string, unknown>;
  /** Shows the model the message of any exception. By default, as the worker says. */
  revealErrors?: boolean;
  /**
   * Runs the tool with the nearest number where the input has more digits than a number holds. For
   * measurements, and for a tool that takes the digits from `call.inputJson`.
   */
  allowRounding?: boolean;
}

/** A schema of zod 4.2 or later, or of any library that follows Standard JSON Schema. */
export type TypedSchema<Input> = StandardSchemaV1<unknown, Input> &
  StandardJSONSchemaV1<unknown, Input>;

export interface JsonSchema {
  type: "object";
  "~standard"?: never;
  [keyword: string]: unknown;
}

export interface ToolDefinition<Input> extends ToolOptions {
  name: string;
  description?: string;
  /** Left out, the tool takes no input. Null is for a tool that the provider defines. */
  inputSchema?: TypedSchema<Input> | JsonSchema | null;
  /**
   * Returns text, an image's bytes, `content(…)`, or any other value to be sent as JSON. It may be
   * a generator, whose last value is the result and whose earlier ones are progress.
   */
  run(input: Input, call: Call): unknown;
}

export interface ServedTool {
  declaration: Tool;
  policy: ToolPolicy;
  run(call: Call, fail: Fail): Promise<unknown>;
}

const NO_INPUT: JsonSchema = { type: "object", properties: {} };

const TOOL_OPTIONS: OptionNames<ToolOptions> = {
  resources: true,
  timeoutMs: true,
  toolset: true,
  stateful: true,
  hedge: true,
  extra: true,
  revealErrors: true,
  allowRounding: true,
};
const DEFINITION_FIELDS: OptionNames<ToolDefinition<unknown>> = {
  name: true,
  description: true,
  inputSchema: true,
  run: true,
  ...TOOL_OPTIONS,
};

export function serve<Input>(
  effect: Effect,
  tool: ToolDefinition<Input> | RunnableTool<Input>,
  options: ToolOptions,
  worker: { revealErrors: boolean; log: Log },
): ServedTool {
  const isRunnable = "parse" in tool;
  const definition: ToolDefinition<unknown> = isRunnable ? fromRunnable(tool, TOOL_OPTIONS) : tool;
  const { name, description, inputSchema = NO_INPUT } = definition;
  const {
    resources = {},
    timeoutMs,
    toolset,
    stateful,
    hedge,
    revealErrors,
    allowRounding,
  } = { ...definition, ...options };
  const extra = { ...definition.extra, ...options.extra };
  if (typeof definition.run !== "function") throw new TypeError(`${name} has no run function`);
  // The other fields of a class's instance are its state, not options.
  if (isPlainObject(definition)) checkOptions(`the tool ${name}`, definition, DEFINITION_FIELDS);
  checkOptions(`the tool ${name}`, options, TOOL_OPTIONS);

  const standard = inputSchema?.["~standard"];
  const schema = standard ? jsonSchemaOf(name, standard) : ((inputSchema ?? {}) as Schema);
  const reader = new InputReader(schema);
  const declaration = create(ToolSchema, {
    name,
    description: [description, schema.description].find(
      (text): text is string => typeof text === "string" && text !== "",
    ),
    inputSchemaJson: inputSchema ? listedJson(schema) : "",
    effect,
    resources: declareResources(name, resources, schema),
    timeout: optionalDuration(`timeoutMs of ${name}`, timeoutMs),
    toolset,
    stateful,
    hedge,
    extraJson: Object.keys(extra).length > 0 ? JSON.stringify(extra) : "",
  });
  // A read that is given its call may want only `inputJson`, and it does no harm to stop one.
  const mayStartWithoutNumber =
    effect === Effect.READ && !isRunnable && definition.run.length !== 1;
  return {
    declaration,
    policy: {
      toolName: name,
      isRead: effect === Effect.READ,
      revealErrors: revealErrors ?? worker.revealErrors,
      log: worker.log,
      adaptOutput: isRunnable ? blocksAsContent : undefined,
    },
    async run(call, fail) {
      const { value, rounded } = reader.read(call.inputJson);
      const forbidden = allowRounding ? [] : rounded;
      const [first] = forbidden;
      if (first && !mayStartWithoutNumber) throw refusalOf(first);
      // The server has checked the JSON Schema; this adds defaults, transforms and refinements.
      const parsed = standard ? await standard.validate(value) : { value };
      if (parsed.issues) throw invalidInput(parsed.issues);
      // A schema that changed the input may have copied the number to another field.
      if (first && !isDeepStrictEqual(parsed.value, reader.read(call.inputJson).value)) {
        throw refusalOf(first);
      }
      for (const number of forbidden) forbidReading(parsed.value, number, fail);
      return definition.run(parsed.value, call);
    },
  };
}
