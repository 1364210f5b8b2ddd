/** Gives each request a live connection, and tries again for a bounded time where that is safe. */

import type { DescMessage, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import pRetry from "p-retry";
import type { Method } from "../channel.js";
import type { Endpoint } from "../endpoint.js";
import type { DescribeServerResponse } from "../gen/toolfan/v1/executor_pb.js";
import { BACKOFF } from "../time.js";
import { Failure } from "./attempt.js";
import { Connection } from "./connection.js";

export interface Request<T> {
  send(connection: Connection, server: DescribeServerResponse): Promise<T>;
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
    let giveUpAt = Infinity;
    let attemptBegan = 0;
    const attempt = () => {
      attemptBegan = performance.now();
      return this.#attempt(request);
    };
    return pRetry(attempt, {
      ...BACKOFF,
      signal: request.signal,
      shouldRetry: ({ error }) => {
        if (!(error instanceof Failure) || !request.mayResend(error)) return false;
        // The time in which a turn was running is not time spent waiting for a server.
        const now = performance.now();
        const wasRunning = error.kind === "broken" && error.error.code !== "DEADLINE_EXCEEDED";
        if (wasRunning) giveUpAt += now - attemptBegan;
        giveUpAt = Math.min(giveUpAt, now + this.retryForMs);
        return now < giveUpAt;
      },
    });
  }

  /** Sends a request that changes nothing, and so can always be sent again. */
  query<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    signal?: AbortSignal,
  ): Promise<MessageShape<O>> {
    const send = (connection: Connection) => connection.query<I, O>(method, request);
    return this.send({ send, mayResend: callsForAnotherServer, signal });
  }

  /** Requests that are under way still finish. */
  close(): void {
    this.#closed = true;
    this.#current?.retire();
  }

  async #attempt<T>(request: Request<T>): Promise<T> {
    if (!this.#current?.usable) {
      this.#current?.retire();
      this.#current = new Connection(this.endpoint);
    }
    const connection = this.#current;
    try {
      return await connection.use((server) => request.send(connection, server));
    } catch (error) {
      if (error instanceof Failure && callsForAnotherServer(error)) connection.retire();
      throw error;
    } finally {
      if (this.#closed) connection.retire();
    }
  }
}

/** True unless the server refused the request for what it is. */
export function callsForAnotherServer({ kind, error }: Failure): boolean {
  return kind !== "refused" || ["UNAVAILABLE", "FAILED_PRECONDITION"].includes(error.code);
}
