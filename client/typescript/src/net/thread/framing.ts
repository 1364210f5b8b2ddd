/** gRPC's framing: a flag for compression, a length in four bytes, and the message. */

const PREFIX_BYTES = 5;

export function frame(message: Uint8Array): Buffer {
  const framed = Buffer.allocUnsafe(PREFIX_BYTES + message.length);
  framed[0] = 0;
  framed.writeUInt32BE(message.length, 1);
  framed.set(message, PREFIX_BYTES);
  return framed;
}

export class Deframer {
  readonly #prefix = Buffer.alloc(PREFIX_BYTES);
  #message?: Uint8Array;
  #filled = 0;

  constructor(
    private readonly maxBytes: number,
    /** Each message has its own `ArrayBuffer`, so that it can be moved to another thread. */
    private readonly onMessage: (message: Uint8Array) => void,
  ) {}

  /** Throws if the bytes are not messages that this side can take. */
  push(chunk: Buffer): void {
    for (let at = 0; ;) {
      const part = this.#message ?? this.#prefix;
      const copied = at < chunk.length ? chunk.copy(part, this.#filled, at) : 0;
      at += copied;
      if ((this.#filled += copied) < part.length) return;
      this.#filled = 0;
      if (this.#message) this.onMessage(this.#message);
      this.#message = this.#message ? undefined : new Uint8Array(this.#announcedLength());
    }
  }

  #announcedLength(): number {
    if (this.#prefix[0] !== 0) throw new Error("the answer is not uncompressed gRPC");
    const length = this.#prefix.readUInt32BE(1);
    if (length <= this.maxBytes) return length;
    throw new Error(`a message of ${length} bytes is over the limit of ${this.maxBytes}`);
  }
}
