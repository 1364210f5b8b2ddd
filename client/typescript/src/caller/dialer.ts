/** Gives each request a live connection, and tries again for a bounded time where that is safe. */

import type { DescMessage, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { messageOf, ToolfanError } from "../errors.js";
import type { Method } from "../net/channel.js";
import type { Endpoint } from "../net/endpoint.js";
import { ConnectionFull, Failure } from "../net/failure.js";
import { pause, unlessAborted } from "../time.js";
import { Connection } from "./connection.js";
import { callsForAnotherServer, mayRepeatQuery, Patience } from "./resending.js";

export interface Request<T> {
  send(connection: Connection): Promise<T>;
  /** Asked about every failure. */
  mayResend(failure: Failure): boolean;
  /** For a turn: when the attempt that has just broken was sent. */
  sentAt?(): number;
  /** For a turn without a timeout: when it began. */
  untimedSince?: number;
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
    for (;;) {
      request.signal?.throwIfAborted();
      try {
        return await this.#attempt(request);
      } catch (error) {
        if (!(error instanceof Failure) || !request.mayResend(error)) throw error;
        if (error instanceof ConnectionFull) continue;
        const now = performance.now();
        if (error.kind === "broken" && request.sentAt) {
          patience.excuse(now - request.sentAt(), now - (request.untimedSince ?? now));
        }
        const delayMs = patience.delayMs(now);
        if (delayMs === undefined) throw error;
        await pause(delayMs, request.signal);
      }
    }
  }

  /** Sends a request that does no harm twice, and so can always be sent again. */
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
