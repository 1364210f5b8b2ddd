/** The rows of the server's ledger, and how to ask for some of them. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import { timestampDate } from "@bufbuild/protobuf/wkt";
import * as wire from "../gen/toolfan/v1/operator_pb.js";
import { Outcome as WireOutcome } from "../gen/toolfan/v1/turn_pb.js";
import type { OptionNames } from "../known-options.js";
import { readKeepingDigits } from "../running/digits.js";
import { optionalDuration } from "../time.js";
import { choose, writeContext } from "./options.js";
import { type Outcome, readOutcome } from "./turn.js";

const RESOLUTIONS = { done: wire.Resolution.DONE, not_done: wire.Resolution.NOT_DONE };
export type Resolution = keyof typeof RESOLUTIONS;

/** A write is listed if it meets every condition that is given. */
export interface WritesOptions {
  /** It began at this time or later. A number is milliseconds before now. */
  since?: Date | number;
  tool?: string;
  conversation?: string;
  /** Its turn's `context` had these values. Only names in the server's `ledger_context`. */
  context?: Record<string, string>;
  /** Only writes of which nobody knows whether they took effect. */
  inDoubt?: boolean;
  /** At most so many. All by default. */
  limit?: number;
  signal?: AbortSignal;
}

export const WRITES_OPTIONS: OptionNames<WritesOptions> = {
  since: true,
  tool: true,
  conversation: true,
  context: true,
  inDoubt: true,
  limit: true,
  signal: true,
};

/** One write that was given to a worker. */
export interface Write {
  id: string;
  tool: string;
  toolUseId: string;
  turnId: string;
  outcome: Outcome | "running";
  /** Nobody knows whether it took effect. */
  inDoubt: boolean;
  /** It is proved that the write never began. */
  notExecuted: boolean;
  /** The outcome came from its worker after its turn had stopped waiting for it. */
  settledLate: boolean;
  /**
   * Undefined unless the ledger has all of it. A number that JavaScript would round is a string of
   * its digits.
   */
  input: Record<string, unknown> | undefined;
  /** Empty if the server keeps no inputs. */
  inputJson: string;
  /** `inputJson` is only the start of the input. */
  inputClipped: boolean;
  conversation: string;
  /** Only the names in the server's `ledger_context`. */
  context: Record<string, string>;
  /** What the tool got as `call.idempotencyKey`. */
  idempotencyKey: string;
  /** The name of the worker that it was last given to. */
  worker: string;
  traceId: string;
  startedAt: Date;
  endedAt: Date | undefined;
  /** What an operator found, with their `note`. */
  resolution: Resolution | undefined;
  note: string;
  resolvedAt: Date | undefined;
}

export function writeFilter(
  options: WritesOptions,
): MessageInitShape<typeof wire.ListWritesRequestSchema> {
  const { since, tool, conversation, inDoubt, limit } = options;
  // On the wire 0 is no limit, and an empty name is any.
  if (limit !== undefined && (limit === 0 || limit >>> 0 !== limit)) {
    throw new RangeError(`limit must be a positive integer, not ${limit}`);
  }
  if (tool === "" || conversation === "") {
    throw new RangeError("tool and conversation must not be empty");
  }
  const sinceMs = since instanceof Date ? Math.max(1, Date.now() - since.getTime()) : since;
  const context = writeContext(options.context);
  return { since: optionalDuration("since", sinceMs), tool, conversation, context, inDoubt, limit };
}

export function writeResolution(resolution: Resolution): wire.Resolution | undefined {
  return choose("resolution", RESOLUTIONS, resolution);
}

export function readWrite(write: wire.Write): Write {
  const { inputJson, inputClipped, startedAt, endedAt, resolvedAt } = write;
  const isWhole = inputJson !== "" && !inputClipped;
  return {
    id: write.id,
    tool: write.tool,
    toolUseId: write.toolUseId,
    turnId: write.turnId,
    outcome: write.outcome === WireOutcome.UNSPECIFIED ? "running" : readOutcome(write.outcome),
    inDoubt: write.inDoubt,
    notExecuted: write.notExecuted,
    settledLate: write.settledLate,
    input: isWhole ? (readKeepingDigits(inputJson) as Record<string, unknown>) : undefined,
    inputJson,
    inputClipped,
    conversation: write.conversation,
    context: write.context,
    idempotencyKey: write.idempotencyKey,
    worker: write.worker,
    traceId: write.traceId,
    startedAt: startedAt ? timestampDate(startedAt) : new Date(0),
    endedAt: endedAt && timestampDate(endedAt),
    resolution: (["done", "not_done"] as const).find((it) => RESOLUTIONS[it] === write.resolution),
    note: write.note,
    resolvedAt: resolvedAt && timestampDate(resolvedAt),
  };
}
