/** Sends a model's stream to the server while the application reads it too. */

import { HEARTBEAT_MS, MAX_MESSAGE_BYTES, type Stream } from "../net/channel.js";
import { ExecutorService, type TurnFeedSchema } from "../gen/toolfan/v1/executor_pb.js";
import { Execution, type Job } from "./execution.js";
import { turnOfEvents } from "./fallback.js";
import { listenerFor, ownRpc, type Transport } from "./transports.js";
import type { AnthropicReply, Turn } from "./turn.js";

/** The part of the Anthropic SDK's `MessageStream` that a plain stream of events lacks. */
interface MessageStream {
  currentMessage: unknown;
  ended: boolean;
  on(event: "streamEvent", listener: (event: { type: string }) => void): unknown;
}

const RAW_EVENT = /^(message|content_block)_/;

/** Iterate it for the model's events, then await `result()`; or only await `result()`. */
export class Feed<Event extends { type: string }, Message = AnthropicReply> {
  readonly #events: AsyncGenerator<Event, void>;
  readonly #turn: Promise<Turn<Message>>;
  /** Kept to start a new attempt with, and bounded like any other request. */
  readonly #sent: string[] = [];
  /** The same without the deltas: enough to tell which calls the turn has. */
  readonly #outline: string[] = [];
  readonly #signal?: AbortSignal;
  #sentLength = 0;
  #messageStart?: string;
  #stream?: Stream<typeof TurnFeedSchema>;
  #ended = false;
  #markEnded!: () => void;
  #modelFailure?: { error: unknown };

  constructor(source: AsyncIterable<Event>, job: Omit<Job, "transport" | "turnJson">) {
    if ("currentMessage" in source) this.#watchStart(source as unknown as MessageStream);
    // Taken now, as a MessageStream keeps no event from before its iterator was made.
    const iterator = source[Symbol.asyncIterator]();
    this.#events = this.#relay({ [Symbol.asyncIterator]: () => iterator });
    const ended = new Promise<void>((resolve) => (this.#markEnded = resolve));
    // A fallback reply must also answer the calls that the model wrote after the server was lost.
    const turnJson = () => ended.then(() => turnOfEvents(this.#outline));
    this.#signal = job.options.signal;
    const transport = this.#transport;
    this.#turn = new Execution({ ...job, transport, turnJson, fed: true }).run<Message>();
    // It is reported by `result()`, which may be called much later or never.
    this.#turn.catch(() => undefined);
  }

  /** Leaving the loop early ends the feed, and no write runs. */
  [Symbol.asyncIterator](): AsyncIterator<Event> {
    return this.#events;
  }

  /** Reads the rest of the model's stream and gives the turn. Rejects if that stream failed. */
  async result(): Promise<Turn<Message>> {
    while (!(await this.#events.next()).done);
    if (this.#modelFailure) throw this.#modelFailure.error;
    return this.#turn;
  }

  /** A MessageStream goes on to build its message inside the first event, so that is copied. */
  #watchStart(source: MessageStream): void {
    if (source.currentMessage !== undefined || source.ended) {
      throw new TypeError("the stream has begun: pass it to feed before awaiting anything");
    }
    source.on("streamEvent", (event) => {
      if (event.type === "message_start") this.#messageStart = JSON.stringify(event);
    });
  }

  async *#relay(source: AsyncIterable<Event>): AsyncGenerator<Event, void> {
    let isAnthropic = false;
    try {
      for await (const event of source) {
        // Until the stream has shown itself to be Anthropic's, the server gets every event, so that
        // it refuses another provider's stream and does not read it as a turn without calls.
        const type = typeOf(event);
        if (!isAnthropic || RAW_EVENT.test(type) || type === "error") this.#send(event, type);
        isAnthropic ||= type === "message_start";
        yield event;
      }
    } catch (error) {
      this.#modelFailure = { error };
      throw error;
    } finally {
      this.#ended = true;
      this.#stream?.end();
      this.#markEnded();
    }
  }

  #send(event: unknown, type: string): void {
    const copy = type === "message_start" ? this.#messageStart : undefined;
    const json = copy ?? JSON.stringify(event ?? null);
    if ((this.#sentLength += json.length) > MAX_MESSAGE_BYTES) {
      throw new RangeError(`the model's stream is over the limit of ${MAX_MESSAGE_BYTES} bytes`);
    }
    this.#sent.push(json);
    if (type !== "content_block_delta") this.#outline.push(json);
    // After a cancel the stop reason is withheld, so that no write starts ahead of CancelTurn.
    if (!this.#signal?.aborted) this.#stream?.write({ part: { case: "eventJson", value: json } });
  }

  readonly #transport: Transport = (sending) => {
    const { connection, options, observer } = sending;
    const stream = connection.channel.stream(
      ExecutorService.method.feedTurn,
      listenerFor(observer),
      { ...ownRpc(sending), heartbeatMs: HEARTBEAT_MS },
    );
    stream.write({ part: { case: "options", value: options } });
    for (const value of this.#sent) stream.write({ part: { case: "eventJson", value } });
    if (this.#ended) stream.end();
    this.#stream = stream;
    return { abandon: stream.cancel.bind(stream) };
  };
}

/** From plain JavaScript, an event can be anything. */
function typeOf(event: unknown): string {
  return String((event as { type?: unknown } | null | undefined)?.type);
}
