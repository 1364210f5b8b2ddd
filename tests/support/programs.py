"""Starts the programs that tests/conformance/README.md specifies."""

import json
import os
import sys
from pathlib import Path

from .mock_anthropic import result_text, stream_events
from .process import ROOT, Process

_FOLDER = ROOT / "tests/conformance"
_RUST = os.environ.get("TOOLFAN_CONFORMANCE_BIN") or ROOT / "target/debug/examples/conformance"
COMMANDS = {
    "python": [sys.executable, _FOLDER / "python/program.py"],
    "rust": [Path(_RUST).resolve()],
    "typescript": ["node", _FOLDER / "typescript/program.mjs"],
}
LANGUAGES = list(COMMANDS)

# One red pixel.
PNG_BASE64 = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)

# How a caller can send a turn.
WAYS = ["plain", "multiplex", "feed"]
# The texts of a fallback reply.
NOT_EXECUTED = "Not executed: the tool service could not be reached."
IN_DOUBT = (
    "Outcome unknown: the connection to the tool service was lost. "
    "The call may have taken effect, so check before repeating it."
)


def job_for(way, turn):
    """The field of a job that sends this turn in this way."""
    return {"feed": list(stream_events(turn))} if way == "feed" else {"turn": turn}


def texts(answer):
    """The text of each result in the Anthropic reply that ended a job."""
    assert answer["messages"], answer
    [reply] = answer["messages"]
    return [result_text(block) for block in reply["content"]]


def outcomes(answer):
    assert "results" in answer, answer
    return [result["outcome"] for result in answer["results"]]


class WorkerProgram(Process):
    def __init__(self, language, env, name=None):
        self.name = name or language
        super().__init__(*COMMANDS[language], "worker", self.name, env=env)

    def ready(self, client):
        client.tools(wait_for=[f"span_{self.name}"])
        return self

    def saw(self, event, gate):
        """Waits until a `hold` tool has printed this event."""
        self.expect(f"{event} {gate}")

    def count(self, event, gate):
        return self.lines.count(f"{event} {gate}")


class CallerProgram(Process):
    def __init__(self, language, env, multiplex=False, retry_for=None):
        if retry_for is not None:
            env = {**env, "CONFORMANCE_RETRY_FOR": retry_for}
        super().__init__(*COMMANDS[language], "caller", *["multiplex"] * multiplex, env=env)
        self.reports = []

    def begin(self, **job):
        self.reports = []
        self.send(json.dumps(job))

    def report(self, kind):
        """Waits for a line of this kind, and returns its value."""
        while not any(kind in report for report in self.reports):
            self.reports.append(json.loads(self.next_line()))
        return next(report[kind] for report in self.reports if kind in report)

    def end(self):
        """The job's last line. Those before it are in `reports`."""
        while (line := json.loads(self.next_line())).keys() & {"progress", "finished", "asked"}:
            self.reports.append(line)
        return line

    def do(self, **job):
        self.begin(**job)
        return self.end()
