/**
 * The application's side of the thread that holds every connection of the process. That thread
 * answers pings and sends heartbeats while a tool keeps the event loop busy.
 */

import {
  MessageChannel,
  type MessagePort,
  receiveMessageOnPort,
  Worker as Thread,
} from "node:worker_threads";
import { messageOf } from "../errors.js";
import { THREAD_SOURCE } from "./thread-source.js";
import { type Command, MOVE_FROM_BYTES, type Notice } from "./thread/messages.js";
import { serve } from "./thread/serve.js";

type Recipient = (notice: Notice) => void;

export class Network {
  static #shared?: Network;

  readonly #port: MessagePort;
  /** Channels and streams, which draw their ids from one sequence. */
  readonly #recipients = new Map<number, Recipient>();
  readonly #commands: Command[] = [];
  readonly #moved: ArrayBuffer[] = [];
  #nextId = 1;
  #holds = 0;
  #crash?: string;

  static get shared(): Network {
    return (Network.#shared ??= new Network());
  }

  private constructor() {
    const { port1, port2 } = new MessageChannel();
    this.#port = port1.on("message", this.#receive);
    port1.unref();
    try {
      // The application's preloaded modules and loaders have no business in this thread.
      const env = { ...process.env, NODE_OPTIONS: "" };
      const options = { eval: true, execArgv: [], env, workerData: port2, transferList: [port2] };
      new Thread(THREAD_SOURCE, options).on("error", this.#crashed).unref();
    } catch {
      // Threads can be forbidden, as by Node's permission model. The event loop then does the work.
      serve(port2);
      port2.unref();
    }
  }

  register(recipient: Recipient): number {
    this.#recipients.set(this.#nextId, recipient);
    return this.#nextId++;
  }

  forget(id: number): void {
    this.#recipients.delete(id);
  }

  /** Commands of one tick go together. */
  send(command: Command): void {
    if (command.do === "write" && command.message.length >= MOVE_FROM_BYTES) {
      this.#moved.push(command.message.buffer as ArrayBuffer);
    }
    if (this.#commands.push(command) === 1) process.nextTick(this.#flush);
  }

  /** Keeps the process alive until the matching `release`. */
  hold(): void {
    if (this.#holds++ === 0) this.#port.ref();
  }

  release(): void {
    if (--this.#holds === 0) this.#port.unref();
  }

  readonly #flush = (): void => {
    this.#port.postMessage(this.#commands.splice(0), this.#moved.splice(0));
    if (this.#crash !== undefined) this.#endAll(this.#crash);
  };

  /** Takes all that is waiting, so that a call whose cancel has come as well is never begun. */
  readonly #receive = (first: Notice[]): void => {
    const batches = [first];
    for (let next; (next = receiveMessageOnPort(this.#port));) {
      batches.push(next.message as Notice[]);
    }
    for (const batch of batches) for (const notice of batch) this.#deliver(notice);
  };

  #deliver(notice: Notice): void {
    try {
      this.#recipients.get(notice.is === "retired" ? notice.channel : notice.stream)?.(notice);
    } catch (error) {
      // A fault in one of the application's hooks must not cost other streams their notices.
      process.nextTick(() => {
        throw error;
      });
    }
  }

  /** The next connection starts a new thread. */
  readonly #crashed = (error: unknown): void => {
    Network.#shared = undefined;
    this.#endAll((this.#crash = `the network thread failed: ${messageOf(error)}`));
  };

  #endAll(text: string): void {
    const ending = { by: "break", text, messagesSent: Infinity, bytesSent: 0 } as const;
    for (const stream of [...this.#recipients.keys()]) {
      this.#deliver({ is: "ended", stream, ending });
    }
  }
}
