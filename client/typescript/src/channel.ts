/** One connection to the server: typed RPCs on grpc-js, from the generated descriptors. */

import {
  create,
  type DescMessage,
  type DescMethod,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import type { Endpoint } from "./endpoint.js";

/** The largest message that this package asks a server to keep within. */
export const MAX_MESSAGE_BYTES = 32 << 20;

export type Method<I extends DescMessage, O extends DescMessage> = DescMethod & {
  input: I;
  output: O;
};

export interface Listener<O> {
  onMessage(message: O): void;
  /** Called once, after the last message. */
  onEnd(status: grpc.StatusObject): void;
}

export type Duplex<I extends DescMessage> = grpc.ClientDuplexStream<MessageInitShape<I>, unknown>;

export class Channel {
  readonly #endpoint: Endpoint;
  readonly #client: grpc.Client;

  constructor(endpoint: Endpoint) {
    this.#endpoint = endpoint;
    this.#client = new grpc.Client(`dns:${endpoint.address}`, endpoint.credentials(), {
      // Otherwise a new channel shares the old one's socket, and so its draining server.
      "grpc.use_local_subchannel_pool": 1,
      // Spreads connections over the addresses of a headless service.
      "grpc.service_config": '{"loadBalancingConfig":[{"pick_first":{"shuffleAddressList":true}}]}',
      "grpc.service_config_disable_resolution": 1,
      // Only this package knows when sending a turn again is safe.
      "grpc.enable_retries": 0,
      "grpc.enable_channelz": 0,
      "grpc.enable_http_proxy": endpoint.isLoopback ? 0 : 1,
      "grpc.keepalive_time_ms": 20_000,
      "grpc.keepalive_timeout_ms": 10_000,
      // With room for the envelope around a result of the full size.
      "grpc.max_receive_message_length": MAX_MESSAGE_BYTES + (1 << 20),
      "grpc-node.flow_control_window": 4 << 20,
    });
  }

  get connected(): boolean {
    return this.#client.getChannel().getConnectivityState(false) === grpc.connectivityState.READY;
  }

  unary<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    listener: Listener<MessageShape<O>>,
    { headers, timeoutMs }: { headers?: Record<string, string>; timeoutMs?: number } = {},
  ): grpc.ClientUnaryCall {
    const call = this.#client.makeUnaryRequest(
      ...codec(method),
      request,
      this.#endpoint.metadata(headers),
      timeoutMs === undefined ? {} : { deadline: Date.now() + timeoutMs },
      (_error, response) => {
        if (response) listener.onMessage(response);
      },
    );
    return call.on("status", (status: grpc.StatusObject) => {
      listener.onEnd(status);
    });
  }

  /** Also serves a server-streaming RPC, which on the wire is one write and an end. */
  stream<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    listener: Listener<MessageShape<O>>,
    headers?: Record<string, string>,
  ): Duplex<I> {
    const metadata = this.#endpoint.metadata(headers);
    const stream = this.#client.makeBidiStreamRequest(...codec(method), metadata);
    // The status can be emitted while messages are still buffered, and `end` always follows it.
    let status: grpc.StatusObject;
    stream.on("status", (received: grpc.StatusObject) => (status = received));
    stream.on("error", () => undefined);
    stream.on("data", (message: MessageShape<O>) => {
      listener.onMessage(message);
    });
    stream.on("end", () => {
      listener.onEnd(status);
    });
    return stream;
  }

  close(): void {
    this.#client.close();
  }
}

function codec<I extends DescMessage, O extends DescMessage>(method: Method<I, O>) {
  const input: I = method.input;
  const output: O = method.output;
  return [
    `/${method.parent.typeName}/${method.name}`,
    (message: MessageInitShape<I>) => {
      const bytes = toBinary(input, create(input, message));
      return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
    },
    (bytes: Buffer) => fromBinary(output, bytes),
  ] as const;
}

/** Writes one frame at a time, so that whatever becomes ready meanwhile shares the next one. */
export class FrameWriter<I extends DescMessage> {
  #busy = false;

  constructor(
    private readonly stream: Duplex<I>,
    private readonly nextFrame: () => MessageInitShape<I> | undefined,
  ) {}

  wake(): void {
    if (this.#busy) return;
    this.#busy = true;
    setImmediate(this.#write);
  }

  readonly #write = (): void => {
    const frame = this.stream.writable ? this.nextFrame() : undefined;
    if (frame) this.stream.write(frame, this.#write);
    else this.#busy = false;
  };
}
