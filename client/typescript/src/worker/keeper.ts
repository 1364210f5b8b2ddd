/**
 * Keeps each write, and then its result, until the server has confirmed it. If a stream breaks, the
 * server asks about its writes on the next one. That is a recall, which `worker.proto` specifies.
 */

import { failure } from "../output.js";
import { type Result, sizeOf, UNKNOWN } from "./outbox.js";

/** How long past its deadline a result is kept, if its confirm is lost. */
const KEPT_PAST_DEADLINE_MS = 60_000;
/**
 * The first result that a stream sends again *leads* it. One that is still recalled after so many
 * leads must be what cuts the streams, as one over a proxy's limit does. A small one cannot be.
 */
const MOST_LEADS = 3;
const SMALL_RESULT_BYTES = 4 << 10;

/** `stream` is the one that it came on, and `nowOn` the one that its result will go to. */
type Write<Job> =
  | { stream: bigint; job: Job; nowOn: bigint }
  | { stream: bigint; result: Result; leads: number; keptUntil: number };

/** Lives as long as the worker's `instance`: a new keeper would deny writes that have run. */
export class Keeper<Job extends { readonly deadline: number }> {
  readonly #writes = new Map<bigint, Write<Job>>();
  /** For each open stream, the writes that were said never to have arrived on it, and yet may. */
  readonly #barred = new Map<bigint, Set<bigint>>();
  #lastStream = 0n;
  /** An unconfirmed write of this stream has been dropped, and none of a later one. */
  #forgottenThrough = 0n;
  /** The last stream on which a result was sent again. */
  #lastLed = 0n;
  /** A stream has broken, and no server has welcomed the worker since. */
  #isMissed = false;

  /** Returns the new stream's number. */
  openStream(): bigint {
    this.#barred.set(++this.#lastStream, new Set());
    return this.#lastStream;
  }

  /** A stream that the server did not end `inOrder` may have left writes unanswered. */
  closeStream(stream: bigint, inOrder = false): void {
    this.#barred.delete(stream);
    this.#isMissed ||= !inOrder;
  }

  get oldestOpenStream(): bigint {
    const [oldest = 0n] = this.#barred.keys();
    return oldest;
  }

  /** A server has read a hello that gives the broken streams up, and so sends its recalls. */
  noteReturn(): void {
    this.#isMissed = false;
  }

  get awaitsRecalls(): boolean {
    return this.#isMissed && this.#writes.size > 0;
  }

  /** False if the write must not run, since the server may have been told that it never arrived. */
  begin(writeId: bigint, stream: bigint, job: Job): boolean {
    const barred = this.#barred.get(stream);
    if (!barred || barred.delete(writeId)) return false;
    this.#writes.set(writeId, { stream, job, nowOn: stream });
    return true;
  }

  finish(writeId: bigint, result: Result): void {
    const write = this.#writes.get(writeId);
    if (!write || !("job" in write)) return;
    const keptUntil = Math.max(write.job.deadline, performance.now()) + KEPT_PAST_DEADLINE_MS;
    this.#writes.set(writeId, { stream: write.stream, result, leads: 0, keptUntil });
  }

  /** Gives the answer to a recall that came `on` a stream, or the job that has yet to make it. */
  recall(writeId: bigint, from: bigint, on: bigint): { result: Result } | { job: Job } {
    const write = this.#writes.get(writeId);
    if (!write) {
      this.#barred.get(from)?.add(writeId);
      const isSure = from > this.#forgottenThrough;
      return { result: isSure ? { content: [], isError: false, neverArrived: true } : UNKNOWN };
    }
    if ("job" in write) {
      // A later recall has overtaken this one.
      if (on < write.nowOn) return { result: UNKNOWN };
      write.nowOn = on;
      return { job: write.job };
    }
    if (sizeOf(write.result) > SMALL_RESULT_BYTES && this.#lastLed !== on) {
      this.#lastLed = on;
      if (++write.leads > MOST_LEADS) write.result = undeliverable(write.result);
    }
    return { result: write.result };
  }

  confirm(writeIds: readonly bigint[]): void {
    for (const id of writeIds) this.#writes.delete(id);
  }

  /** Drops the results that nobody can be waiting for any more. */
  sweep(now: number): void {
    for (const [id, write] of this.#writes) {
      if ("job" in write || write.keptUntil >= now) continue;
      this.#writes.delete(id);
      if (write.stream > this.#forgottenThrough) this.#forgottenThrough = write.stream;
    }
  }
}

function undeliverable(result: Result): Result {
  const [ended, advice] = result.isError
    ? ["failed", ""]
    : ["ran to its end", " It took effect, so do not repeat it."];
  const text = `The call ${ended}, but its result of ${sizeOf(result)} bytes could not be delivered.`;
  return { ...failure(text + advice), outcomeUnknown: result.outcomeUnknown };
}
