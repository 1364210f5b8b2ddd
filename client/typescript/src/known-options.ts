/** Refuses options that the package does not know, since a misspelt one would do nothing. */

import type { ConnectOptions } from "./net/endpoint.js";

/** Naming the options in an object lets the compiler check that the list is complete. */
export type OptionNames<Options> = Readonly<Record<keyof Options, true>>;

export const CONNECT_OPTIONS: OptionNames<ConnectOptions> = {
  server: true,
  token: true,
  tokenFile: true,
  caFile: true,
  certFile: true,
  keyFile: true,
};

export function checkOptions(owner: string, options: object, known: object): void {
  for (const name of Object.keys(options)) {
    if (Object.hasOwn(known, name)) continue;
    const choices = Object.keys(known).join(", ");
    throw new TypeError(`${owner} has no option ${name}. Its options are ${choices}`);
  }
}
