"""Each language's caller and worker, when a lone server restarts on its store."""

import json
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc
import pytest

import toolfan
from support.mock_anthropic import message, tool_use
from support.ports import closed_port
from support.process import PATIENCE, wait_until
from support.programs import LANGUAGES, WAYS, CallerProgram, WorkerProgram, job_for, texts
from support.scene import sample
from support.server import BINARY, Server
from support.wire import encode

each_language = pytest.mark.parametrize("language", LANGUAGES)


class Site:
    """A server that keeps its address and its store, and a worker of this language."""

    def __init__(self, stack, language):
        self.enter = stack.enter_context
        self.folder = Path(self.enter(tempfile.TemporaryDirectory()))
        self._address = self.enter(closed_port())
        self.start_server()
        self.worker = self.enter(WorkerProgram(language, self.server.env))
        self.await_worker()

    def start_server(self):
        self.server = self.enter(Server("--data-dir", self.folder / "data", listen=self._address))

    def stop_server(self, number):
        self.server.popen.send_signal(number)
        assert self.server.wait() == (0 if number == signal.SIGTERM else -number)

    def await_worker(self):
        with toolfan.Client(self.server.url) as client:
            self.worker.ready(client)

    def await_count(self, metric, count):
        wait_until(lambda: sample(self.server, metric) == count, f"{metric} to be {count}")

    def ledger(self):
        command = [BINARY, "writes", "--json", "--server", self.server.url]
        lines = subprocess.check_output(command, timeout=PATIENCE).splitlines()
        return [json.loads(line) for line in lines]


@contextmanager
def site_of(language):
    with ExitStack() as stack:
        yield Site(stack, language)


def hold(gate):
    return message(tool_use("hold_write", gate=str(gate)))


def states(rows):
    return [(row["outcome"], row["in_doubt"]) for row in rows]


@pytest.mark.side_by_side(lane=["language"])
@each_language
@pytest.mark.parametrize("signals", ["KILL-TERM-KILL", "TERM-KILL-TERM"])
def test_a_write_lasts_through_three_restarts(language, signals):
    with site_of(language) as site:
        gates = {way: site.folder / way for way in WAYS}
        callers = {
            way: site.enter(CallerProgram(language, site.server.env, way == "multiplex"))
            for way in WAYS
        }
        for way, gate in gates.items():
            callers[way].begin(**job_for(way, hold(gate)))
            site.worker.saw("started", gate)

        for name in signals.split("-"):
            site.stop_server(signal.Signals[f"SIG{name}"])
            site.start_server()
            site.await_worker()
            site.await_count("toolfan_turns_running", len(WAYS))
            site.await_count("toolfan_calls_running", len(WAYS))

        for way, gate in gates.items():
            gate.touch()
            answer = callers[way].end()
            assert texts(answer) == [language], way
            [result] = answer["results"]
            assert (result["outcome"], result["may_have_taken_effect"]) == ("succeeded", False)
            site.worker.saw("finished", gate)
        events = [f"{event} {gate}" for event in ("started", "finished") for gate in gates.values()]
        assert site.worker.lines == events
        assert states(site.ledger()) == [("succeeded", False)] * len(WAYS)


@pytest.mark.side_by_side
@each_language
@pytest.mark.parametrize("ends", ["while it is down", "after it is back", "as its worker leaves"])
def test_the_result_of_an_unkeyed_write_settles_the_ledger_after_a_kill(language, ends):
    with site_of(language) as site:
        gate = site.folder / "gate"
        # An SDK would give the turn a key, and send it again.
        channel = grpc.insecure_channel(site.server.address, [("grpc.enable_http_proxy", 0)])
        execute = site.enter(channel).unary_unary("/toolfan.v1.ExecutorService/ExecuteTurn")
        turn = execute.future(encode({1: json.dumps(hold(gate))}))
        site.worker.saw("started", gate)
        site.stop_server(signal.SIGKILL)
        assert turn.exception(PATIENCE).code() == grpc.StatusCode.UNAVAILABLE

        if ends == "while it is down":
            gate.touch()
            site.worker.saw("finished", gate)
        site.start_server()
        site.await_worker()
        if ends != "while it is down":
            wait_until(lambda: states(site.ledger()) == [("running", False)], "its worker's word")
        if ends == "as its worker leaves":
            site.worker.terminate()
            site.await_count("toolfan_worker_slots", 0)
        gate.touch()

        wait_until(lambda: site.ledger()[0]["settled_late"], "the write to be settled")
        [row] = site.ledger()
        assert (row["outcome"], row["settled_late"]) == ("succeeded", True)
        assert (row["tool"], row["input"]) == ("hold_write", {"gate": str(gate)})
        if ends != "as its worker leaves":
            site.worker.terminate()
        assert site.worker.wait() == 0
        assert site.worker.lines == [f"started {gate}", f"finished {gate}"]


@pytest.mark.side_by_side
@each_language
def test_a_worker_that_is_stopped_with_its_server_stays_for_the_recall(language):
    with site_of(language) as site:
        gate = site.folder / "gate"
        turn = hold(gate)
        impatient = site.enter(toolfan.Client(site.server.url, retry_for=0))
        pool = site.enter(ThreadPoolExecutor(1))
        first = pool.submit(impatient.execute, turn, idempotency_key="k")
        site.worker.saw("started", gate)
        site.stop_server(signal.SIGTERM)
        assert isinstance(first.exception(PATIENCE), toolfan.ConnectionLost)
        site.worker.terminate()
        site.start_server()
        wait_until(lambda: states(site.ledger()) == [("running", False)], "its worker's word")

        client = site.enter(toolfan.Client(site.server.url))
        repeat = pool.submit(client.execute, turn, idempotency_key="k")
        site.await_count("toolfan_worker_slots_taken", 1)
        gate.touch()
        assert repeat.result(PATIENCE).results[0].text == language
        assert site.worker.wait() == 0
