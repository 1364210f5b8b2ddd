/** Carries out the application's commands, and reports back in batches. */

import type { MessagePort } from "node:worker_threads";
import { type Command, MOVE_FROM_BYTES, type Notice } from "./messages.js";
import { Rpc } from "./rpc.js";
import { Socket } from "./socket.js";

/** Only the port keeps the thread alive: no socket or timer does. */
export function serve(port: MessagePort): void {
  const sockets = new Map<number, Socket>();
  const rpcs = new Map<number, Rpc>();
  const notices: Notice[] = [];
  const moved: ArrayBuffer[] = [];

  function flush() {
    port.postMessage(notices.splice(0), moved.splice(0));
  }

  function tell(notice: Notice) {
    if (notice.is === "ended") rpcs.delete(notice.stream);
    if (notice.is === "message" && notice.message.length >= MOVE_FROM_BYTES) {
      moved.push(notice.message.buffer as ArrayBuffer);
    }
    if (notices.push(notice) === 1) setImmediate(flush);
  }

  function open({ channel, stream, headers, options }: Extract<Command, { do: "open" }>) {
    const socket = sockets.get(channel);
    const isWatched = options.onlyWhile === undefined || rpcs.has(options.onlyWhile);
    if (socket && isWatched) {
      const rpc = new Rpc(stream, socket, headers, options, tell);
      rpcs.set(stream, rpc);
      if (options.onlyWhile === undefined || socket.claimStreamForTurn(rpc)) socket.board(rpc);
      else rpc.stop({ by: "unsent", text: "the connection has no stream free", full: true });
      return;
    }
    const text = socket ? "the server has gone" : "the connection is closed";
    tell({ is: "ended", stream, ending: { by: "unsent", text, messagesSent: 0, bytesSent: 0 } });
  }

  function obey(command: Command) {
    switch (command.do) {
      case "connect": {
        const { channel, target } = command;
        sockets.set(channel, new Socket(target, tell.bind(undefined, { is: "retired", channel })));
        break;
      }
      case "close":
        sockets.get(command.channel)?.close();
        sockets.delete(command.channel);
        break;
      case "open":
        open(command);
        break;
      case "write":
        rpcs.get(command.stream)?.write(command.message, command.last, command.confirm);
        break;
      case "end":
        rpcs.get(command.stream)?.end();
        break;
      case "cancel":
        rpcs.get(command.stream)?.stop({ by: "cancel" });
        break;
      case "withdraw":
        rpcs.get(command.stream)?.withdraw();
    }
  }

  port.on("message", (commands: Command[]) => {
    commands.forEach(obey);
  });
}
