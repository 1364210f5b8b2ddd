import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { devNull, tmpdir } from "node:os";
import { test } from "node:test";
import { rootCertificates } from "node:tls";
import { Client, local, Worker } from "../src/index.js";
import { Deframer, frame } from "../src/net/thread/framing.js";
import {
  BINARY,
  defer,
  serving,
  setEnvironment,
  startAll,
  startClient,
  startListener,
  startNarrowProxy,
  startServer,
  startWorker,
  textsOf,
  turnError,
  turnOf,
  until,
} from "./support.js";

function blockEventLoop(ms: number) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

test("messages are found wherever the chunks are cut", () => {
  const messages = [Uint8Array.of(1, 2, 3), Uint8Array.of(), Uint8Array.of(4), Uint8Array.of()];
  const bytes = Buffer.concat(messages.map(frame));
  for (let size = 1; size <= bytes.length; size++) {
    const found: Uint8Array[] = [];
    const deframer = new Deframer(3, (message) => found.push(message));
    for (let at = 0; at < bytes.length; at += size) deframer.push(bytes.subarray(at, at + size));
    assert.deepEqual(found, messages);
  }
  assert.throws(() => {
    new Deframer(2, () => assert.fail("taken")).push(bytes);
  }, /3 bytes is over the limit of 2/);
});

for (const multiplex of [false, true]) {
  test(`a tool that blocks past every heartbeat and ping runs once, multiplex ${multiplex}`, async () => {
    const runs: string[] = [];
    const tool = (name: string, ms: number) => ({
      name,
      resources: { [name]: "" },
      run() {
        runs.push(name);
        blockEventLoop(ms);
        return name;
      },
    });
    const worker = new Worker({ heartbeatMs: 500, log: (line) => assert.fail(line) })
      .read(tool("compute", 3500))
      .write(tool("save", 0));
    await using fan = await local(worker, { multiplex, args: ["--keepalive=1s"] });
    assert.deepEqual(textsOf(await fan.execute(turnOf("compute", "save"))), ["compute", "save"]);
    assert.deepEqual(runs, ["compute", "save"]);
  });
}

test("a blocked event loop does not turn the server's timely result into a lost turn", async (t) => {
  const worker = new Worker().read({ name: "compute", run: blockEventLoop.bind(undefined, 4000) });
  const fan = await serving(t, worker);
  const { results } = await fan.execute(turnOf("compute"), { timeoutMs: 500 });
  assert.equal(results[0]?.outcome, "timed_out");
});

test("a write whose time ran out while the event loop was blocked never begins", async (t) => {
  const { server, log } = await startAll(t);
  // The relay would be blocked too.
  const fan = startClient(t, { server: server.address });
  await fan.execute(turnOf("echo"));
  const running = fan.execute(turnOf("charge"), { timeoutMs: 200 });
  await new Promise(setImmediate);
  blockEventLoop(1500);
  assert.equal((await running).results[0]?.outcome, "timed_out");
  await fan.execute(turnOf("echo"));
  assert.deepEqual(log, []);
});

for (const multiplex of [false, true]) {
  test(`a turn is not sent to a server that left while the loop was blocked, multiplex ${multiplex}`, async (t) => {
    const server = await startServer(t);
    const fan = startClient(t, { server: server.address, multiplex, retryForMs: 0 });
    await fan.execute([]);
    const killed = server.kill();
    blockEventLoop(1000);
    assert.match(textsOf(await turnError(fan.execute(turnOf("charge")))).join(), /^Not executed/);
    await killed;
  });
}

test("a connection that falls silent is given up within 20 s", async (t) => {
  const { fan, relay } = await startAll(t, { retryForMs: 0 });
  await fan.execute(turnOf("echo"));
  relay.silence();
  const error = await turnError(fan.execute(turnOf("charge")));
  assert.match(error.message, /no answer for 20 s/);
  assert.match(textsOf(error).join(), /^Outcome unknown/);
});

test("a tool runs in the asynchronous context of its worker", async (t) => {
  const storage = new AsyncLocalStorage<string>();
  const { address: server } = await startServer(t);
  const fan = startClient(t, { server });
  await fan.tools();
  const worker = new Worker().read({ name: "whose", run: () => storage.getStore() });
  await storage.run("mine", () => startWorker(t, worker, { server }));
  assert.deepEqual(textsOf(await fan.execute(turnOf("whose"))), ["mine"]);
});

test("onProgress runs in the asynchronous context of its own turn", async (t) => {
  const storage = new AsyncLocalStorage<string>();
  const { fan } = await startAll(t, { multiplex: true });
  for (const user of ["ann", "bob"]) {
    const seen = new Set<unknown>();
    const onProgress = () => seen.add(storage.getStore());
    await storage.run(user, () => fan.execute(turnOf("echo"), { onProgress }));
    assert.deepEqual([...seen], [user]);
  }
});

test("a server is reached by an IPv6 address and by a name", async (t) => {
  const flags = ["serve", "--listen=[::1]:0", "--admin-listen=127.0.0.1:0", "--exit-with-stdin"];
  const six = await startListener(t, BINARY, flags);
  const four = await startServer(t);
  for (const server of [six.address, four.address.replace("127.0.0.1", "localhost")]) {
    assert.deepEqual(await startClient(t, { server }).tools(), []);
  }
});

test("https:// on a port without TLS is named as the cause", async (t) => {
  const { address } = await startServer(t);
  const fan = startClient(t, { server: `https://${address}`, retryForMs: 0 });
  await assert.rejects(fan.tools(), /no TLS came back.*in place of https:\/\//);
});

test("TLS files from the environment are refused without https://", (t) => {
  defer(t, setEnvironment([["TOOLFAN_CA_FILE", "ca.pem"]]));
  assert.throws(() => new Client({ server: "127.0.0.1:1" }), /not an https:\/\/ address/);
});

test("a request over the server's limit is refused, and is not in doubt", async (t) => {
  const { address: server } = await startServer(t, "--max-request-bytes=100000");
  const turn = turnOf(["charge", { text: "x".repeat(3 << 20) }]);
  await assert.rejects(startClient(t, { server }).execute(turn), { name: "ToolfanError" });
});

test("turns over a proxy's limit on streams start at once, and can be cancelled", async (t) => {
  const { server, log, open } = await startAll(t);
  const proxy = await startNarrowProxy(t, server.address, 16);
  const fan = startClient(t, { server: proxy, retryForMs: 0 });
  const turns = Array.from({ length: 40 }, (_, index) =>
    fan.execute(turnOf("hold"), { idempotencyKey: `key-${index}` }),
  );
  await until(() => log.length === turns.length);
  assert.ok(await fan.cancel({ idempotencyKey: "key-0" }));
  await turns.shift();
  open();
  for (const turn of turns) assert.deepEqual(textsOf(await turn), ["hold done"]);
});

test("a client that is left unused gives up its connection, and can still be used", async (t) => {
  const { fan, relay } = await startAll(t);
  t.mock.timers.enable({ apis: ["setTimeout"] });
  await fan.execute([]);
  assert.ok(!relay.isIdle());
  t.mock.timers.tick(240_000);
  t.mock.timers.reset();
  await until(relay.isIdle);
  assert.deepEqual(textsOf(await fan.execute(turnOf(["echo", { text: "hi" }]))), ["hi"]);
});

test("an empty CA file is refused, and does not stand for Node's authorities", () => {
  const options = { server: "https://127.0.0.1:1", caFile: devNull };
  assert.throws(() => new Client(options), /is not a PEM file/);
});

test("a turn that meets a missing TLS file still gets a reply", async (t) => {
  const folder = mkdtempSync(`${tmpdir()}/toolfan-`);
  const caFile = `${folder}/ca.pem`;
  writeFileSync(caFile, rootCertificates.join("\n"));
  const fan = startClient(t, { server: "https://127.0.0.1:1", caFile, retryForMs: 100 });
  rmSync(folder, { recursive: true });
  const error = await turnError(fan.execute(turnOf("charge")));
  assert.match(error.message, /TLS files cannot be read.*ca\.pem/);
  assert.match(textsOf(error).join(), /^Not executed/);
});
