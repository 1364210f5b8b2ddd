/** The orders of events that a real server makes only by rare chance. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as tick } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import { Effect } from "../src/gen/toolfan/v1/tool_pb.js";
import { CallSchema } from "../src/gen/toolfan/v1/worker_pb.js";
import { textContent } from "../src/output.js";
import { Keeper } from "../src/worker/keeper.js";
import type { Result } from "../src/worker/outbox.js";
import { Runner } from "../src/worker/runner.js";
import { serve } from "../src/worker/tool.js";

const job = { deadline: performance.now() + 30_000 };
const saying = (text: string) => ({ content: [textContent(text)], isError: false });

function recall(keeper: Keeper<typeof job>, writeId: bigint, from: bigint, on = from + 1n) {
  const found = keeper.recall(writeId, from, on);
  if ("job" in found) return "running";
  const { neverArrived, outcomeUnknown, content } = found.result;
  if (neverArrived) return "never arrived";
  return outcomeUnknown ? "unknown" : (content[0]?.kind.value as string);
}

test("a write that was said never to have arrived does not run if it still does", () => {
  const keeper = new Keeper();
  const old = keeper.openStream();
  assert.deepEqual(
    [recall(keeper, 7n, old), recall(keeper, 8n, old)],
    ["never arrived", "never arrived"],
  );
  assert.deepEqual([keeper.begin(7n, old, job), keeper.begin(9n, old, job)], [false, true]);
  keeper.finish(7n, saying("Not executed"));
  assert.equal(recall(keeper, 7n, old), "never arrived");
  keeper.closeStream(old);
  assert.equal(keeper.begin(8n, old, job), false);
});

test("once a result is dropped, no write of its stream is said never to have arrived", () => {
  const keeper = new Keeper();
  const [first, second, third] = [keeper.openStream(), keeper.openStream(), keeper.openStream()];
  keeper.begin(7n, second, job);
  keeper.begin(8n, first, job);
  keeper.begin(9n, third, job);
  keeper.finish(7n, saying("seven"));
  keeper.finish(8n, saying("eight"));
  keeper.sweep(job.deadline + 50_000);
  assert.equal(recall(keeper, 7n, second), "seven");
  keeper.sweep(job.deadline + 70_000);
  assert.deepEqual([recall(keeper, 7n, second), recall(keeper, 8n, first)], ["unknown", "unknown"]);
  assert.equal(recall(keeper, 9n, third), "running");
  assert.equal(recall(keeper, 10n, third), "never arrived");
});

test("a confirmed result is forgotten, and casts no doubt on its stream", () => {
  const keeper = new Keeper();
  const stream = keeper.openStream();
  keeper.begin(7n, stream, job);
  keeper.finish(7n, saying("seven"));
  keeper.confirm([7n]);
  keeper.sweep(Infinity);
  assert.equal(recall(keeper, 8n, stream), "never arrived");
});

test("a result is given up once it has led three streams, unless it is small", () => {
  const keeper = new Keeper();
  const first = keeper.openStream();
  const ids = [100n, 400_000n, 800_000n];
  for (const id of ids) {
    keeper.begin(id, first, job);
    keeper.finish(id, saying("x".repeat(Number(id))));
  }
  const givenUp = () => {
    const next = keeper.openStream();
    return ids.filter((id) => recall(keeper, id, first, next).includes("ran to its end"));
  };
  assert.deepEqual([givenUp(), givenUp(), givenUp(), givenUp()], [[], [], [], [400_000n]]);
});

test("a write that has not begun when its stream is lost does not run, and says so", async () => {
  let runs = 0;
  const reporting = { revealErrors: false, log: () => undefined };
  const tool = serve(Effect.WRITE, { name: "book", run: () => ++runs }, {}, reporting);
  const runner = new Runner(new Map([["book", tool]]), 1);
  const results: Result[] = [];
  const reporter = {
    progress: () => undefined,
    movedAway: () => undefined,
    result: (_id: bigint, result: Result) => results.push(result),
  };
  const call = create(CallSchema, { tool: "book", inputJson: "{}", writeId: 7n });
  // The first has the slot and the second waits for it.
  const jobs = [1, 2].map(() => runner.submit(call, performance.now(), reporter));
  for (const lost of jobs) runner.orphan(lost);
  await tick();
  assert.deepEqual(
    results.map((result) => result.neverArrived),
    [true, true],
  );
  assert.deepEqual([runs, runner.heldSlots], [0, 0]);
});
