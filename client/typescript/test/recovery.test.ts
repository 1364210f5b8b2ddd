import assert from "node:assert/strict";
import { suite, test } from "node:test";
import { Patience } from "../src/caller/resending.js";
import {
  defer,
  gatedWorker,
  startAll,
  startClient,
  startServer,
  startWorker,
  textsOf,
  turnError,
  turnOf,
  until,
} from "./support.js";

for (const multiplex of [false, true]) {
  suite(multiplex ? "multiplexed" : "an RPC a turn", () => {
    test("a turn whose server stays away ends in an error with a full reply", async (t) => {
      const { fan, relay, saw } = await startAll(t, { multiplex, retryForMs: 200 });
      let finished = false;
      const running = fan.execute(turnOf(["echo", { text: "seen" }], "charge"), {
        onProgress: ({ type }) => (finished ||= type === "finished"),
      });
      await Promise.all([saw("charge began"), until(() => finished)]);
      relay.target = undefined;
      relay.cut();
      const error = await turnError(running);
      assert.equal(error.code, "UNAVAILABLE");
      assert.equal(textsOf(error)[0], "seen");
      assert.match(textsOf(error)[1] ?? "", /Outcome unknown/);
    });

    test("a turn rides out a broken connection, and its write runs once", async (t) => {
      const { fan, relay, saw, open, log } = await startAll(t, { multiplex });
      const running = fan.execute(turnOf("charge"));
      await saw("charge began");
      relay.cut();
      await until(() => relay.connections > 1);
      open();
      assert.deepEqual(textsOf(await running), ["charge done"]);
      assert.deepEqual(log, ["charge began", "charge ended"]);
    });

    test("a keyed turn is not given to a server that has another record", async (t) => {
      const { fan, relay, saw } = await startAll(t, { multiplex });
      const successor = await startServer(t);
      const fresh = gatedWorker();
      fresh.open();
      await startWorker(t, fresh.worker, { server: successor.address });

      const running = fan.execute(turnOf("charge"), { idempotencyKey: "order-1" });
      await saw("charge began");
      relay.target = successor.address;
      relay.cut();
      assert.match(textsOf(await turnError(running)).join(), /Outcome unknown/);
      assert.deepEqual(fresh.log, []);

      const next = await fan.execute(turnOf("charge"), { idempotencyKey: "order-2" });
      assert.deepEqual(textsOf(next), ["charge done"]);
    });

    test("new turns leave a draining server while its running turn finishes", async (t) => {
      const { fan, relay, server, saw, open } = await startAll(t, { multiplex });
      const successor = await startServer(t);
      const fresh = gatedWorker();
      await startWorker(t, fresh.worker, { server: successor.address });
      const running = fan.execute(turnOf("charge"));
      await saw("charge began");

      relay.target = successor.address;
      const exited = server.kill("SIGTERM");
      while (relay.connections === 1) {
        assert.deepEqual(textsOf(await fan.execute(turnOf(["echo", { text: "x" }]))), ["x"]);
      }
      open();
      assert.deepEqual(textsOf(await running), ["charge done"]);
      await exited;
    });
  });
}

test("a server that is not up yet is waited for", async (t) => {
  const { fan, relay, server } = await startAll(t, { retryForMs: 60_000 });
  relay.target = undefined;
  const running = fan.execute(turnOf(["echo", { text: "late" }]));
  await until(() => relay.connections > 1);
  relay.target = server.address;
  assert.deepEqual(textsOf(await running), ["late"]);
});

test("a turn that outlasts the retry period is still sent again", async (t) => {
  const retryForMs = 2000;
  const { fan, relay, server, saw, open } = await startAll(t, { retryForMs });
  relay.target = undefined;
  const running = fan.execute(turnOf("charge"));
  await until(() => relay.connections > 0);
  relay.target = server.address;
  await saw("charge began");
  const periodEnd = performance.now() + retryForMs;
  await until(() => performance.now() > periodEnd);
  relay.cut();
  open();
  assert.deepEqual(textsOf(await running), ["charge done"]);
});

test("a server that never comes up is named, and nothing counts as run", async (t) => {
  const { fan, relay } = await startAll(t, { retryForMs: 100 });
  relay.target = undefined;
  const error = await turnError(fan.execute(turnOf("charge")));
  assert.ok(error.message.startsWith(`cannot reach toolfan at ${relay.address}`), error.message);
  assert.match(textsOf(error).join(), /^Not executed/);
});

test("a server that falls silent does not hold a turn past its timeout", async (t) => {
  const { fan, relay } = await startAll(t);
  await fan.execute(turnOf("echo"));
  relay.silence();
  const error = await turnError(fan.execute(turnOf("charge"), { timeoutMs: 50 }));
  assert.equal(error.code, "DEADLINE_EXCEEDED");
  assert.match(textsOf(error).join(), /Outcome unknown/);
});

test("an abort between attempts still cancels the turn", async (t) => {
  const { fan, relay, server, saw } = await startAll(t, { retryForMs: 60_000 });
  const controller = new AbortController();
  defer(t, () => {
    controller.abort();
  });
  const running = fan.execute(turnOf("hold"), { signal: controller.signal });
  await saw("hold began");
  relay.target = undefined;
  relay.cut();
  await until(() => relay.connections > 2);
  relay.target = server.address;
  controller.abort();
  assert.equal((await turnError(running)).code, "CANCELLED");
  await saw("hold signalled");
});

test("only an attempt that has lasted starts the retry period afresh", () => {
  const goesOn = (retryForMs: number, ranMs: number) => {
    const patience = new Patience(retryForMs);
    patience.delayMs(0);
    patience.excuse(ranMs);
    return patience.delayMs(retryForMs) !== undefined;
  };
  assert.deepEqual([goesOn(30_000, 500), goesOn(30_000, 501)], [false, true]);
  assert.deepEqual([goesOn(1000, 250), goesOn(1000, 251), goesOn(0, 9)], [false, true, false]);
});

test("a turn without a timeout that breaks every time is given up after ten minutes", () => {
  const patience = new Patience(30_000);
  let now = 0;
  do {
    now += 1000;
    patience.excuse(1000, now);
  } while (patience.delayMs(now) !== undefined && now < 1e7);
  assert.equal(now, 629_000);
});

test("a retry period that is no duration is refused", (t) => {
  for (const retryForMs of [NaN, -1, "5000" as unknown as number]) {
    assert.throws(() => startClient(t, { retryForMs }), /retryForMs must be a number/);
  }
});
