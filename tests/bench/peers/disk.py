"""The least that a durable step can cost: one page, written and synced."""

import os
from contextlib import asynccontextmanager
from tempfile import TemporaryFile

from .common import Setup, answer


@asynccontextmanager
async def sync():
    with TemporaryFile() as file:

        async def execute(calls):
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            os.fsync(file.fileno())
            return [answer(**call["input"]) for call in calls]

        yield Setup(execute, blocks=True)
