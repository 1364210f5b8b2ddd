"""A whole agent: `ANTHROPIC_API_KEY=... python agent.py "your question"`."""

import os
import sys
import time

import anthropic
from anthropic.types import MessageParam

import toolfan

MODEL = os.environ.get("ANTHROPIC_MODEL", "claude-sonnet-5-6")
QUESTION = "Compare the weather in Paris, Oslo and Lima, and save a note on which is warmest."

worker = toolfan.Worker()
notes: dict[str, str] = {}


@worker.read(timeout=5, resources={"weather": "city"})
def get_weather(city: str) -> dict[str, object]:
    """Get the current weather in a city. This example makes it up."""
    toolfan.current_call().progress(f"asking the station in {city}")
    time.sleep(0.5)
    return {"city": city, "celsius": sum(city.encode()) % 30}


@worker.write(resources={"notes": "title"})
def save_note(title: str, text: str) -> str:
    """Save a note for the user."""
    notes[title] = text
    return f"Saved {title}."


def main() -> None:
    if not os.environ.get("ANTHROPIC_API_KEY"):
        sys.exit("Set ANTHROPIC_API_KEY to run this example.")
    claude = anthropic.Anthropic()
    messages: list[MessageParam] = [{"role": "user", "content": " ".join(sys.argv[1:]) or QUESTION}]
    with toolfan.local(worker) as fan:
        tools = fan.tools()
        while True:
            reply = claude.messages.create(
                model=MODEL, max_tokens=4096, tools=tools, messages=messages
            )
            print("".join(block.text for block in reply.content if block.type == "text"))
            turn = fan.execute(reply, timeout=30, on_progress=lambda report: print(report.message))
            messages += [reply.to_param(), *turn.messages]
            if not turn.results:
                break
    print(f"Notes: {notes}")


if __name__ == "__main__":
    main()
