"""What the tests of backends share."""

import json
import subprocess
import sys
from pathlib import Path

from support.mock_anthropic import message, tool_use
from support.process import PATIENCE, Process, wait_until
from support.server import BINARY

HERE = Path(__file__).parent
CURRENT = "2026-07-28"


def tool(name, read=False, **fields):
    hints = {"annotations": {"readOnlyHint": True}} if read else {}
    return {"name": name, "inputSchema": {"type": "object"}, **hints, **fields}


class Mock:
    """A mock_mcp.py and what it has heard. By default it has one read and one write."""

    def __init__(self, log, **quirks):
        self.log = log
        self.quirks = {"log": str(log), "tools": [tool("look", read=True), tool("act")], **quirks}
        self.command = self._command()
        self.table = {"command": self.command[0], "args": self.command[1:]}
        self.process = None

    def _command(self):
        return [sys.executable, "-S", str(HERE / "mock_mcp.py"), json.dumps(self.quirks)]

    def listen(self):
        """Starts it as an HTTP server, on the port that it had before."""
        self.process = Process(*self._command())
        self.quirks["port"] = int(self.process.expect("port "))
        self.table = {"url": f"http://127.0.0.1:{self.quirks['port']}/mcp"}

    def heard(self, method):
        lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        return [entry for entry in map(json.loads, lines) if entry.get("method") == method]

    def await_heard(self, method, count=1):
        wait_until(lambda: len(self.heard(method)) >= count, f"{count} of {method}")
        return self.heard(method)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value)


def write_config(folder, **tables):
    path = folder / "toolfan.toml"
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in tables.items()))
    return path


def turn(*calls):
    """Each call is a name and an input."""
    return message(*({**tool_use(name), "input": arguments} for name, arguments in calls))


def call(fan, name, arguments=None, **options):
    (result,) = fan.execute(turn((name, arguments or {})), **options).results
    return result


def answer(result):
    """What a mock said of itself and of the request."""
    assert result.outcome == "succeeded", result.text
    return json.loads(result.text)


def names(fan):
    return {listed["name"] for listed in fan.tools()}


def toolfan(*arguments, **options):
    command = [BINARY, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE * 2, **options)


def is_running(pid):
    """A zombie has ended, though nobody may be there to reap it."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def await_gone(*pids):
    assert pids
    wait_until(lambda: not any(map(is_running, pids)), f"the end of {pids}")
