/** Runs calls within the worker's slots, and gives each exactly one result. */

import { Effect } from "../gen/toolfan/v1/tool_pb.js";
import type { Call as CallMessage } from "../gen/toolfan/v1/worker_pb.js";
import { failure } from "../output.js";
import { answerOf } from "../running/answer.js";
import { after, milliseconds } from "../time.js";
import { inCallSpan } from "../tracing.js";
import type { Result } from "./outbox.js";
import type { Call, ServedTool } from "./tool.js";

/** Lets the server's own deadline pass first, so that the call ends as timed out, not failed. */
const TIMEOUT_GRACE_MS = 100;

export interface Reporter {
  progress(id: bigint, message: string, fraction: number | undefined): void;
  result(id: bigint, result: Result): void;
  /** The call goes on, and reports to another stream. */
  movedAway(id: bigint): void;
}

/** Shared by all of a worker's streams, so that a reconnection adds no slots. */
export class Runner {
  readonly #tools: ReadonlyMap<string, ServedTool>;
  readonly #slots: number;
  readonly #running = new Set<Job>();
  /** In order of arrival. Bounded, as no stream is given more calls than the worker has slots. */
  readonly #waiting = new Set<Job>();
  /** Writes that go on although their stream was lost, until a recall moves them. */
  readonly #orphans = new Set<Job>();
  #onIdle?: () => void;
  /** Called when `heldSlots` has changed. */
  onHeldSlots?: () => void;

  constructor(tools: ReadonlyMap<string, ServedTool>, slots: number) {
    this.#tools = tools;
    this.#slots = slots;
  }

  /** How many slots calls of lost streams still hold. */
  get heldSlots(): number {
    return this.#orphans.size;
  }

  get isIdle(): boolean {
    return this.#running.size === 0;
  }

  /** The result is never reported before this returns. */
  submit(message: CallMessage, arrived: number, reporter: Reporter): Job {
    const tool = this.#tools.get(toolKey(message.toolset, message.tool));
    const job: Job = new Job(message, arrived, tool, reporter, () => {
      this.#running.delete(job);
      this.#waiting.delete(job);
      if (this.#orphans.delete(job)) this.onHeldSlots?.();
      this.#fillSlots();
    });
    this.#waiting.add(job);
    this.#fillSlots();
    return job;
  }

  /** The job's stream is lost. */
  orphan(job: Job): void {
    job.orphan();
    if (!this.#running.has(job)) return;
    this.#orphans.add(job);
    this.onHeldSlots?.();
  }

  /** The stream that has recalled the job counts its slot from now on. */
  move(job: Job, reporter: Reporter, id: bigint): void {
    job.moveTo(reporter, id);
    if (this.#orphans.delete(job)) this.onHeldSlots?.();
  }

  async idle(): Promise<void> {
    if (!this.isIdle) await new Promise<void>((resolve) => (this.#onIdle = resolve));
  }

  #fillSlots(): void {
    for (const job of this.#waiting) {
      if (this.#running.size >= this.#slots) break;
      this.#waiting.delete(job);
      this.#running.add(job);
      // Later, so that a cancel in the same frame still finds the call not begun.
      queueMicrotask(() => void job.start());
    }
    if (this.isIdle) this.#onIdle?.();
  }
}

export function toolKey(toolset: string, name: string): string {
  return toolset ? `${toolset}.${name}` : name;
}

export class Job {
  readonly deadline: number = Infinity;
  /** Its id on the stream of `reporter`. A recall changes both. */
  #id: bigint;
  #state: "waiting" | "running" | "answered" = "waiting";
  readonly #controller = new AbortController();
  #isSignalled = false;
  readonly #timer?: NodeJS.Timeout;

  constructor(
    private readonly message: CallMessage,
    arrived: number,
    private readonly tool: ServedTool | undefined,
    private reporter: Reporter,
    private readonly release: () => void,
  ) {
    this.#id = message.id;
    if (!message.timeout) return;
    this.deadline = arrived + milliseconds(message.timeout);
    this.#timer = after(Math.max(0, this.deadline - performance.now()) + TIMEOUT_GRACE_MS, () => {
      this.cancel("the call timed out");
    });
  }

  /** 0 unless the server may recall it. */
  get writeId(): bigint {
    return this.message.writeId;
  }

  get ledgerId(): string {
    return this.message.ledgerId;
  }

  async start(): Promise<void> {
    const { message, tool } = this;
    // An expired call never starts. Its timer answers it.
    if (this.#state !== "waiting" || performance.now() >= this.deadline) return;
    if (!tool) {
      this.#answer(failure(`Not executed: this worker has no tool ${message.tool}.`));
      return;
    }
    this.#state = "running";
    const call = new RunningCall(message, this.#controller, this.deadline, (text, fraction) => {
      if (this.#state === "running") this.reporter.progress(this.#id, text, fraction);
    });
    this.#answer(
      await inCallSpan(message, () => answerOf((fail) => tool.run(call, fail), call, tool.policy)),
    );
  }

  /** Stops a read. A write that has begun is only signalled, and sends its real result. */
  cancel(reason: string): void {
    if (this.#state === "waiting") {
      this.#answer({ ...failure(`Not executed: ${reason}.`), neverArrived: this.writeId !== 0n });
    }
    if (this.#state !== "running") return;
    this.#isSignalled = true;
    this.#controller.abort(new DOMException(reason, "AbortError"));
    if (!this.#isWrite) this.#answer(failure(`Stopped: ${reason}.`));
  }

  /** A write that has begun finishes undisturbed. One that has not may be sent again. */
  orphan(): void {
    // Where another worker declares the tool a write, a read here is recalled like one.
    const goesOn = this.#state !== "waiting" && (this.#isWrite || this.writeId !== 0n);
    if (!goesOn) this.cancel("the server was lost");
  }

  moveTo(reporter: Reporter, id: bigint): void {
    this.reporter.movedAway(this.#id);
    [this.reporter, this.#id] = [reporter, id];
  }

  get #isWrite(): boolean {
    return this.tool?.declaration.effect === Effect.WRITE;
  }

  #answer(answer: Result): void {
    if (this.#state === "answered") return;
    this.#state = "answered";
    clearTimeout(this.#timer);
    // A write that fails once it is told to stop may have stopped half way.
    const isInDoubt = this.#isSignalled && answer.isError && this.writeId !== 0n;
    this.reporter.result(this.#id, isInDoubt ? { ...answer, outcomeUnknown: true } : answer);
    this.release();
  }
}

class RunningCall implements Call {
  /**
   * Own properties, so that a copy of the call has them too. In an object literal each call would
   * get getters of its own, which makes V8 keep it as a slow dictionary.
   */
  static readonly #getters: PropertyDescriptorMap = {
    // Node makes the signal on first use, and most tools never ask.
    signal: {
      enumerable: true,
      get(this: RunningCall) {
        return this.#controller.signal;
      },
    },
    timeLeftMs: {
      enumerable: true,
      get(this: RunningCall) {
        return Math.max(0, this.#deadline - performance.now());
      },
    },
  };

  declare readonly signal: AbortSignal;
  declare readonly timeLeftMs: number;
  readonly toolUseId: string;
  readonly turnId: string;
  readonly inputJson: string;
  readonly context: Call["context"];
  readonly idempotencyKey: string;
  readonly #controller: AbortController;
  readonly #deadline: number;

  constructor(
    message: CallMessage,
    controller: AbortController,
    deadline: number,
    readonly progress: Call["progress"],
  ) {
    this.toolUseId = message.toolUseId;
    this.turnId = message.turnId;
    this.inputJson = message.inputJson;
    this.context = message.context;
    this.idempotencyKey = message.idempotencyKey;
    this.#controller = controller;
    this.#deadline = deadline;
    Object.defineProperties(this, RunningCall.#getters);
  }
}
