/** Finds the server that `local` starts. */

import { createRequire } from "node:module";
import { variable } from "./net/endpoint.js";

/** `client/package` builds it. */
const PLATFORM_PACKAGE = `toolfan-${process.platform}-${process.arch}`;

export const HOW_TO_GET_THE_SERVER =
  `put the toolfan binary on the PATH or its path in TOOLFAN_BIN, or install the ` +
  `${PLATFORM_PACKAGE} tarball that client/package builds`;

export function findServer(): string {
  return variable("BIN") ?? installedServer() ?? "toolfan";
}

function installedServer(): string | undefined {
  const file = process.platform === "win32" ? "toolfan.exe" : "toolfan";
  // In a CommonJS bundle this module has no URL, and the program's own file stands in.
  for (const from of [import.meta.url, process.argv[1]]) {
    try {
      if (from) return createRequire(from).resolve(`${PLATFORM_PACKAGE}/${file}`);
    } catch {
      // The package is optional.
    }
  }
  return undefined;
}
