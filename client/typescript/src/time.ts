/** Durations, timers and the one backoff schedule. */

import { type Duration, durationFromMs } from "@bufbuild/protobuf/wkt";

/** Options for p-retry: 50 ms doubling to 2 s, with jitter. */
export const BACKOFF = { retries: Infinity, minTimeout: 50, maxTimeout: 2000, randomize: true };

/** Node fires a longer timer at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export function after(ms: number, action: () => void): NodeJS.Timeout {
  return setTimeout(action, Math.min(ms, LONGEST_TIMER_MS));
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
