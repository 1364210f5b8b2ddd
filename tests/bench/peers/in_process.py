"""No service at all: the tools run in the caller."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from .common import Setup, answer, echo


@asynccontextmanager
async def gather():
    async def execute(calls):
        return await asyncio.gather(*(echo(**call["input"]) for call in calls))

    yield Setup(execute)


@asynccontextmanager
async def thread_pool():
    """It blocks, as a program without asyncio would, so only one turn runs at a time."""

    async def execute(calls):
        return list(pool.map(lambda call: answer(**call["input"]), calls))

    with ThreadPoolExecutor() as pool:
        yield Setup(execute, blocks=True)
