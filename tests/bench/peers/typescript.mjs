// toolfan with the TypeScript SDK at both ends. It works and prints as `toolfan-bench measure` does.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import process from "node:process";
import { performance } from "node:perf_hooks";
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";

import { Client, Worker } from "../../../client/typescript/dist/index.js";

const { values: options } = parseArgs({
  options: {
    worker: { type: "string" },
    multiplex: { type: "boolean", default: false },
    seconds: { type: "string", default: "5" },
  },
});

function makeTurn(number, size) {
  const content = Array.from({ length: size }, (_, call) => {
    const input = { text: `${number}-${call} `.padEnd(89, "x") };
    return { type: "tool_use", id: `toolu_${call}`, name: "echo", input };
  });
  const expected = content.map(({ input }) => JSON.stringify(input)).join();
  return { reply: { role: "assistant", stop_reason: "tool_use", content }, expected };
}

async function send(client, lanes, seconds) {
  const end = performance.now() + seconds * 1000;
  const times = [];
  const lane = async (turns) => {
    for (let count = 0, sent; (sent = performance.now()) < end || count === 0; count++) {
      const { reply, expected } = turns[count % turns.length];
      const { results } = await client.execute(reply);
      times.push(performance.now() - sent);
      assert.equal(results.map((result) => result.text).join(), expected);
    }
  };
  await Promise.all(lanes.map(lane));
  return times;
}

async function measure(client, load, seconds) {
  const [size, length] = load.split("x").map(Number);
  const lanes = Array.from({ length }, (_, at) => [0, 1].map((it) => makeTurn(2 * at + it, size)));
  // As long as the measurement, for the JIT compiler.
  await send(client, lanes, seconds);
  const began = performance.now();
  const times = await send(client, lanes, seconds);
  const turns_per_second = (times.length * 1000) / (performance.now() - began);
  times.sort((a, b) => a - b);
  return { load, turns_per_second, p50_us: times[times.length >> 1] * 1000 };
}

function start(program, ...flags) {
  const child = spawn(program, flags, { stdio: ["pipe", "pipe", "inherit"] });
  process.on("exit", () => child.kill("SIGKILL"));
  return child;
}

if (options.worker) {
  const worker = new Worker({ slots: 4096 }).read({
    name: "echo",
    inputSchema: { type: "object", properties: { text: { type: "string" } }, required: ["text"] },
    run: (input) => input,
  });
  await worker.run({ server: options.worker });
} else {
  const ports = ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"];
  const { stdout } = start(process.env.TOOLFAN_BIN, "serve", "--exit-with-stdin", ...ports);
  const [line] = await once(createInterface(stdout), "line");
  const server = line.replace("listening on ", "");
  start(process.execPath, process.argv[1], "--worker", server);
  const client = new Client({ server, multiplex: options.multiplex });
  await client.tools({ waitFor: ["echo"] });
  for await (const load of createInterface(process.stdin)) {
    const figures = await measure(client, load, Number(options.seconds));
    process.stdout.write(`${JSON.stringify(figures)}\n`);
  }
  process.exit();
}
