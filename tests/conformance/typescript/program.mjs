// The TypeScript SDK's side of the conformance suite; ../README.md specifies it.
// It needs `npm ci && npm run build` in client/typescript.

import { appendFileSync, existsSync } from "node:fs";
import { createRequire } from "node:module";
import process from "node:process";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { URL } from "node:url";

const require = createRequire(new URL("../../../client/typescript/", import.meta.url));
const { Client, content, ToolError, ToolfanError, Worker } = require("toolfan");
const { trace } = require("@opentelemetry/api");
const { z } = require("zod");

const tracer = trace.getTracer("conformance");
const print = (value) => console.log(JSON.stringify(value));
const ms = (seconds) => (seconds === undefined ? undefined : seconds * 1000);

function makeWorker(name) {
  const tool = (toolName, shape, run) => ({ name: toolName, inputSchema: z.object(shape), run });
  const big = ({ size }) => "x".repeat(size);

  async function hold(gate, call, stopsWhenCancelled) {
    console.log(`started ${gate}`);
    call.progress("holding", 0.5);
    call.signal.addEventListener("abort", () => {
      console.log(`${stopsWhenCancelled ? "stopped" : "signalled"} ${gate}`);
    });
    const signal = stopsWhenCancelled ? call.signal : undefined;
    while (!existsSync(gate)) await sleep(10, undefined, { signal });
    console.log(`finished ${gate}`);
    return name;
  }

  return new Worker({ name })
    .read(tool("echo", { text: z.string() }, ({ text }) => text))
    .read(tool("add", { a: z.int(), b: z.int() }, ({ a, b }) => ({ sum: a + b })))
    .read(tool("raw", { n: z.number() }, (_input, call) => call.inputJson))
    .read(
      tool("fail", { message: z.string() }, ({ message }) => {
        throw new ToolError(message);
      }),
    )
    .read(
      tool("picture", { base64: z.string() }, ({ base64 }) =>
        content("a picture", Buffer.from(base64, "base64")),
      ),
    )
    .read(tool("big_read", { size: z.int() }, big))
    .write(tool("big_write", { size: z.int() }, big))
    .read(
      tool("describe", {}, (_input, call) => ({
        context: call.context,
        tool_use_id: call.toolUseId,
        idempotency_key: call.idempotencyKey,
        seconds_left: call.timeLeftMs / 1000,
      })),
    )
    .read(tool("hold_read", { gate: z.string() }, ({ gate }, call) => hold(gate, call, true)))
    .write(
      tool("hold_write", { gate: z.string() }, ({ gate }, call) => hold(gate, call, false)),
      { resources: { gates: "gate" } },
    )
    .write(
      tool("append", { path: z.string(), line: z.string() }, ({ path, line }) => {
        appendFileSync(path, `${line}\n`);
        return "ok";
      }),
      { resources: { lines: "line" } },
    )
    .read(
      tool("block", { seconds: z.number() }, ({ seconds }) => {
        console.log("started block");
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms(seconds));
        return name;
      }),
    )
    .read(
      tool(`span_${name}`, {}, () => {
        tracer.startSpan(`work ${name}`).end();
        return name;
      }),
    );
}

function optionsOf(job) {
  const options = {
    timeoutMs: ms(job.timeout),
    callTimeoutMs: ms(job.call_timeout),
    context: job.context,
    idempotencyKey: job.key,
  };
  if (job.watch) {
    options.onProgress = ({ type, toolUseId, message, fraction = null }) => {
      if (type === "progress") print({ progress: { tool_use_id: toolUseId, message, fraction } });
      if (type === "finished") print({ finished: toolUseId });
    };
  }
  if (job.cancel) {
    const controller = new AbortController();
    options.signal = controller.signal;
    options.onProgress = ({ type }) => type === "progress" && controller.abort();
  }
  if (job.answers) {
    const answers = Object.entries(job.answers).map(([key, { text, is_error }]) => [
      key,
      is_error ? new ToolError(text) : text,
    ]);
    options.answers = Object.fromEntries(answers);
  }
  if (job.local) options.local = { shout: ({ text }) => text.toUpperCase() };
  if (job.deny) {
    options.approve = ({ toolName, toolUseId }) => {
      print({ asked: toolName });
      return !job.deny.includes(toolUseId);
    };
  }
  return options;
}

class ModelError extends Error {}

async function* modelStream(events) {
  for (const event of events) {
    if (event.type === "error") throw new ModelError();
    yield event;
  }
}

async function inspect(client, response) {
  const calls = (await client.inspect(response)).map((call) => ({
    tool_use_id: call.toolUseId,
    name: call.toolName,
    answer_key: call.answerKey,
    effect: call.effect ?? null,
    runnable: call.runnable,
  }));
  return { calls };
}

async function appendLines(client, { path, count, at_once }) {
  const outcomes = {};
  let next = 0;
  const lane = async () => {
    while (next < count) {
      const input = { path, line: String(next++) };
      const outcome = await client
        .execute([{ type: "tool_use", id: "a", name: "append", input }])
        .then(
          ({ results }) => results[0].outcome,
          (error) => error.message,
        );
      outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
    }
  };
  await Promise.all(Array.from({ length: at_once }, lane));
  return { outcomes };
}

async function doJob(client, job) {
  const options = optionsOf(job);
  try {
    if (job.tools) return { tools: await client.tools({ waitFor: job.tools }) };
    if (job.inspect) return await inspect(client, job.inspect);
    if (job.stop) return { stopped: await client.cancel({ idempotencyKey: job.stop }) };
    if (job.appends) return await appendLines(client, job.appends);
    const turn = await (job.feed
      ? client.feed(modelStream(job.feed), options).result()
      : client.execute(job.turn, options));
    const results = turn.results.map((result) => ({
      tool_use_id: result.toolUseId,
      outcome: result.outcome,
      may_have_taken_effect: result.mayHaveTakenEffect,
      attempts: result.attempts,
    }));
    return { messages: turn.messages, results };
  } catch (error) {
    if (error instanceof ModelError) return { raised: true };
    if (!(error instanceof ToolfanError)) throw error;
    if (options.signal?.aborted && error.code === "CANCELLED") return { cancelled: true };
    return { error: error.message, code: error.code, messages: error.messages ?? null };
  }
}

async function runCaller(multiplex) {
  const client = new Client({ multiplex, retryForMs: ms(process.env.CONFORMANCE_RETRY_FOR) });
  for await (const line of createInterface(process.stdin)) {
    const job = JSON.parse(line);
    const inSpan = (span) => doJob(client, job).finally(() => span.end());
    print(await (job.span ? tracer.startActiveSpan(job.span, inSpan) : doJob(client, job)));
  }
  await client.close();
}

function startTracing() {
  if (!process.env.OTEL_EXPORTER_OTLP_ENDPOINT) return undefined;
  const { BatchSpanProcessor, NodeTracerProvider } = require("@opentelemetry/sdk-trace-node");
  const { OTLPTraceExporter } = require("@opentelemetry/exporter-trace-otlp-proto");
  const spanProcessors = [new BatchSpanProcessor(new OTLPTraceExporter())];
  const provider = new NodeTracerProvider({ spanProcessors });
  provider.register();
  return provider;
}

const [role, argument] = process.argv.slice(2);
const tracing = startTracing();
try {
  await (role === "worker" ? makeWorker(argument).run() : runCaller(argument === "multiplex"));
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  await tracing?.shutdown();
}
