/** A caller's connection to one server, and its replacement when that server goes away. */

import type { DescMessage, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { Channel, type Method } from "../channel.js";
import type { Endpoint } from "../endpoint.js";
import { ToolfanError } from "../errors.js";
import { type DescribeServerResponse, ExecutorService } from "../gen/toolfan/v1/executor_pb.js";
import { Failure, failureOf } from "./attempt.js";
import { Multiplexer } from "./multiplexer.js";

/** For the RPCs that the server answers without running anything. */
const QUERY_TIMEOUT_MS = 10_000;
/** A connection is replaced after one to two times this, so that new replicas get callers too. */
const MIN_AGE_MS = 120_000;

export class Connection {
  readonly channel: Channel;
  /** Asked first, which proves the connection: a failure before it cannot have sent a turn. */
  readonly server: Promise<DescribeServerResponse>;
  readonly #expiry = performance.now() + MIN_AGE_MS * (1 + Math.random());
  #multiplexer?: Multiplexer;
  #described = false;
  #retired = false;
  #users = 0;

  constructor(endpoint: Endpoint) {
    this.channel = new Channel(endpoint);
    this.server = this.query(ExecutorService.method.describeServer, {}).then(
      (server) => {
        this.#described = true;
        return server;
      },
      (failure: unknown) => {
        this.retire();
        if (!(failure instanceof Failure) || failure.kind === "refused") throw failure;
        const message = `cannot reach toolfan at ${endpoint.address}: ${failure.message}`;
        throw new Failure("unsent", new ToolfanError("UNAVAILABLE", message));
      },
    );
  }

  get usable(): boolean {
    if (this.#retired) return false;
    return !this.#described || (this.channel.connected && performance.now() < this.#expiry);
  }

  get multiplexer(): Multiplexer {
    if (!this.#multiplexer?.open) {
      this.#multiplexer = new Multiplexer(this.channel, () => {
        this.retire();
      });
    }
    return this.#multiplexer;
  }

  /** Rejects with a `Failure`. */
  query<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    timeoutMs = QUERY_TIMEOUT_MS,
  ): Promise<MessageShape<O>> {
    return new Promise((resolve, reject) => {
      let answered = false;
      this.channel.unary<I, O>(
        method,
        request,
        {
          onMessage(response) {
            answered = true;
            resolve(response);
          },
          onEnd(end) {
            if (!answered) reject(failureOf(end));
          },
        },
        { timeoutMs },
      );
    });
  }

  /** Keeps the connection open for the work, even if it is retired meanwhile. */
  async use<T>(work: (server: DescribeServerResponse) => Promise<T>): Promise<T> {
    this.#users++;
    try {
      return await work(await this.server);
    } finally {
      this.#users--;
      this.#closeIfUnused();
    }
  }

  /** Takes no new work, and closes after the work that it has. */
  retire(): void {
    this.#retired = true;
    this.#closeIfUnused();
  }

  #closeIfUnused(): void {
    if (!this.#retired || this.#users > 0) return;
    this.#multiplexer?.close();
    this.channel.close();
  }
}
