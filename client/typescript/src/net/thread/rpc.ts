/** One gRPC call as an HTTP/2 stream, with its heartbeats and time limits. */

import * as http2 from "node:http2";
import { unescape } from "node:querystring";
import { describe } from "./dial.js";
import { Deframer, frame } from "./framing.js";
import { type Cause, MAX_MESSAGE_BYTES, type Notice, type StreamOptions } from "./messages.js";
import type { Rider, Socket } from "./socket.js";

/** With room for the envelope around a result of the full size. */
const MAX_RECEIVED_BYTES = MAX_MESSAGE_BYTES + (1 << 20);
/** Silence is counted in ticks, so that a process that was paused does not blame the server. */
const SILENCE_TICKS = 9;
const HEARTBEAT = frame(new Uint8Array());

export class Rpc implements Rider {
  #stream?: http2.ClientHttp2Stream;
  /** What was asked for before the connection was ready. */
  readonly #early: (() => void)[] = [];
  readonly #timers: NodeJS.Timeout[] = [];
  #timeout?: NodeJS.Timeout;
  #heartbeat?: NodeJS.Timeout;
  #silentTicks = 0;
  #messagesSent = 0;
  #bytesSent = 0;
  #accepted = false;
  #status?: Cause;
  #ended = false;

  constructor(
    private readonly id: number,
    private readonly socket: Socket,
    private readonly headers: Record<string, string>,
    private readonly options: StreamOptions,
    private readonly tell: (notice: Notice) => void,
  ) {}

  send(session: http2.ClientHttp2Session): void {
    let stream: http2.ClientHttp2Stream;
    try {
      stream = this.#stream = session.request(this.headers);
    } catch (error) {
      this.drop(describe(error as Error));
      return;
    }
    const deframer = new Deframer(MAX_RECEIVED_BYTES, (message) => {
      const at = performance.timeOrigin + performance.now();
      this.tell({ is: "message", stream: this.id, message, at });
    });
    let problem = "the stream was closed without a status";
    stream.on("response", (headers) => {
      this.#readResponse(headers);
    });
    stream.on("data", (chunk: Buffer) => {
      this.socket.heard();
      this.#silentTicks = 0;
      try {
        if (!this.#ended) deframer.push(chunk);
      } catch (error) {
        this.stop({ by: "break", text: (error as Error).message });
      }
    });
    stream.on("trailers", (trailers: http2.IncomingHttpHeaders) => {
      this.#status = statusIn(trailers);
    });
    stream.on("error", (error: Error) => {
      problem = `the stream was reset (${error.message.replace(/.* NGHTTP2_/, "")})`;
    });
    stream.on("end", () => {
      if (this.#status) this.stop(this.#status);
      else if (!stream.closed) this.drop(problem);
    });
    stream.on("close", () => {
      if (!this.#ended) this.drop(this.socket.fault ?? problem);
    });
    this.#startTimers();
    for (const action of this.#early.splice(0)) action();
  }

  drop(text: string): void {
    const cause = this.socket.causeOfLoss(this.#stream?.id, text);
    // An answer outweighs whatever a GOAWAY says later.
    this.stop(this.#accepted ? { by: "break", text } : cause);
  }

  write(message: Uint8Array, last: boolean, confirm: boolean): void {
    const stream = this.#stream;
    if (!stream) this.#early.push(this.write.bind(this, message, last, confirm));
    if (!stream?.writable) return;
    const framed = frame(message);
    this.#messagesSent++;
    this.#bytesSent += framed.length;
    this.#heartbeat?.refresh();
    if (last) stream.end(framed);
    else if (!confirm) stream.write(framed);
    else stream.write(framed, this.tell.bind(undefined, { is: "written", stream: this.id }));
  }

  end(): void {
    if (this.#stream) this.#stream.end();
    else this.#early.push(this.end.bind(this));
  }

  withdraw(): void {
    if (!this.#stream) this.stop({ by: "cancel" });
  }

  stop(cause: Cause): void {
    if (this.#ended) return;
    this.#ended = true;
    for (const timer of this.#timers) clearTimeout(timer);
    const stream = this.#stream;
    // A call that both sides have finished closes by itself. Proxies count resets against a client.
    const isComplete = cause.by === "status" && stream?.writableFinished;
    if (stream && !stream.closed && !isComplete) stream.close(http2.constants.NGHTTP2_CANCEL);
    const ending = { ...cause, messagesSent: this.#messagesSent, bytesSent: this.#bytesSent };
    this.tell({ is: "ended", stream: this.id, ending });
    this.socket.leave(this);
  }

  #readResponse(headers: http2.IncomingHttpHeaders & http2.IncomingHttpStatusHeader): void {
    this.socket.heard();
    const httpStatus = headers[":status"] ?? 0;
    const isGrpc = httpStatus === 200 && headers["content-type"]?.startsWith("application/grpc");
    this.#status = statusIn(headers);
    if (this.#status) return;
    if (!isGrpc) {
      this.stop({ by: "proxy", httpStatus });
      return;
    }
    this.#accepted = true;
    clearTimeout(this.#timeout);
    if (this.options.reportAcceptance) this.tell({ is: "accepted", stream: this.id });
  }

  #startTimers(): void {
    const { timeoutMs, heartbeatMs, silenceMs } = this.options;
    const every = (ms: number, action: () => void) => {
      const timer = setInterval(action, ms).unref();
      this.#timers.push(timer);
      return timer;
    };
    if (timeoutMs) this.#timeout = every(timeoutMs, this.stop.bind(this, { by: "timeout" }));
    if (silenceMs) {
      every(silenceMs / SILENCE_TICKS, () => {
        if (++this.#silentTicks > SILENCE_TICKS) this.stop({ by: "silence" });
      });
    }
    if (heartbeatMs) {
      this.#heartbeat = every(heartbeatMs, () => {
        if (!this.#stream?.writable) return;
        this.#bytesSent += HEARTBEAT.length;
        this.#stream.write(HEARTBEAT);
      });
    }
  }
}

function statusIn(headers: http2.IncomingHttpHeaders): Cause | undefined {
  const { "grpc-status": code, "grpc-message": text = "" } = headers;
  if (code === undefined) return undefined;
  const refused = "toolfan-refused" in headers;
  return { by: "status", code: Number(code), text: unescape(String(text)), refused };
}
