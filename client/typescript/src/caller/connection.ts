/** A caller's connection to one server, and its watch on that server. */

import type { DescMessage, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { ToolfanError } from "../errors.js";
import { ExecutorService } from "../gen/toolfan/v1/executor_pb.js";
import { Channel, type Method } from "../net/channel.js";
import type { Endpoint } from "../net/endpoint.js";
import { Failure, failureOf } from "../net/failure.js";
import type { Ending } from "../net/thread/messages.js";
import { after } from "../time.js";
import { Multiplexer } from "./multiplexer.js";
import type { ServerRecord } from "./resending.js";

/** For the RPCs that the server answers without running anything. */
const QUERY_TIMEOUT_MS = 10_000;
/** A search of the ledger sends a page now and then, even if it has found nothing. */
const PAGE_SILENCE_MS = 60_000;
/** A connection is replaced after one to two times this, so that new replicas get callers too. */
const MIN_AGE_MS = 120_000;
/** How soon a server that had no record is asked again. */
const DESCRIBE_AGAIN_MS = 1000;

export class Connection {
  readonly channel: Channel;
  readonly #address: string;
  readonly #expiry: number;
  /** Without it, a client that is dropped unclosed would hold its watch for ever. */
  readonly #expiryTimer: NodeJS.Timeout;
  #multiplexer?: Multiplexer;
  #server?: Promise<ServerRecord>;
  #describeAgainAt = Infinity;
  #retired = false;
  #closed = false;
  #users = 0;

  constructor(endpoint: Endpoint) {
    this.#address = endpoint.address;
    this.channel = new Channel(endpoint, this.retire);
    const ageMs = MIN_AGE_MS * (1 + Math.random());
    this.#expiry = performance.now() + ageMs;
    this.#expiryTimer = after(ageMs, this.retire).unref();
  }

  get usable(): boolean {
    return !this.#retired && performance.now() < this.#expiry;
  }

  /**
   * The stream that watches the server, with room for a turn of this size. A proxy keeps the
   * connection open when the server goes, so only the end of this stream shows that.
   */
  multiplexer(bytes = 0): Multiplexer {
    if (!this.#multiplexer?.hasRoomFor(bytes)) {
      this.#multiplexer?.close();
      this.#multiplexer = new Multiplexer(this.channel, this.retire);
    }
    return this.#multiplexer;
  }

  /** Resolves once a turn may be sent. A failure until then cannot have sent one. */
  async readyForTurn(): Promise<ServerRecord> {
    if (performance.now() >= this.#describeAgainAt) this.#server = undefined;
    try {
      const [server] = await Promise.all([
        (this.#server ??= this.#describe()),
        this.multiplexer().accepted,
      ]);
      return server;
    } catch (failure) {
      this.retire();
      if (!(failure instanceof Failure) || failure.kind === "refused") throw failure;
      throw this.#unreachable(failure);
    }
  }

  /** Throws a `Failure` if the server has left or begun to drain. Call it just before sending. */
  checkWatch(): void {
    if (this.#multiplexer?.gone) throw this.#unreachable({ message: "the server is leaving" });
  }

  /** Rejects with a `Failure`. */
  query<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    timeoutMs = QUERY_TIMEOUT_MS,
  ): Promise<MessageShape<O>> {
    return new Promise((resolve, reject) => {
      const onEnd = (ending: Ending) => {
        reject(this.#failureOf(ending));
      };
      const limits = { timeoutMs, silenceMs: timeoutMs };
      this.channel.stream<I, O>(method, { onMessage: resolve, onEnd }, limits).end(request);
    });
  }

  /** A query whose answer is a stream. Rejects with a `Failure`. */
  async pages<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    signal?: AbortSignal,
  ): Promise<MessageShape<O>[]> {
    const pages: MessageShape<O>[] = [];
    const ending = await new Promise<Ending>((resolve) => {
      const cancel = () => {
        stream.cancel();
      };
      const onEnd = (ended: Ending) => {
        signal?.removeEventListener("abort", cancel);
        resolve(ended);
      };
      const listener = { onMessage: (page: MessageShape<O>) => pages.push(page), onEnd };
      const limits = { timeoutMs: QUERY_TIMEOUT_MS, silenceMs: PAGE_SILENCE_MS };
      const stream = this.channel.stream<I, O>(method, listener, limits);
      signal?.addEventListener("abort", cancel);
      stream.end(request);
    });
    signal?.throwIfAborted();
    if (ending.by !== "status" || ending.code !== 0) throw this.#failureOf(ending);
    return pages;
  }

  /** Keeps the process alive and the connection open for the work, even if it is retired meanwhile. */
  async use<T>(work: () => Promise<T>): Promise<T> {
    this.#users++;
    this.channel.network.hold();
    try {
      return await work();
    } finally {
      this.#users--;
      this.channel.network.release();
      this.#closeIfUnused();
    }
  }

  /** Takes no new work, and closes after the work that it has. */
  readonly retire = (): void => {
    this.#retired = true;
    this.#closeIfUnused();
  };

  async #describe(): Promise<ServerRecord> {
    this.#describeAgainAt = Infinity;
    const server = await this.query(ExecutorService.method.describeServer, {});
    if (!server.recordId) this.#describeAgainAt = performance.now() + DESCRIBE_AGAIN_MS;
    return server;
  }

  #failureOf(ending: Ending): Failure {
    const failure = failureOf(ending);
    return failure.kind === "unsent" ? this.#unreachable(failure) : failure;
  }

  #unreachable({ message }: { message: string }): Failure {
    const preface = `cannot reach toolfan at ${this.#address}: `;
    const text = message.startsWith(preface) ? message : preface + message;
    return new Failure("unsent", new ToolfanError("UNAVAILABLE", text));
  }

  /** While the watch is open, a draining server refuses turns and does not close its port. */
  #closeIfUnused(): void {
    if (!this.#retired || this.#users > 0 || this.#closed) return;
    this.#closed = true;
    clearTimeout(this.#expiryTimer);
    this.#multiplexer?.close();
    this.channel.close();
  }
}
