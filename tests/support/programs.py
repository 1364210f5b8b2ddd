"""Starts the programs that tests/conformance/README.md specifies."""

import json
import os
import sys
from pathlib import Path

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
    def __init__(self, language, env, multiplex=False):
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
