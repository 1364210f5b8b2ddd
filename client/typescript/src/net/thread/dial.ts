/** Opens the socket of a connection, and says why a handshake failed. */

import { lookup } from "node:dns";
import * as net from "node:net";
import * as tls from "node:tls";
import type { Target } from "./messages.js";

/** Node gives each address but the last 250 ms, which is too little across an ocean. */
const ADDRESS_TIMEOUT_MS = 1000;

export function dial({ host, port, tls: files }: Target): net.Socket {
  const options = {
    host,
    port,
    lookup: lookUpShuffled,
    autoSelectFamily: true,
    autoSelectFamilyAttemptTimeout: ADDRESS_TIMEOUT_MS,
  };
  if (!files) return net.connect(options);
  const servername = net.isIP(host) ? undefined : host;
  return tls.connect({ ...options, ...files, servername, ALPNProtocols: ["h2"] });
}

/** Spreads connections over the addresses of a headless service. */
const lookUpShuffled: net.LookupFunction = (host, options, done) => {
  lookup(host, { ...options, all: true }, (error, found) => {
    const ranked = error ? [] : found.map((address) => ({ address, rank: Math.random() }));
    const shuffled = ranked.sort((a, b) => a.rank - b.rank).map(({ address }) => address);
    done(error, shuffled);
  });
};

/** The socket connected, but the server's first HTTP/2 frame never came. */
export function explainHandshake(target: Target, socket: net.Socket, error?: Error): string {
  const detail = error ? describe(error) : "the connection was closed";
  if (!target.tls) {
    return `no HTTP/2 came back (${detail}). If the server uses TLS, its address must begin with https://`;
  }
  const { authorized, authorizationError, alpnProtocol } = socket as Partial<tls.TLSSocket>;
  if (authorizationError && !authorized) {
    return `the server's certificate is not trusted (${detail}). Check the address and caFile`;
  }
  if (/wrong version number|packet length too long|before secure TLS/.test(detail)) {
    return `no TLS came back (${detail}). If the server has no TLS, use http:// in place of https://`;
  }
  // Before TLS 1.3, a missing certificate is only a "handshake failure".
  if (/alert (certificate|bad cert|unsupported cert|unknown ca|decrypt|handshake)/.test(detail)) {
    return target.tls.cert
      ? `the server did not accept the client's certificate (${detail})`
      : `the server wants a client certificate (${detail}). Set certFile and keyFile`;
  }
  if (authorized && alpnProtocol === false) return `the server does not offer HTTP/2 (${detail})`;
  return `the TLS handshake failed (${detail})`;
}

export function describe(error: Error): string {
  if (error instanceof AggregateError) {
    return (error.errors as Error[]).map(describe).sort().join("; ");
  }
  // OpenSSL's whole message has a thread's id, and so differs each time.
  const { library, reason } = error as { library?: string; reason?: string };
  if (library && reason) return reason;
  return /:SSL routines:[^:]*:([^:]+)/.exec(error.message)?.[1] ?? error.message;
}
