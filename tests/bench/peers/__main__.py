"""The load generator for Python callers. It measures each CALLSxAT_ONCE on standard input."""

import argparse
import asyncio
import json
import pkgutil
import statistics
import sys
import time
from contextlib import suppress
from pathlib import Path

from .common import Call, Setup, answer

INPUT_BYTES = 100
# A turn's calls, and their right answers.
Turn = tuple[list[Call], list[str]]


def make_turn(number: int, size: int) -> Turn:
    width = INPUT_BYTES - len(answer(""))
    texts = [f"{number}-{call} ".ljust(width, "x") for call in range(size)]
    calls = [
        {"type": "tool_use", "id": f"toolu_{index}", "name": "echo", "input": {"text": text}}
        for index, text in enumerate(texts)
    ]
    return calls, [answer(text) for text in texts]


async def send(setup: Setup, lanes: list[list[Turn]], seconds: float) -> list[float]:
    """Each lane sends its next turn when its last is answered. Returns every turn's time."""
    end = time.perf_counter() + seconds

    async def lane(turns: list[Turn]) -> list[float]:
        times: list[float] = []
        while (sent := time.perf_counter()) < end or not times:
            calls, expected = turns[len(times) % len(turns)]
            answers = await setup.execute(calls)
            times.append(time.perf_counter() - sent)
            if answers != expected:
                raise AssertionError(f"expected {expected}, got {answers}")
        return times

    async with asyncio.timeout(seconds + 120):
        return [each for times in await asyncio.gather(*map(lane, lanes)) for each in times]


def cpu_seconds(setup: Setup) -> float:
    """Of the middle's threads. The kernel's other counters tick too coarsely for a short window."""
    nanoseconds = 0
    for thread in Path(f"/proc/{setup.middle.popen.pid}/task").iterdir() if setup.middle else ():
        # A thread may end in between.
        with suppress(OSError):
            nanoseconds += int((thread / "schedstat").read_text().split()[0])
    return nanoseconds / 1e9


async def measure(setup: Setup, load: str, seconds: float) -> dict[str, object]:
    size, at_once = map(int, load.split("x"))
    if setup.blocks and at_once > 1:
        return {"load": load}
    lanes = [[make_turn(2 * lane + side, size) for side in (0, 1)] for lane in range(at_once)]
    await send(setup, lanes, seconds / 4)
    cpu_before, began = cpu_seconds(setup), time.perf_counter()
    times = await send(setup, lanes, seconds)
    figures = {
        "load": load,
        "turns_per_second": len(times) / (time.perf_counter() - began),
        "p50_us": statistics.median(times) * 1e6,
    }
    if setup.middle:
        spent = cpu_seconds(setup) - cpu_before
        figures["cpu_us_per_call"] = spent * 1e6 / (len(times) * size)
    return figures


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setup", help="MODULE:FUNCTION in this package")
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    async with pkgutil.resolve_name(f"{__package__}.{options.setup}")() as setup:
        while load := (await asyncio.to_thread(sys.stdin.readline)).strip():
            print(json.dumps(await measure(setup, load, options.seconds)), flush=True)


asyncio.run(main())
