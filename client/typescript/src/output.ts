/** Turns what a tool returned or threw into the content of a result. */

import { create } from "@bufbuild/protobuf";
import { messageOf, OutcomeUnknownError } from "./errors.js";
import { type Content, ContentSchema } from "./gen/toolfan/v1/tool_pb.js";

/** Text, an image file's bytes, or an Anthropic content block such as a `search_result`. */
export type Piece = string | Uint8Array | { type: string } | Block;
type Block = { type: string } & Record<string, unknown>;

export class Pieces {
  constructor(readonly pieces: readonly Piece[]) {}
}

/** A result of several pieces: `return content("The chart:", pngBytes)`. */
export function content(...pieces: Piece[]): Pieces {
  return new Pieces(pieces);
}

export interface Answer {
  content: Content[];
  isError: boolean;
  outcomeUnknown?: boolean;
}

export function failure(text: string): Answer {
  return { content: [textContent(text)], isError: true };
}

/** Never rejects: whatever goes wrong is the call's result. */
export async function answerOf(run: () => unknown, call: { signal: AbortSignal }): Promise<Answer> {
  let output: unknown;
  try {
    output = await run();
  } catch (error) {
    // A tool that its signal interrupted stopped somewhere in the middle.
    const outcomeUnknown = error instanceof OutcomeUnknownError || causedBy(call.signal, error);
    return { ...failure(messageOf(error)), outcomeUnknown };
  }
  try {
    return { content: encode(output), isError: false };
  } catch (error) {
    return failure(`The tool ran, but its result cannot be written as JSON: ${messageOf(error)}`);
  }
}

function causedBy(signal: AbortSignal, error: unknown): boolean {
  return signal.aborted && error instanceof Error && [error, error.cause].includes(signal.reason);
}

export function textContent(value: string): Content {
  return create(ContentSchema, { kind: { case: "text", value } });
}

function encode(output: unknown): Content[] {
  if (output === undefined) return [];
  if (output instanceof Pieces) return output.pieces.map(encodePiece);
  if (typeof output === "string" || output instanceof Uint8Array) return [encodePiece(output)];
  const json = JSON.stringify(output, (_key, value: unknown) =>
    typeof value === "bigint" ? value.toString() : value,
  ) as string | undefined;
  if (json === undefined) throw new TypeError(`it is a ${typeof output}`);
  return [textContent(json)];
}

function encodePiece(piece: Piece): Content {
  if (typeof piece === "string") return textContent(piece);
  if (piece instanceof Uint8Array) {
    return create(ContentSchema, { kind: { case: "image", value: { data: piece } } });
  }
  const { type, text, source } = piece as {
    type: string;
    text?: unknown;
    source?: { data?: unknown };
  };
  if (type === "text" && typeof text === "string") return textContent(text);
  if (type === "image" && typeof source?.data === "string") {
    return encodePiece(Buffer.from(source.data, "base64"));
  }
  return create(ContentSchema, { kind: { case: "blockJson", value: JSON.stringify(piece) } });
}
