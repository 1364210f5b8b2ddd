/** Keeps a worker connected: reconnects, follows a draining server, and drains in turn. */

import { type Code, messageOf, ToolfanError } from "../errors.js";
import { backoffMs, pause } from "../time.js";
import { Session, type Shared } from "./session.js";

/** Before any welcome, these say that the worker is set up wrongly. */
const FATAL: readonly Code[] = ["INVALID_ARGUMENT", "UNAUTHENTICATED", "PERMISSION_DENIED"];
const RETURN_SPREAD_MS = 50;
/** How long the server waits for a worker whose stream has broken. */
const RETURN_WAIT_MS = 5000;
const SWEEP_MS = 5000;

export interface LinkOptions extends Shared {
  /** Starts the drain. */
  signal: AbortSignal;
  onWelcome: () => void;
  log: (message: string) => void;
}

export class Link {
  /** Each open stream, with a promise of its end. */
  readonly #sessions = new Map<Session, Promise<unknown>>();
  #returning = false;
  #lastProblem?: string;

  constructor(private readonly options: LinkOptions) {}

  /** Resolves once drained. Rejects if the server refuses the worker's first hello. */
  async run(): Promise<void> {
    const { signal, runner, keeper } = this.options;
    const drain = () => {
      for (const session of this.#sessions.keys()) session.drain();
    };
    signal.addEventListener("abort", drain);
    runner.onHeldSlots = () => {
      for (const session of this.#sessions.keys()) session.reviewHeldSlots();
    };
    const sweeping = setInterval(() => {
      keeper.sweep(performance.now());
    }, SWEEP_MS).unref();
    try {
      for (let failures = 0; !signal.aborted;) {
        const { welcomed, problem } = await this.#serveOneStream();
        if (problem) this.#report(problem);
        if (welcomed) failures = 0;
        // Every worker loses the server at the same moment; they need not all return at one.
        if (problem)
          await pause(welcomed ? Math.random() * RETURN_SPREAD_MS : backoffMs(failures++), signal);
      }
      await Promise.all(this.#sessions.values());
      await this.#handOver();
      await runner.idle();
    } finally {
      clearInterval(sweeping);
      signal.removeEventListener("abort", drain);
    }
  }

  /**
   * A worker that is leaving comes back for as long as it has writes that a server has not heard of.
   * Once they have all ended, it waits only briefly for one.
   */
  async #handOver(): Promise<void> {
    const { keeper } = this.options;
    let giveUpAt = performance.now() + RETURN_WAIT_MS;
    for (let tries = 0; keeper.awaitsRecalls;) {
      if (keeper.stranded.length > 0) giveUpAt = performance.now() + RETURN_WAIT_MS;
      if (performance.now() >= giveUpAt) return;
      const { welcomed } = await this.#serveOneStream();
      await Promise.all(this.#sessions.values());
      if (welcomed) giveUpAt = performance.now() + RETURN_WAIT_MS;
      await pause(backoffMs(welcomed ? 0 : tries++));
    }
  }

  /** Resolves when the stream needs a successor. There is no problem if its server is draining. */
  #serveOneStream(): Promise<{ welcomed: boolean; problem?: ToolfanError }> {
    let welcomed = false;
    const isLeaving = this.options.signal.aborted;
    return new Promise<{ welcomed: boolean; problem?: ToolfanError }>((resolve) => {
      const hello = { ...this.options.hello, returning: this.#returning };
      // A worker that is leaving connects only to answer recalls, which need no slot.
      if (isLeaving) hello.heldSlots = hello.slots;
      const shared = { ...this.options, hello };
      let markEnded: (value: unknown) => void;
      const ended = new Promise((resolveEnded) => (markEnded = resolveEnded));
      const session = new Session(shared, {
        onWelcome: () => {
          welcomed = true;
          this.#welcomed();
          if (this.options.signal.aborted) session.drain();
        },
        onDrain: () => {
          resolve({ welcomed });
        },
        onEnd: (problem) => {
          this.#sessions.delete(session);
          markEnded(undefined);
          resolve({ welcomed, problem });
        },
      });
      this.#sessions.set(session, ended);
    }).catch((error: unknown) => ({
      welcomed,
      problem: new ToolfanError("UNAVAILABLE", messageOf(error)),
    }));
  }

  #welcomed(): void {
    if (this.#lastProblem) this.options.log(`connected to ${this.options.endpoint.address}`);
    this.#lastProblem = undefined;
    this.#returning = true;
    this.options.onWelcome();
  }

  /** Says each problem once, however many attempts meet it. Throws one that is fatal. */
  #report({ code, message: problem }: ToolfanError): void {
    if (this.options.signal.aborted) return;
    if (!this.#returning && FATAL.includes(code)) {
      throw new ToolfanError(code, `the server refused the worker: ${problem}`);
    }
    if (problem === this.#lastProblem) return;
    this.#lastProblem = problem;
    this.options.log(`cannot work for ${this.options.endpoint.address}, trying again: ${problem}`);
  }
}
