"""`toolfan.local`, and the examples that run on it."""

import re
import signal
import sys
import textwrap
from pathlib import Path

import pytest

import toolfan
from support.process import ROOT, Process, wait_until

HOLDING_SCRIPT = """
    import threading, toolfan
    worker = toolfan.Worker()

    @worker.read
    def hang():
        print("holding", flush=True)
        threading.Event().wait()

    with toolfan.local(worker) as fan:
        fan.execute([{"type": "tool_use", "id": "a", "name": "hang", "input": {}}])
"""


def read_or_empty(path):
    try:
        return path.read_text()
    except OSError:
        return ""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_the_server_ends_with_its_parent(ending, tmp_path):
    # A test runner that was started in the background hands down an ignored SIGINT.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    script += textwrap.dedent(HOLDING_SCRIPT)
    with Process(sys.executable, "-c", script, env={"TMPDIR": tmp_path}) as parent:
        parent.expect("holding")
        [child] = [
            status
            for status in Path("/proc").glob("[0-9]*/status")
            if f"PPid:\t{parent.popen.pid}\n" in read_or_empty(status)
        ]
        parent.popen.send_signal(ending)
        assert parent.wait() == -ending
        wait_until(
            lambda: not re.search(r"State:\t[^Z]", read_or_empty(child)), "the server to exit"
        )


def test_it_is_private_and_ignores_production_settings(monkeypatch):
    monkeypatch.setenv("TOOLFAN_CONFIG", "/no/such/file.toml")
    monkeypatch.setenv("TOOLFAN_TOKEN", "a-production-token-0123456789")
    private = toolfan.local()
    with private as fan, toolfan.Client(private.address) as stranger:
        assert fan.tools() == []
        with pytest.raises(toolfan.Refused, match="UNAUTHENTICATED"):
            stranger.tools()


def test_a_server_that_cannot_start_is_reported():
    with pytest.raises(RuntimeError, match="exited with status 2"), toolfan.local(args=["--no"]):
        pass


@pytest.mark.parametrize("example", ["agent.py", "streaming_agent.py"])
def test_the_example_agents_finish(example, model):
    with Process(sys.executable, ROOT / "client/python/examples" / example, env=model.env) as agent:
        assert agent.wait() == 0
    assert (len(model.requests), model.rejections, agent.stderr) == (2, [], "")
    assert "ok: Saved Paris." in agent.lines
    assert agent.lines[-1] == "Notes: {'Paris': 'Paris'}"


def test_tls_settings_for_production_do_not_reach_it(monkeypatch):
    monkeypatch.setenv("TOOLFAN_CA_FILE", "/no/such/ca.pem")
    worker = toolfan.Worker()
    worker.read(lambda: "pong", name="ping")
    with toolfan.local(worker) as fan:
        assert [tool["name"] for tool in fan.tools()] == ["ping"]
