import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { test, type TestContext } from "node:test";
import {
  defer,
  gatedWorker,
  startClient,
  startRelay,
  startServer,
  startWorker,
  temporaryFolder,
  textsOf,
  turnOf,
  until,
} from "./support.js";

async function startNats(t: TestContext) {
  const store = temporaryFolder(t);
  const nats = spawn("nats-server", ["-js", "-sd", store, "-a", "127.0.0.1", "-p", "-1"]);
  await once(nats, "spawn");
  const exited = once(nats, "exit");
  defer(t, async () => {
    nats.kill("SIGKILL");
    await exited;
  });
  let log = "";
  nats.stderr.setEncoding("utf8").on("data", (text: string) => (log += text));
  await until(() => log.includes("Server is ready"));
  return `nats://${/client connections on (\S+)/.exec(log)?.[1] ?? ""}`;
}

for (const multiplex of [false, true]) {
  test(`a turn without a key moves to another replica, multiplex ${multiplex}`, async (t) => {
    const nats = `--nats=${await startNats(t)}`;
    const [first, second] = await Promise.all([startServer(t, nats), startServer(t, nats)]);
    const { worker, open, saw, log } = gatedWorker();
    await startWorker(t, worker, { server: first.address });
    defer(t, open);
    await startClient(t, { server: second.address }).tools({ waitFor: ["charge"] });

    const relay = await startRelay(t, first.address);
    const fan = startClient(t, { server: relay.address, multiplex, retryForMs: 30_000 });
    const running = fan.execute(turnOf("charge"));
    await saw("charge began");
    relay.target = second.address;
    relay.cut();
    await until(() => relay.connections > 1);
    open();
    assert.deepEqual(textsOf(await running), ["charge done"]);
    assert.deepEqual(log, ["charge began", "charge ended"]);
  });
}
