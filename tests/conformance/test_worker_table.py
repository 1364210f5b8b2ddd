"""Plays the workers' cases of failures.toml on each language."""

import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

import toolfan
from support.fault_proxy import FaultProxy
from support.mock_anthropic import message, tool_use
from support.process import PATIENCE, wait_until
from support.programs import LANGUAGES, WorkerProgram
from support.server import Server


@dataclass
class Case:
    end: str
    running: str | None = None
    drops: str | None = None
    loss: str | None = None
    faults: list[str] | tuple[()] = ()
    words: str = ""
    prints: list[str] | None = None
    held_slots: list[int] | None = None
    outcome: str | None = None
    attempts: int = 1
    seconds: list[float] | None = None


TABLE = tomllib.loads(Path(__file__).with_name("failures.toml").read_text())
CASES = {name: Case(**fields) for name, fields in TABLE["worker"].items()}
# A case that takes long has a lane of its own.
PLAYS = [
    pytest.param(name, marks=pytest.mark.side_by_side(lane=[] if case.seconds else ["language"]))
    for name, case in CASES.items()
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("gates")


def check_serves(case, proxy, worker, client):
    streams = bool(case.loss) + 1
    wait_until(lambda: len(proxy.held_slots) >= streams or worker.popen.poll(), "a new stream")
    worker.ready(client)
    assert client.execute(message(tool_use("echo", text="hi"))).results[0].text == "hi"
    assert [attempt.fault for attempt in proxy.attempts[streams - 1 :]] == [*case.faults, None]


def begin_call(case, proxy, worker, gate, execute):
    proxy.drops = case.drops
    turn = execute(message(tool_use(f"hold_{case.running}", gate=str(gate))))
    if case.drops != "call":
        worker.saw("started", gate)
    if case.drops == "result":
        gate.touch()
    wait_until(lambda: not proxy.drops, f"the {case.drops} to be dropped")
    return turn


def finish_call(case, proxy, worker, gate):
    if case.running == "read":
        wait_until(lambda: worker.count("started", gate) == 2, "the read to be tried again")
    elif case.outcome:
        wait_until(lambda: proxy.held_slots[-1][-1] == 0, "the write to move to the new stream")
    gate.touch()
    worker.saw("finished", gate)
    wait_until(lambda: proxy.held_slots[-1][-1] == 0, "the slot to be offered again")
    assert case.held_slots in (None, proxy.held_slots[-1])


def check_call(case, worker, gate, turn):
    if case.outcome:
        [result] = turn.result(PATIENCE).results
        assert (result.outcome, result.attempts) == (case.outcome, case.attempts)
        if case.outcome == "succeeded":
            assert result.text == worker.name
        else:
            assert result.may_have_taken_effect
    # A read may start again before its first run has noticed that it was stopped.
    assert sorted(worker.lines) == sorted(f"{event} {gate}" for event in case.prints)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("name", PLAYS)
def test_worker(folder, name, language):
    case, gate = CASES[name], folder / f"{name}-{language}"
    with (
        ThreadPoolExecutor() as pool,
        Server() as server,
        FaultProxy(server.address) as proxy,
        toolfan.Client(server.url) as client,
    ):
        if not case.loss:
            proxy.faults = iter(case.faults)
        with WorkerProgram(language, proxy.env) as worker:
            if case.loss:
                worker.ready(client)
                # The server lists the tools a moment before the worker reads its welcome.
                assert not client.execute(message(tool_use("echo", text="hi"))).results[0].is_error
                if case.running:
                    execute = partial(pool.submit, client.execute)
                    turn = begin_call(case, proxy, worker, gate, execute)
                proxy.faults = iter(case.faults)
                lost_at = time.monotonic()
                if case.loss == "kill":
                    worker.kill()
                else:
                    proxy.strike(case.loss)

            if case.end == "gives up":
                assert worker.wait() == 1
                assert len(proxy.attempts) == 1
            elif case.end == "serves":
                check_serves(case, proxy, worker, client)
                if case.running:
                    finish_call(case, proxy, worker, gate)
            else:
                assert case.end == "is dead"
            if case.running:
                check_call(case, worker, gate, turn)
            if case.seconds:
                until = proxy.attempts[1].at if case.end == "serves" else time.monotonic()
                assert case.seconds[0] <= until - lost_at <= case.seconds[1]
            assert case.words in worker.stderr
