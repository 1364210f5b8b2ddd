"""toolfan, with the Python SDK at both ends."""

import sys
from contextlib import asynccontextmanager
from functools import partial
from tempfile import TemporaryDirectory

import toolfan
from support.server import Server

from .common import Setup, echo, start_worker


def reply(calls):
    return {"role": "assistant", "stop_reason": "tool_use", "content": calls}


@asynccontextmanager
async def unary(multiplex=False, effect="read"):
    with (
        TemporaryDirectory() as folder,
        Server("--data-dir", folder) as server,
        start_worker(__name__, server.url, effect),
    ):
        async with toolfan.AsyncClient(server.url, multiplex=multiplex) as client:
            await client.tools(wait_for=["echo"])

            async def execute(calls):
                return [result.text for result in (await client.execute(reply(calls))).results]

            yield Setup(execute, server)


multiplexed = partial(unary, multiplex=True)
writes = partial(unary, effect="write")
multiplexed_writes = partial(unary, multiplex=True, effect="write")


@asynccontextmanager
async def blocking():
    with (
        Server() as server,
        start_worker(__name__, server.url, "read"),
        toolfan.Client(server.url) as client,
    ):
        client.tools(wait_for=["echo"])

        async def execute(calls):
            return [result.text for result in client.execute(reply(calls)).results]

        yield Setup(execute, server, blocks=True)


if __name__ == "__main__":
    worker = toolfan.Worker(sys.argv[1], slots=4096)
    if sys.argv[2] == "write":
        # Each call has a text of its own, so a turn's writes run side by side.
        worker.write(echo, resources={"texts": "text"})
    else:
        worker.read(echo)
    worker.run()
