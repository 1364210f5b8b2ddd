/** Starts an attempt at a whole turn on the cheapest RPC that serves it. */

import { create, toBinary } from "@bufbuild/protobuf";
import type { StatusObject } from "@grpc/grpc-js";
import type { Listener } from "../channel.js";
import { ExecutorService } from "../gen/toolfan/v1/executor_pb.js";
import {
  type TurnEvent,
  TurnEventSchema,
  type TurnOptions,
  TurnOptionsSchema,
  type TurnResult,
} from "../gen/toolfan/v1/turn_pb.js";
import { type Attempt, failureOf, type Observer } from "./attempt.js";
import type { Connection } from "./connection.js";
import { MAX_MULTIPLEXED_BYTES } from "./multiplexer.js";

export interface Sending {
  connection: Connection;
  options: TurnOptions;
  trace: Record<string, string>;
  observer: Observer;
}

export type Transport = (sending: Sending) => Attempt;

export function wholeTurn(
  turnJson: string,
  how: { watch: boolean; multiplex: boolean },
): Transport {
  return ({ connection, options, trace, observer }) => {
    const request = { turn: { case: "turnJson" as const, value: turnJson }, options };
    if (how.multiplex) {
      const bytes = Buffer.byteLength(turnJson) + toBinary(TurnOptionsSchema, options).length;
      if (bytes <= MAX_MULTIPLEXED_BYTES) {
        const turn = { request, watch: how.watch, ...trace };
        return connection.multiplexer.start(turn, bytes, observer);
      }
    }

    const { executeTurn, streamTurn } = ExecutorService.method;
    const listener = listenerFor(observer);
    if (how.watch) {
      const stream = connection.channel.stream(streamTurn, listener, trace);
      stream.end(request);
      return { abandon: stream.cancel.bind(stream) };
    }
    const onMessage = (value: TurnResult) => {
      observer.onEvent(create(TurnEventSchema, { event: { case: "result", value } }));
    };
    const unary = { ...listener, onMessage };
    const call = connection.channel.unary(executeTurn, request, unary, { headers: trace });
    return { abandon: call.cancel.bind(call) };
  };
}

export function listenerFor(observer: Observer): Listener<TurnEvent> {
  return {
    onMessage(event) {
      observer.onEvent(event);
    },
    onEnd(end: StatusObject) {
      if (observer.waiting) observer.onFailure(failureOf(end));
    },
  };
}
