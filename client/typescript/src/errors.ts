/** The errors that the package throws. */

import { types } from "node:util";
import type { Piece } from "./output.js";

/** By number. */
const CODES = [
  "OK",
  "CANCELLED",
  "UNKNOWN",
  "INVALID_ARGUMENT",
  "DEADLINE_EXCEEDED",
  "NOT_FOUND",
  "ALREADY_EXISTS",
  "PERMISSION_DENIED",
  "RESOURCE_EXHAUSTED",
  "FAILED_PRECONDITION",
  "ABORTED",
  "OUT_OF_RANGE",
  "UNIMPLEMENTED",
  "INTERNAL",
  "UNAVAILABLE",
  "DATA_LOSS",
  "UNAUTHENTICATED",
] as const;

/** The name of a gRPC status, such as `UNAVAILABLE`. */
export type Code = (typeof CODES)[number];

/** The server refused a request, or could not be reached. */
export class ToolfanError extends Error {
  override name = "ToolfanError";

  constructor(
    readonly code: Code,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** Thrown by a tool to tell the model what went wrong. The text of any other error is withheld. */
export class ToolError extends Error {
  override name = "ToolError";

  constructor(
    /** Text, or several pieces as for `content`. */
    readonly content: string | readonly Piece[],
    options?: ErrorOptions,
  ) {
    super(
      [content]
        .flat()
        .filter((piece) => typeof piece === "string")
        .join("\n"),
      options,
    );
  }
}

/** Thrown by a tool that cannot tell how its work ended, as when its own backend went away. */
export class OutcomeUnknownError extends Error {
  override name = "OutcomeUnknownError";
}

export function statusError(code: number, message: string): ToolfanError {
  return new ToolfanError(CODES[code] ?? "UNKNOWN", message);
}

/** Also true of an error from another realm, such as a `vm` context. */
export function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

/** The text of anything thrown, without its stack. */
export function messageOf(error: unknown): string {
  if (error instanceof Error) return error.message || error.name;
  try {
    return error instanceof Object ? JSON.stringify(error) : String(error);
  } catch {
    return "an error that cannot be shown as text";
  }
}
