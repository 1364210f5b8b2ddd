/** A private server for scripts and tests. */

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Client, type ClientOptions } from "./caller/client.js";
import { checkOptions, type OptionNames } from "./known-options.js";
import { findServer, HOW_TO_GET_THE_SERVER } from "./server-binary.js";
import { after } from "./time.js";
import type { Worker } from "./worker/worker.js";

export interface LocalOptions extends Pick<ClientOptions, "revealErrors" | "log"> {
  /** Sends all turns on one stream. True by default. */
  multiplex?: boolean;
  /** By default `TOOLFAN_BIN`, the platform's package, or `toolfan` on the `PATH`, in that order. */
  binary?: string;
  /** Further arguments for `toolfan serve`. */
  args?: readonly string[];
}

const LOCAL_OPTIONS: OptionNames<LocalOptions> = {
  binary: true,
  args: true,
  multiplex: true,
  revealErrors: true,
  log: true,
};
const SERVE = ["serve", "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", "--exit-with-stdin"];
const START_TIMEOUT_MS = 30_000;
const STDERR_TAIL_LENGTH = 4096;

/** Empty settings keep those of the environment, which are for another server, away from this one. */
const NO_TLS = { caFile: "", certFile: "", keyFile: "" };

interface Access {
  server: string;
  callerToken: string;
  workerToken: string;
}

/** A client whose `close` also stops its workers and its server. */
export class LocalClient extends Client {
  /** The server's address. Other processes can join it with this and one of the tokens. */
  readonly server: string;
  readonly #access: Access;
  readonly #stop: () => Promise<void>;

  constructor(access: Access, options: ClientOptions, stop: () => Promise<void>) {
    super({ ...options, ...NO_TLS, server: access.server, token: access.callerToken });
    this.server = access.server;
    this.#access = access;
    this.#stop = stop;
  }

  // Getters, so that logging the client does not show the tokens.
  get callerToken(): string {
    return this.#access.callerToken;
  }

  get workerToken(): string {
    return this.#access.workerToken;
  }

  override async close(): Promise<void> {
    await super.close();
    await this.#stop();
  }
}

/**
 * Starts a server on a free loopback port, with the workers on it. Their tools can be called when
 * this resolves. The server ends on `close`, or with this process.
 */
export async function local(
  workers: Worker | readonly Worker[],
  options: LocalOptions = {},
): Promise<LocalClient> {
  checkOptions("local", options, LOCAL_OPTIONS);
  const { binary = findServer(), args = [], multiplex = true, ...reporting } = options;
  const tokens = writeTokens();
  const stopping = new AbortController();
  const runs: Promise<void>[] = [];
  let stopServer: (() => Promise<unknown>) | undefined;
  const stop = async () => {
    stopping.abort();
    await Promise.allSettled(runs);
    await stopServer?.();
  };

  try {
    // Settings that are meant for a real deployment, such as its NATS, must not reach this server.
    const env = Object.entries(process.env).filter(([name]) => !name.startsWith("TOOLFAN_"));
    const child = spawn(binary, [...SERVE, ...tokens.flags, ...args], {
      // Nor must it open the store that a config file names.
      env: { ...Object.fromEntries(env), TOOLFAN_DATA_DIR: ":memory:" },
      // In a session of its own Ctrl-C does not reach it, so it can still answer a cancel.
      detached: process.platform !== "win32",
    });
    const exited = new Promise((resolve) => child.on("close", resolve));
    stopServer = () => {
      child.stdin.destroy();
      return exited;
    };
    const server = await listeningAddress(child, binary);
    // The server keeps the tokens of a file that has gone, so a killed process leaves nothing behind.
    tokens.remove();
    const { callerToken, workerToken } = tokens;
    const connect = { ...NO_TLS, server, token: workerToken, signal: stopping.signal };
    const start = (worker: Worker) =>
      new Promise<void>((onReady, reject) => {
        runs.push(worker.run({ ...connect, onReady }).catch(reject));
      });
    await Promise.all([workers].flat().map(start));
    return new LocalClient({ server, callerToken, workerToken }, { ...reporting, multiplex }, stop);
  } catch (error) {
    tokens.remove();
    await stop();
    throw error;
  }
}

/** Loopback is open to every user of the machine, so even this server wants tokens. */
function writeTokens() {
  const folder = mkdtempSync(join(tmpdir(), "toolfan-"));
  const remove = () => {
    rmSync(folder, { recursive: true, force: true });
  };
  const flags: string[] = [];
  const write = (role: string) => {
    const token = randomBytes(16).toString("hex");
    writeFileSync(join(folder, role), token, { mode: 0o600 });
    flags.push(`--${role}-token-file=${join(folder, role)}`);
    return token;
  };
  return { callerToken: write("caller"), workerToken: write("worker"), flags, remove };
}

function listeningAddress(child: ChildProcessWithoutNullStreams, binary: string): Promise<string> {
  let stderr = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    stderr = (stderr + text).slice(-STDERR_TAIL_LENGTH);
  });
  const timer = after(START_TIMEOUT_MS, () => child.kill("SIGKILL"));
  return new Promise<string>((resolve, reject) => {
    createInterface(child.stdout).on("line", (line) => {
      const address = /^listening on (\S+)$/.exec(line)?.[1];
      if (address) resolve(`http://${address}`);
    });
    child.on("error", (cause) => {
      reject(
        new Error(`cannot run ${binary}: ${HOW_TO_GET_THE_SERVER} (${cause.message})`, { cause }),
      );
    });
    child.on("close", (code, signal) => {
      reject(new Error(`${binary} ended (${code ?? signal}) before it listened: ${stderr.trim()}`));
    });
  }).finally(() => {
    clearTimeout(timer);
  });
}
