/** What the application's thread and the network thread tell each other. Each message is a list. */

export interface Target {
  /** `http://host:port` or `https://host:port`. */
  origin: string;
  /** A name or an address, without brackets. */
  host: string;
  port: number;
  /** The contents of the PEM files. */
  tls?: { ca?: string; cert?: string; key?: string };
}

export interface StreamOptions {
  /** Ends the stream if its response headers have not come after this long. */
  timeoutMs?: number;
  /** Sends an empty message whenever this side has been silent for this long. */
  heartbeatMs?: number;
  /** Ends the stream if the server is silent for this long. */
  silenceMs?: number;
  /**
   * For a turn. It is not sent if this other stream has ended, which the application may not know
   * yet, or if it would have to wait for the peer's limit on streams.
   */
  onlyWhile?: number;
  /** Asks for an `accepted` notice. */
  reportAcceptance?: boolean;
}

export type Command =
  | { do: "connect"; channel: number; target: Target }
  /** Closes the connection once its streams have ended. */
  | { do: "close"; channel: number }
  | {
      do: "open";
      channel: number;
      stream: number;
      headers: Record<string, string>;
      options: StreamOptions;
    }
  | { do: "write"; stream: number; message: Uint8Array; last: boolean; confirm: boolean }
  /** `withdraw` cancels a stream only if none of it has left. */
  | { do: "end" | "cancel" | "withdraw"; stream: number };

export type Notice =
  /** The connection takes no more streams. */
  | { is: "retired"; channel: number }
  /** `accepted`: the response headers have come. `written`: a write with `confirm` has left. */
  | { is: "accepted" | "written"; stream: number }
  /** `at` is `performance.timeOrigin + performance.now()` on arrival. */
  | { is: "message"; stream: number; message: Uint8Array; at: number }
  | { is: "ended"; stream: number; ending: Ending };

export type Cause =
  /** A gRPC status. `refused` is the trailer `toolfan-refused`. */
  | { by: "status"; code: number; text: string; refused: boolean }
  /** An HTTP answer that is not gRPC. */
  | { by: "proxy"; httpStatus: number }
  /** The request cannot have been processed. `full`: another connection can take it at once. */
  | { by: "unsent"; text: string; full?: boolean }
  /** A reset stream, or a lost connection. */
  | { by: "break"; text: string }
  | { by: "timeout" | "silence" | "cancel" };

export type Ending = Cause & {
  /** How many of the application's messages were handed to the connection. */
  messagesSent: number;
  bytesSent: number;
};

/** The largest message that this package asks a server to keep within. */
export const MAX_MESSAGE_BYTES = 32 << 20;

/** Copying a small message to the other thread is faster than moving it. */
export const MOVE_FROM_BYTES = 16 << 10;
