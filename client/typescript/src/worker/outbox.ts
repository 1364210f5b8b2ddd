/** What a worker has ready to send on one stream, packed into frames that the server can take. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import type { Content } from "../gen/toolfan/v1/tool_pb.js";
import type { WorkerFrameSchema } from "../gen/toolfan/v1/worker_pb.js";
import { type Answer, failure } from "../output.js";

/** More than the tags, lengths, id and flags around any one piece. */
const ENVELOPE_BYTES = 32;
const MAX_PROGRESS_LENGTH = 1024;
/** A proxy that cuts a stream at some size lets only the frames before that through. */
const FRAME_TARGET_BYTES = 128 << 10;

export interface Result extends Answer {
  /** Only for a call with a `writeId`: the write has not begun and never will. */
  neverArrived?: boolean;
}

/** A write that the server has not confirmed. Without a result, it is still running. */
export interface Offer {
  writeId: bigint;
  ledgerId: string;
  result?: Result;
}

export const UNKNOWN: Result = { content: [], isError: false, outcomeUnknown: true };

/** Holds at most one report and one result for each call, and one offer for each kept write. */
export class Outbox {
  /** gRPC's usual limit, until the server says its own. */
  maxFrameBytes = 4 << 20;
  readonly #progress = new Map<bigint, { message: string; fraction?: number }>();
  readonly #results = new Map<bigint, { answer: Result; bytes: number }>();
  readonly #offers = new Map<bigint, { offer: Offer; bytes: number }>();
  #drain = false;

  /** Replaces the call's last report if that has not gone out yet. */
  addProgress(id: bigint, message: unknown, fraction: number | undefined): void {
    // From plain JavaScript these can be anything, which must not break the frame of other calls.
    this.#progress.set(id, {
      message: String(message).slice(0, MAX_PROGRESS_LENGTH),
      fraction: Number.isFinite(fraction) ? fraction : undefined,
    });
  }

  addResult(id: bigint, answer: Result, isWrite = false): void {
    this.#results.set(id, this.#fitted(answer, 0, isWrite));
  }

  addOffer(offer: Offer): void {
    const margin = ENVELOPE_BYTES + offer.ledgerId.length;
    const { answer, bytes } = offer.result
      ? this.#fitted(offer.result, margin, true)
      : { answer: undefined, bytes: margin };
    this.#offers.set(offer.writeId, { offer: { ...offer, result: answer }, bytes });
  }

  addDrain(): void {
    this.#drain = true;
  }

  takeFrame(): MessageInitShape<typeof WorkerFrameSchema> | undefined {
    if (!this.#drain && this.#progress.size + this.#results.size + this.#offers.size === 0) return;

    const budget = Math.min(this.maxFrameBytes, FRAME_TARGET_BYTES);
    let used = 0;
    const fits = (bytes: number) => {
      if (used > 0 && used + bytes > budget) return false;
      used += bytes;
      return true;
    };
    // Results get the room first, so that chatty tools cannot hold one back.
    const results = [];
    for (const [callId, { answer, bytes }] of this.#results) {
      if (!fits(bytes)) break;
      results.push({ callId, ...answer });
      this.#results.delete(callId);
    }
    const progress = [];
    for (const [callId, report] of this.#progress) {
      if (!fits(ENVELOPE_BYTES + Buffer.byteLength(report.message))) break;
      progress.push({ callId, ...report });
      this.#progress.delete(callId);
    }
    for (const { callId } of results) this.#progress.delete(callId);
    const offers = [];
    for (const [writeId, { offer, bytes }] of this.#offers) {
      if (!fits(bytes)) break;
      offers.push(offer);
      this.#offers.delete(writeId);
    }
    // The server may end the stream as soon as it reads this.
    const drain = this.#drain && this.#offers.size === 0;
    if (drain) this.#drain = false;
    return { progress, results, offers, drain };
  }

  /**
   * The answer, or a text in its place if it does not fit a frame with a `margin` of other bytes. A
   * write that succeeded stays a success, since the ledger would otherwise say that it failed.
   */
  #fitted(answer: Result, margin: number, isWrite: boolean): { answer: Result; bytes: number } {
    const bytes = sizeOf(answer);
    if (bytes + margin <= this.maxFrameBytes) return { answer, bytes: bytes + margin };
    const error = failure(
      `The tool ran, but its result of ${bytes} bytes is over the limit of ` +
        `${this.maxFrameBytes} and was dropped. Any change that it made stands.`,
    );
    const isError = answer.isError || !isWrite;
    return {
      answer: { ...answer, content: error.content, isError },
      bytes: sizeOf(error) + margin,
    };
  }
}

export function sizeOf({ content }: Answer): number {
  return content.reduce((sum, piece) => sum + ENVELOPE_BYTES + payloadBytes(piece), ENVELOPE_BYTES);
}

function payloadBytes({ kind }: Content): number {
  return kind.case === "image" ? kind.value.data.length : Buffer.byteLength(kind.value ?? "");
}
