/** One attempt at a turn, whichever RPC carries it. */

import type { TurnEvent } from "../gen/toolfan/v1/turn_pb.js";
import type { Failure } from "../net/failure.js";

/** How an attempt reports. It ends with a `result` event or with a failure. */
export interface Observer {
  onEvent(event: TurnEvent): void;
  onFailure(failure: Failure): void;
  /** False once the attempt has ended. */
  readonly waiting: boolean;
}

export interface Attempt {
  /** Asks for the turn to stop, if the RPC has a way of its own. The result still comes. */
  cancel?(): void;
  /** Stops listening. */
  abandon(): void;
}
