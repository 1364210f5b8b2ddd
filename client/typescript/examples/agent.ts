// A whole agent: npm run build && npx tsx examples/agent.ts "Your question"
// It needs ANTHROPIC_API_KEY, and the toolfan binary on the PATH or in TOOLFAN_BIN.

import Anthropic from "@anthropic-ai/sdk";
import { local, Worker } from "toolfan";
import { z } from "zod";

const question = process.argv[2] ?? "Note down whether Oslo or Lima is warmer today.";
const notes = new Map<string, string>();

const worker = new Worker()
  .read({
    name: "get_weather",
    description: "Gives today's weather in a city. The figures are made up.",
    inputSchema: z.object({ city: z.string() }),
    run: ({ city }) => ({ city, celsius: 10 + (city.charCodeAt(0) % 20) }),
  })
  .write({
    name: "save_note",
    description: "Saves a note under a title.",
    inputSchema: z.object({ title: z.string(), text: z.string() }),
    resources: { notes: "title" },
    run({ title, text }) {
      notes.set(title, text);
      return `Saved ${title}.`;
    },
  });

const claude = new Anthropic();
const model = process.env.ANTHROPIC_MODEL ?? "claude-opus-5-6";
await using fan = await local(worker);
const tools = await fan.tools();
const messages: Anthropic.MessageParam[] = [{ role: "user", content: question }];

for (;;) {
  const reply = await claude.messages.create({ model, max_tokens: 4096, tools, messages });
  for (const block of reply.content) if (block.type === "text") console.log(block.text);
  const turn = await fan.execute(reply, { timeoutMs: 30_000 });
  messages.push({ role: "assistant", content: reply.content }, ...turn.messages);
  if (turn.results.length === 0) break;
}
console.log("Notes:", Object.fromEntries(notes));
