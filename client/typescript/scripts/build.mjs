// Builds `dist`: ES modules, and one set of types that CommonJS can import as well.

import { spawnSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import process from "node:process";
import { buildSync } from "esbuild";

// As a string, the thread's program needs no file at run time, and no bundler rewrites it.
const { outputFiles } = buildSync({
  entryPoints: ["src/net/thread/main.ts"],
  bundle: true,
  platform: "node",
  target: "node20",
  write: false,
});
writeFileSync(
  "src/net/thread-source.ts",
  `// Generated from thread/main.ts by scripts/build.mjs.
export const THREAD_SOURCE: string = ${JSON.stringify(outputFiles[0].text)};
`,
);

rmSync("dist", { recursive: true, force: true });
const tsc = createRequire(import.meta.url).resolve("typescript/bin/tsc");
const { status } = spawnSync(process.execPath, [tsc, "-p", "tsconfig.build.json"], {
  stdio: "inherit",
});
if (status !== 0) process.exit(1);

// Under `module: node16`, CommonJS may not import the types of an ES module. The reverse is allowed.
writeFileSync("dist/types/package.json", '{ "type": "commonjs" }\n');
writeFileSync("dist/index.d.ts", 'export * from "./types/index.js";\n');
