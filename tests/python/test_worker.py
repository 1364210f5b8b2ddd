"""What the Python worker does beyond the conformance suite: threads, slots and heartbeats."""

import asyncio
import threading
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
async def test_a_write_from_a_lost_stream_keeps_its_slot(server):
    started, release = asyncio.Event(), asyncio.Event()
    ran = []
    with Relay(server.address) as relay:
        worker = toolfan.Worker(relay.url, slots=1)

        @worker.write
        async def save(label: str):
            ran.append(label)
            started.set()
            await release.wait()

        async with serving(worker), toolfan.AsyncClient(server.url) as fan:
            await fan.tools(wait_for="save")
            first = asyncio.create_task(fan.execute(message(tool_use("save", label="first"))))
            await started.wait()
            relay.cut()
            assert (await first).results[0].outcome == "worker_lost"

            async def cancel_once_sent(event):
                if isinstance(event, toolfan.Started):
                    await fan.cancel(idempotency_key="second")

            second = message(tool_use("save", label="second"))
            await fan.execute(second, idempotency_key="second", on_event=cancel_once_sent)
            # The server sends another call only once the worker has answered the second.
            third = message(tool_use("save", label="third"))
            await fan.execute(
                third, on_event=lambda e: isinstance(e, toolfan.Started) and release.set()
            )
    assert ran == ["first", "third"]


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
