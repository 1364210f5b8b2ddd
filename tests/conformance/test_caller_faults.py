"""Each language's caller, when its connection or its server goes away."""

import pytest

import toolfan
from support.anthropic_rules import check_request
from support.mock_anthropic import message, result_text, tool_use
from support.process import wait_until
from support.programs import CallerProgram, WorkerProgram, texts
from support.relay import Relay
from support.server import Server


@pytest.fixture
def relay(server):
    with Relay(server.address) as running:
        yield running


@pytest.fixture
def worker(server, client):
    with WorkerProgram("python", server.env) as program:
        yield program


@pytest.fixture
def caller(language, multiplex, relay, worker, client):
    with CallerProgram(language, relay.env, multiplex) as program:
        worker.ready(client)
        yield program


@pytest.fixture
def turn(gate):
    return message(tool_use("echo", text="seen"), tool_use("hold_write", gate=str(gate)))


def assert_outcome_unknown(turn, answer):
    assert answer.get("code") == "UNAVAILABLE", answer
    check_request({"messages": [{"role": "user", "content": "Go."}, turn, *answer["messages"]]})
    seen, unknown = answer["messages"][0]["content"]
    assert (result_text(seen), bool(seen.get("is_error"))) == ("seen", False)
    assert unknown["is_error"]
    assert "unknown" in result_text(unknown)


def test_a_broken_turn_is_sent_again_and_its_write_is_not_disturbed(caller, relay, worker, gate):
    for own_gate, key in ((gate, {}), (gate.with_name("other"), {"key": "k"})):
        caller.begin(turn=message(tool_use("hold_write", gate=str(own_gate))), **key)
        worker.saw("started", own_gate)
        connections = relay.connections
        relay.cut()
        wait_until(lambda before=connections: relay.connections > before, "a new connection")
        own_gate.touch()
        assert texts(caller.end()) == ["python"]
        assert (worker.count("started", own_gate), worker.count("signalled", own_gate)) == (1, 0)


def test_a_key_is_not_trusted_to_a_server_that_forgot_it(
    caller, server, client, worker, turn, gate
):
    caller.begin(turn=turn, watch=True, key="k")
    caller.report("progress")
    server.kill()
    with Server(listen=server.address):
        assert_outcome_unknown(turn, caller.end())
        worker.ready(client)
        fresh = caller.do(turn=message(tool_use("big_write", size=1)), key="fresh")
        assert fresh["results"][0]["outcome"] == "succeeded"
        assert worker.count("started", gate) == 1


def test_a_draining_servers_refusal_is_sent_to_the_next(
    caller, relay, server, client, worker, turn, gate, background
):
    caller.do(turn=message(tool_use("echo", text="connect")))
    # A running turn keeps the old server draining.
    running = background(client.execute, turn)
    worker.saw("started", gate)
    with Server() as successor, WorkerProgram("python", successor.env, "next") as next_worker:
        with toolfan.Client(successor.url) as next_client:
            next_worker.ready(next_client)
        relay.target = successor.address
        server.terminate()

        def served_by_successor():
            answer = caller.do(turn=message(tool_use("span_next")))
            return answer["results"][0]["outcome"] == "succeeded"

        wait_until(served_by_successor, "the caller to move")
        gate.touch()
        assert not any(result.is_error for result in running.result().results)
