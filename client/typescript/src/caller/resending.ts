/** Decides when a request is sent again, and what is said when it is not. It does no I/O. */

import type { Failure } from "../net/failure.js";
import { backoffMs } from "../time.js";

/** An attempt that lasts this long has reached a server that works. */
const WORKING_SERVER_MS = 500;

/**
 * A turn that breaks every time must not be sent for ever. So one without a timeout has used up its
 * fresh starts once it has had this many, and is as old as a server's default timeout.
 */
const MOST_FRESH_STARTS = 20;
const DEFAULT_TIMEOUT_MS = 600_000;

export interface ServerRecord {
  /** Empty while the server cannot reach its record of keys. */
  recordId: string;
}

/** What the attempts at one turn have shown so far. */
export class Attempts {
  readonly key: string;
  #recordId = "";
  #broken = false;

  constructor(
    private readonly ownKey: string,
    makeKey: () => string,
  ) {
    this.key = ownKey || makeKey();
  }

  /** An attempt may have run calls, so only the same record can take the turn again. */
  get broken(): boolean {
    return this.#broken;
  }

  /** With the caller's own key, another process may have sent the turn before. */
  get mayHaveRun(): boolean {
    return this.#broken || this.ownKey !== "";
  }

  /** The options that tie the next attempt to the earlier ones. */
  next(server: ServerRecord): { idempotencyKey: string; recordId: string; keyIsNew: boolean } {
    if (!this.#broken) this.#recordId = server.recordId;
    return { idempotencyKey: this.key, recordId: this.#recordId, keyIsNew: !this.mayHaveRun };
  }

  note({ kind }: Failure): void {
    this.#broken ||= kind === "broken";
  }

  mayResend({ kind, error }: Failure): boolean {
    if (kind === "unsent") return true;
    // Without a record's id, nothing would stop a restarted server from running the writes again.
    if (kind === "broken") return this.#recordId !== "";
    switch (error.code) {
      case "UNAVAILABLE":
        return true;
      case "FAILED_PRECONDITION":
        // Another record cannot know what an earlier attempt did.
        return !this.#broken;
      case "RESOURCE_EXHAUSTED":
        // The earlier attempt may be what fills the server, and its results are worth the wait.
        return this.#broken;
      default:
        return false;
    }
  }

  /** False for a refusal that waiting cannot cure, unless calls may have run before it. */
  needsFallback({ kind, error }: Failure): boolean {
    return this.#broken || kind !== "refused" || error.code === "UNAVAILABLE";
  }
}

/** A query does no harm twice, so it is sent again unless the server has answered it. */
export function mayRepeatQuery({ kind, error }: Failure): boolean {
  return kind === "unsent" || error.code === "UNAVAILABLE" || error.code === "DEADLINE_EXCEEDED";
}

/** True if the next request is better off on a new connection. */
export function callsForAnotherServer(failure: Failure): boolean {
  return mayRepeatQuery(failure) || failure.error.code === "FAILED_PRECONDITION";
}

/** Spaces the attempts at a request, and ends them once failures have gone on for long enough. */
export class Patience {
  #until = Infinity;
  #failures = 0;
  #breaks = 0;

  constructor(private readonly retryForMs: number) {}

  /**
   * After a turn has run for a good while, its break is a new failure. `untimedForMs` is its age, if
   * it has no timeout.
   */
  excuse(ranMs: number, untimedForMs = 0): void {
    if (++this.#breaks > MOST_FRESH_STARTS && untimedForMs >= DEFAULT_TIMEOUT_MS) return;
    if (ranMs <= Math.min(WORKING_SERVER_MS, this.retryForMs / 4)) return;
    [this.#until, this.#failures] = [Infinity, 0];
  }

  /** How long to wait after a failure. Undefined if there is to be no further attempt. */
  delayMs(now: number): number | undefined {
    this.#until = Math.min(this.#until, now + this.retryForMs);
    return now < this.#until ? Math.min(backoffMs(this.#failures++), this.#until - now) : undefined;
  }
}
