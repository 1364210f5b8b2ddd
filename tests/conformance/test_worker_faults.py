"""Each language's worker, when it or its server goes away."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import toolfan
from support.mock_anthropic import message, tool_use
from support.process import wait_until
from support.programs import LANGUAGES, WorkerProgram
from support.relay import Relay
from support.server import Server


@pytest.fixture
def worker(language, server, client):
    with WorkerProgram(language, server.env, "first") as program:
        yield program.ready(client)


def hold(effect, gate):
    return message(tool_use(f"hold_{effect}", gate=str(gate)))


def test_a_killed_workers_read_moves_and_its_write_does_not(
    language, server, client, worker, gate, background
):
    other_gate = gate.with_name("other")
    reading = background(client.execute, hold("read", gate))
    writing = background(client.execute, hold("write", other_gate))
    worker.saw("started", gate)
    worker.saw("started", other_gate)
    with WorkerProgram(language, server.env, "second") as spare:
        spare.ready(client)
        worker.kill()
        gate.touch()
        [read], [write] = reading.result().results, writing.result().results

        assert (read.text, read.attempts) == ("second", 2)
        assert (write.outcome, write.attempts) == ("worker_lost", 1)
        assert write.may_have_taken_effect
        spare.terminate()
        assert spare.wait() == 0
        assert spare.count("started", other_gate) == 0


def test_sigterm_lets_running_calls_finish(language, server, client, worker, gate, background):
    writing = background(client.execute, hold("write", gate))
    worker.saw("started", gate)
    with WorkerProgram(language, server.env, "second") as spare:
        spare.ready(client)
        worker.terminate()
        own_tool = message(tool_use("span_first"))
        wait_until(
            lambda: client.execute(own_tool, call_timeout=0.3).results[0].attempts == 0,
            "the worker to take no more calls",
        )
        assert worker.popen.poll() is None
        gate.touch()

        assert writing.result().results[0].text == "first"
        assert worker.wait() == 0
        assert worker.count("signalled", gate) == 0


def test_a_worker_that_is_leaving_returns_to_hand_a_result_over(
    language, server, client, gate, background
):
    with Relay(server.address) as relay, WorkerProgram(language, relay.env, "first") as worker:
        worker.ready(client)
        writing = background(client.execute, hold("write", gate))
        worker.saw("started", gate)
        worker.terminate()
        own_tool = message(tool_use("span_first"))
        wait_until(
            lambda: client.execute(own_tool, call_timeout=0.3).results[0].attempts == 0,
            "the worker to take no more calls",
        )
        relay.cut()
        gate.touch()
        assert writing.result().results[0].text == "first"
        assert worker.wait() == 0
        assert worker.count("started", gate) == 1


def test_it_survives_a_killed_server(server, client, worker, gate, background):
    other_gate = gate.with_name("other")
    lost = [
        background(client.execute, turn) for turn in (hold("read", gate), hold("write", other_gate))
    ]
    worker.saw("started", gate)
    worker.saw("started", other_gate)
    server.kill()
    worker.saw("stopped", gate)

    # The first server kept nothing, so this one has another record.
    with Server(listen=server.address):
        assert all(turn.exception().messages for turn in lost)
        worker.ready(client)
        assert client.execute(message(tool_use("echo", text="back"))).results[0].text == "back"
        other_gate.touch()
        worker.saw("finished", other_gate)
        assert worker.count("started", other_gate) == 1


def test_it_serves_a_draining_server_and_the_next_at_once(language, server, gate, background):
    with (
        Server() as successor,
        Relay(server.address) as relay,
        WorkerProgram(language, relay.env) as worker,
        toolfan.Client(server.url) as old,
        toolfan.Client(successor.url) as new,
    ):
        worker.ready(old)
        turn = message(tool_use("hold_write", gate=str(gate)), tool_use("echo", text="after"))
        running = background(old.execute, turn)
        worker.saw("started", gate)
        relay.target = successor.address
        server.terminate()

        worker.ready(new)
        assert new.execute(message(tool_use("echo", text="new"))).results[0].text == "new"
        gate.touch()
        assert [result.text for result in running.result().results] == [language, "after"]
        assert server.wait() == 0


def test_it_waits_for_a_server_that_is_not_up_yet(language, server, client):
    with Relay(server.address) as relay:
        server.kill()
        with WorkerProgram(language, relay.env) as worker:
            wait_until(lambda: relay.connections > 1, "the worker to try again")
            with Server(listen=server.address):
                worker.ready(client)
                assert client.execute(message(tool_use("echo", text="hi"))).results[0].text == "hi"


@pytest.mark.side_by_side
@pytest.mark.parametrize("language", LANGUAGES)
def test_a_tool_may_block_for_longer_than_three_heartbeats(language):
    with (
        ThreadPoolExecutor() as pool,
        tempfile.TemporaryDirectory() as folder,
        Server() as server,
        toolfan.Client(server.url) as client,
        WorkerProgram(language, server.env) as worker,
    ):
        gate = Path(folder, "gate")
        worker.ready(client)
        writing = pool.submit(client.execute, hold("write", gate))
        worker.saw("started", gate)
        blocking = pool.submit(client.execute, message(tool_use("block", seconds=20)))
        worker.saw("started", "block")
        gate.touch()

        for turn in (blocking, writing):
            [result] = turn.result().results
            assert (result.outcome, result.text, result.attempts) == ("succeeded", language, 1)
        worker.saw("finished", gate)
        assert worker.lines == [f"started {gate}", "started block", f"finished {gate}"]
