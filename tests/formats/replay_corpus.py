"""Replays recorded turns: `TOOLFAN_CORPUS=FOLDER python -m formats.replay_corpus`, from `tests`.

The folder has a JSON Lines file for each provider. A line holds the response (`turn`), its client
`calls`, whether they are `runnable`, the request's `tools`, and an `accepted_reply` or null.
"""

import json
import os
import sys
from collections import Counter
from pathlib import Path

import toolfan
from formats.providers import validate
from support.server import BINARY

FILES = {
    "openai_chat": "openai-chat.jsonl",
    "openai_responses": "openai-responses.jsonl",
    "gemini": "gemini.jsonl",
    "bedrock_converse": "bedrock.jsonl",
}


def echoing_worker(names):
    worker = toolfan.Worker()
    for name in names:
        worker.read(lambda **arguments: arguments, name=name, input_schema={"type": "object"})
    return worker


def shape(messages):
    """Where each result stands and whose it is, without its content or a user's additions."""
    results = []
    for at, message in enumerate(messages):
        if "tool_call_id" in message or "call_id" in message:
            kind = message.get("role") or message["type"]
            call_id = message.get("tool_call_id") or message["call_id"]
            results.append((kind, call_id, str(message.get("caller"))))
            continue
        for part in message.get("parts") or message["content"]:
            match part:
                case {"functionResponse": result} | {"function_response": result}:
                    # Some clients make up an id where Gemini gave none.
                    results.append((at, message["role"], result["name"]))
                case {"toolResult": result}:
                    results.append((at, message["role"], result["toolUseId"]))
    return sorted(results)


def replay(fan, format, case):
    calls = case["calls"]
    foreign = [call["name"] for call in calls if call.get("kind") in ("builtin", "approval")]
    try:
        answer = fan.execute(case["turn"])
    except toolfan.Refused as refusal:
        assert foreign and foreign[0] in str(refusal), refusal
        return "refused by name"
    assert not foreign
    for call, result in zip(calls, answer.results, strict=True):
        assert (result.tool_use_id, result.tool_name) == (call["id"] or "", call["name"])
        assert result.outcome == ("succeeded" if case["runnable"] else "skipped"), result
        sent = {"input": call["input"]} if call.get("kind") == "custom" else call["input"]
        assert not case["runnable"] or json.loads(result.text) == sent
        assert not call["id"] or call["id"] in answer.messages_json
    validate(format, messages=answer.messages)
    if not case["accepted_reply"]:
        return "answered"
    assert shape(answer.messages) == shape(case["accepted_reply"]) != []
    return "answered in the accepted shape"


def check_exchange(fan, _, case):
    if not case["accepted_reply"]:
        return "without a reply"
    turn = {"role": "assistant", "content": case["turn"]["content"]}
    messages = [{"role": "user", "content": "Go."}, turn, *case["accepted_reply"]]
    report = fan.check_history({"tools": case["tools"], "messages": messages})
    assert (report.findings, report.repaired["messages"]) == ([], messages), report
    return "without findings"


def main():
    folder = Path(os.environ.get("TOOLFAN_CORPUS") or sys.exit("set TOOLFAN_CORPUS to a folder"))
    os.environ["TOOLFAN_BIN"] = str(BINARY)
    cases = [
        (format, json.loads(line))
        for format, file in (FILES | {"anthropic": "anthropic.jsonl"}).items()
        for line in (folder / file).read_bytes().splitlines()
    ]
    names = {call["name"] for format, case in cases if format in FILES for call in case["calls"]}
    tally = Counter()
    with toolfan.local(echoing_worker(names)) as fan:
        for format, case in cases:
            try:
                tally[
                    format, (replay if format in FILES else check_exchange)(fan, format, case)
                ] += 1
            except Exception as error:
                error.add_note(f"in {case['source']}")
                raise
    for (format, verdict), count in sorted(tally.items()):
        print(f"{format}: {count} {verdict}")


if __name__ == "__main__":
    main()
