/** Carries many turns on one MultiplexTurns stream. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import type { StatusObject } from "@grpc/grpc-js";
import { type Channel, type Duplex, FrameWriter } from "../channel.js";
import { statusError } from "../errors.js";
import {
  ExecutorService,
  type MultiplexedTurnSchema,
  type MultiplexRequestSchema,
  type MultiplexResponse,
} from "../gen/toolfan/v1/executor_pb.js";
import { type Attempt, Failure, failureOf, type Observer } from "./attempt.js";

/** A larger request would hold up the turns behind it, so it gets an RPC of its own. */
export const MAX_MULTIPLEXED_BYTES = 64 << 10;
const MAX_FRAME_BYTES = 256 << 10;
/** An open stream keeps the process alive, so an idle one is closed. */
const IDLE_MS = 1000;

type Turn = MessageInitShape<typeof MultiplexedTurnSchema>;

export class Multiplexer {
  readonly #stream: Duplex<typeof MultiplexRequestSchema>;
  readonly #writer: FrameWriter<typeof MultiplexRequestSchema>;
  readonly #onDrain: () => void;
  // Each entry of these stands for a turn that the application is awaiting.
  readonly #observers = new Map<bigint, Observer>();
  readonly #unsent = new Map<bigint, { turn: Turn; bytes: number }>();
  readonly #cancels = new Set<bigint>();
  readonly #idleTimer: NodeJS.Timeout;
  #nextId = 1n;
  #answered = false;
  #open = true;

  constructor(channel: Channel, onDrain: () => void) {
    this.#onDrain = onDrain;
    this.#stream = channel.stream(ExecutorService.method.multiplexTurns, {
      onMessage: (frame) => {
        this.#receive(frame);
      },
      onEnd: (end) => {
        this.#end(end);
      },
    });
    this.#stream.on("metadata", () => (this.#answered = true));
    this.#writer = new FrameWriter(this.#stream, () => this.#takeFrame());
    this.#idleTimer = setTimeout(() => {
      if (this.#observers.size === 0) this.close();
    }, IDLE_MS).unref();
  }

  get open(): boolean {
    return this.#open;
  }

  start(turn: Omit<Turn, "id" | "$typeName">, bytes: number, observer: Observer): Attempt {
    const id = this.#nextId++;
    this.#observers.set(id, observer);
    this.#unsent.set(id, { turn: { ...turn, id }, bytes });
    this.#writer.wake();
    const cancel = () => {
      this.#cancels.add(id);
      this.#writer.wake();
    };
    return {
      cancel,
      abandon: () => {
        if (!this.#observers.has(id)) return;
        if (!this.#unsent.delete(id)) cancel();
        this.#forget(id);
      },
    };
  }

  /** Takes no more turns. This side stays open for cancels until the last one is answered. */
  close(): void {
    this.#open = false;
    this.#writer.wake();
  }

  #takeFrame(): MessageInitShape<typeof MultiplexRequestSchema> | undefined {
    const turns = [];
    let used = 0;
    for (const [id, { turn, bytes }] of this.#unsent) {
      if ((used += bytes) > MAX_FRAME_BYTES) break;
      turns.push(turn);
      this.#unsent.delete(id);
    }
    // A cancel must not overtake its turn.
    const cancels = [...this.#cancels].filter((id) => !this.#unsent.has(id));
    for (const id of cancels) this.#cancels.delete(id);
    if (turns.length + cancels.length > 0) return { turns, cancels };
    if (!this.#open && this.#observers.size === 0) this.#stream.end();
    return undefined;
  }

  #receive({ events, drain }: MultiplexResponse): void {
    if (drain) {
      this.close();
      this.#onDrain();
    }
    for (const { id, kind } of events) {
      const observer = this.#observers.get(id);
      if (kind.case === "event") {
        if (kind.value.event.case === "result") this.#forget(id);
        observer?.onEvent(kind.value);
      } else if (kind.case === "refusal") {
        this.#forget(id);
        const { code, message } = kind.value;
        observer?.onFailure(new Failure("refused", statusError({ code, details: message })));
      }
    }
  }

  #forget(id: bigint): void {
    this.#observers.delete(id);
    if (this.#observers.size > 0) return;
    if (this.#open) this.#idleTimer.refresh();
    else this.#writer.wake();
  }

  #end(end: StatusObject): void {
    this.#open = false;
    clearTimeout(this.#idleTimer);
    this.#stream.end();
    const { kind, error } = failureOf(end);
    // Once the server has taken the stream, its status says nothing about any one turn.
    const refusedWhole = kind === "refused" && !this.#answered;
    for (const [id, observer] of this.#observers) {
      const fate = refusedWhole ? "refused" : this.#unsent.has(id) ? "unsent" : "broken";
      observer.onFailure(new Failure(fate, error));
    }
    this.#observers.clear();
    this.#unsent.clear();
  }
}
