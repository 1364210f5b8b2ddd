/** One HTTP/2 connection: its handshake, its keepalive, and what its end proves about a request. */

import * as http2 from "node:http2";
import { describe, dial, explainHandshake } from "./dial.js";
import type { Cause, Target } from "./messages.js";

// Counted in ticks, so that a process that was paused does not blame the server.
const TICK_MS = 1000;
const CONNECT_TICKS = 10;
const PING_TICKS = 10;
const DEAD_TICKS = 20;

const STREAM_WINDOW_BYTES = 4 << 20;
const CONNECTION_WINDOW_BYTES = 16 << 20;
/** Node resets streams once this many megabytes are queued. Turns and slots are the real bound. */
const MAX_SESSION_MEGABYTES = 1 << 20;
/** Of the streams that a peer allows, turns leave these to the watch, cancels and queries. */
const SPARE_STREAMS = 8;

export interface Rider {
  /** Called once the server has shown that it speaks HTTP/2. */
  send(session: http2.ClientHttp2Session): void;
  /** Called if the connection ends first. */
  drop(text: string): void;
}

export class Socket {
  readonly #riders = new Set<Rider>();
  readonly #turns = new Set<Rider>();
  #session?: http2.ClientHttp2Session;
  #ticker?: NodeJS.Timeout;
  #quietTicks = 0;
  #ready = false;
  #closing = false;
  /** Why the connection takes no more streams. */
  #refusal?: string;
  #error?: Error;
  #lastAcceptedId = Infinity;

  constructor(
    target: Target,
    private readonly onRetired: () => void,
  ) {
    try {
      this.#connect(target);
    } catch (error) {
      this.#end(`the certificate files cannot be used (${describe(error as Error)})`);
    }
  }

  board(rider: Rider): void {
    if (this.#refusal !== undefined) {
      rider.drop(this.#refusal);
      return;
    }
    this.#riders.add(rider);
    if (this.#ready && this.#session) rider.send(this.#session);
  }

  /**
   * Node would hold back a stream over the peer's limit, such as nginx's 128, without telling. The
   * turn would start late, and be in doubt if the connection ended first.
   */
  claimStreamForTurn(rider: Rider): boolean {
    const limit = this.#session?.remoteSettings.maxConcurrentStreams ?? Infinity;
    if (this.#turns.size >= Math.max(1, limit - SPARE_STREAMS)) return false;
    this.#turns.add(rider);
    return true;
  }

  leave(rider: Rider): void {
    this.#turns.delete(rider);
    this.#riders.delete(rider);
    if (this.#closing) this.close();
  }

  /**
   * Waits for the streams first. HAProxy would take the last stream id of an early GOAWAY for its
   * own, and could then deny requests that it has passed on.
   */
  close(): void {
    this.#closing = true;
    if (this.#riders.size > 0) return;
    if (this.#ready) this.#session?.close();
    else this.#session?.destroy();
  }

  readonly heard = (): void => {
    this.#quietTicks = 0;
  };

  /** For a request that ended without an answer. A bare REFUSED_STREAM proves nothing. */
  causeOfLoss(id: number | undefined, text: string): Cause {
    if (id === undefined) return { by: "unsent", text };
    if (id <= this.#lastAcceptedId) return { by: "break", text };
    return { by: "unsent", text: "the connection was closing (GOAWAY)" };
  }

  /** Undefined while the connection is sound. */
  get fault(): string | undefined {
    const error = this.#error ? ` (${describe(this.#error)})` : "";
    return error || this.#session?.destroyed ? `the connection was lost${error}` : undefined;
  }

  #connect(target: Target): void {
    const socket = dial(target).unref();
    let reached = false;
    const noteError = (error: Error) => {
      this.#error ??= error;
      // After a TLS alert or on a dead link, a session may never report its end. What has been
      // read already is passed on first.
      setImmediate(() => {
        onClose();
        socket.destroy();
        session.destroy();
      });
    };
    socket.on("connect", () => (reached = true)).on("error", noteError);
    const session = http2.connect(target.origin, {
      createConnection: () => socket,
      maxSessionMemory: MAX_SESSION_MEGABYTES,
      settings: { enablePush: false, initialWindowSize: STREAM_WINDOW_BYTES },
    });
    this.#session = session;
    session.on("error", noteError).on("ping", this.heard);
    session.once("remoteSettings", () => {
      if (session.destroyed) return;
      this.#ready = true;
      this.heard();
      session.setLocalWindowSize(CONNECTION_WINDOW_BYTES);
      for (const rider of this.#riders) rider.send(session);
    });
    session.on("goaway", (_code: number, lastStreamId: number) => {
      this.#lastAcceptedId = Math.min(this.#lastAcceptedId, lastStreamId);
      this.#retire("the connection was closing (GOAWAY)");
    });
    const onClose = () => {
      const error = this.#error;
      if (this.#ready) this.#end(this.fault ?? "the connection was lost");
      else if (!reached && error) this.#end(describe(error));
      else this.#end(explainHandshake(target, socket, error));
    };
    session.on("close", onClose);

    this.#ticker = setInterval(() => {
      if (++this.#quietTicks >= (this.#ready ? DEAD_TICKS : CONNECT_TICKS)) {
        noteError(new Error(`no answer for ${(this.#quietTicks * TICK_MS) / 1000} s`));
      } else if (this.#quietTicks === PING_TICKS) this.#ping(session);
    }, TICK_MS).unref();
  }

  #ping(session: http2.ClientHttp2Session): void {
    const onAnswer = (error: Error | null) => {
      if (!error) this.heard();
    };
    if (session.destroyed) return;
    // Node sends no ping after a GOAWAY, though streams go on. Settings are acknowledged too.
    if (session.closed) session.settings({}, onAnswer);
    else session.ping(onAnswer);
  }

  #retire(reason: string): void {
    if (this.#refusal !== undefined) return;
    this.#refusal = reason;
    this.onRetired();
  }

  #end(reason: string): void {
    clearInterval(this.#ticker);
    this.#retire(reason);
    for (const rider of this.#riders) rider.drop(reason);
  }
}
