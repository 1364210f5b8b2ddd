/** Gives each request a live connection, and tries again for a bounded time where that is safe. */

import type { DescMessage, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { messageOf, ToolfanError } from "../errors.js";
import type { Method } from "../net/channel.js";
import type { Endpoint } from "../net/endpoint.js";
import { ConnectionFull, Failure } from "../net/failure.js";
import { backoffMs, pause, unlessAborted } from "../time.js";
import { Connection } from "./connection.js";
import { callsForAnotherServer, mayRepeatQuery, Patience } from "./resending.js";

export interface Request<T> {
  send(connection: Connection): Promise<T>;
  /** Asked about every failure. */
  mayResend(failure: Failure): boolean;
  /** Ends the attempts, though not one that is under way. */
  signal?: AbortSignal;
}

export class Dialer {
  #current?: Connection;
  #closed = false;

  constructor(
    private readonly endpoint: Endpoint,
    private readonly retryForMs: number,
  ) {}

  /** Rejects with the last `Failure`, or with the signal's reason. */
  async send<T>(request: Request<T>): Promise<T> {
    if (this.#closed) throw new Error("the client is closed");
    const patience = new Patience(this.retryForMs);
    for (let failures = 0; ;) {
      request.signal?.throwIfAborted();
      const began = performance.now();
      try {
        return await this.#attempt(request);
      } catch (error) {
        if (!(error instanceof Failure) || !request.mayResend(error)) throw error;
        if (error instanceof ConnectionFull) continue;
        const leftMs = patience.leftAfter(error, began, performance.now());
        if (leftMs <= 0) throw error;
        await pause(Math.min(backoffMs(failures++), leftMs), request.signal);
      }
    }
  }

  /** Sends a request that changes nothing, and so can always be sent again. */
  query<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    signal?: AbortSignal,
  ): Promise<MessageShape<O>> {
    const send = (connection: Connection) =>
      unlessAborted(connection.query<I, O>(method, request), signal);
    return this.send({ send, mayResend: mayRepeatQuery, signal });
  }

  /** Requests that are under way still finish. */
  close(): void {
    this.#closed = true;
    this.#current?.retire();
  }

  #connect(): Connection {
    try {
      return new Connection(this.endpoint);
    } catch (error) {
      // A file may be in the middle of being replaced.
      const text = `the TLS files cannot be read: ${messageOf(error)}`;
      throw new Failure("unsent", new ToolfanError("UNAVAILABLE", text));
    }
  }

  async #attempt<T>(request: Request<T>): Promise<T> {
    if (!this.#current?.usable) {
      this.#current?.retire();
      this.#current = this.#connect();
    }
    const connection = this.#current;
    try {
      return await connection.use(() => request.send(connection));
    } catch (error) {
      if (error instanceof Failure && callsForAnotherServer(error)) connection.retire();
      throw error;
    } finally {
      if (this.#closed) connection.retire();
    }
  }
}
