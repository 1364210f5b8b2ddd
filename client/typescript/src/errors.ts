/** The errors that the package throws. */

import { status } from "@grpc/grpc-js";

/** The name of a gRPC status, such as `UNAVAILABLE`. */
export type Code = keyof typeof status;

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

/** Thrown by a tool that cannot tell how its work ended, as when its own backend went away. */
export class OutcomeUnknownError extends Error {
  override name = "OutcomeUnknownError";
}

export function statusError({ code, details }: { code: number; details: string }): ToolfanError {
  return new ToolfanError((status[code] as Code | undefined) ?? "UNKNOWN", details);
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
