/** Sends a model's turns to toolfan. */

import {
  create,
  type DescMessage,
  type MessageInitShape,
  type MessageShape,
} from "@bufbuild/protobuf";
import { ToolfanError } from "../errors.js";
import { ExecutorService } from "../gen/toolfan/v1/executor_pb.js";
import { OperatorService, WriteSchema } from "../gen/toolfan/v1/operator_pb.js";
import type * as wire from "../gen/toolfan/v1/turn_pb.js";
import { checkOptions, CONNECT_OPTIONS, type OptionNames } from "../known-options.js";
import { type Log, logToStandardError } from "../log.js";
import type { Method } from "../net/channel.js";
import { type ConnectOptions, Endpoint } from "../net/endpoint.js";
import { Failure } from "../net/failure.js";
import { backoffMs, pause } from "../time.js";
import {
  answerCalls,
  type AnswerOptions,
  givenAnswers,
  type InspectedCall,
  readInspected,
} from "./answers.js";
import type { Connection } from "./connection.js";
import { Dialer } from "./dialer.js";
import { Execution, type Job } from "./execution.js";
import { Feed } from "./feed.js";
import {
  readWrite,
  type Resolution,
  type Write,
  writeFilter,
  writeResolution,
  WRITES_OPTIONS,
  type WritesOptions,
} from "./ledger.js";
import {
  type Format,
  TURN_OPTIONS,
  type TurnOptions,
  writeAllowedTools,
  writeFormat,
  writeOptions,
  writeTurn,
} from "./options.js";
import { mayRepeatQuery } from "./resending.js";
import { roundedNumbersIn } from "./rounded.js";
import { wholeTurn } from "./transports.js";
import type { AnthropicReply, Turn } from "./turn.js";

export interface ClientOptions extends ConnectOptions {
  /** Sends all turns on one stream, which is cheaper at high rates. */
  multiplex?: boolean;
  /** How long to keep trying a server that is down or restarting. 30 s by default. */
  retryForMs?: number;
  /** Shows the model the message of any exception in a local tool, not only of a `ToolError`. */
  revealErrors?: boolean;
  /** Told of the exceptions of local tools. Standard error by default. */
  log?: (message: string) => void;
}

export interface ExecuteOptions extends TurnOptions, AnswerOptions {}

export type InspectOptions = Pick<TurnOptions, "format" | "allowedTools" | "signal">;

/** A turn's id is in its `accepted` event. */
export type TurnName = { turnId: string } | { idempotencyKey: string };

export interface ToolsOptions {
  /** Anthropic by default. */
  format?: Format;
  /** Names or `*` patterns, of which those with a leading `!` exclude. */
  allowedTools?: readonly string[];
  /** Also lists `batch_tool`. */
  includeBatchTool?: boolean;
  /** Waits until workers offer all of these tools. */
  waitFor?: readonly string[];
  /** How long to wait for them. 30 s by default. */
  waitMs?: number;
  signal?: AbortSignal;
}

export interface AnthropicTool {
  name: string;
  description?: string;
  input_schema: { type: "object"; [keyword: string]: unknown };
}

export interface Finding {
  /** A stable name, such as `missing_result`. */
  rule: string;
  /** JSON Pointer to the place. */
  pointer: string;
  message: string;
}

export interface HistoryReport<History> {
  findings: Finding[];
  /** How many more are mended but not listed. */
  unlistedFindings: number;
  /** Above 1 means that calls are parallel. */
  callsPerTurn: number;
  notes: string[];
  /** The conversation mended, in the shape that it came in. */
  repaired: History;
}

const CLIENT_OPTIONS: OptionNames<ClientOptions> = {
  ...CONNECT_OPTIONS,
  multiplex: true,
  retryForMs: true,
  revealErrors: true,
  log: true,
};
const TOOLS_OPTIONS: OptionNames<ToolsOptions> = {
  format: true,
  allowedTools: true,
  includeBatchTool: true,
  waitFor: true,
  waitMs: true,
  signal: true,
};
const EXECUTE_OPTIONS: OptionNames<ExecuteOptions> = {
  ...TURN_OPTIONS,
  local: true,
  approve: true,
  answers: true,
};
const INSPECT_OPTIONS: OptionNames<InspectOptions> = {
  format: true,
  allowedTools: true,
  signal: true,
};

const LONGEST_POLL_MS = 250;

/** Connects on first use. One client serves any number of turns at once. */
export class Client implements AsyncDisposable {
  readonly #dialer: Dialer;
  readonly #multiplex: boolean;
  readonly #reporting: { revealErrors: boolean; log: Log };
  readonly #warnings = new Set<string>();

  constructor(options: ClientOptions = {}) {
    checkOptions("Client", options, CLIENT_OPTIONS);
    const { multiplex = false, retryForMs = 30_000 } = options;
    const { revealErrors = false, log = logToStandardError } = options;
    if (typeof retryForMs !== "number" || !(retryForMs >= 0)) {
      throw new RangeError(`retryForMs must be a number of milliseconds, not ${retryForMs}`);
    }
    this.#dialer = new Dialer(new Endpoint(options), retryForMs);
    this.#multiplex = multiplex;
    this.#reporting = { revealErrors, log };
  }

  /** The value for the `tools` of a request to the model. */
  async tools<Tool = AnthropicTool>(options: ToolsOptions = {}): Promise<Tool[]> {
    checkOptions("tools", options, TOOLS_OPTIONS);
    const { waitFor = [], waitMs = 30_000, includeBatchTool, signal } = options;
    const request = {
      format: writeFormat(options.format),
      allowedTools: writeAllowedTools(options.allowedTools),
      includeBatchTool,
    };
    const list = async () => {
      const listed = await this.#query(ExecutorService.method.listTools, request, signal);
      const missing = waitFor.filter((name) => !listed.tools.some((tool) => tool.name === name));
      if (missing.length > 0) {
        throw new ToolfanError("DEADLINE_EXCEEDED", `no worker offers ${missing.join(", ")}`);
      }
      for (const [name, reason] of Object.entries(listed.leftOut)) {
        this.#warnOnce(`the tool ${name} is not listed to the model: ${reason}`);
      }
      return JSON.parse(listed.toolsJson) as Tool[];
    };
    const giveUpAt = performance.now() + (waitFor.length > 0 ? waitMs : 0);
    for (let failures = 0; ; failures++) {
      try {
        return await list();
      } catch (error) {
        const mayPass =
          error instanceof ToolfanError &&
          ["DEADLINE_EXCEEDED", "UNAVAILABLE"].includes(error.code);
        const leftMs = giveUpAt - performance.now();
        if (!mayPass || leftMs <= 0) throw error;
        await pause(Math.min(backoffMs(failures), LONGEST_POLL_MS, leftMs), signal);
      }
    }
  }

  /**
   * Runs the calls of a model's response. Pass the whole response, not its content, so that a turn
   * that was cut off is not run. A call that fails is a result, never an exception.
   *
   * @throws {TurnError} if the turn was cancelled or the server lost. It holds a full reply.
   * @throws {ToolfanError} if the server refused the turn, and so ran none of it.
   */
  async execute<Message = AnthropicReply>(
    response: object | string,
    options: ExecuteOptions = {},
  ): Promise<Turn<Message>> {
    checkOptions("execute", options, EXECUTE_OPTIONS);
    const turnJson = writeTurn(response);
    const roundedNumbers = roundedNumbersIn(response, turnJson);
    // A turn that may be cancelled is watched, to learn its id and how each call ended.
    const watch = Boolean(options.onProgress ?? options.signal);
    const job: Job = {
      dialer: this.#dialer,
      transport: wholeTurn(turnJson, { watch, multiplex: this.#multiplex }),
      options,
      wireOptions: writeOptions(options),
      turnJson: () => turnJson,
    };
    const needsCalls = options.local ?? options.approve ?? roundedNumbers;
    if (needsCalls ?? options.answers) {
      const settings = { ...this.#reporting, roundedNumbers };
      const answers = await givenAnswers(turnJson, options.answers ?? {}, settings);
      job.known = answers.known;
      if (needsCalls) {
        const calls = await this.#inspect(turnJson, job.wireOptions, options.signal).catch(
          async (error: unknown) => {
            throw await new Execution(job).explain(beforeSending(error));
          },
        );
        await answerCalls(calls, answers, options, settings);
      }
      job.wireOptions.answers = answers.byKey;
    }
    return new Execution(job).run();
  }

  /** Says which calls a response holds, with each `batch_tool` call opened up, and runs none. */
  async inspect(response: object | string, options: InspectOptions = {}): Promise<InspectedCall[]> {
    checkOptions("inspect", options, INSPECT_OPTIONS);
    return this.#inspect(writeTurn(response), writeOptions(options), options.signal).catch(unwrap);
  }

  /** Stops a turn, whose caller still gets a full result. False if no such turn is running. */
  async cancel(turn: TurnName): Promise<boolean> {
    const { turnId, idempotencyKey } = turn as { turnId?: string; idempotencyKey?: string };
    if (!turnId === !idempotencyKey) {
      throw new TypeError("cancel takes either { turnId } or { idempotencyKey }");
    }
    checkOptions("cancel", turn, { turnId: true, idempotencyKey: true });
    const name = turnId
      ? { case: "turnId" as const, value: turnId }
      : { case: "idempotencyKey" as const, value: idempotencyKey ?? "" };
    try {
      await this.#query(ExecutorService.method.cancelTurn, { turn: name });
      return true;
    } catch (error) {
      if (error instanceof ToolfanError && error.code === "NOT_FOUND") return false;
      throw error;
    }
  }

  /**
   * Runs the calls of an Anthropic stream, starting reads while the model is still writing. No
   * write runs unless the stream ends with the stop reason `tool_use`.
   */
  feed<Event extends { type: string }>(
    stream: AsyncIterable<Event>,
    options: TurnOptions = {},
  ): Feed<Event> {
    checkOptions("feed", options, EXECUTE_OPTIONS);
    const { local, approve, answers } = options as ExecuteOptions;
    if (local ?? approve ?? answers)
      throw new TypeError("answers, local and approve need the whole turn: use execute");
    return new Feed(stream, { dialer: this.#dialer, options, wireOptions: writeOptions(options) });
  }

  /** Checks and mends an Anthropic conversation: a request body, or its `messages`. */
  async checkHistory<History extends object | string>(
    history: History,
    options: { signal?: AbortSignal } = {},
  ): Promise<HistoryReport<History>> {
    checkOptions("checkHistory", options, { signal: true });
    const { signal } = options;
    const { findings, unlistedFindings, callsPerTurn, notes, repairedJson } = await this.#query(
      ExecutorService.method.checkHistory,
      { historyJson: writeTurn(history) },
      signal,
    );
    return {
      findings: findings.map(({ rule, pointer, message }) => ({ rule, pointer, message })),
      unlistedFindings,
      callsPerTurn,
      notes,
      repaired: (typeof history === "string" ? repairedJson : JSON.parse(repairedJson)) as History,
    };
  }

  /** The ledger's rows, newest first. It takes an operator's credential. */
  async writes(options: WritesOptions = {}): Promise<Write[]> {
    checkOptions("writes", options, WRITES_OPTIONS);
    const { signal } = options;
    // Made for each attempt, so that waiting for the server does not move a `since` that is a date.
    const send = (connection: Connection) =>
      connection.pages(OperatorService.method.listWrites, writeFilter(options), signal);
    const pages = await this.#dialer
      .send({ send, mayResend: mayRepeatQuery, signal })
      .catch(unwrap);
    return pages.flatMap((page) => page.writes.map(readWrite));
  }

  /** Says whether a write in doubt took effect, and gives its row. It takes an operator's credential. */
  async resolve(
    id: string,
    resolution: Resolution,
    options: { note?: string; signal?: AbortSignal } = {},
  ): Promise<Write> {
    checkOptions("resolve", options, { note: true, signal: true });
    const request = { id, resolution: writeResolution(resolution), note: options.note };
    const { write } = await this.#query(
      OperatorService.method.resolveWrite,
      request,
      options.signal,
    );
    return readWrite(write ?? create(WriteSchema));
  }

  /** Turns that are running still finish. */
  close(): Promise<void> {
    this.#dialer.close();
    return Promise.resolve();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #query<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    signal?: AbortSignal,
  ): Promise<MessageShape<O>> {
    return this.#dialer.query<I, O>(method, request, signal).catch(unwrap);
  }

  /** Rejects with a `Failure`. */
  async #inspect(turnJson: string, options: wire.TurnOptions, signal?: AbortSignal) {
    const request = { turn: { case: "turnJson" as const, value: turnJson }, options };
    const { calls } = await this.#dialer.query(ExecutorService.method.inspectTurn, request, signal);
    return calls.map(readInspected);
  }

  /** An agent lists its tools before every request, which would repeat each warning. */
  #warnOnce(message: string): void {
    if (this.#warnings.has(message)) return;
    this.#warnings.add(message);
    process.emitWarning(message, "ToolfanWarning");
  }
}

function unwrap(error: unknown): never {
  throw error instanceof Failure ? error.error : error;
}

/** However a query about a turn failed, the turn itself was not sent. */
function beforeSending(error: unknown): unknown {
  if (!(error instanceof Failure)) return error;
  return new Failure(mayRepeatQuery(error) ? "unsent" : "refused", error.error);
}
