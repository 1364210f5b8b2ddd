/** One work stream on a connection of its own, from the hello until it ends. */

import { AsyncResource } from "node:async_hooks";
import { ToolfanError } from "../errors.js";
import {
  type Call,
  type Hello,
  type ServerFrame,
  type WorkerFrameSchema,
  WorkerService,
} from "../gen/toolfan/v1/worker_pb.js";
import { Channel, FrameWriter, HEARTBEAT_MS, type Stream } from "../net/channel.js";
import type { Endpoint } from "../net/endpoint.js";
import { failureOf } from "../net/failure.js";
import type { Ending } from "../net/thread/messages.js";
import { after, milliseconds } from "../time.js";
import type { Keeper } from "./keeper.js";
import { type Offer, Outbox, type Result, UNKNOWN } from "./outbox.js";
import type { Job, Reporter, Runner } from "./runner.js";

const MISSED_HEARTBEATS = 3;
/** A hello holds every tool, so slots that come free together share one. */
const HELLO_DELAY_MS = 100;
/** How often the kept results are looked at. */
const OFFERING_MS = 1000;
/** How often the server is told of the running writes that have lost their streams. */
const NAMING_MS = 5000;

export interface SessionEvents {
  onWelcome(): void;
  /** The server is shutting down, and goes on using this stream until it ends it. */
  onDrain(): void;
  onEnd(error: ToolfanError): void;
}

/** What all of a worker's streams have in common. */
export interface Shared {
  endpoint: Endpoint;
  hello: Hello;
  runner: Runner;
  keeper: Keeper<Job>;
}

export class Session implements Reporter {
  readonly #runner: Runner;
  readonly #keeper: Keeper<Job>;
  readonly #number: bigint;
  readonly #events: SessionEvents;
  readonly #channel: Channel;
  readonly #stream: Stream<typeof WorkerFrameSchema>;
  readonly #writer: FrameWriter<typeof WorkerFrameSchema>;
  readonly #outbox = new Outbox();
  readonly #jobs = new Map<bigint, Job>();
  #hello: Hello;
  #helloTimer?: NodeJS.Timeout;
  #offering?: NodeJS.Timeout;
  #naming?: NodeJS.Timeout;
  #leaving?: NodeJS.Timeout;
  #welcomed = false;
  #ended = false;

  constructor({ endpoint, hello, runner, keeper }: Shared, events: SessionEvents) {
    this.#runner = runner;
    this.#keeper = keeper;
    this.#events = events;
    this.#channel = new Channel(endpoint);
    const promisedMs = milliseconds(hello.heartbeat);
    // Tools run in the asynchronous context of `run`, whoever started the network thread.
    const context = new AsyncResource("toolfan.Worker");
    this.#stream = this.#channel.stream(
      WorkerService.method.work,
      {
        onMessage: (frame, arrived) => {
          context.runInAsyncScope(this.#receive, undefined, frame, arrived);
        },
        onEnd: (ending) => {
          this.#end(ending);
        },
      },
      {
        // More often than promised, so that a late one is not a missed one.
        heartbeatMs: Math.min(promisedMs / 2, HEARTBEAT_MS),
        silenceMs: MISSED_HEARTBEATS * promisedMs,
      },
    );
    this.#number = keeper.openStream();
    this.#hello = {
      ...hello,
      streamNumber: this.#number,
      oldestOpenStream: keeper.oldestOpenStream,
      heldSlots: Math.max(hello.heldSlots, runner.heldSlots),
    };
    this.#stream.write({ hello: this.#hello });
    this.#writer = new FrameWriter(this.#stream, () => this.#outbox.takeFrame());
    this.#channel.network.hold();
  }

  /**
   * Offers every kept result and asks for no more calls. The server ends the stream once all are
   * answered. Before the welcome it can only stop connecting, so call it again then.
   */
  drain(): void {
    this.#stream.withdraw();
    if (!this.#welcomed || this.#ended) return;
    clearTimeout(this.#leaving);
    // The stream must stay open while a recall may still come on it.
    if (this.#keeper.stranded.length > 0) {
      this.#holdSlots(this.#hello.slots);
      this.#leaving = after(HELLO_DELAY_MS, this.drain.bind(this));
      return;
    }
    this.#offer(true);
    this.#outbox.addDrain();
    this.#writer.wake();
  }

  /** Tells the server soon if calls of lost streams hold another number of slots than it knows. */
  reviewHeldSlots(): void {
    if (this.#ended) return;
    this.#helloTimer ??= after(HELLO_DELAY_MS, () => {
      this.#helloTimer = undefined;
      if (!this.#leaving) this.#holdSlots(this.#runner.heldSlots);
    });
  }

  #holdSlots(heldSlots: number): void {
    if (heldSlots === this.#hello.heldSlots) return;
    this.#hello = { ...this.#hello, heldSlots };
    this.#stream.write({ hello: this.#hello });
  }

  progress(id: bigint, message: string, fraction: number | undefined): void {
    if (this.#ended) return;
    this.#outbox.addProgress(id, message, fraction);
    this.#writer.wake();
  }

  result(id: bigint, result: Result): void {
    const writeId = this.#jobs.get(id)?.writeId;
    if (writeId) this.#keeper.finish(writeId, result, performance.now());
    this.#answer(id, result, Boolean(writeId));
  }

  /** Frees the call's place on this stream, where nobody waits for it any more. */
  movedAway(id: bigint): void {
    this.#answer(id, UNKNOWN);
  }

  #answer(id: bigint, result: Result, isWrite = true): void {
    this.#jobs.delete(id);
    if (this.#ended) return;
    this.#outbox.addResult(id, result, isWrite);
    this.#writer.wake();
  }

  #offer(isLeaving: boolean): void {
    this.#send(this.#keeper.takeOffers(this.#number, performance.now(), isLeaving));
  }

  readonly #nameStranded = (): void => {
    this.#send(this.#keeper.stranded);
  };

  #send(offers: Offer[]): void {
    for (const offer of offers) this.#outbox.addOffer(offer);
    if (offers.length > 0) this.#writer.wake();
  }

  readonly #receive = (frame: ServerFrame, arrived: number): void => {
    const { welcome, calls, cancels, drain, confirms, noted } = frame;
    this.#keeper.acknowledge(confirms, noted);
    if (welcome?.maxFrameBytes) this.#outbox.maxFrameBytes = welcome.maxFrameBytes;
    if (welcome && !this.#welcomed) {
      this.#welcomed = true;
      this.#keeper.noteReturn(performance.now());
      this.#offering = setInterval(this.#offer.bind(this, false), OFFERING_MS).unref();
      this.#naming = setInterval(this.#nameStranded, NAMING_MS).unref();
      this.#nameStranded();
      this.#events.onWelcome();
    }
    for (const call of calls) {
      if (call.recallFrom) this.#answerRecall(call);
      else this.#submit(call, arrived);
    }
    for (const id of cancels) this.#jobs.get(id)?.cancel("the call was cancelled");
    if (drain) this.#events.onDrain();
  };

  #submit(call: Call, arrived: number): void {
    const job = this.#runner.submit(call, arrived, this);
    this.#jobs.set(call.id, job);
    if (call.writeId && !this.#keeper.begin(call.writeId, this.#number, job)) {
      job.cancel("the call was given up before it arrived");
    }
  }

  #answerRecall({ id, writeId, recallFrom }: Call): void {
    const found = this.#keeper.recall(writeId, recallFrom, this.#number, performance.now());
    if ("result" in found) {
      this.#answer(id, found.result);
    } else {
      this.#runner.move(found.job, this, id);
      this.#jobs.set(id, found.job);
    }
  }

  /** Comes after the last frame that the network thread had queued. */
  #end(ending: Ending): void {
    this.#ended = true;
    this.#keeper.closeStream(this.#number, ending.by === "status" && ending.code === 0);
    clearTimeout(this.#helloTimer);
    clearTimeout(this.#leaving);
    clearInterval(this.#offering);
    clearInterval(this.#naming);
    this.#channel.close();
    this.#channel.network.release();
    for (const job of this.#jobs.values()) this.#runner.orphan(job);
    this.#events.onEnd(
      ending.by === "silence"
        ? new ToolfanError("UNAVAILABLE", "the server missed three heartbeats")
        : failureOf(ending).error,
    );
  }
}
