"""The agent of agent.py on asyncio, with reads that start while the model is still writing."""

import asyncio
import sys

import anthropic
from agent import MODEL, QUESTION, notes, worker
from anthropic.types import MessageParam

import toolfan


async def main() -> None:
    messages: list[MessageParam] = [{"role": "user", "content": " ".join(sys.argv[1:]) or QUESTION}]
    async with anthropic.AsyncAnthropic() as claude, toolfan.local(worker) as fan:
        tools = await fan.tools()
        while messages[-1]["role"] == "user":
            async with (
                claude.messages.stream(
                    model=MODEL, max_tokens=4096, tools=tools, messages=messages
                ) as stream,
                fan.feed(stream, timeout=300) as feed,
            ):
                async for event in feed:
                    if event.type == "text":
                        print(event.text, end="", flush=True)
                reply, turn = await stream.get_final_message(), await feed.result()
            messages += [reply.to_param(), *turn.messages]
            print()
    print(f"Notes: {notes}")


if __name__ == "__main__":
    asyncio.run(main())
