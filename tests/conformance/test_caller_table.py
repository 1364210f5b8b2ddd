"""Plays the callers' cases of failures.toml on each language."""

import itertools
import time
import tomllib
import urllib.error
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

import toolfan
from support.fault_proxy import FaultProxy
from support.mock_anthropic import message, tool_use
from support.nats import Nats
from support.ports import closed_port
from support.process import wait_until
from support.programs import (
    IN_DOUBT,
    LANGUAGES,
    NOT_EXECUTED,
    WAYS,
    CallerProgram,
    job_for,
    outcomes,
    texts,
)
from support.relay import Relay
from support.scene import serving
from support.server import Server


@dataclass
class Case:
    end: str
    runs: int
    key: str | None = None
    record: str | None = None
    server: str | None = None
    faults: list[str] | tuple[()] = ()
    then: str | None = None
    ways: list[str] | None = None
    timeout: float | None = None
    code: str | None = None
    words: str = ""
    attempts: int | None = None
    seconds: list[float] | None = None


TABLE = tomllib.loads(Path(__file__).with_name("failures.toml").read_text())
CASES = {name: Case(**fields) for name, fields in TABLE["caller"].items()}
PLAYS = [(name, way) for name, case in CASES.items() for way in case.ways or WAYS]
METHODS = {"plain": "StreamTurn", "multiplex": "MultiplexTurns", "feed": "FeedTurn"}
# The faults after which the caller knows that nothing ran.
HARMLESS = {"goaway", "draining", "full", "other record"}
# A caller learns that its idle connection has gone only by reading it, which shows nowhere.
NOTICE_SECONDS = 0.3


@contextmanager
def server_with_worker(*flags):
    with Server(*flags) as server:
        worker = toolfan.Worker(server.url)

        @worker.write(resources={"lines": "line"})
        def append(path: str, line: str):
            with open(path, "a") as file:
                file.write(line + "\n")
            return "ok"

        with serving(server, worker):
            yield server


def is_ready(server):
    try:
        return server.admin("/readyz") is not None
    except urllib.error.HTTPError:
        return False


class Stage:
    """The servers that all cases share, and a caller behind its own proxy for each lane."""

    def __init__(self, stack, folder):
        self.folder = folder
        self._stack = stack
        self._lanes = {}
        self.nowhere = stack.enter_context(closed_port())
        self.nats = stack.enter_context(Nats(folder / "nats"))
        self.single = stack.enter_context(server_with_worker())
        self.successor = stack.enter_context(server_with_worker())
        self.replica = stack.enter_context(server_with_worker("--nats", self.nats.address))
        wait_until(lambda: is_ready(self.replica), "the replica")

    def lane(self, language, way):
        if (language, way) not in self._lanes:
            proxy = self._stack.enter_context(FaultProxy(self.single.address))
            proxy.successor = self.successor.address
            caller = CallerProgram(language, proxy.env, way == "multiplex", retry_for=1)
            self._lanes[language, way] = proxy, self._stack.enter_context(caller)
        return self._lanes[language, way]

    def drop_lane(self, language, way):
        self._lanes.pop((language, way))[1].kill()


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with ExitStack() as stack:
        yield Stage(stack, tmp_path_factory.mktemp("stage"))


def connect(caller, proxy, server):
    """Gives the caller a new connection, to this server, on which nothing has failed."""
    proxy.faults, proxy.target = iter(()), server.address
    proxy.strike("cut")
    proxy.listen()
    wait_until(lambda: "results" in caller.do(turn=message()), "the caller to connect")


def set_scene(stack, stage, case, caller, proxy):
    if case.record in ("unknown", "late"):
        to_nats = stack.enter_context(Relay(stage.nowhere))
        flags = ["--nats", to_nats.url.replace("http", "nats")]
        server = stack.enter_context(server_with_worker(*flags))
    else:
        server = stage.replica if case.record == "shared" else stage.single
    connect(caller, proxy, server)

    if case.record == "late":
        to_nats.target = stage.nats.address
        wait_until(lambda: is_ready(server), "the server to reach NATS")
        wait_until(lambda: time.monotonic() > proxy.described[-1] + 1.2, "the answer to be stale")
    if case.server:
        targets = {"down behind a proxy": stage.nowhere, "restarted": proxy.successor}
        proxy.target = targets.get(case.server, stage.nowhere)
        proxy.strike({"down": "crash", "restarted": "cut"}.get(case.server, "reset"))
        time.sleep(NOTICE_SECONDS)
    proxy.attempts.clear()
    proxy.described.clear()
    proxy.faults = itertools.chain(case.faults, itertools.repeat(case.then))
    return server


def check_end(case, answer):
    if case.end == "result":
        assert (outcomes(answer), texts(answer)) == (["succeeded"], ["ok"])
        return
    assert "error" in answer, answer
    if case.end == "refused":
        assert answer["messages"] is None, answer
    else:
        expected = {"not executed": NOT_EXECUTED, "in doubt": IN_DOUBT}[case.end]
        assert texts(answer) == [expected], answer
    assert case.code in (None, answer["code"]), answer
    assert case.words in answer["error"]


def check_attempts(case, way, attempts):
    assert case.attempts in (None, len(attempts)), attempts
    if case.then:
        assert len(case.faults) + 1 < len(attempts) < 50, "it must try again, and with pauses"
    assert {attempt.method for attempt in attempts} <= {METHODS[way]}

    sent = [attempt for attempt in attempts if attempt.fault != "goaway"]
    broken = None
    for attempt in sent:
        assert attempt.key
        assert attempt.record_id or case.record == "unknown"
        assert attempt.key_is_new == (not case.key and not broken)
        if broken:
            assert (attempt.key, attempt.record_id) == (broken.key, broken.record_id)
        elif attempt.fault and attempt.fault not in HARMLESS:
            broken = attempt
        if case.timeout:
            left = case.timeout - (attempt.at - sent[0].at)
            assert attempt.timeout == pytest.approx(left, abs=0.7)


@pytest.mark.side_by_side(lane=["language", "way"])
@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(("name", "way"), PLAYS)
def test_caller(stage, name, way, language):
    case, path = CASES[name], stage.folder / uuid.uuid4().hex
    path.touch()
    job = job_for(way, message(tool_use("append", path=str(path), line="ran")))
    if case.key == "own":
        job["key"] = path.name
    if case.timeout:
        job["timeout"] = case.timeout

    proxy, caller = stage.lane(language, way)
    with ExitStack() as stack:
        try:
            server = set_scene(stack, stage, case, caller, proxy)
            began = time.monotonic()
            caller.begin(**job)
            if case.server == "back soon":
                wait_until(lambda: proxy.described or proxy.attempts, "the caller to try")
                proxy.target = server.address
            answer = caller.end()
            seconds = time.monotonic() - began
        except BaseException:
            # A caller that hangs or has died would fail the next cases too.
            stage.drop_lane(language, way)
            raise

    assert path.read_text() == "ran\n" * case.runs, answer
    check_end(case, answer)
    check_attempts(case, way, proxy.attempts)
    if case.seconds:
        assert case.seconds[0] <= seconds <= case.seconds[1]


@pytest.mark.side_by_side(lane=["language", "way"])
@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("way", WAYS)
def test_an_unknown_record_is_asked_for_once_a_second(stage, way, language):
    proxy, caller = stage.lane(language, way)
    with server_with_worker("--nats", stage.nowhere) as server:
        connect(caller, proxy, server)
        proxy.described.clear()

        def has_asked_twice():
            assert "results" in caller.do(**job_for(way, message()))
            time.sleep(0.1)
            return len(proxy.described) >= 2

        wait_until(has_asked_twice, "two more DescribeServer", timeout=6)
    assert proxy.described[1] - proxy.described[0] > 0.7
