/** Keeps a worker connected: reconnects, follows a draining server, and drains in turn. */

import { setTimeout as sleep } from "node:timers/promises";
import pRetry from "p-retry";
import type { Endpoint } from "../endpoint.js";
import { type Code, messageOf, ToolfanError } from "../errors.js";
import type { Hello } from "../gen/toolfan/v1/worker_pb.js";
import { BACKOFF } from "../time.js";
import type { Runner } from "./runner.js";
import { Session } from "./session.js";

/** Before any welcome, these say that the worker is set up wrongly. */
const FATAL: readonly Code[] = ["INVALID_ARGUMENT", "UNAUTHENTICATED", "PERMISSION_DENIED"];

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
    try {
      for (;;) {
        await pRetry(() => this.#serveOneStream(), {
          ...BACKOFF,
          signal,
          onFailedAttempt: ({ error }) => {
            if (!this.#returning && error instanceof ToolfanError && FATAL.includes(error.code)) {
              throw new ToolfanError(error.code, `the server refused the worker: ${error.message}`);
            }
            this.#report(error);
          },
        });
      }
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      signal.removeEventListener("abort", drain);
    }
    await Promise.all(this.#sessions.values());
    await runner.idle();
  }

  /** Resolves when a stream that was welcomed needs a successor, and rejects if it never was. */
  async #serveOneStream(): Promise<void> {
    let welcomed = false;
    const outcome = await new Promise<"drain" | ToolfanError>((resolve) => {
      const { endpoint, hello, runner } = this.options;
      let markEnded: (value: unknown) => void;
      const ended = new Promise((resolveEnded) => (markEnded = resolveEnded));
      const session = new Session(endpoint, { ...hello, returning: this.#returning }, runner, {
        onWelcome: () => {
          welcomed = true;
          this.#welcomed();
        },
        onDrain: () => {
          resolve("drain");
        },
        onEnd: (error) => {
          this.#sessions.delete(session);
          markEnded(undefined);
          resolve(error ?? new ToolfanError("UNAVAILABLE", "the server ended the stream"));
        },
      });
      this.#sessions.set(session, ended);
    }).catch((error: unknown) => new ToolfanError("UNAVAILABLE", messageOf(error)));

    if (outcome === "drain") return;
    if (!(welcomed as boolean)) throw outcome;
    this.#report(outcome);
    // Every worker lost the server at the same moment; they need not all return at one.
    await sleep(Math.random() * BACKOFF.minTimeout);
  }

  #welcomed(): void {
    if (this.#lastProblem) this.options.log(`connected to ${this.options.endpoint.address}`);
    this.#lastProblem = undefined;
    this.#returning = true;
    this.options.onWelcome();
  }

  /** Says each problem once, however many attempts meet it. */
  #report(error: Error): void {
    // grpc-js puts the time into its messages.
    const problem = error.message.replace(/ \(\d{4}-[^)]*Z\)/g, "");
    if (this.options.signal.aborted || problem === this.#lastProblem) return;
    this.#lastProblem = problem;
    this.options.log(`cannot work for ${this.options.endpoint.address}, trying again: ${problem}`);
  }
}
