"""What a lone server waits for when it is told to stop."""

import json
import sys
import time

import pytest

from store import raw
from store.kit import receipt, send
from support.process import wait_until
from support.scene import turn

# Longer than a server takes to exit when it waits for nothing, and far below `drain_timeout`.
A_WHILE = 2.5


def assert_it_waits(server):
    server.terminate()
    time.sleep(A_WHILE)
    assert server.popen.poll() is None


def test_it_leaves_a_keyed_turn_on_an_sdk_worker_to_the_next_process(lone, meanwhile):
    fan, bank = lone.start()
    running = meanwhile(fan.execute, turn(("hold", {"to": "ann"}), ("pay", {"to": "bob"})))
    bank.await_run("ann")
    lone.server.terminate()
    assert lone.server.wait(timeout=2 * A_WHILE) == 0
    assert "may have taken effect" not in lone.server.stderr
    bank.gate.set()
    lone.serve()
    assert [it.text for it in running.result().results] == [receipt("ann"), receipt("bob")]
    assert bank.runs == ["ann", "bob"]
    assert not bank.calls[0].cancelled
    assert [row.outcome for row in fan.writes()] == ["succeeded"] * 2


def test_it_waits_for_a_turn_without_a_key(lone, meanwhile):
    _, bank = lone.start()
    running = meanwhile(raw.execute, lone.address, turn(("hold", {"to": "ann"})))
    bank.await_run("ann")
    assert_it_waits(lone.server)
    bank.gate.set()
    assert running.result() == (raw.SUCCEEDED, receipt("ann"))
    assert lone.server.wait() == 0
    lone.serve()
    assert [row["outcome"] for row in lone.rows()] == ["succeeded"]


def test_it_waits_for_a_worker_that_knows_nothing_of_recalls(lone, meanwhile):
    lone.serve()
    fan, worker = lone.client(), lone.enter_context(raw.RawWorker(lone.address))
    running = meanwhile(send, fan, "wire", "ann")
    call = worker.next_call()
    assert_it_waits(lone.server)
    worker.answer(call, "wired")
    assert lone.server.wait() == 0
    lone.serve()
    lone.enter_context(raw.RawWorker(lone.address))
    assert running.result().text == send(fan, "wire", "ann").text == "wired"


@pytest.fixture
def backend(tmp_path):
    """A config whose tool `slow` adds to the file `began`, and ends once there is a file `go`."""
    script = (
        "import os, time\nopen('began', 'a').write('x')\n"
        "while not os.path.exists('go'): time.sleep(0.01)\nprint('done', end='')"
    )
    (tmp_path / "slow.py").write_text(script)
    (config := tmp_path / "toolfan.toml").write_text(
        f"[command.slow]\ndescription = 'Wait.'\neffect = 'write'\n"
        f"command = {json.dumps(sys.executable)}\nargs = ['slow.py']"
    )
    yield config
    (tmp_path / "go").touch()


def test_it_waits_for_its_own_backend(lone, backend, tmp_path, meanwhile):
    lone.serve("--config", backend)
    running = meanwhile(lone.client().execute, turn("slow"))
    wait_until((tmp_path / "began").exists, "the command")
    assert_it_waits(lone.server)
    (tmp_path / "go").touch()
    assert lone.server.wait() == 0
    lone.serve("--config", backend)
    assert running.result().results[0].text == "done"
    assert (tmp_path / "began").read_text() == "x"


def test_a_write_that_outlasts_the_drain_is_in_doubt(lone, backend, tmp_path, meanwhile):
    lone.serve("--config", backend, "--drain-timeout", "200ms")
    running = meanwhile(lone.client().execute, turn("slow"))
    wait_until((tmp_path / "began").exists, "the command")
    lone.server.terminate()
    assert lone.server.wait() == 0
    lone.serve("--config", backend)
    assert running.result().results[0].may_have_taken_effect
    assert [row["tool"] for row in lone.rows("--in-doubt")] == ["slow"]
    assert (tmp_path / "began").read_text() == "x"
