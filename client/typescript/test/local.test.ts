import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { Client, local, type ToolfanError } from "../src/index.js";
import {
  gatedWorker,
  ROOT,
  setEnvironment,
  startListener,
  temporaryFolder,
  textsOf,
  turnOf,
} from "./support.js";

const PACKAGE = `${ROOT}client/typescript`;
/** Node's permission model, under the names that this version knows. */
const NO_THREADS = ["--permission", "--experimental-permission", "--allow-net"]
  .filter((flag) => process.allowedNodeEnvironmentFlags.has(flag))
  .concat("--allow-fs-read=*");
const run = promisify(execFile);
const script = (code: string) => ["--input-type=module", "--eval", code];

function isDenial(error: ToolfanError) {
  if (error.code !== "UNAUTHENTICATED") throw error;
  return true;
}

async function untilGone(server: string) {
  await using client = new Client({ server, retryForMs: 0 });
  await assert.rejects(
    async () => {
      for (const end = Date.now() + 30_000; Date.now() < end;)
        await assert.rejects(client.tools(), isDenial);
    },
    { code: "UNAVAILABLE" },
  );
}

test("a private server is ready at once, deaf to the environment, and gone on close", async () => {
  const names = ["WORKER_TOKEN_FILE", "TOKEN_FILE", "CA_FILE", "CERT_FILE", "NATS", "SERVER"];
  const restore = setEnvironment(names.map((name) => [`TOOLFAN_${name}`, "absent-file"]));
  const fan = await local(gatedWorker().worker).finally(restore);
  assert.deepEqual(textsOf(await fan.execute(turnOf(["echo", { text: "hi" }]))), ["hi"]);
  await fan.close();
  await untilGone(fan.server);
});

test("a private server leaves the store of its config file alone", async (t) => {
  const folder = temporaryFolder(t);
  const config = join(folder, "toolfan.toml");
  writeFileSync(config, `data_dir = ${JSON.stringify(join(folder, "data"))}`);
  await using fan = await local([], { args: ["--config", config] });
  assert.deepEqual([await fan.tools(), readdirSync(folder)], [[], ["toolfan.toml"]]);
});

test("a private server ends when its parent is killed", async (t) => {
  const code = `import { local } from "toolfan"; console.log("listening on", (await local([])).server)`;
  const parent = await startListener(t, process.execPath, script(code), PACKAGE);
  await using client = new Client({ server: parent.address });
  await assert.rejects(client.tools(), isDenial);
  await parent.kill();
  await untilGone(parent.address);
});

test("a private server takes only those who have its tokens", async () => {
  await using fan = await local([]);
  const { server, callerToken, workerToken } = fan;
  await using stranger = new Client({ server });
  await assert.rejects(stranger.execute(turnOf("echo")), isDenial);
  await assert.rejects(gatedWorker().worker.run({ server }), isDenial);
  await using friend = new Client({ server, token: callerToken });
  assert.deepEqual(await friend.tools(), []);
  assert.notEqual(workerToken, callerToken);
});

for (const flags of [[], NO_THREADS]) {
  test(`a client that is never closed lets its process end, ${flags.length ? "without" : "with"} threads`, async () => {
    await using fan = await local(gatedWorker().worker);
    const code = `import { Client } from "toolfan";
    const fan = new Client({ server: "${fan.server}", token: "${fan.callerToken}" });
    console.log((await fan.execute(${JSON.stringify(turnOf("echo"))})).results[0].outcome)`;
    const { stdout } = await run(process.execPath, [...flags, ...script(code)], {
      cwd: PACKAGE,
      timeout: 60_000,
    });
    assert.equal(stdout, "succeeded\n");
  });
}

test("a server that cannot start says why", async () => {
  await assert.rejects(local([], { binary: `${PACKAGE}/absent` }), /absent: put the toolfan/);
  await assert.rejects(local([], { args: ["--no-such-flag"] }), /before it listened.*no-such-flag/);
});

test("the example agent finishes a conversation that the mock API accepts", async (t) => {
  const mock = await startListener(t, "python3", ["-m", "support.mock_anthropic"], `${ROOT}tests`);
  const env = { ...process.env, ANTHROPIC_BASE_URL: mock.address, ANTHROPIC_API_KEY: "mock" };
  const args = ["--import", "tsx", "examples/agent.ts"];
  const { stdout } = await run(process.execPath, args, { cwd: PACKAGE, env, timeout: 60_000 });
  assert.match(stdout, /ok: \{"city":"Paris","celsius":10\}/);
  assert.match(stdout, /Notes: \{ Paris: 'Paris' \}/);
});
