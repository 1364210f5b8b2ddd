/** Offers functions as tools. */

import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { create } from "@bufbuild/protobuf";
import { MAX_MESSAGE_BYTES } from "../net/channel.js";
import { type ConnectOptions, Endpoint } from "../net/endpoint.js";
import { Effect } from "../gen/toolfan/v1/tool_pb.js";
import { type Hello, HelloSchema } from "../gen/toolfan/v1/worker_pb.js";
import { checkOptions, CONNECT_OPTIONS, type OptionNames } from "../known-options.js";
import { type Log, logToStandardError } from "../log.js";
import { positiveDuration } from "../time.js";
import { Keeper } from "./keeper.js";
import { Link } from "./link.js";
import type { RunnableTool } from "./runnable.js";
import { type Job, Runner, toolKey } from "./runner.js";
import { serve, type ServedTool, type ToolDefinition, type ToolOptions } from "./tool.js";

export interface WorkerOptions {
  /** Shown in progress and on the status page. The host's name by default. */
  name?: string;
  /** How many calls run at once. 64 by default. */
  slots?: number;
  /** Either side drops the other after three of these in silence. 5 s by default. */
  heartbeatMs?: number;
  /** Told of each tool's exceptions, and of a lost connection. Standard error by default. */
  log?: (message: string) => void;
  /** Shows the model the message of any exception, and not only that of a `ToolError`. */
  revealErrors?: boolean;
}

export interface RunOptions extends ConnectOptions {
  /** Drains the worker when it aborts. Without one, SIGTERM and SIGINT do. */
  signal?: AbortSignal;
  /** Called each time that a server has listed the worker's tools. */
  onReady?: () => void;
}

const WORKER_OPTIONS: OptionNames<WorkerOptions> = {
  name: true,
  slots: true,
  heartbeatMs: true,
  log: true,
  revealErrors: true,
};
const RUN_OPTIONS: OptionNames<RunOptions> = { ...CONNECT_OPTIONS, signal: true, onReady: true };
/** One object of settings may serve both a client and a worker. */
const RUN_OR_CLIENT_OPTIONS = { ...RUN_OPTIONS, multiplex: true, retryForMs: true };

const STOP_SIGNALS = ["SIGTERM", "SIGINT"] as const;

export class Worker {
  readonly #tools = new Map<string, ServedTool>();
  readonly #hello: Hello;
  readonly #keeper = new Keeper<Job>();
  readonly #reporting: { revealErrors: boolean; log: Log };
  #running = false;

  constructor(options: WorkerOptions = {}) {
    checkOptions("Worker", options, WORKER_OPTIONS);
    const { name = hostname(), slots = 64, heartbeatMs = 5000 } = options;
    const { revealErrors = false, log = logToStandardError } = options;
    if (!Number.isInteger(slots) || slots < 1 || slots >= 2 ** 32) {
      throw new RangeError(`slots must be a positive integer, not ${slots}`);
    }
    this.#hello = create(HelloSchema, {
      name,
      slots,
      heartbeat: positiveDuration("heartbeatMs", heartbeatMs),
      maxFrameBytes: MAX_MESSAGE_BYTES,
      instance: randomUUID(),
    });
    this.#reporting = { revealErrors, log };
  }

  /** Adds a tool that changes nothing. It runs beside other reads, and again if need be. */
  read<Input = Record<string, unknown>>(
    tool: ToolDefinition<Input> | RunnableTool<Input>,
    options: ToolOptions = {},
  ): this {
    return this.#add(serve(Effect.READ, tool, options, this.#reporting));
  }

  /** Adds a tool that changes something. A call to it runs at most once. */
  write<Input = Record<string, unknown>>(
    tool: ToolDefinition<Input> | RunnableTool<Input>,
    options: ToolOptions = {},
  ): this {
    return this.#add(serve(Effect.WRITE, tool, options, this.#reporting));
  }

  /**
   * Serves calls, reconnecting as needed, and resolves once it has drained. Rejects if the server
   * refuses the worker's tools or credentials at the start.
   */
  async run(options: RunOptions = {}): Promise<void> {
    checkOptions("run", options, RUN_OR_CLIENT_OPTIONS);
    const { signal, onReady, ...connect } = options;
    if (this.#running) throw new Error("the worker is running already");
    if (this.#tools.size === 0) throw new Error("the worker has no tools: call read or write");
    const endpoint = new Endpoint(connect);
    const stopping = new AbortController();
    // Once the handlers are gone, a second signal ends the process at once.
    const stop = () => {
      for (const name of STOP_SIGNALS) process.off(name, stop);
      stopping.abort();
    };
    if (!signal) for (const name of STOP_SIGNALS) process.on(name, stop);

    this.#running = true;
    try {
      await new Link({
        endpoint,
        hello: { ...this.#hello, tools: [...this.#tools.values()].map((tool) => tool.declaration) },
        runner: new Runner(this.#tools, this.#hello.slots),
        keeper: this.#keeper,
        signal: signal ?? stopping.signal,
        onWelcome: () => onReady?.(),
        log: this.#reporting.log,
      }).run();
    } finally {
      this.#running = false;
      stop();
    }
  }

  #add(tool: ServedTool): this {
    const key = toolKey(tool.declaration.toolset, tool.declaration.name);
    if (this.#running) throw new Error(`${key} cannot be added while the worker is running`);
    if (this.#tools.has(key)) throw new Error(`the worker has a tool called ${key} already`);
    this.#tools.set(key, tool);
    return this;
  }
}
