/** One connection to the server: typed RPCs from the generated descriptors. */

import {
  create,
  type DescMessage,
  type DescMethod,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import { messageOf } from "../errors.js";
import type { Endpoint } from "./endpoint.js";
import { Network } from "./network.js";
import type { Ending, Notice, StreamOptions } from "./thread/messages.js";

export { MAX_MESSAGE_BYTES } from "./thread/messages.js";

/** A stream that stays open says something this often, or nginx's `client_body_timeout` cuts it. */
export const HEARTBEAT_MS = 20_000;
/** How much a `FrameWriter` hands over before it waits for that to leave. */
const UNCONFIRMED_BYTES = 256 << 10;

export type Method<I extends DescMessage, O extends DescMessage> = DescMethod & {
  input: I;
  output: O;
};

export interface Listener<O> {
  /** The response headers have come. */
  onAccepted?(): void;
  /** `arrived` is on the clock of `performance.now()`, and is long past if the loop was busy. */
  onMessage(message: O, arrived: number): void;
  /** Called once, after the last message. */
  onEnd(ending: Ending): void;
}

export interface CallOptions extends Omit<StreamOptions, "reportAcceptance"> {
  headers?: Record<string, string>;
}

export class Channel {
  /** Nothing on a channel keeps the process alive, unless its owner holds this. */
  readonly network = Network.shared;
  readonly #endpoint: Endpoint;
  readonly #id: number;

  /** `onRetired` is called when the connection will take no more streams. */
  constructor(endpoint: Endpoint, onRetired: () => void = () => undefined) {
    const target = endpoint.target();
    this.#endpoint = endpoint;
    this.#id = this.network.register(onRetired);
    this.network.send({ do: "connect", channel: this.#id, target });
  }

  /** Serves every kind of RPC. One with a single request is a stream that ends with it. */
  stream<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    listener: Listener<MessageShape<O>>,
    { headers: extra, ...limits }: CallOptions = {},
  ): Stream<I> {
    const headers = {
      ":method": "POST",
      // Node's own would lack the brackets of an IPv6 address.
      ":authority": this.#endpoint.authority,
      ":path": `/${method.parent.typeName}/${method.name}`,
      "content-type": "application/grpc",
      te: "trailers",
      ...this.#endpoint.credentials(),
      ...extra,
    };
    const stream = new Stream<I, O>(this.network, method, listener);
    const options = { ...limits, reportAcceptance: listener.onAccepted !== undefined };
    this.network.send({ do: "open", channel: this.#id, stream: stream.id, headers, options });
    return stream;
  }

  /** Streams that are open still finish. */
  close(): void {
    this.network.forget(this.#id);
    this.network.send({ do: "close", channel: this.#id });
  }
}

export class Stream<I extends DescMessage, O extends DescMessage = DescMessage> {
  readonly id: number;
  #writable = true;
  #onWritten?: () => void;
  #unconfirmedBytes = 0;

  constructor(
    private readonly network: Network,
    private readonly method: Method<I, O>,
    private readonly listener: Listener<MessageShape<O>>,
  ) {
    this.id = network.register(this.#receive);
  }

  get writable(): boolean {
    return this.#writable;
  }

  /** False if the writer should wait for `onWritten` before it writes more. */
  write(message: MessageInitShape<I>, onWritten?: () => void): boolean {
    if (!this.#writable) return true;
    const bytes = this.#encode(message);
    this.#unconfirmedBytes += bytes.length;
    const confirm = onWritten !== undefined && this.#unconfirmedBytes >= UNCONFIRMED_BYTES;
    if (confirm) [this.#onWritten, this.#unconfirmedBytes] = [onWritten, 0];
    this.network.send({ do: "write", stream: this.id, message: bytes, last: false, confirm });
    return !confirm;
  }

  /** Closes the sending side. */
  end(last?: MessageInitShape<I>): void {
    if (!this.#writable) return;
    const [stream, message] = [this.id, last && this.#encode(last)];
    this.#writable = false;
    this.network.send(
      message
        ? { do: "write", stream, message, last: true, confirm: false }
        : { do: "end", stream },
    );
  }

  cancel(): void {
    this.network.send({ do: "cancel", stream: this.id });
  }

  /** Cancels the stream if it is still waiting for its connection. */
  withdraw(): void {
    this.network.send({ do: "withdraw", stream: this.id });
  }

  #encode(message: MessageInitShape<I>): Uint8Array {
    const input: I = this.method.input;
    const bytes = toBinary(input, create(input, message));
    // The whole buffer under a view goes to the other thread.
    return bytes.length === bytes.buffer.byteLength ? bytes : bytes.slice();
  }

  readonly #receive = (notice: Notice): void => {
    if (notice.is === "message") this.#read(notice.message, notice.at - performance.timeOrigin);
    else if (notice.is === "accepted") this.listener.onAccepted?.();
    else if (notice.is === "written") this.#onWritten?.();
    else if (notice.is === "ended") this.#finish(notice.ending);
  };

  #read(bytes: Uint8Array, arrived: number): void {
    let message: MessageShape<O>;
    try {
      // As a Buffer, so that the bytes of an image are one too.
      const buffer = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
      message = fromBinary<O>(this.method.output, buffer);
    } catch (error) {
      const text = `the server's message cannot be read: ${messageOf(error)}`;
      this.cancel();
      this.#finish({ by: "break", text, messagesSent: Infinity, bytesSent: 0 });
      return;
    }
    this.listener.onMessage(message, arrived);
  }

  #finish(ending: Ending): void {
    this.#writable = false;
    this.network.forget(this.id);
    this.listener.onEnd(ending);
  }
}

/** Writes once a tick, and not while the connection is behind, so that what is ready shares a frame. */
export class FrameWriter<I extends DescMessage> {
  #busy = false;

  constructor(
    private readonly stream: Stream<I>,
    private readonly nextFrame: () => MessageInitShape<I> | undefined,
  ) {}

  wake(): void {
    if (this.#busy) return;
    this.#busy = true;
    setImmediate(this.#write);
  }

  readonly #write = (): void => {
    for (let frame; this.stream.writable && (frame = this.nextFrame());) {
      if (!this.stream.write(frame, this.#write)) return;
    }
    this.#busy = false;
  };
}
