/**
 * Keeps each write, and then its result, until the server has confirmed it. If a stream breaks, the
 * server asks about its writes on the next one. That is a recall. A result that nobody confirms or
 * recalls is offered to the ledger. `worker.proto` specifies both.
 */

import { failure } from "../output.js";
import { type Offer, type Result, sizeOf, UNKNOWN } from "./outbox.js";

/** How long past its deadline a result that the server has only noted is kept for a recall. */
const KEPT_PAST_DEADLINE_MS = 60_000;
/** How many ids of dropped results are remembered. After that, whole streams are. */
const MOST_DROPPED = 100_000;
/** A confirm usually comes within a second. The wait doubles with each offer. */
const FIRST_OFFER_WAIT_MS = 2000;
const LONGEST_OFFER_WAIT_MS = 60_000;
/** How much is offered at once, so that the answers come before a proxy's limit cuts the stream. */
const OFFERED_BYTES = 256 << 10;
/**
 * The first result that a stream sends again *leads* it. One that is still recalled after so many
 * leads must be what cuts the streams, as one over a proxy's limit does. A small one cannot be.
 */
const MOST_LEADS = 3;
const SMALL_RESULT_BYTES = 4 << 10;

interface Running<Job> {
  job: Job;
  /** The stream that its result will go to. */
  nowOn: bigint;
}

interface Ended {
  result: Result;
  ledgerId: string;
  leads: number;
  keptUntil: number;
  /** When to offer it, and how long the wait for that is. Undefined once the server has noted it. */
  nextOffer: { at: number; waitMs: number } | undefined;
}

/** Lives as long as the worker's `instance`: a new keeper would deny writes that have run. */
export class Keeper<Job extends { readonly deadline: number; readonly ledgerId: string }> {
  readonly #running = new Map<bigint, Running<Job>>();
  readonly #ended = new Map<bigint, Ended>();
  /** For each open stream, the writes that were said never to have arrived on it, and yet may. */
  readonly #barred = new Map<bigint, Set<bigint>>();
  #lastStream = 0n;
  /** Unconfirmed writes whose results have been dropped. */
  readonly #dropped = new Set<bigint>();
  /** Writes of this stream or earlier ones may have been dropped too. */
  #forgottenThrough = 0n;
  /** The last stream on which a result was sent again. */
  #lastLed = 0n;
  /** A stream broke, or a write ended without one, and no server has welcomed the worker since. */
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
  noteReturn(now: number): void {
    this.#isMissed = false;
    for (const { nextOffer } of this.#ended.values()) {
      if (!nextOffer) continue;
      nextOffer.at = Math.min(nextOffer.at, now + FIRST_OFFER_WAIT_MS);
      nextOffer.waitMs = FIRST_OFFER_WAIT_MS;
    }
  }

  get awaitsRecalls(): boolean {
    const isMissed = this.#isMissed && this.#running.size + this.#ended.size > 0;
    return isMissed || this.stranded.length > 0;
  }

  /** Names the running writes whose streams have closed. A recall may come for one at any time. */
  get stranded(): Offer[] {
    const stranded = [...this.#running].filter(([, { nowOn }]) => !this.#barred.has(nowOn));
    return stranded.map(([writeId, { job }]) => ({ writeId, ledgerId: job.ledgerId }));
  }

  /** False if the write must not run, since the server may have been told that it never arrived. */
  begin(writeId: bigint, stream: bigint, job: Job): boolean {
    const barred = this.#barred.get(stream);
    if (!barred || barred.delete(writeId)) return false;
    this.#running.set(writeId, { job, nowOn: stream });
    return true;
  }

  finish(writeId: bigint, result: Result, now: number): void {
    const write = this.#running.get(writeId);
    if (!write) return;
    this.#running.delete(writeId);
    this.#isMissed ||= !this.#barred.has(write.nowOn);
    this.#ended.set(writeId, {
      result,
      ledgerId: write.job.ledgerId,
      leads: 0,
      keptUntil: Math.max(write.job.deadline, now) + KEPT_PAST_DEADLINE_MS,
      nextOffer: { at: now + FIRST_OFFER_WAIT_MS, waitMs: FIRST_OFFER_WAIT_MS },
    });
  }

  /** Gives the answer to a recall that came `on` a stream, or the job that has yet to make it. */
  recall(
    writeId: bigint,
    from: bigint,
    on: bigint,
    now: number,
  ): { result: Result } | { job: Job } {
    const running = this.#running.get(writeId);
    if (running) {
      // A later recall has overtaken this one.
      if (on < running.nowOn) return { result: UNKNOWN };
      running.nowOn = on;
      return { job: running.job };
    }
    const ended = this.#ended.get(writeId);
    if (ended) {
      if (ended.nextOffer) ended.nextOffer.at = now + ended.nextOffer.waitMs;
      return { result: this.#again(ended, on, SMALL_RESULT_BYTES) };
    }
    this.#barred.get(from)?.add(writeId);
    const isSure = from > this.#forgottenThrough && !this.#dropped.has(writeId);
    return { result: isSure ? { content: [], isError: false, neverArrived: true } : UNKNOWN };
  }

  acknowledge(confirms: readonly bigint[], noted: readonly bigint[]): void {
    for (const id of confirms) if (!this.#ended.delete(id)) this.#running.delete(id);
    for (const id of noted) {
      const ended = this.#ended.get(id);
      if (ended) ended.nextOffer = undefined;
    }
  }

  /** The results that are due to be offered `on` a stream, or all if the worker `isLeaving`. */
  takeOffers(on: bigint, now: number, isLeaving = false): Offer[] {
    const offers: Offer[] = [];
    let bytes = 0;
    for (const [writeId, ended] of this.#ended) {
      const { nextOffer, ledgerId } = ended;
      if (!nextOffer || (!isLeaving && nextOffer.at > now)) continue;
      nextOffer.waitMs = Math.min(2 * nextOffer.waitMs, LONGEST_OFFER_WAIT_MS);
      nextOffer.at = now + nextOffer.waitMs;
      const result = this.#again(ended, on, OFFERED_BYTES);
      offers.push({ writeId, ledgerId, result });
      bytes += sizeOf(result) + ledgerId.length;
      if (!isLeaving && bytes >= OFFERED_BYTES) break;
    }
    return offers;
  }

  /** Drops the results that are in the ledger, and that no recall is likely to ask for any more. */
  sweep(now: number): void {
    for (const [id, { nextOffer, keptUntil }] of this.#ended) {
      if (nextOffer !== undefined || keptUntil >= now) continue;
      this.#ended.delete(id);
      this.#dropped.add(id);
    }
    if (this.#dropped.size <= MOST_DROPPED) return;
    this.#dropped.clear();
    this.#forgottenThrough = this.#lastStream;
  }

  /** The result, to be sent once more on this stream. */
  #again(ended: Ended, on: bigint, harmlessBytes: number): Result {
    if (this.#lastLed !== on && sizeOf(ended.result) > harmlessBytes) {
      this.#lastLed = on;
      if (++ended.leads > MOST_LEADS) ended.result = undeliverable(ended.result);
    }
    return ended.result;
  }
}

/** A write that succeeded stays a success, since the ledger would otherwise say that it failed. */
function undeliverable(result: Result): Result {
  const [ended, advice] = result.isError
    ? ["failed", ""]
    : ["ran to its end", " It took effect, so do not repeat it."];
  const text = `The call ${ended}, but its result of ${sizeOf(result)} bytes could not be delivered.`;
  return { ...result, content: failure(text + advice).content };
}
