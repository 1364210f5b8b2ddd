/** What the end of an RPC proves, and how it is put to a person. */

import { type Code, statusError, ToolfanError } from "../errors.js";
import type { Ending } from "./thread/messages.js";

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

/** Says nothing of the server's health, so the request goes on another connection at once. */
export class ConnectionFull extends Failure {}

/** The default of nginx's `client_max_body_size`, which counts all that a stream ever sends. */
export const PROXY_BODY_BYTES = 1 << 20;

const IDLE_LIMITS =
  "it found the request idle for too long. Raise nginx's grpc_read_timeout and " +
  "client_body_timeout, or HAProxy's timeout server and timeout client";
const NO_SERVER = "it could not reach the server";

const PROXY_ANSWERS: Partial<Record<number, [FailureKind, Code, string]>> = {
  401: ["refused", "UNAUTHENTICATED", "it wants other credentials"],
  403: ["refused", "PERMISSION_DENIED", "it forbids the request"],
  404: ["refused", "UNIMPLEMENTED", "it has no route to toolfan"],
  408: ["broken", "UNAVAILABLE", IDLE_LIMITS],
  413: [
    "refused",
    "INVALID_ARGUMENT",
    "the request is too large. Raise nginx's client_max_body_size",
  ],
  502: ["broken", "UNAVAILABLE", NO_SERVER],
  503: ["broken", "UNAVAILABLE", NO_SERVER],
  504: ["broken", "UNAVAILABLE", IDLE_LIMITS],
};

/** Reads the end of an RPC that lacks its answer. */
export function failureOf(ending: Ending): Failure {
  const failure = (kind: FailureKind, code: Code, text: string) =>
    new Failure(kind, new ToolfanError(code, text));
  switch (ending.by) {
    case "status": {
      if (ending.code === 0) return failure("broken", "UNAVAILABLE", "the server ended the stream");
      const error = statusError(ending.code, ending.text);
      const isDenied = error.code === "UNAUTHENTICATED" || error.code === "PERMISSION_DENIED";
      return new Failure(ending.refused || isDenied ? "refused" : "broken", error);
    }
    case "proxy": {
      const other = ["broken", "UNAVAILABLE", "that is not gRPC"] as const;
      const [kind, code, text] = PROXY_ANSWERS[ending.httpStatus] ?? other;
      return failure(kind, code, `a proxy answered with HTTP ${ending.httpStatus}: ${text}`);
    }
    case "unsent": {
      const error = new ToolfanError("UNAVAILABLE", ending.text);
      return ending.full ? new ConnectionFull("unsent", error) : new Failure("unsent", error);
    }
    case "break": {
      const hint =
        ". It had sent 1 MiB or more, at which nginx cuts a stream unless client_max_body_size is 0";
      const text = ending.text + (ending.bytesSent >= PROXY_BODY_BYTES ? hint : "");
      return failure("broken", "UNAVAILABLE", text);
    }
    case "timeout":
      return failure("broken", "DEADLINE_EXCEEDED", "the server gave no answer in time");
    case "silence":
      return failure("broken", "UNAVAILABLE", "the server fell silent");
    case "cancel":
      return failure("broken", "CANCELLED", "the request was given up");
  }
}
