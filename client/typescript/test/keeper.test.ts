/** The orders of events that a real server makes only by rare chance. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { setImmediate as tick } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import { ToolError } from "../src/errors.js";
import { Effect } from "../src/gen/toolfan/v1/tool_pb.js";
import { CallSchema } from "../src/gen/toolfan/v1/worker_pb.js";
import { textContent } from "../src/output.js";
import { Keeper } from "../src/worker/keeper.js";
import { Outbox, type Result } from "../src/worker/outbox.js";
import { Runner } from "../src/worker/runner.js";
import { type Call, serve } from "../src/worker/tool.js";

const job = { deadline: 30_000, ledgerId: "row" };
const saying = (text: string) => ({ content: [textContent(text)], isError: false });

function recall(keeper: Keeper<typeof job>, writeId: bigint, from: bigint, on = from + 1n) {
  const found = keeper.recall(writeId, from, on, 0);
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
  keeper.finish(7n, saying("Not executed"), 0);
  assert.equal(recall(keeper, 7n, old), "never arrived");
  keeper.closeStream(old);
  assert.equal(keeper.begin(8n, old, job), false);
});

/** A keeper with the results of these writes, which ended at the time 0 on its stream 1. */
function keeping(ids: bigint[], text = "kept") {
  const keeper = new Keeper<typeof job>();
  const stream = keeper.openStream();
  for (const id of ids) {
    keeper.begin(id, stream, job);
    keeper.finish(id, saying(text), 0);
  }
  return keeper;
}

test("a result is kept until it is noted, and is never said not to have arrived", () => {
  const keeper = keeping([7n]);
  keeper.sweep(Infinity);
  assert.equal(recall(keeper, 7n, 1n), "kept");
  keeper.acknowledge([], [7n]);
  keeper.sweep(job.deadline + 50_000);
  assert.equal(recall(keeper, 7n, 1n), "kept");
  keeper.sweep(job.deadline + 70_000);
  assert.deepEqual([recall(keeper, 7n, 1n), recall(keeper, 8n, 1n)], ["unknown", "never arrived"]);
});

test("when too many results were dropped, all writes of the streams so far are in doubt", () => {
  const ids = Array.from({ length: 100_001 }, (_, n) => BigInt(n + 10));
  const keeper = keeping(ids);
  keeper.acknowledge([], ids);
  keeper.sweep(Infinity);
  assert.deepEqual([recall(keeper, 10n, 1n), recall(keeper, 8n, 1n)], ["unknown", "unknown"]);
  assert.equal(recall(keeper, 9n, keeper.openStream()), "never arrived");
});

test("an unconfirmed result is offered at growing intervals until it is noted", () => {
  const keeper = keeping([7n]);
  const seconds = Array.from({ length: 200 }, (_, second) => second);
  const isOffered = (second: number) => keeper.takeOffers(1n, second * 1000).length > 0;
  assert.deepEqual(seconds.filter(isOffered), [2, 6, 14, 30, 62, 122, 182]);
  keeper.noteReturn(200_000);
  assert.deepEqual([201, 202, 205, 206].filter(isOffered), [202, 206]);
  keeper.acknowledge([], [7n]);
  assert.deepEqual(keeper.takeOffers(1n, Infinity, true), []);
});

test("offers are spread out, but a leaving worker sends them all before its drain", () => {
  const keeper = keeping([1n, 2n, 3n, 4n, 5n], "x".repeat(100_000));
  const offered = (now: number) => keeper.takeOffers(1n, now).map((offer) => offer.writeId);
  assert.deepEqual(offered(2000), [1n, 2n, 3n]);
  assert.deepEqual(offered(3000), [4n, 5n]);

  const outbox = new Outbox();
  for (const offer of keeper.takeOffers(1n, 3000, true)) outbox.addOffer(offer);
  outbox.addDrain();
  const frames = [];
  for (let frame; (frame = outbox.takeFrame());) frames.push([frame.offers?.length, frame.drain]);
  assert.deepEqual(
    frames,
    [false, false, false, false, true].map((drain) => [1, drain]),
  );
});

test("a confirmed result is forgotten, and casts no doubt on its stream", () => {
  const keeper = new Keeper();
  const stream = keeper.openStream();
  keeper.begin(7n, stream, job);
  keeper.finish(7n, saying("seven"), 0);
  keeper.acknowledge([7n], []);
  assert.deepEqual(keeper.takeOffers(stream, Infinity), []);
  keeper.sweep(Infinity);
  assert.equal(recall(keeper, 8n, stream), "never arrived");
});

test("a result is given up once it has led three streams, unless it is small", () => {
  const keeper = new Keeper();
  const first = keeper.openStream();
  const ids = [100n, 400_000n, 800_000n];
  for (const id of ids) {
    keeper.begin(id, first, job);
    keeper.finish(id, saying("x".repeat(Number(id))), 0);
  }
  const givenUp = () => {
    const next = keeper.openStream();
    return ids.filter((id) => recall(keeper, id, first, next).includes("ran to its end"));
  };
  assert.deepEqual([givenUp(), givenUp(), givenUp(), givenUp()], [[], [], [], [400_000n]]);
});

/** A worker of one slot, whose only tool is this write. */
function running(run: (input: unknown, call: Call) => unknown) {
  const reporting = { revealErrors: false, log: () => undefined };
  const tool = serve(Effect.WRITE, { name: "book", run }, {}, reporting);
  const runner = new Runner(new Map([["book", tool]]), 1);
  const results: Result[] = [];
  const reporter = {
    progress: () => undefined,
    movedAway: () => undefined,
    result: (_id: bigint, result: Result) => results.push(result),
  };
  const submit = (fields: { writeId?: bigint; timeout?: { nanos: number } } = {}) => {
    const call = create(CallSchema, { tool: "book", inputJson: "{}", writeId: 7n, ...fields });
    return runner.submit(call, performance.now(), reporter);
  };
  return { runner, results, submit };
}

test("a write that has not begun when it is lost, cancelled or late does not run, and says so", async () => {
  let runs = 0;
  const { runner, results, submit } = running(() => ++runs);
  // The first has the slot and the second waits for it.
  for (const lost of [submit(), submit()]) runner.orphan(lost);
  submit().cancel("the call was cancelled");
  submit({ writeId: 0n }).cancel("the call was cancelled");
  submit({ timeout: { nanos: 0 } });
  await runner.idle();
  assert.deepEqual(
    results.map((result) => result.neverArrived),
    [true, true, true, false, true],
  );
  assert.deepEqual([runs, runner.heldSlots], [0, 0]);
});

test("a write that fails after it was signalled is in doubt, and one that succeeds is not", async () => {
  const ends = [new ToolError("rolled back, I think"), "booked"];
  const { runner, results, submit } = running(async (_input, call) => {
    await once(call.signal, "abort");
    return ends.shift();
  });
  while (ends.length > 0) {
    const begun = submit();
    await tick();
    begun.cancel("the call was cancelled");
    await runner.idle();
  }
  assert.deepEqual(results, [
    { ...saying("rolled back, I think"), isError: true, outcomeUnknown: true },
    saying("booked"),
  ]);
});
