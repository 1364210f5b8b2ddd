/** One MultiplexTurns stream, which watches the server and can carry many turns. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import { statusError } from "../errors.js";
import {
  ExecutorService,
  type MultiplexedTurnSchema,
  type MultiplexRequestSchema,
  type MultiplexResponse,
} from "../gen/toolfan/v1/executor_pb.js";
import { type Channel, FrameWriter, HEARTBEAT_MS, type Stream } from "../net/channel.js";
import { Failure, failureOf, PROXY_BODY_BYTES } from "../net/failure.js";
import type { Ending } from "../net/thread/messages.js";
import type { Attempt, Observer } from "./attempt.js";

/** A larger request would hold up the turns behind it, so it gets an RPC of its own. */
export const MAX_MULTIPLEXED_BYTES = 64 << 10;
const MAX_FRAME_BYTES = 256 << 10;
/** More than the tags, lengths, id and cancel of one turn. */
const ENVELOPE_BYTES = 64;
/** The rest of what a proxy allows is left for heartbeats. */
const MAX_STREAM_BYTES = PROXY_BODY_BYTES - (64 << 10);
const ACCEPT_TIMEOUT_MS = 10_000;
/** The server sends a heartbeat every 20 s, and a ping does not see past a proxy. */
const SILENCE_MS = 3 * HEARTBEAT_MS;

type Turn = MessageInitShape<typeof MultiplexedTurnSchema>;

export class Multiplexer {
  /** Resolves when the server has taken the stream, and rejects with a `Failure` if it does not. */
  readonly accepted: Promise<void>;
  readonly #stream: Stream<typeof MultiplexRequestSchema>;
  readonly #writer: FrameWriter<typeof MultiplexRequestSchema>;
  readonly #onGone: () => void;
  // Each entry of these stands for a turn that the application is awaiting.
  readonly #turns = new Map<bigint, { observer: Observer; frame?: number }>();
  readonly #unsent = new Map<bigint, { turn: Turn; bytes: number }>();
  readonly #cancels = new Set<bigint>();
  #nextId = 1n;
  #frames = 0;
  #bytes = 0;
  #isAccepted = false;
  #closing = false;
  #gone = false;

  /** `onGone` is called when the server drains, or when the stream ends unasked. */
  constructor(channel: Channel, onGone: () => void) {
    this.#onGone = onGone;
    let accept!: () => void, refuse!: (failure: Failure) => void;
    this.accepted = new Promise((...settlers) => ([accept, refuse] = settlers));
    // The turns on the stream hear of its failure themselves, so nobody may be waiting here.
    this.accepted.catch(() => undefined);
    this.#stream = channel.stream(
      ExecutorService.method.multiplexTurns,
      {
        onAccepted: () => {
          this.#isAccepted = true;
          this.#writer.wake();
          accept();
        },
        onMessage: (frame) => {
          this.#receive(frame);
        },
        onEnd: (ending) => {
          refuse(this.#end(ending));
        },
      },
      { heartbeatMs: HEARTBEAT_MS, silenceMs: SILENCE_MS, timeoutMs: ACCEPT_TIMEOUT_MS },
    );
    this.#writer = new FrameWriter(this.#stream, () => this.#takeFrame());
  }

  get streamId(): number {
    return this.#stream.id;
  }

  /** The server is draining, or the stream has ended. */
  get gone(): boolean {
    return this.#gone;
  }

  hasRoomFor(bytes: number): boolean {
    return this.#bytes + bytes + ENVELOPE_BYTES <= MAX_STREAM_BYTES;
  }

  start(turn: Omit<Turn, "id" | "$typeName">, bytes: number, observer: Observer): Attempt {
    const id = this.#nextId++;
    this.#bytes += bytes + ENVELOPE_BYTES;
    this.#turns.set(id, { observer });
    this.#unsent.set(id, { turn: { ...turn, id }, bytes });
    this.#writer.wake();
    const cancel = () => {
      this.#cancels.add(id);
      this.#writer.wake();
    };
    return {
      cancel,
      abandon: () => {
        if (!this.#turns.has(id)) return;
        if (!this.#unsent.delete(id)) cancel();
        this.#forget(id);
      },
    };
  }

  /** Takes no more turns. This side stays open for cancels until the last one is answered. */
  close(): void {
    this.#closing = true;
    this.#writer.wake();
  }

  #takeFrame(): MessageInitShape<typeof MultiplexRequestSchema> | undefined {
    const turns = [];
    let used = 0;
    for (const [id, { turn, bytes }] of this.#unsent) {
      if (!this.#isAccepted || (used += bytes) > MAX_FRAME_BYTES) break;
      turns.push(turn);
      this.#unsent.delete(id);
      const sent = this.#turns.get(id);
      if (sent) sent.frame = this.#frames;
    }
    // A cancel must not overtake its turn.
    const cancels = [...this.#cancels].filter((id) => !this.#unsent.has(id));
    for (const id of cancels) this.#cancels.delete(id);
    if (turns.length + cancels.length > 0) {
      this.#frames++;
      return { turns, cancels };
    }
    if (this.#closing && this.#turns.size === 0) this.#stream.end();
    return undefined;
  }

  #receive({ events, drain }: MultiplexResponse): void {
    if (drain) {
      this.#gone = true;
      this.#onGone();
    }
    for (const { id, kind } of events) {
      const observer = this.#turns.get(id)?.observer;
      if (kind.case === "event") {
        if (kind.value.event.case === "result") this.#forget(id);
        observer?.onEvent(kind.value);
      } else if (kind.case === "refusal") {
        this.#forget(id);
        const { code, message } = kind.value;
        observer?.onFailure(new Failure("refused", statusError(code, message)));
      }
    }
  }

  #forget(id: bigint): void {
    this.#turns.delete(id);
    if (this.#closing && this.#turns.size === 0) this.#writer.wake();
  }

  #end(ending: Ending): Failure {
    this.#gone = true;
    if (!this.#closing || this.#turns.size > 0) this.#onGone();
    const failure = failureOf(ending);
    // Once the server has taken the stream, its status says nothing about any one turn.
    const refusedWhole = failure.kind === "refused" && !this.#isAccepted;
    for (const { observer, frame = Infinity } of this.#turns.values()) {
      const fate = refusedWhole ? "refused" : frame < ending.messagesSent ? "broken" : "unsent";
      observer.onFailure(new Failure(fate, failure.error));
    }
    this.#turns.clear();
    this.#unsent.clear();
    return failure;
  }
}
