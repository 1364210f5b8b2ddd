/** Starts an attempt at a whole turn on the cheapest RPC that serves it. */

import { toBinary } from "@bufbuild/protobuf";
import { ExecutorService } from "../gen/toolfan/v1/executor_pb.js";
import { type TurnEvent, type TurnOptions, TurnOptionsSchema } from "../gen/toolfan/v1/turn_pb.js";
import type { CallOptions, Listener } from "../net/channel.js";
import { failureOf } from "../net/failure.js";
import type { Attempt, Observer } from "./attempt.js";
import type { Connection } from "./connection.js";
import { MAX_MULTIPLEXED_BYTES } from "./multiplexer.js";

export interface Sending {
  connection: Connection;
  /** A copy for this attempt, which the transport may change. */
  options: TurnOptions;
  trace: Record<string, string>;
  observer: Observer;
}

export type Transport = (sending: Sending) => Attempt;

export function wholeTurn(
  turnJson: string,
  how: { watch: boolean; multiplex: boolean },
): Transport {
  return (sending) => {
    const { connection, options, trace, observer } = sending;
    const request = { turn: { case: "turnJson" as const, value: turnJson }, options };
    if (how.multiplex) {
      // Encoding the key and the record's id only to measure them would double what they cost.
      const rest = { ...options, idempotencyKey: "", recordId: "", keyIsNew: false };
      const texts = [turnJson, options.idempotencyKey, options.recordId, ...Object.values(trace)];
      let bytes = toBinary(TurnOptionsSchema, rest).length;
      for (const text of texts) bytes += Buffer.byteLength(text);
      if (bytes <= MAX_MULTIPLEXED_BYTES) {
        const turn = { request, watch: how.watch, ...trace };
        return connection.multiplexer(bytes).start(turn, bytes, observer);
      }
    }

    // ExecuteTurn has no heartbeats, so a proxy would cut a slow turn off as idle.
    options.resultOnly = !how.watch;
    const { streamTurn } = ExecutorService.method;
    const stream = connection.channel.stream(streamTurn, listenerFor(observer), ownRpc(sending));
    stream.end(request);
    return { abandon: stream.cancel.bind(stream) };
  };
}

/** For a turn that has an RPC of its own. */
export function ownRpc({ connection, trace }: Sending): CallOptions {
  return { headers: trace, onlyWhile: connection.multiplexer().streamId };
}

export function listenerFor(observer: Observer): Listener<TurnEvent> {
  return {
    onMessage(event) {
      observer.onEvent(event);
    },
    onEnd(ending) {
      if (observer.waiting) observer.onFailure(failureOf(ending));
    },
  };
}
