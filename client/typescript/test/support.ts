/** A real server, workers on it, and a relay that can break the connection to it. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import * as http2 from "node:http2";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import {
  Client,
  type ClientOptions,
  local,
  type RunOptions,
  TurnError,
  Worker,
} from "../src/index.js";

export const ROOT = fileURLToPath(new URL("../../../", import.meta.url));
export const BINARY = (process.env.TOOLFAN_BIN ??= `${ROOT}target/release/toolfan`);

// A server on a fixed port keeps its store here, and so not among a developer's own.
const STATE_HOME = (process.env.XDG_STATE_HOME = mkdtempSync(join(tmpdir(), "toolfan-state-")));
process.on("exit", () => {
  rmSync(STATE_HOME, { recursive: true, force: true });
});

export const PNG =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";

const cleanups = new WeakMap<TestContext, (() => unknown)[]>();

/** Unlike `t.after`, runs in reverse order: gates open, then workers drain, then servers stop. */
export function defer(t: TestContext, cleanup: () => unknown) {
  const stack = cleanups.get(t) ?? [];
  if (!cleanups.has(t)) {
    cleanups.set(t, stack);
    t.after(async () => {
      for (const step of stack.reverse()) await step();
    });
  }
  stack.push(cleanup);
}

/** Starts a program that prints `listening on ADDRESS` and ends with its standard input. */
export async function startListener(t: TestContext, command: string, args: string[], cwd = ROOT) {
  const child = spawn(command, args, { cwd, stdio: ["pipe", "pipe", "ignore"] });
  const exited = once(child, "exit");
  const kill = async (signal: NodeJS.Signals = "SIGKILL") => {
    child.kill(signal);
    await exited;
  };
  defer(t, kill);
  const [line] = (await Promise.race([once(createInterface(child.stdout), "line"), exited])) as [
    unknown,
  ];
  if (typeof line !== "string") throw new Error(`${command} ended before it listened`);
  return { address: line.replace("listening on ", ""), kill };
}

export function startServer(t: TestContext, ...args: string[]) {
  const ports = ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"];
  return startListener(t, BINARY, ["serve", ...ports, "--exit-with-stdin", ...args]);
}

/** A server with a store, behind a relay that gives its successors the same address. */
export async function startDurableServer(t: TestContext, ...args: string[]) {
  const store = `--data-dir=${temporaryFolder(t)}`;
  const start = () => startServer(t, store, ...args);
  let server = await start();
  const relay = await startRelay(t, server.address);
  return {
    address: relay.address,
    isIdle: relay.isIdle,
    kill: () => server.kill(),
    async restart() {
      server = await start();
      relay.target = server.address;
    },
  };
}

export function temporaryFolder(t: TestContext) {
  const folder = mkdtempSync(join(tmpdir(), "toolfan-"));
  defer(t, () => {
    rmSync(folder, { recursive: true });
  });
  return folder;
}

export async function startWorker(t: TestContext, worker: Worker, options: RunOptions) {
  const stopping = new AbortController();
  let welcomes = 0;
  const done = worker.run({ ...options, signal: stopping.signal, onReady: () => welcomes++ });
  const stop = () => {
    stopping.abort();
    return done;
  };
  defer(t, stop);
  await Promise.race([done, until(() => welcomes > 0)]);
  return { stop, welcomes: () => welcomes };
}

export async function serving(t: TestContext, worker: Worker) {
  const fan = await local(worker);
  defer(t, () => fan.close());
  return fan;
}

export function startClient(t: TestContext, options: ClientOptions) {
  const client = new Client(options);
  defer(t, () => client.close());
  return client;
}

/** One address in front of a server that can be swapped, cut off or silenced. */
export async function startRelay(t: TestContext, target: string | undefined) {
  const sockets = new Set<Socket>();
  const listener = createServer({ noDelay: true }, (near) => {
    relay.connections++;
    if (!relay.target) return near.destroy();
    const port = Number(relay.target.split(":")[1]);
    const far = connect({ host: "127.0.0.1", port, noDelay: true });
    for (const [from, to] of [[near, far] as const, [far, near] as const]) {
      sockets.add(from);
      from.pipe(to);
      // A socket with unread data would never see its peer's end, and so never close.
      from.on("error", () => undefined).on("close", () => to.end().resume());
    }
    return undefined;
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const relay = {
    address: `127.0.0.1:${(listener.address() as AddressInfo).port}`,
    target,
    connections: 0,
    isIdle: () => [...sockets].every((socket) => socket.destroyed),
    cut() {
      for (const socket of sockets) socket.destroy();
      sockets.clear();
    },
    silence() {
      for (const socket of sockets) socket.unpipe();
    },
  };
  defer(t, () => {
    relay.cut();
    listener.close();
  });
  return relay;
}

/** An HTTP/2 proxy that allows only so many streams on each connection. Gives its address. */
export async function startNarrowProxy(t: TestContext, target: string, streams: number) {
  const upstream = http2.connect(`http://${target}`);
  const sessions: http2.Http2Session[] = [upstream];
  const proxy = http2.createServer({ settings: { maxConcurrentStreams: streams } });
  proxy.on("session", (session) => sessions.push(session));
  proxy.on("stream", (near, headers) => {
    const far = upstream.request(headers);
    let status = {};
    for (const stream of [near, far]) stream.on("error", () => undefined);
    near.pipe(far).on("trailers", (trailers: object) => (status = trailers));
    near.on("wantTrailers", () => {
      near.sendTrailers(status);
    });
    far.on("response", (response) => {
      if (near.destroyed) return;
      near.respond(response, { waitForTrailers: true });
      far.pipe(near);
    });
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  defer(t, () => {
    for (const session of sessions) session.destroy();
    proxy.close();
  });
  return `127.0.0.1:${(proxy.address() as AddressInfo).port}`;
}

/** Gives the function that undoes it. */
export function setEnvironment(variables: [name: string, value: string][]) {
  const before = process.env;
  process.env = { ...before, ...Object.fromEntries(variables) };
  return () => {
    process.env = before;
  };
}

export async function until(condition: () => boolean) {
  const deadline = performance.now() + 30_000;
  while (!condition()) {
    if (performance.now() > deadline) throw new Error(`never true: ${condition.toString()}`);
    await sleep(5);
  }
}

/** A worker with `echo`, and with `hold` and `charge`, which wait until the gate opens. */
export function gatedWorker(options: ConstructorParameters<typeof Worker>[0] = {}) {
  const log: string[] = [];
  let open!: () => void;
  const gate = new Promise<void>((resolve) => (open = resolve));
  const gated = (name: string) => ({
    name,
    resources: { [name]: "" },
    async run(_input: unknown, call: { signal: AbortSignal; progress(text: string): void }) {
      log.push(`${name} began`);
      call.signal.addEventListener("abort", () => log.push(`${name} signalled`));
      call.progress("waiting");
      await gate;
      log.push(`${name} ended`);
      return `${name} done`;
    },
  });
  const worker = new Worker({ log: () => undefined, ...options })
    .read({ name: "echo", resources: { echo: "" }, run: ({ text }) => text })
    .read(gated("hold"))
    .write(gated("charge"));
  const saw = (line: string) => until(() => log.includes(line));
  return { worker, log, open, saw };
}

/** A server with a gated worker, and a client that reaches it through a relay. */
export async function startAll(t: TestContext, options: ClientOptions = {}) {
  const server = await startServer(t);
  const relay = await startRelay(t, server.address);
  const tools = gatedWorker();
  await startWorker(t, tools.worker, { server: server.address });
  defer(t, tools.open);
  return { ...tools, server, relay, fan: startClient(t, { server: relay.address, ...options }) };
}

/** An Anthropic response. The calls get the ids `a`, `b`, `c` and so on. */
export function turnOf(...calls: (string | [name: string, input: unknown])[]) {
  const content = calls.map((call, index) => {
    const [name, input] = typeof call === "string" ? [call, {}] : call;
    return { type: "tool_use", id: (index + 10).toString(36), name, input };
  });
  return { role: "assistant", content, stop_reason: "tool_use" };
}

export async function turnError(turn: Promise<unknown>): Promise<TurnError> {
  const outcome = await turn.catch((error: unknown) => error);
  if (outcome instanceof TurnError) return outcome as TurnError;
  throw new Error("expected a TurnError", { cause: outcome });
}

/** The text of each result in an Anthropic reply. */
export function textsOf({ messages }: Pick<TurnError, "messages">): string[] {
  return messages
    .flatMap((message) => message.content)
    .map(({ content = "" }) =>
      typeof content === "string" ? content : content.map((b: { text: string }) => b.text).join(""),
    );
}
