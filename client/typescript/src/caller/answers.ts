/** The calls that a caller answers itself: by hand, with local tools, or by not approving them. */

import { create } from "@bufbuild/protobuf";
import type * as wire from "../gen/toolfan/v1/executor_pb.js";
import { Effect } from "../gen/toolfan/v1/tool_pb.js";
import { type Answer, AnswerSchema } from "../gen/toolfan/v1/turn_pb.js";
import type { Log } from "../log.js";
import { failure } from "../output.js";
import { answerOf } from "../running/answer.js";
import { InputReader, readKeepingDigits } from "../running/digits.js";
import { refusalOf } from "../running/rounding.js";
import { unlessAborted } from "../time.js";
import { callIds, type KnownResult, PARTLY_ANSWERED } from "./fallback.js";
import { isExcluded, type TurnOptions } from "./options.js";
import { refusalForRounded } from "./rounded.js";
import { type Position, readContents, tellProgress } from "./turn.js";

/** A call that the model made, or an invocation inside its `batch_tool` call. */
export interface PendingCall {
  toolUseId: string;
  toolName: string;
  toolset: string;
  /** For `approve`, a number that JavaScript would round is a string of its digits. */
  input: Record<string, unknown>;
  /** The input as it was sent, with every digit. */
  inputJson: string;
  /** The turn's signal. */
  signal: AbortSignal;
}

/** Returns what a worker's tool would. No schema has checked its input. */
export type LocalTool = {
  // A method's parameters are compared loosely, so a tool may declare the input that it expects.
  run(input: Record<string, unknown>, call: PendingCall): unknown;
}["run"];

export interface LocalToolWithOptions {
  run: LocalTool;
  /** Runs the tool with the nearest number where the input has more digits than a number holds. */
  allowRounding?: boolean;
}

/** Only `true` approves. A string refuses, and tells the model why. */
export type Approver = (call: PendingCall) => boolean | string | Promise<boolean | string>;

/** A call as `inspect` gives it. */
export interface InspectedCall extends Omit<PendingCall, "signal"> {
  position: Position;
  /** The key that answers this call in `answers`. */
  answerKey: string;
  /** Undefined if no worker offers the tool now. */
  effect: "read" | "write" | undefined;
  /** False if the turn's stop reason or the call's input forbids running it. */
  runnable: boolean;
}

export interface AnswerOptions {
  /**
   * Results for calls that are then not run, by `answerKey`, which is usually the call's id. Each is
   * what a tool would return; a `ToolError` fails the call.
   */
  answers?: Record<string, unknown>;
  /** Tools that run in this process, by name: one at a time, before the rest of the turn. */
  local?: Record<string, LocalTool | LocalToolWithOptions>;
  /** Asked, one call at a time, about every call that is neither local nor known to be a read. */
  approve?: Approver;
}

export interface Answers {
  byKey: Record<string, Answer>;
  /** By position, for the fallback reply. */
  known: Map<number, KnownResult>;
}

export interface AnswerSettings {
  revealErrors: boolean;
  log: Log;
  /** Numbers that lost digits before the turn was given to `execute`. */
  roundedNumbers: Set<string> | undefined;
}

const EFFECTS: Partial<Record<Effect, "read" | "write">> = {
  [Effect.READ]: "read",
  [Effect.WRITE]: "write",
};

/** The answers that came with the turn. */
export async function givenAnswers(
  turnJson: string,
  given: Record<string, unknown>,
  settings: AnswerSettings,
): Promise<Answers> {
  // Without a prototype, a call whose id is `__proto__` can be answered like any other.
  const answers: Answers = { byKey: Object.create(null) as Answers["byKey"], known: new Map() };
  const call = { signal: new AbortController().signal, progress: () => undefined };
  for (const [key, value] of Object.entries(given)) {
    const policy = { ...settings, toolName: `the answer to ${key}`, isRead: false };
    const { content, isError } = await answerOf(() => value, call, policy);
    answers.byKey[key] = create(AnswerSchema, { content, isError });
    const batch = /^#(\d+)\./.exec(key)?.[1];
    if (batch) answers.known.set(Number(batch), PARTLY_ANSWERED);
  }
  if (Object.keys(given).length === 0) return answers;
  callIds(turnJson).forEach((id, position) => {
    const answer = answers.byKey[id] ?? answers.byKey[`#${position}`];
    if (answer)
      answers.known.set(position, { isError: answer.isError, ...readContents(answer.content) });
  });
  return answers;
}

/** Adds to `answers`. Stops early if the signal aborts, and the turn must then not be sent. */
export async function answerCalls(
  calls: readonly InspectedCall[],
  answers: Answers,
  options: AnswerOptions & TurnOptions,
  settings: AnswerSettings,
): Promise<void> {
  const { local = {}, approve, allowedTools, signal = new AbortController().signal } = options;
  const record = ({ answerKey, position }: InspectedCall, given: Omit<Answer, "$typeName">) => {
    const { content, isError } = given;
    answers.byKey[answerKey] = create(AnswerSchema, { content, isError });
    const isWhole = position.invocation === undefined;
    answers.known.set(
      position.call,
      isWhole ? { isError, ...readContents(content) } : PARTLY_ANSWERED,
    );
  };
  const runnable = [];
  for (const inspected of calls) {
    if (!inspected.runnable || inspected.answerKey in answers.byKey) continue;
    const { toolUseId, toolName, toolset, input, inputJson } = inspected;
    const call = { toolUseId, toolName, toolset, input, inputJson, signal };
    const { roundedNumbers } = settings;
    const refusal = roundedNumbers && refusalForRounded(call.inputJson || "{}", roundedNumbers);
    // An excluded tool is left to the server, which answers that it is unknown.
    const isLocal =
      !call.toolset &&
      Object.hasOwn(local, call.toolName) &&
      !isExcluded(call.toolName, allowedTools);
    if (refusal) record(inspected, failure(refusal));
    else runnable.push({ inspected, call, tool: isLocal ? local[call.toolName] : undefined });
  }

  // Approvals come first, so that nothing has run if the hook throws.
  for (const { inspected, call, tool } of runnable) {
    if (!approve || tool || inspected.effect === "read") continue;
    const verdict = await ask(approve, call);
    if (signal.aborted) return;
    if (verdict === true) continue;
    const reason = typeof verdict === "string" ? ` ${verdict}` : "";
    record(inspected, failure(`Not executed: the call was not approved.${reason}`));
  }
  for (const { inspected, call, tool } of runnable) {
    if (signal.aborted) break;
    if (!tool) continue;
    const where = { toolUseId: call.toolUseId, position: inspected.position };
    const progress = (message: string) => {
      tellProgress(options.onProgress, { type: "progress", ...where, message });
    };
    // A local tool does not say that it is a read, so it is never stopped half way.
    const policy = { ...settings, toolName: call.toolName, isRead: false };
    record(inspected, await answerOf(() => runLocal(tool, call), { signal, progress }, policy));
  }
}

function runLocal(given: LocalTool | LocalToolWithOptions, call: PendingCall): unknown {
  const tool: LocalToolWithOptions = typeof given === "function" ? { run: given } : given;
  const { value, rounded } = new InputReader().read(call.inputJson || "{}");
  if (rounded[0] && !tool.allowRounding) throw refusalOf(rounded[0]);
  const input = value as Record<string, unknown>;
  return tool.run(input, { ...call, input });
}

export function readInspected(inspected: wire.InspectedCall): InspectedCall {
  const { call, position, answerKey, effect, runnable } = inspected;
  const { id = "", name = "", toolset = "", inputJson = "" } = call ?? {};
  return {
    toolUseId: id,
    toolName: name,
    toolset,
    input: readInput(inputJson),
    inputJson,
    position: { call: position?.call ?? 0, invocation: position?.invocation },
    answerKey,
    effect: EFFECTS[effect],
    runnable,
  };
}

/** Empty for a call whose input was cut off or is not JSON. */
function readInput(inputJson: string): Record<string, unknown> {
  try {
    return readKeepingDigits(inputJson || "{}") as Record<string, unknown>;
  } catch {
    return {};
  }
}

/** A person may never answer, which must not hold up a cancel. */
async function ask(approve: Approver, call: PendingCall): Promise<unknown> {
  try {
    call.signal.throwIfAborted();
    return await unlessAborted(Promise.resolve(approve(call)), call.signal);
  } catch (error) {
    if (call.signal.aborted) return false;
    throw error;
  }
}
