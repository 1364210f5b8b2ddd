/** Sees one turn through: its attempts, its cancellation, and a reply if the server is lost. */

import { AsyncResource } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { messageOf, ToolfanError } from "../errors.js";
import { ExecutorService } from "../gen/toolfan/v1/executor_pb.js";
import type * as wire from "../gen/toolfan/v1/turn_pb.js";
import { Failure } from "../net/failure.js";
import { afterWaiting, unlessAborted } from "../time.js";
import { traceHeaders } from "../tracing.js";
import type { Attempt } from "./attempt.js";
import type { Connection } from "./connection.js";
import type { Dialer } from "./dialer.js";
import {
  callIds,
  fallbackReply,
  type KnownResult,
  NOT_SENT,
  TOO_LATE,
  UNKNOWN,
} from "./fallback.js";
import type { TurnOptions } from "./options.js";
import { Attempts, mayRepeatQuery, type ServerRecord } from "./resending.js";
import type { Transport } from "./transports.js";
import { readEvent, readTurn, tellProgress, type Turn, TurnError } from "./turn.js";

/** How long past a cancel or the turn's timeout the server's own result is waited for. */
const GRACE_MS = 3000;
/** A first attempt that starts sooner than this carries the whole timeout, which the grace covers. */
const SLOW_START_MS = 1000;

export interface Job {
  dialer: Dialer;
  transport: Transport;
  options: TurnOptions;
  wireOptions: wire.TurnOptions;
  /** The whole turn, for the fallback reply. */
  turnJson: () => string | Promise<string>;
  /** The server gets the turn piece by piece, and so may end it before it has seen all. */
  fed?: boolean;
  /** Results that the caller already has, by position. */
  known?: Map<number, KnownResult>;
}

export class Execution {
  readonly #job: Job;
  readonly #trace = traceHeaders();
  readonly #known: Map<number, KnownResult>;
  /** Calls that an attempt reported as not executed, and that the next one may run. */
  readonly #unexecuted: number[] = [];
  readonly #began = performance.now();
  /** Aborts when no further attempt is wanted. Made on demand, as most turns never stop early. */
  readonly #stopping?: AbortController;
  readonly #attempts: Attempts;
  /** Events arrive in the asynchronous context of whoever started the network thread. */
  readonly #onProgress: TurnOptions["onProgress"];
  #current?: { attempt: Attempt; connection: Connection; turnId?: string; giveUp: () => void };
  #sentAt = Infinity;
  #result?: wire.TurnResult;
  #lastFailure?: Failure;
  #endGrace?: () => void;

  constructor(job: Job) {
    this.#job = job;
    this.#known = job.known ?? new Map<number, KnownResult>();
    this.#attempts = new Attempts(job.wireOptions.idempotencyKey, randomUUID);
    this.#onProgress = job.options.onProgress && AsyncResource.bind(job.options.onProgress);
    if (job.options.signal ?? job.options.timeoutMs) this.#stopping = new AbortController();
  }

  async run<Message>(): Promise<Turn<Message>> {
    const { dialer, options } = this.#job;
    const { signal, timeoutMs } = options;
    const endWait = timeoutMs ? afterWaiting(timeoutMs + GRACE_MS, this.#giveUp) : undefined;
    signal?.addEventListener("abort", this.#cancel);
    if (signal?.aborted) this.#cancel();
    try {
      this.#result = await dialer.send({
        send: (connection) => this.#attempt(connection),
        mayResend: (failure) => this.#attempts.mayResend((this.#lastFailure = failure)),
        sentAt: () => this.#sentAt,
        untimedSince: timeoutMs ? undefined : this.#began,
        signal: this.#stopping?.signal,
      });
      signal?.throwIfAborted();
    } catch (error) {
      throw await this.explain(error);
    } finally {
      endWait?.();
      this.#endGrace?.();
      signal?.removeEventListener("abort", this.#cancel);
    }
    const completed = await this.#completeCutFeed(this.#result);
    if (!completed) return readTurn(this.#result);
    throw new TurnError("DEADLINE_EXCEEDED", "the turn ended before the model's stream", completed);
  }

  /** What to throw for a turn that the error has ended. */
  explain(error: unknown): Promise<unknown> {
    const { signal } = this.#job.options;
    return signal?.aborted ? this.#cancelled(signal) : this.#failed(error);
  }

  async #attempt(connection: Connection): Promise<wire.TurnResult> {
    const server = await unlessAborted(connection.readyForTurn(), this.#stopping?.signal);
    this.#stopping?.signal.throwIfAborted();
    connection.checkWatch();
    const options = this.#optionsFor(server);
    for (const call of this.#unexecuted.splice(0)) this.#known.delete(call);
    this.#sentAt = performance.now();
    try {
      return await new Promise<wire.TurnResult>((resolve, reject) => {
        const observer = {
          waiting: true,
          onEvent: (event: wire.TurnEvent) => {
            if (!observer.waiting) return;
            if (event.event.case !== "result") {
              this.#observe(event);
              return;
            }
            observer.waiting = false;
            resolve((this.#result = event.event.value));
          },
          onFailure: (failure: Failure) => {
            if (!observer.waiting) return;
            observer.waiting = false;
            // No status takes back a turn that the server has accepted. A feed, though, is accepted
            // before its events are read, and can be refused until its first write starts.
            if (this.#current?.turnId && !(this.#job.fed && failure.kind === "refused")) {
              failure = new Failure("broken", failure.error);
            }
            this.#attempts.note(failure);
            reject(failure);
          },
        };
        const attempt = this.#job.transport({ connection, options, trace: this.#trace, observer });
        const giveUp = () => {
          observer.onFailure(new Failure("broken", overdueError()));
          attempt.abandon();
        };
        this.#current = { attempt, connection, giveUp };
      });
    } finally {
      this.#current = undefined;
    }
  }

  #optionsFor(server: ServerRecord): wire.TurnOptions {
    const options = { ...this.#job.wireOptions, ...this.#attempts.next(server) };
    const { timeoutMs } = this.#job.options;
    const spentMs = performance.now() - this.#began;
    if (timeoutMs && (this.#lastFailure ?? spentMs > SLOW_START_MS)) {
      options.turnTimeout = durationFromMs(Math.max(1, Math.ceil(timeoutMs - spentMs)));
    }
    return options;
  }

  #observe(message: wire.TurnEvent): void {
    const event = readEvent(message);
    if (!event) return;
    if (event.type === "accepted" && this.#current) {
      this.#current.turnId = event.turnId;
      if (this.#job.options.signal?.aborted) this.#askToStop();
    }
    if (event.type === "finished" && event.position.invocation === undefined) {
      const { call } = event.position;
      const ran = [event, ...event.invocations].every((part) => part.attempts > 0);
      if (!ran && !this.#known.has(call)) this.#unexecuted.push(call);
      this.#known.set(call, event);
    }
    tellProgress(this.#onProgress, event);
  }

  readonly #cancel = (): void => {
    this.#stopping?.abort();
    this.#askToStop();
    this.#endGrace = afterWaiting(GRACE_MS, this.#giveUp);
  };

  /** Cancels in band, so that the server still says how each call ended. */
  #askToStop(): void {
    if (!this.#current) return;
    const { attempt, connection, turnId } = this.#current;
    // An attempt that may have joined an earlier one would stop only itself.
    if (attempt.cancel && !this.#attempts.mayHaveRun) attempt.cancel();
    else if (turnId) void this.#cancelTurn(connection, turnId);
  }

  /** Uses the turn's own connection, which leads to its server, unless that takes no more requests. */
  async #cancelTurn(connection?: Connection, turnId = ""): Promise<void> {
    // Both, as a feed has no key until it ends, and a turn whose RPC was lost may have no known id.
    const names = [
      { case: "turnId", value: turnId },
      { case: "idempotencyKey", value: this.#attempts.key },
    ] as const;
    const cancel = async (turn: (typeof names)[number]) => {
      const send = (on: Connection) =>
        on.query(ExecutorService.method.cancelTurn, { turn }, GRACE_MS);
      try {
        if (connection) return await send(connection);
      } catch (error) {
        if (!(error instanceof Failure && error.kind === "unsent")) throw error;
      }
      // The first try may share the failing connection that the turn was waiting for.
      let tries = 0;
      const mayResend = (failure: Failure) => mayRepeatQuery(failure) && ++tries < 2;
      return this.#job.dialer.send({ send, mayResend });
    };
    // If these fail, the turn has ended already or the grace period ends the wait for it.
    await Promise.allSettled(names.filter(({ value }) => value !== "").map(cancel));
  }

  readonly #giveUp = (): void => {
    this.#stopping?.abort(new Failure("unsent", overdueError(this.#lastFailure)));
    this.#current?.giveUp();
  };

  async #cancelled(signal: AbortSignal): Promise<TurnError<unknown>> {
    // The turn outlives the RPC that was lost.
    if (!this.#result && this.#attempts.broken) await this.#cancelTurn();
    const messages = this.#result
      ? ((await this.#completeCutFeed(this.#result)) ?? readTurn(this.#result).messages)
      : await this.#fallback();
    return new TurnError("CANCELLED", "the turn was cancelled", messages, { cause: signal.reason });
  }

  async #failed(error: unknown): Promise<unknown> {
    const { broken } = this.#attempts;
    if (error instanceof Failure) {
      if (!this.#attempts.needsFallback(error)) return error.error;
    } else if (!broken) return error;
    const code = error instanceof Failure && error.error.code;
    return new TurnError(
      code === "DEADLINE_EXCEEDED" ? code : "UNAVAILABLE",
      broken ? `the turn was lost: ${messageOf(error)}` : messageOf(error),
      await this.#fallback(),
      { cause: error instanceof Failure ? error.error : error },
    );
  }

  /** A full reply, if the model went on to write calls that the server's result does not have. */
  async #completeCutFeed(result: wire.TurnResult): Promise<unknown[] | undefined> {
    if (!this.#job.fed) return undefined;
    const turnJson = await this.#job.turnJson();
    if (callIds(turnJson).length <= result.results.length) return undefined;
    return fallbackReply(turnJson, new Map(readTurn(result).results.entries()), TOO_LATE);
  }

  async #fallback(): Promise<unknown[]> {
    const text = this.#attempts.mayHaveRun ? UNKNOWN : NOT_SENT;
    return fallbackReply(await this.#job.turnJson(), this.#known, text);
  }
}

function overdueError(lastFailure?: Failure): ToolfanError {
  const cause = lastFailure ? `: ${lastFailure.message}` : "";
  return new ToolfanError("DEADLINE_EXCEEDED", `the server gave no result in time${cause}`);
}
