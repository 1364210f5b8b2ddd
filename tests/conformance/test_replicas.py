"""Each language's caller, in front of replicas that share a record."""

import re

import pytest

import toolfan
from support.mock_anthropic import message, tool_use
from support.process import Process, wait_until
from support.programs import CallerProgram, WorkerProgram
from support.relay import Relay
from support.server import Server


@pytest.fixture(scope="module")
def nats_url(tmp_path_factory):
    store = tmp_path_factory.mktemp("nats")
    with Process("nats-server", "-js", "-a", "127.0.0.1", "-p", "-1", "-sd", store) as nats:
        listening = wait_until(lambda: re.search(r"client connections on (\S+)", nats.stderr))
        yield f"nats://{listening[1]}"


def test_a_turn_without_a_key_moves_to_another_replica(language, multiplex, nats_url, gate):
    with (
        Server("--nats", nats_url) as first,
        Server("--nats", nats_url) as second,
        Relay(first.address) as relay,
        WorkerProgram("python", first.env, f"{language}_{multiplex}") as worker,
        CallerProgram(language, relay.env, multiplex) as caller,
    ):
        for replica in (first, second):
            with toolfan.Client(replica.url) as client:
                worker.ready(client)
        caller.begin(turn=message(tool_use("hold_write", gate=str(gate))))
        worker.saw("started", gate)
        relay.target = second.address
        relay.cut()
        gate.touch()
        assert caller.end()["results"][0]["outcome"] == "succeeded"
        assert worker.count("started", gate) == 1
        for process in (worker, first, second):
            process.terminate()
            assert process.wait() == 0
