"""What the Python worker does beyond the conformance suite: threads, slots and heartbeats."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager

import pytest

import toolfan
from support.mock_anthropic import message, tool_use
from support.process import PATIENCE, wait_until
from support.relay import Relay


@asynccontextmanager
async def serving(worker):
    task = asyncio.create_task(worker.serve())
    try:
        yield
    finally:
        worker.drain()
        await task


def test_every_slot_has_a_thread(worker):
    barrier = threading.Barrier(64, timeout=PATIENCE)
    worker.read(barrier.wait, name="meet")
    with toolfan.local(worker) as fan:
        turn = fan.execute(message(*(tool_use("meet") for _ in range(64))))
    assert sorted(int(result.text) for result in turn.results) == list(range(64))


def test_a_stuck_sync_read_frees_its_slot_and_is_told():
    worker = toolfan.Worker(slots=1)
    told, release = threading.Event(), threading.Event()

    @worker.read
    def stuck():
        if toolfan.current_call().wait_cancelled(PATIENCE):
            told.set()
        release.wait()

    worker.read(lambda: "free", name="quick")
    with toolfan.local(worker) as fan:
        [late] = fan.execute(message(tool_use("stuck")), call_timeout=1.5).results
        assert late.outcome == "timed_out"
        assert told.wait(PATIENCE)
        assert fan.execute(message(tool_use("quick")), timeout=PATIENCE).results[0].text == "free"
    release.set()


def test_a_flood_of_progress_is_thinned(worker):
    latest = threading.Event()
    reports = []

    @worker.read
    def count():
        for number in range(1, 100_001):
            toolfan.current_call().progress(str(number))
        return latest.wait(PATIENCE)

    def note(progress):
        reports.append(int(progress.message))
        if reports[-1] == 100_000:
            latest.set()

    with toolfan.local(worker) as fan:
        assert fan.execute(message(tool_use("count")), on_progress=note).results[0].text == "true"
    assert reports == sorted(reports)
    assert len(reports) < 50_000


def test_results_are_split_to_fit_the_servers_frames(worker):
    @worker.read
    async def fill(size: int):
        return "é" * (size // 2)

    sizes = [40_000] * 8 + [70_000]
    with toolfan.local(worker, args=["--max-request-bytes", "65536"]) as fan:
        turn = fan.execute(message(*(tool_use("fill", size=size) for size in sizes)))
    assert [result.outcome for result in turn.results] == ["succeeded"] * 8 + ["failed"]
    assert {result.attempts for result in turn.results} == {1}


@pytest.mark.anyio
async def test_a_silent_server_is_dropped(server):
    with Relay(server.address) as relay:
        worker = toolfan.Worker(relay.url, heartbeat=0.3)
        worker.read(lambda: "pong", name="ping")
        async with serving(worker), toolfan.AsyncClient(server.url) as fan:
            await fan.tools(wait_for="ping")
            relay.freeze()
            await asyncio.to_thread(wait_until, lambda: relay.connections > 1)
            assert (await fan.execute(message(tool_use("ping")))).results[0].text == "pong"


@pytest.mark.anyio
@pytest.mark.parametrize("is_recalled", [True, False])
async def test_a_write_from_a_lost_stream_keeps_its_slot(server, is_recalled):
    started, release = asyncio.Event(), asyncio.Event()
    ran, calls = [], []
    with Relay(server.address) as relay:
        worker = toolfan.Worker(relay.url, slots=1)

        @worker.write
        async def save(label: str):
            ran.append(label)
            calls.append(toolfan.current_call())
            started.set()
            await release.wait()

        async with serving(worker), toolfan.AsyncClient(server.url) as fan:
            await fan.tools(wait_for="save")
            first = asyncio.create_task(fan.execute(message(tool_use("save", label="first"))))
            await started.wait()
            if not is_recalled:
                # Its caller leaves, so the server has no reason to ask about it.
                first.cancel()
                await asyncio.to_thread(calls[0].wait_cancelled, PATIENCE)
            relay.cut()
            await asyncio.to_thread(wait_until, lambda: relay.connections > 1)

            second = await fan.execute(message(tool_use("save", label="second")), timeout=1)
            third = asyncio.create_task(fan.execute(message(tool_use("save", label="third"))))
            release.set()
            assert (second.results[0].attempts, (await third).results[0].is_error) == (0, False)
            if is_recalled:
                assert (await first).results[0].outcome == "succeeded"
    assert ran == ["first", "third"]


@pytest.mark.anyio
async def test_a_worker_whose_threads_are_stuck_takes_no_more_than_it_can_run(server):
    release, hung = threading.Event(), []
    sick, healthy = toolfan.Worker(server.url, slots=2), toolfan.Worker(server.url)
    sick.read(lambda: hung.append(None) or release.wait(), name="hang")
    sick.read(lambda: "sick", name="ask")
    healthy.read(lambda: "healthy", name="ask")
    hang, ask = message(tool_use("hang")), message(*(tool_use("ask") for _ in range(20)))

    async def answers():
        return {result.text for result in (await fan.execute(ask)).results}

    async with serving(sick), toolfan.AsyncClient(server.url) as fan:
        await fan.tools(wait_for="hang")
        # Each slot has three threads to spare, and then keeps the fourth.
        while len(hung) < 8:
            await fan.execute(hang, timeout=0.2)
        assert (await fan.execute(hang, timeout=0.5)).results[0].attempts == 0
        async with serving(healthy):
            assert await answers() == {"healthy"}
            release.set()
            async with asyncio.timeout(PATIENCE):
                while await answers() != {"healthy", "sick"}:
                    await asyncio.sleep(0.01)
    assert len(hung) == 8


@pytest.mark.anyio
async def test_stuck_threads_do_not_hold_up_a_drain(server):
    release, hung = threading.Event(), []
    worker = toolfan.Worker(server.url, slots=1)
    worker.read(lambda: hung.append(None) or release.wait(), name="hang")
    async with asyncio.timeout(PATIENCE), serving(worker), toolfan.AsyncClient(server.url) as fan:
        await fan.tools(wait_for="hang")
        while len(hung) < 4:
            await fan.execute(message(tool_use("hang")), timeout=0.2)
    release.set()


@pytest.mark.anyio
async def test_cancelling_serve_stops_reads_and_waits_for_writes(server):
    worker, begun, ended = toolfan.Worker(server.url), asyncio.Barrier(3), []
    stopped = asyncio.Event()

    @worker.read(resources={"a": None})
    async def look():
        try:
            await begun.wait()
            await asyncio.Event().wait()
        finally:
            stopped.set()

    @worker.write(resources={"b": None})
    async def save():
        await begun.wait()
        await stopped.wait()
        await asyncio.sleep(0.1)
        ended.append(toolfan.current_call().cancelled)

    serve = asyncio.create_task(worker.serve())
    async with toolfan.AsyncClient(server.url) as fan:
        turn = asyncio.create_task(fan.execute(message(tool_use("look"), tool_use("save"))))
        await begun.wait()
        serve.cancel()
        await asyncio.wait([serve])
        assert (serve.cancelled(), ended) == (True, [False])
        turn.cancel()


@pytest.mark.anyio
async def test_an_async_write_can_wait_for_its_cancellation(worker):
    undone = asyncio.Event()

    @worker.write
    async def reserve():
        await toolfan.current_call().until_cancelled()
        undone.set()

    async with toolfan.local(worker) as fan:
        await fan.execute(message(tool_use("reserve")), timeout=1.5)
        await asyncio.wait_for(undone.wait(), PATIENCE)


def test_there_is_no_current_call_outside_a_tool():
    with pytest.raises(RuntimeError, match="inside a tool"):
        toolfan.current_call()


@pytest.mark.anyio
async def test_a_write_does_not_begin_once_a_blocked_loop_has_made_it_late(worker):
    ran = []

    @worker.read(resources={"a": None})
    async def compute():
        time.sleep(1)

    @worker.write(resources={"b": None})
    async def save():
        ran.append("save")

    turn = message(tool_use("compute"), tool_use("save"))
    async with toolfan.local(worker) as fan:
        late = await fan.execute(turn, timeout_by_tool={"save": 0.5})
    assert (late.results[1].outcome, ran) == ("timed_out", [])
