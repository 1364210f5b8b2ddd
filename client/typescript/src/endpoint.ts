/** Where the server is, and the credentials for it. */

import { readFileSync } from "node:fs";
import { type ChannelCredentials, credentials, Metadata } from "@grpc/grpc-js";

/** Each setting falls back on the variable named with it. */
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
  readonly isLoopback: boolean;
  readonly #token: Pick<ConnectOptions, "token" | "tokenFile">;
  readonly #tls?: Pick<ConnectOptions, "caFile" | "certFile" | "keyFile">;

  constructor(options: ConnectOptions) {
    const url = parseServer(options.server ?? variable("SERVER") ?? DEFAULT_SERVER);
    const secure = url.protocol === "https:";
    this.address = `${url.hostname}:${url.port || (secure ? 443 : 80)}`;
    this.isLoopback = /^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname);
    this.#token =
      (options.token ?? options.tokenFile) === undefined
        ? { token: variable("TOKEN"), tokenFile: variable("TOKEN_FILE") }
        : { token: options.token, tokenFile: options.tokenFile };

    if (secure) {
      this.#tls = {
        caFile: options.caFile ?? variable("CA_FILE"),
        certFile: options.certFile ?? variable("CERT_FILE"),
        keyFile: options.keyFile ?? variable("KEY_FILE"),
      };
      if (!this.#tls.certFile !== !this.#tls.keyFile) {
        throw new TypeError("a client certificate needs both certFile and keyFile");
      }
    } else if (options.caFile ?? options.certFile ?? options.keyFile) {
      throw new TypeError(`TLS files were given, but ${url.origin} is not an https:// address`);
    }

    // An unreadable file is reported now, not as a connection that never comes up.
    this.credentials();
    this.metadata();
  }

  /** Reads the files again, so that each new connection has the current certificate. */
  credentials(): ChannelCredentials {
    if (!this.#tls) return credentials.createInsecure();
    const read = (path?: string) => (path ? readFileSync(path) : null);
    const { caFile, keyFile, certFile } = this.#tls;
    return credentials.createSsl(read(caFile), read(keyFile), read(certFile));
  }

  metadata(headers: Record<string, string> = {}): Metadata {
    const metadata = new Metadata();
    for (const [name, value] of Object.entries(headers)) metadata.set(name, value);

    const { token, tokenFile } = this.#token;
    const bearer = token ?? (tokenFile && readFileSync(tokenFile, "utf8").trim().split("\n")[0]);
    if (bearer) {
      // grpc-js would reject it too, but with the token in its message.
      if (!/^[!-~]+$/.test(bearer.trim())) {
        throw new TypeError("a token must be printable ASCII without spaces");
      }
      metadata.set("authorization", `Bearer ${bearer.trim()}`);
    }
    return metadata;
  }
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
