/** Runs one call and makes its answer. Every kind of tool, on a worker or local, comes through here. */

import { isError, OutcomeUnknownError, type ToolError } from "../errors.js";
import { type Answer, encode, failure, Pieces, textContent } from "../output.js";
import { needsRunning, runToEnd } from "./generators.js";
import { JsonWriter } from "./json.js";
import { type ErrorPolicy, mask, meantForModel, textForModel } from "./masking.js";
import { UnwritableError } from "./unwritable.js";

export interface ToolPolicy extends ErrorPolicy {
  /** Only a read may be stopped half way. */
  isRead: boolean;
  /** A last change to the tool's value, after any generator has ended. */
  adaptOutput?: (output: unknown) => unknown;
}

interface RunningCall {
  readonly signal: AbortSignal;
  progress(message: string): void;
}

/** Fails the call with this error, whatever the tool goes on to return. */
export type Fail = (error: ToolError) => void;

/** Never rejects: whatever goes wrong is the call's result. */
export async function answerOf(
  run: (fail: Fail) => unknown,
  call: RunningCall,
  policy: ToolPolicy,
): Promise<Answer> {
  let failed: ToolError | undefined;
  const fail: Fail = (error) => (failed ??= error);
  const answer = await toolsAnswer(() => run(fail), call, policy);
  return failed ? failure(failed.message) : answer;
}

async function toolsAnswer(
  run: () => unknown,
  call: RunningCall,
  policy: ToolPolicy,
): Promise<Answer> {
  let output: unknown;
  try {
    output = await run();
    if (needsRunning(output)) {
      const report = (step: unknown) => {
        call.progress(describeStep(step, call, policy));
      };
      // A generator may itself end with another, or with a stream.
      while (needsRunning(output)) output = await runToEnd(output, report, stopOf(call, policy));
    }
    // An error as the whole result says that the work failed, so no write may follow it.
    if (isError(output)) throw output;
    if (policy.adaptOutput) output = policy.adaptOutput(output);
  } catch (error) {
    return answerToError(error, call, policy);
  }
  if (typeof output === "string") return { content: [textContent(output)], isError: false };
  try {
    return { content: await encode(output, writerFor(call, policy)), isError: false };
  } catch (error) {
    const answer = await answerToError(error, call, policy);
    if (error instanceof UnwritableError) return answer;
    const preface = textContent("The tool ran, but its result could not be read.");
    return { ...answer, content: [preface, ...answer.content] };
  }
}

async function answerToError(
  error: unknown,
  call: RunningCall,
  policy: ToolPolicy,
): Promise<Answer> {
  if (error instanceof UnwritableError) {
    return failure(
      `The tool ran, but its result cannot be written as JSON: ${error.message}. ` +
        "Any change that it made stands.",
    );
  }
  if (error instanceof OutcomeUnknownError) {
    return { ...failure(error.message || error.name), outcomeUnknown: true };
  }
  // A tool that its signal interrupted stopped somewhere in the middle.
  const outcomeUnknown = causedBy(call.signal, error);
  const pieces = meantForModel(error);
  if (!pieces) {
    const text = outcomeUnknown ? "Stopped: the tool was interrupted." : mask(error, policy);
    return { ...failure(text), outcomeUnknown };
  }
  try {
    const content = await encode(new Pieces(pieces), writerFor(call, policy));
    return { content, isError: true, outcomeUnknown };
  } catch {
    return { ...failure(mask(error, policy)), outcomeUnknown };
  }
}

function causedBy(signal: AbortSignal, error: unknown): boolean {
  return signal.aborted && error instanceof Error && [error, error.cause].includes(signal.reason);
}

function stopOf(call: RunningCall, { isRead }: ToolPolicy): AbortSignal | undefined {
  return isRead ? call.signal : undefined;
}

function writerFor(call: RunningCall, policy: ToolPolicy): JsonWriter {
  return new JsonWriter({
    mask: (error) => textForModel(error, policy),
    stop: () => stopOf(call, policy),
  });
}

function describeStep(step: unknown, call: RunningCall, policy: ToolPolicy): string {
  if (typeof step === "string") return step;
  if (step instanceof Pieces) return step.pieces.filter((p) => typeof p === "string").join("\n");
  try {
    return writerFor(call, policy).writeNow(step);
  } catch {
    // A report that cannot be shown is no reason to stop the work.
    return "working";
  }
}
