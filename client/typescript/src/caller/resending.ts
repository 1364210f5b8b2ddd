/** Decides when a request is sent again, and what is said when it is not. It does no I/O. */

import type { Failure } from "../net/failure.js";

export interface ServerRecord {
  /** Empty while the server cannot reach its record of keys. */
  recordId: string;
  recordShared: boolean;
}

/** What the attempts at one turn have shown so far. */
export class Attempts {
  #key: string;
  #recordId = "";
  #broken = false;

  constructor(
    private readonly ownKey: string,
    private readonly makeKey: () => string,
  ) {
    this.#key = ownKey;
  }

  /** Empty if the turn has none. */
  get key(): string {
    return this.#key;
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
    if (!this.#broken) {
      this.#recordId = server.recordId;
      if (server.recordShared) this.#key ||= this.makeKey();
    }
    if (!this.#key) return { idempotencyKey: "", recordId: "", keyIsNew: false };
    return { idempotencyKey: this.#key, recordId: this.#recordId, keyIsNew: !this.mayHaveRun };
  }

  note({ kind }: Failure): void {
    this.#broken ||= kind === "broken";
  }

  mayResend({ kind, error }: Failure): boolean {
    if (kind === "unsent") return true;
    // Without a record's id, nothing would stop a restarted server from running the writes again.
    if (kind === "broken") return this.#key !== "" && this.#recordId !== "";
    switch (error.code) {
      case "UNAVAILABLE":
        return true;
      case "FAILED_PRECONDITION":
        // Another record cannot know what an earlier attempt did.
        return this.#key !== "" && !this.#broken;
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

/** A query changes nothing, so it is sent again unless the server has answered it. */
export function mayRepeatQuery({ kind, error }: Failure): boolean {
  return kind === "unsent" || error.code === "UNAVAILABLE" || error.code === "DEADLINE_EXCEEDED";
}

/** True if the next request is better off on a new connection. */
export function callsForAnotherServer(failure: Failure): boolean {
  return mayRepeatQuery(failure) || failure.error.code === "FAILED_PRECONDITION";
}

/** The time for which a request is tried again, from its first failure. */
export class Patience {
  #until = Infinity;

  constructor(private readonly retryForMs: number) {}

  /** The time that is left after an attempt. That in which a turn was running does not count. */
  leftAfter({ kind, error }: Failure, began: number, now: number): number {
    if (kind === "broken" && error.code !== "DEADLINE_EXCEEDED") this.#until += now - began;
    this.#until = Math.min(this.#until, now + this.retryForMs);
    return this.#until - now;
  }
}
