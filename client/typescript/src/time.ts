/** Durations, timers and the one backoff schedule. */

import { setTimeout as sleep } from "node:timers/promises";
import { type Duration, durationFromMs } from "@bufbuild/protobuf/wkt";

const FIRST_BACKOFF_MS = 50;
const LONGEST_BACKOFF_MS = 2000;

/** A timer that is later than this was held up by the application. */
const STALL_MS = 100;
/** How long the server then gets for what the stall kept from being sent or read. */
const AFTER_STALL_MS = 1000;

/** Node fires a longer timer at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export function after(ms: number, action: () => void): NodeJS.Timeout {
  return setTimeout(action, Math.min(ms, LONGEST_TIMER_MS));
}

/** A limit on waiting for the server, which a busy event loop does not use up. Gives its undoing. */
export function afterWaiting(ms: number, action: () => void): () => void {
  const due = performance.now() + ms;
  let timer = after(ms, () => {
    // Timers run before input is read, so even one that is on time lets that go first.
    timer = after(performance.now() - due > STALL_MS ? AFTER_STALL_MS : 1, action);
  });
  return () => {
    clearTimeout(timer);
  };
}

/** The wait after so many earlier failures in a row. It doubles, with jitter. */
export function backoffMs(failures: number): number {
  return Math.min(FIRST_BACKOFF_MS * 2 ** failures * (1 + Math.random()), LONGEST_BACKOFF_MS);
}

/** Ends early, without an error, if the signal aborts. */
export async function pause(ms: number, signal?: AbortSignal): Promise<void> {
  await sleep(ms, undefined, { signal }).catch(() => undefined);
}

/** Rejects with the signal's reason if that comes first. The work is left to itself. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const onAbort = () => {
      reject(signal.reason as Error);
    };
    if (signal.aborted) onAbort();
    signal.addEventListener("abort", onAbort);
    void work.then(resolve, reject).finally(() => {
      signal.removeEventListener("abort", onAbort);
    });
  });
}

export function positiveDuration(setting: string, ms: number): Duration {
  if (!(Number.isFinite(ms) && ms > 0)) {
    throw new RangeError(`${setting} must be a positive number of milliseconds, not ${ms}`);
  }
  return durationFromMs(Math.ceil(ms));
}

export function optionalDuration(setting: string, ms: number | undefined): Duration | undefined {
  return ms === undefined ? undefined : positiveDuration(setting, ms);
}

export function milliseconds(duration: Duration | undefined): number {
  return duration ? Number(duration.seconds) * 1e3 + duration.nanos / 1e6 : 0;
}
