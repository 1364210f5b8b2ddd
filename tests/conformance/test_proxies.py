"""Each language as caller and as worker, behind real nginx and HAProxy at their default limits."""

import asyncio
import json
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import toolfan
from support.mock_anthropic import message, stream_events, tool_use
from support.ports import closed_port
from support.process import Process, wait_until
from support.programs import (
    LANGUAGES,
    WAYS,
    CallerProgram,
    WorkerProgram,
    job_for,
    outcomes,
    texts,
)
from support.proxies import PROXIES, real_proxy
from support.scene import serving
from support.server import Server

each_language = pytest.mark.parametrize("language", LANGUAGES)
each_proxy = pytest.mark.parametrize("proxy", PROXIES)
whole_turns = pytest.mark.parametrize("way", ["plain", "multiplex"])

# Longer than nginx's 60 s and HAProxy's 50 s.
SLOW_SECONDS = 75
# A caller learns that its idle stream has ended only by reading it, which shows nowhere.
NOTICE_SECONDS = 0.3
NO_BODY_LIMIT = "client_max_body_size 0;"


class Site:
    """A server, a proxy in front of it, and a worker of this language that connects through it."""

    def __init__(self, stack, language, proxy, nginx_settings):
        self._stack = stack
        self._language = language
        self._address = stack.enter_context(closed_port())
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.start_server()
        self.env = stack.enter_context(real_proxy(proxy, self._address, nginx_settings))
        self.worker = stack.enter_context(WorkerProgram(language, self.env))
        with toolfan.Client(self.server.url) as client:
            self.worker.ready(client)

    def start_server(self):
        flags = ["--call-timeout", "5m", "--data-dir", self.folder / "data"]
        self.server = self._stack.enter_context(Server(*flags, listen=self._address))

    def stop_server(self, number):
        self.server.popen.send_signal(number)
        assert self.server.wait() == (0 if number == signal.SIGTERM else -number)

    def caller(self, way):
        program = CallerProgram(self._language, self.env, way == "multiplex", retry_for=20)
        return self._stack.enter_context(program)

    def append(self, line):
        return message(tool_use("append", path=str(self.folder / "lines"), line=line))

    def appends(self, count):
        return {"path": str(self.folder / "lines"), "count": count, "at_once": 30}

    def take_lines(self):
        lines = self.lines()
        (self.folder / "lines").unlink(missing_ok=True)
        return lines

    def lines(self):
        path = self.folder / "lines"
        return path.read_text().splitlines() if path.exists() else []


@contextmanager
def site_of(language, proxy, nginx_settings=""):
    with ExitStack() as stack:
        yield Site(stack, language, proxy, nginx_settings)


def assert_each_ran_once(site, answer, count):
    assert answer == {"outcomes": {"succeeded": count}}
    assert sorted(map(int, site.take_lines())) == list(range(count))


@each_proxy
@whole_turns
@each_language
def test_3000_writes_all_run_once(language, proxy, way):
    with site_of(language, proxy) as site:
        caller = site.caller(way)
        caller.patience = 90
        assert_each_ran_once(site, caller.do(appends=site.appends(3000)), 3000)


@each_proxy
@each_language
def test_more_turns_than_a_connection_has_streams_all_run_at_once(language, proxy, server):
    count = 300
    worker, all_running = toolfan.Worker(server.url, slots=count), asyncio.Barrier(count)

    @worker.write(timeout=20)
    async def append(path: str, line: str):
        async with asyncio.timeout(20):
            await all_running.wait()

    with (
        serving(server, worker),
        real_proxy(proxy, server.address) as env,
        CallerProgram(language, env) as caller,
    ):
        answer = caller.do(appends={"path": "unused", "count": count, "at_once": count})
    assert answer == {"outcomes": {"succeeded": count}}


@pytest.mark.side_by_side(lane=["language"])
@each_proxy
@whole_turns
@each_language
def test_a_restart_is_handled_as_without_the_proxy(language, proxy, way):
    with site_of(language, proxy) as site:
        caller = site.caller(way)
        assert texts(caller.do(turn=site.append("first"))) == ["ok"]

        for number in (signal.SIGTERM, signal.SIGKILL):
            site.stop_server(number)
            time.sleep(NOTICE_SECONDS)
            caller.begin(turn=site.append(number.name))
            # The turn must meet the proxy's answer for a server that is down.
            time.sleep(NOTICE_SECONDS)
            site.start_server()
            assert texts(caller.end()) == ["ok"], number.name
        assert site.take_lines() == ["first", "SIGTERM", "SIGKILL"]

        def restart_under_load():
            caller.begin(appends=site.appends(600))
            wait_until(lambda: len(site.lines()) >= 60, "the load to begin")
            site.stop_server(signal.SIGTERM)
            was_under_load = len(site.lines()) < 600
            site.start_server()
            assert_each_ran_once(site, caller.end(), 600)
            return was_under_load

        wait_until(restart_under_load, "a restart that comes before the load has ended")

        gate = site.folder / "gate"
        caller.begin(turn=message(tool_use("hold_write", gate=str(gate))))
        site.worker.saw("started", gate)
        site.stop_server(signal.SIGKILL)
        site.start_server()
        gate.touch()
        assert texts(caller.end()) == [language]
        assert texts(caller.do(turn=site.append("last"))) == ["ok"]
        site.worker.saw("finished", gate)
        assert site.worker.lines == [f"started {gate}", f"finished {gate}"]


def big_turn(size):
    # The bulk stands beside the call, so that no result fills the worker's stream.
    return message({"type": "text", "text": "x" * size}, tool_use("describe"))


@each_language
def test_nginx_limits_a_turn_but_not_the_sum_of_turns(language):
    with site_of(language, "nginx") as site:
        for way in ("plain", "multiplex"):
            caller = site.caller(way)
            answer = caller.do(turn=big_turn(1_200_000))
            assert "client_max_body_size" in answer.get("error", ""), way
            assert answer["messages"] is None, way
            for _ in range(60):
                assert outcomes(caller.do(turn=big_turn(40_000))) == ["succeeded"], way


@each_language
def test_a_worker_that_nginx_cuts_names_the_limit_and_returns(language):
    with site_of(language, "nginx") as site, toolfan.Client(site.server.url) as client:
        big_result = message(tool_use("big_read", size=200_000))
        for _ in range(7):
            assert not client.execute(big_result).results[0].is_error
        wait_until(lambda: "client_max_body_size" in site.worker.stderr, "the hint", timeout=5)


@each_language
def test_no_write_is_lost_or_repeated_when_nginx_cuts_its_worker(language):
    with (
        ThreadPoolExecutor(120) as pool,
        site_of(language, "nginx") as site,
        toolfan.Client(site.server.url) as client,
    ):
        events = []

        def begin(turn):
            return pool.submit(client.execute, turn, on_event=events.append, timeout=30)

        def seen(kind):
            return sum(isinstance(event, kind) for event in events)

        # The calls pile up before the stopped worker, which then answers them all at once.
        site.worker.popen.send_signal(signal.SIGSTOP)
        big = [begin(message(tool_use("big_write", size=50_000))) for _ in range(60)]
        wait_until(lambda: seen(toolfan.Started) == 60, "the calls to be sent")
        # These meet the same cuts, and leave a trace of each run.
        small = [begin(site.append(str(number))) for number in range(60)]
        wait_until(lambda: seen(toolfan.Accepted) == 120, "the turns to be accepted")
        site.worker.popen.send_signal(signal.SIGCONT)

        results = [turn.result().results[0] for turn in big + small]
        assert {(result.outcome, result.attempts) for result in results} == {("succeeded", 1)}
        assert [len(result.text) for result in results[:60]] == [50_000] * 60
        assert sorted(map(int, site.lines())) == list(range(60))
        assert "client_max_body_size" in site.worker.stderr


@each_language
def test_results_that_pass_nginx_one_to_a_stream_all_arrive(language):
    with site_of(language, "nginx") as site, toolfan.Client(site.server.url) as client:
        turn = message(*(tool_use("big_write", size=800_000) for _ in range(6)))
        results = client.execute(turn, policy="parallel", max_text_bytes=8 << 20).results
    assert [len(result.text) for result in results] == [800_000] * 6


@each_language
@pytest.mark.parametrize(("limit", "size"), [("1m", 2_000_000), ("256k", 400_000)])
def test_a_write_whose_result_cannot_pass_nginx_says_that_it_ran(language, limit, size):
    with (
        site_of(language, "nginx", f"client_max_body_size {limit};") as site,
        toolfan.Client(site.server.url) as client,
    ):
        turn = message(tool_use("big_write", size=size))
        [result] = client.execute(turn, timeout=10).results
        assert (result.outcome, result.attempts) == ("succeeded", 1)
        assert "ran to its end" in result.text
        assert "do not repeat it" in result.text
        assert client.execute(site.append("after")).results[0].text == "ok"


@each_proxy
@each_language
def test_with_the_manuals_setting_no_size_is_limited(language, proxy):
    with site_of(language, proxy, NO_BODY_LIMIT) as site:
        caller = site.caller("plain")
        assert outcomes(caller.do(turn=big_turn(1_200_000))) == ["succeeded"]
        for _ in range(7):
            big_result = message(tool_use("big_write", size=200_000))
            assert outcomes(caller.do(turn=big_result)) == ["succeeded"]


@pytest.mark.side_by_side
@each_proxy
@each_language
def test_a_write_outlasts_the_idle_limit(language, proxy):
    with site_of(language, proxy) as site:
        callers = {way: site.caller(way) for way in WAYS}
        for way, caller in callers.items():
            turn = message(tool_use("hold_write", gate=str(site.folder / way)))
            caller.begin(**job_for(way, turn))
        for way in WAYS:
            site.worker.saw("started", site.folder / way)
        time.sleep(SLOW_SECONDS)
        for way, caller in callers.items():
            (site.folder / way).touch()
            answer = caller.end()
            assert (outcomes(answer), texts(answer)) == (["succeeded"], [language]), way
            site.worker.saw("finished", site.folder / way)
        assert len(site.worker.lines) == 2 * len(WAYS), site.worker.lines


def feed_slowly_in_python(env, events):
    def slowly():
        yield events[0]
        time.sleep(SLOW_SECONDS)
        yield from events[1:]

    with toolfan.Client(env["TOOLFAN_SERVER"]) as client, client.feed(slowly()) as feed:
        return {"messages": feed.result().messages}


def feed_slowly_in_typescript(env, events):
    script = Path(__file__).with_name("typescript") / "slow-feed.mjs"
    with Process("node", script, SLOW_SECONDS, json.dumps(events), env=env) as program:
        program.patience += SLOW_SECONDS
        return json.loads(program.next_line())


# Python's feed is sent by the Rust client, so it stands for both.
@pytest.mark.side_by_side
@each_proxy
@pytest.mark.parametrize("feed_slowly", [feed_slowly_in_python, feed_slowly_in_typescript])
def test_a_feed_outlasts_a_model_that_pauses(feed_slowly, proxy):
    with site_of("rust", proxy) as site:
        events = list(stream_events(site.append("late")))
        assert texts(feed_slowly(site.env, events)) == ["ok"]
        assert site.lines() == ["late"]
