/** Where the server is, and the credentials for it. */

import { readFileSync } from "node:fs";
import { createSecureContext } from "node:tls";
import type { Target } from "./thread/messages.js";

/** A setting that is left out falls back on the variable named with it. An empty one does not. */
export interface ConnectOptions {
  /** `http://host:port`, `https://host:port` or `host:port`. `TOOLFAN_SERVER`. */
  server?: string;
  /** `TOOLFAN_TOKEN`. */
  token?: string;
  /** Read afresh for each RPC, so the token can be rotated. `TOOLFAN_TOKEN_FILE`. */
  tokenFile?: string;
  /** Trusted in place of the system's authorities. `TOOLFAN_CA_FILE`. */
  caFile?: string;
  /** The client's certificate, for mutual TLS. `TOOLFAN_CERT_FILE`. */
  certFile?: string;
  /** Its key. `TOOLFAN_KEY_FILE`. */
  keyFile?: string;
}

const DEFAULT_SERVER = "http://127.0.0.1:50051";

export class Endpoint {
  /** `host:port`. */
  readonly address: string;
  /** The same, without a port that is the default. */
  readonly authority: string;
  readonly #target: Target;
  readonly #tlsFiles?: Pick<ConnectOptions, "caFile" | "certFile" | "keyFile">;
  readonly #tokenFile?: string;
  #credentials: Record<string, string> = {};

  constructor(options: ConnectOptions) {
    const url = parseServer(options.server ?? variable("SERVER") ?? DEFAULT_SERVER);
    const secure = url.protocol === "https:";
    const port = Number(url.port || (secure ? 443 : 80));
    this.address = `${url.hostname}:${port}`;
    this.authority = url.host;
    this.#target = { origin: url.origin, host: url.hostname.replace(/^\[|\]$/g, ""), port };

    const {
      caFile = variable("CA_FILE"),
      certFile = variable("CERT_FILE"),
      keyFile = variable("KEY_FILE"),
    } = options;
    if (!secure && [caFile, certFile, keyFile].some(Boolean)) {
      // Whoever set them expects TLS, and the token would go in the clear.
      throw new TypeError(`TLS files are set, but ${url.origin} is not an https:// address`);
    }
    if (!certFile !== !keyFile) {
      throw new TypeError("a client certificate needs both certFile and keyFile");
    }
    if (secure) this.#tlsFiles = { caFile, certFile, keyFile };

    const { token, tokenFile } =
      (options.token ?? options.tokenFile) === undefined
        ? { token: variable("TOKEN"), tokenFile: variable("TOKEN_FILE") }
        : options;
    if (token) this.#credentials = bearer(token);
    else if (token === undefined && tokenFile) {
      this.#tokenFile = tokenFile;
      this.#credentials = bearer(readToken(tokenFile));
    }

    // A file that cannot be used is reported now, not as a connection that never comes up.
    if (secure) createSecureContext(this.target().tls);
  }

  /** Reads the files again, so that each new connection has the current certificate. */
  target(): Target {
    if (!this.#tlsFiles) return this.#target;
    const read = (path?: string) => (path ? readPem(path) : undefined);
    const { caFile, certFile, keyFile } = this.#tlsFiles;
    return { ...this.#target, tls: { ca: read(caFile), cert: read(certFile), key: read(keyFile) } };
  }

  /** The headers that say who is asking. */
  credentials(): Record<string, string> {
    try {
      if (this.#tokenFile) this.#credentials = bearer(readToken(this.#tokenFile));
    } catch {
      // A file in the middle of being replaced leaves the token as it was.
    }
    return this.#credentials;
  }
}

/** Node takes empty text for no setting, and would trust its own authorities in place of `caFile`. */
function readPem(path: string): string {
  const text = readFileSync(path, "utf8");
  if (!text.includes("-----BEGIN ")) throw new TypeError(`${path} is not a PEM file`);
  return text;
}

/** The first line that is neither blank nor a comment. `trim` also takes a byte order mark. */
function readToken(path: string): string {
  const lines = readFileSync(path, "utf8").split("\n");
  const token = lines.map((line) => line.trim()).find((line) => line && !line.startsWith("#"));
  if (!token) throw new TypeError(`${path} holds no token`);
  return token;
}

function bearer(token: string): Record<string, string> {
  if (!/^[!-~]+$/.test(token.trim())) {
    throw new TypeError("a token must be printable ASCII without spaces");
  }
  return { authorization: `Bearer ${token.trim()}` };
}

/** An empty variable counts as unset. */
export function variable(name: string): string | undefined {
  const value = process.env[`TOOLFAN_${name}`];
  return value === "" ? undefined : value;
}

function parseServer(server: string): URL {
  const text = server.includes("://") ? server : `http://${server}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol) || url.href !== `${url.origin}/`) {
    throw new TypeError("the server must be http://host:port, https://host:port or host:port");
  }
  return url;
}
