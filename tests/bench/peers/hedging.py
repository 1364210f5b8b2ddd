"""The 99th percentile of a turn of eight reads, of which 2% take twenty times longer."""

import asyncio
import json
import random
import statistics
import sys
import time

import toolfan

READS, LANES = 8, 12
USUAL_SECONDS, SLOW_SHARE, SLOW_FACTOR = 0.02, 0.02, 20
# Turns in each lane. The warm-up teaches the server the tool's latency.
WARM_UP, MEASURED = 5, 50


class Backend:
    def __init__(self) -> None:
        self.calls = 0
        self._random = random.Random(1)

    async def lookup(self, key: str) -> str:
        """Answers with the key. Any attempt may be slow, a hedge too."""
        self.calls += 1
        factor = SLOW_FACTOR if self._random.random() < SLOW_SHARE else 1
        await asyncio.sleep(USUAL_SECONDS * factor * self._random.uniform(0.9, 1.1))
        return key


async def report(execute, backend: Backend) -> None:
    times = []

    async def lane(number: int, turns: int) -> None:
        for turn in range(turns):
            keys, sent = [f"{number}-{turn}-{read}" for read in range(READS)], time.perf_counter()
            answers = await execute(keys)
            times.append(time.perf_counter() - sent)
            if answers != keys:
                raise AssertionError(f"expected {keys}, got {answers}")

    for turns in (WARM_UP, MEASURED):
        times.clear()
        backend.calls = 0
        await asyncio.gather(*(lane(number, turns) for number in range(LANES)))
    figures = {
        "load": "hedged",
        "p99_ms": statistics.quantiles(times, n=100)[-1] * 1e3,
        "extra_calls_percent": (backend.calls / (len(times) * READS) - 1) * 100,
    }
    print(json.dumps(figures))


async def with_gather(backend: Backend) -> None:
    await report(lambda keys: asyncio.gather(*map(backend.lookup, keys)), backend)


async def with_toolfan(backend: Backend) -> None:
    async def execute(keys):
        calls = [
            {"type": "tool_use", "id": it, "name": "lookup", "input": {"key": it}} for it in keys
        ]
        return [result.text for result in (await client.execute(calls)).results]

    workers = [toolfan.Worker(slots=READS * LANES) for _ in range(2)]
    for worker in workers:
        worker.read(backend.lookup, hedge=True)
    async with toolfan.local(*workers) as client:
        await report(execute, backend)


if __name__ == "__main__":
    asyncio.run({"toolfan": with_toolfan, "gather": with_gather}[sys.argv[1]](Backend()))
