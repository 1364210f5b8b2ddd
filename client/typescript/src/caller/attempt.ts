/** One attempt at a turn, whichever RPC carries it, and what its failure allows. */

import { status, type StatusObject } from "@grpc/grpc-js";
import { type Code, statusError, ToolfanError } from "../errors.js";
import type { TurnEvent } from "../gen/toolfan/v1/turn_pb.js";

/** How an attempt reports. It ends with a `result` event or with a failure. */
export interface Observer {
  onEvent(event: TurnEvent): void;
  onFailure(failure: Failure): void;
  /** False once the attempt has ended. */
  readonly waiting: boolean;
}

export interface Attempt {
  /** Asks for the turn to stop, if the RPC has a way of its own. The result still comes. */
  cancel?(): void;
  /** Stops listening. */
  abandon(): void;
}

/**
 * `unsent`: the request never left. `refused`: the server ran none of it. `broken`: nobody knows.
 */
export type FailureKind = "unsent" | "refused" | "broken";

export class Failure extends Error {
  constructor(
    readonly kind: FailureKind,
    readonly error: ToolfanError,
  ) {
    super(error.message);
  }
}

/** Codes that a broken connection never gives. */
const REFUSALS: readonly Code[] = [
  "INVALID_ARGUMENT",
  "OUT_OF_RANGE",
  "UNAUTHENTICATED",
  "PERMISSION_DENIED",
  "FAILED_PRECONDITION",
  "NOT_FOUND",
  "UNIMPLEMENTED",
];

/** Reads the status of an RPC that ended without its answer. */
export function failureOf(end: StatusObject): Failure {
  if (end.code === status.OK) {
    const error = new ToolfanError("UNAVAILABLE", "the server ended the stream without a result");
    return new Failure("broken", error);
  }
  const error = statusError(end);
  const refused = end.metadata.get("toolfan-refused").length > 0 || REFUSALS.includes(error.code);
  return new Failure(refused ? "refused" : "broken", error);
}
