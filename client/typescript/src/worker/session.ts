/** One work stream on a connection of its own, from the hello until it ends. */

import { status } from "@grpc/grpc-js";
import { Channel, type Duplex, FrameWriter } from "../channel.js";
import type { Endpoint } from "../endpoint.js";
import { statusError, ToolfanError } from "../errors.js";
import {
  type Hello,
  type ServerFrame,
  type WorkerFrameSchema,
  WorkerService,
} from "../gen/toolfan/v1/worker_pb.js";
import type { Answer } from "../output.js";
import { milliseconds } from "../time.js";
import { Outbox } from "./outbox.js";
import type { Job, Reporter, Runner } from "./runner.js";

const TICKS_PER_HEARTBEAT = 3;
const MISSED_HEARTBEATS = 3;

export interface SessionEvents {
  onWelcome(): void;
  /** The server is shutting down, and goes on using this stream until it ends it. */
  onDrain(): void;
  onEnd(error: ToolfanError | undefined): void;
}

export class Session implements Reporter {
  readonly #runner: Runner;
  readonly #events: SessionEvents;
  readonly #channel: Channel;
  readonly #stream: Duplex<typeof WorkerFrameSchema>;
  readonly #writer: FrameWriter<typeof WorkerFrameSchema>;
  readonly #outbox = new Outbox();
  readonly #jobs = new Map<bigint, Job>();
  readonly #ticker: NodeJS.Timeout;
  // Ticks, not the clock: after a tool has blocked the event loop, the server is not to blame.
  #ticksSinceHeard = 0;
  #ticksSinceSent = 0;
  #silence?: ToolfanError;
  #ended = false;

  constructor(endpoint: Endpoint, hello: Hello, runner: Runner, events: SessionEvents) {
    this.#runner = runner;
    this.#events = events;
    this.#channel = new Channel(endpoint);
    this.#stream = this.#channel.stream(WorkerService.method.work, {
      onMessage: (frame) => {
        this.#receive(frame);
      },
      onEnd: (end) => {
        this.#end(end.code === status.OK ? undefined : statusError(end));
      },
    });
    this.#stream.write({ hello });
    this.#writer = new FrameWriter(this.#stream, () => {
      const frame = this.#outbox.takeFrame();
      if (frame) this.#ticksSinceSent = 0;
      return frame;
    });
    const tickMs = milliseconds(hello.heartbeat) / TICKS_PER_HEARTBEAT;
    this.#ticker = setInterval(this.#tick, tickMs);
  }

  /** Asks for no more calls. The server ends the stream once all are answered. */
  drain(): void {
    if (!this.#channel.connected && this.#jobs.size === 0) {
      this.#stream.cancel();
      return;
    }
    this.#outbox.addDrain();
    this.#writer.wake();
  }

  progress(id: bigint, message: string, fraction: number | undefined): void {
    if (this.#ended) return;
    this.#outbox.addProgress(id, message, fraction);
    this.#writer.wake();
  }

  result(id: bigint, answer: Answer): void {
    this.#jobs.delete(id);
    if (this.#ended) return;
    this.#outbox.addResult(id, answer);
    this.#writer.wake();
  }

  #receive(frame: ServerFrame): void {
    this.#ticksSinceHeard = 0;
    if (frame.welcome) {
      if (frame.welcome.maxFrameBytes) this.#outbox.maxFrameBytes = frame.welcome.maxFrameBytes;
      this.#events.onWelcome();
    }
    for (const call of frame.calls) this.#jobs.set(call.id, this.#runner.submit(call, this));
    for (const id of frame.cancels) this.#jobs.get(id)?.cancel("the call was cancelled");
    if (frame.drain) this.#events.onDrain();
  }

  readonly #tick = (): void => {
    if (++this.#ticksSinceHeard > MISSED_HEARTBEATS * TICKS_PER_HEARTBEAT) {
      this.#silence = new ToolfanError("UNAVAILABLE", "the server missed three heartbeats");
      this.#stream.cancel();
    } else if (++this.#ticksSinceSent >= TICKS_PER_HEARTBEAT - 1) {
      this.#outbox.addHeartbeat();
      this.#writer.wake();
    }
  };

  #end(error: ToolfanError | undefined): void {
    this.#ended = true;
    clearInterval(this.#ticker);
    this.#stream.end();
    this.#channel.close();
    for (const job of this.#jobs.values()) job.orphan();
    this.#events.onEnd(this.#silence ?? error);
  }
}
