/** Keeps a worker connected: reconnects, follows a draining server, and drains in turn. */

import { type Code, messageOf, ToolfanError } from "../errors.js";
import type { Hello } from "../gen/toolfan/v1/worker_pb.js";
import type { Endpoint } from "../net/endpoint.js";
import { backoffMs, pause } from "../time.js";
import type { Runner } from "./runner.js";
import { Session } from "./session.js";

/** Before any welcome, these say that the worker is set up wrongly. */
const FATAL: readonly Code[] = ["INVALID_ARGUMENT", "UNAUTHENTICATED", "PERMISSION_DENIED"];
const RETURN_SPREAD_MS = 50;

export interface LinkOptions {
  endpoint: Endpoint;
  hello: Hello;
  runner: Runner;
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
    const { signal, runner } = this.options;
    const drain = () => {
      for (const session of this.#sessions.keys()) session.drain();
    };
    signal.addEventListener("abort", drain);
    runner.onHeldSlots = () => {
      for (const session of this.#sessions.keys()) session.reviewHeldSlots();
    };
    try {
      for (let failures = 0; !signal.aborted;) {
        const { welcomed, problem } = await this.#serveOneStream();
        if (problem) this.#report(problem);
        if (welcomed) failures = 0;
        // Every worker loses the server at the same moment; they need not all return at one.
        if (problem)
          await pause(welcomed ? Math.random() * RETURN_SPREAD_MS : backoffMs(failures++), signal);
      }
    } finally {
      signal.removeEventListener("abort", drain);
    }
    await Promise.all(this.#sessions.values());
    await runner.idle();
  }

  /** Resolves when the stream needs a successor. There is no problem if its server is draining. */
  #serveOneStream(): Promise<{ welcomed: boolean; problem?: ToolfanError }> {
    let welcomed = false;
    return new Promise<{ welcomed: boolean; problem?: ToolfanError }>((resolve) => {
      const { endpoint, hello, runner } = this.options;
      let markEnded: (value: unknown) => void;
      const ended = new Promise((resolveEnded) => (markEnded = resolveEnded));
      const session = new Session(endpoint, { ...hello, returning: this.#returning }, runner, {
        onWelcome: () => {
          welcomed = true;
          this.#welcomed();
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
