"""Workers in this process, and turns for them."""

import asyncio
import shutil
import threading
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

import toolfan

from .process import ROOT, wait_until

CHART_FILES = ROOT / "deploy/helm/toolfan/files"


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on PATH"
    return path


def turn(*calls):
    """A turn of calls, each a tool's name or a pair of that and its input."""
    pairs = [(call, {}) if isinstance(call, str) else call for call in calls]
    return [
        {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": given}
        for index, (name, given) in enumerate(pairs)
    ]


def sample(server, name, **labels):
    """The sum of the server's samples that have this name and these labels."""
    return sum(
        found.value
        for family in text_string_to_metric_families(server.admin("/metrics"))
        for found in family.samples
        if found.name == name and labels.items() <= found.labels.items()
    )


@contextmanager
def serving(server, worker):
    """Runs the worker on a thread, from when the server counts it."""
    before = sample(server, "toolfan_workers")
    thread = threading.Thread(target=worker.run, daemon=True)
    thread.start()
    wait_until(lambda: sample(server, "toolfan_workers") > before, "the worker")
    try:
        yield worker
    finally:
        worker.drain()
        thread.join(10)


def shop(server, name="shop", **options):
    """A worker whose tools end in every way."""
    worker = toolfan.Worker(server.url, name=name, **options)

    @worker.read
    async def find(seconds: float = 0, text: str = "found", times: int = 1) -> str:
        """Look something up."""
        await asyncio.sleep(seconds)
        return text * times

    @worker.write
    async def save(seconds: float = 0) -> None:
        """Store something."""
        await asyncio.sleep(seconds)

    @worker.read
    async def broken(text: str = "no", times: int = 1) -> None:
        """Fail."""
        raise toolfan.ToolError(text * times)

    @worker.write
    async def stuck(text: str = "") -> None:
        """Outlast the deadline."""
        await toolfan.current_call().until_cancelled()

    return worker


def narrow(server, opened=None):
    """A worker of one slot. Its tool `gate` returns once `opened` is set."""
    worker = toolfan.Worker(server.url, name="narrow", slots=1)

    @worker.read
    async def crawl() -> None:
        """Take 50 ms."""
        await asyncio.sleep(0.05)

    @worker.read
    def gate() -> None:
        """Wait for the test."""
        opened.wait(60)

    return worker


def time_out_a_write(client, given=None, **options):
    """The turns that it took, since on a busy machine the deadline may pass in the queue."""
    turns = []

    def attempt():
        turns.append(client.execute(turn(("stuck", given or {})), call_timeout=0.3, **options))
        return turns[-1].results[0].may_have_taken_effect

    wait_until(attempt, "a write in doubt")
    return turns
