/** The ways to define a tool, and the one form in which the worker holds it. */

import { create } from "@bufbuild/protobuf";
import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { messageOf } from "../errors.js";
import { type Effect, type Tool, ToolSchema } from "../gen/toolfan/v1/tool_pb.js";
import { content, type Piece } from "../output.js";
import { optionalDuration } from "../time.js";

/** What a running tool knows about its call. */
export interface Call {
  readonly toolUseId: string;
  /** The input as the model wrote it. `JSON.parse` rounds integers past 2^53; this does not. */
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
  /** Returns text, an image's bytes, `content(…)`, or any other value to be sent as JSON. */
  run(input: Input, call: Call): unknown;
}

/**
 * What the Anthropic SDK's `betaZodTool` and `betaTool` return. Its `run` is left out, since a
 * second signature would keep TypeScript from inferring the input of a `ToolDefinition`.
 */
export interface RunnableTool<Input> {
  name: string;
  parse(input: unknown): Input;
}

export interface ServedTool {
  declaration: Tool;
  run(call: Call): Promise<unknown>;
}

const NO_INPUT: JsonSchema = { type: "object", properties: {} };

export function serve<Input>(
  effect: Effect,
  tool: ToolDefinition<Input> | RunnableTool<Input>,
  options: ToolOptions,
): ServedTool {
  const definition = "parse" in tool ? fromRunnable(tool) : tool;
  const { name, description, inputSchema = NO_INPUT } = definition;
  const { resources = {}, timeoutMs, toolset, stateful, hedge } = { ...definition, ...options };
  const extra = { ...definition.extra, ...options.extra };
  if (typeof definition.run !== "function") throw new TypeError(`${name} has no run function`);

  const standard = inputSchema?.["~standard"];
  const declaration = create(ToolSchema, {
    name,
    description,
    inputSchemaJson: inputSchema ? schemaJson(name, inputSchema) : "",
    effect,
    resources: Object.entries(resources).flatMap(([scope, keys]) =>
      [keys].flat().map((key) => ({ scope, keyPointer: pointerTo(key) })),
    ),
    timeout: optionalDuration(`timeoutMs of ${name}`, timeoutMs),
    toolset,
    stateful,
    hedge,
    extraJson: Object.keys(extra).length > 0 ? JSON.stringify(extra) : "",
  });
  return {
    declaration,
    async run(call) {
      const input: unknown = JSON.parse(call.inputJson);
      // The server has checked the JSON Schema; this adds defaults, transforms and refinements.
      const parsed = standard ? await standard.validate(input) : { value: input as Input };
      if (parsed.issues) throw invalidInput(parsed.issues.map(describeIssue).join("; "));
      return definition.run(parsed.value, call);
    },
  };
}

function schemaJson(name: string, schema: TypedSchema<unknown> | JsonSchema): string {
  const standard = schema["~standard"];
  if (!standard) return JSON.stringify(schema);
  try {
    if (!Object.hasOwn(standard, "jsonSchema")) throw new Error("use zod 4.2 or later");
    return JSON.stringify(standard.jsonSchema.input({ target: "draft-2020-12" }));
  } catch (cause) {
    throw new TypeError(`the input of ${name} has no JSON Schema: ${messageOf(cause)}`, { cause });
  }
}

function pointerTo(key: string): string {
  if (key === "" || key.startsWith("/")) return key;
  return `/${key.replaceAll("~", "~0").replaceAll("/", "~1")}`;
}

function describeIssue({ path = [], message }: StandardSchemaV1.Issue): string {
  const field = path.map((step) => String(typeof step === "object" ? step.key : step)).join(".");
  return field ? `${field}: ${message}` : message;
}

function invalidInput(reason: string): Error {
  return new Error(`Not executed: the input is invalid. ${reason}`);
}

function fromRunnable<Input>(runnable: RunnableTool<Input>): ToolDefinition<unknown> {
  const tool = runnable as RunnableTool<Input> & {
    description?: string;
    input_schema?: JsonSchema;
    run(input: Input, context: object): unknown;
  };
  const { name, description, input_schema, ...rest } = tool;
  const fields = Object.entries(rest).filter(
    ([field, value]) => field !== "type" && typeof value !== "function",
  );
  return {
    name,
    description,
    inputSchema: input_schema ?? null,
    extra: Object.fromEntries(fields),
    async run(input, { toolUseId, signal }) {
      let parsed: Input;
      try {
        parsed = tool.parse(input);
      } catch (error) {
        throw invalidInput(messageOf(error));
      }
      const toolUse = { type: "tool_use", id: toolUseId, name, input };
      const output = await tool.run(parsed, { toolUse, toolUseBlock: toolUse, signal });
      return Array.isArray(output) ? content(...(output as Piece[])) : output;
    },
  };
}
