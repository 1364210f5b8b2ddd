// Feeds the events of a model that pauses after the first, and prints the reply's messages.
// Usage: node slow-feed.mjs SECONDS EVENTS_JSON

import { createRequire } from "node:module";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { URL } from "node:url";

const require = createRequire(new URL("../../../client/typescript/", import.meta.url));
const { Client } = require("toolfan");

const [seconds, [first, ...rest]] = process.argv.slice(2).map((text) => JSON.parse(text));

async function* slowly() {
  yield first;
  await sleep(seconds * 1000);
  yield* rest;
}

const client = new Client();
const { messages } = await client.feed(slowly()).result();
console.log(JSON.stringify({ messages }));
await client.close();
