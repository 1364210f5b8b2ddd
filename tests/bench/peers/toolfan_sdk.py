"""toolfan, with the Python SDK at both ends."""

import sys
from contextlib import asynccontextmanager
from functools import partial

import toolfan
from support.server import Server

from .common import Setup, echo, start_worker


def reply(calls):
    return {"role": "assistant", "stop_reason": "tool_use", "content": calls}


@asynccontextmanager
async def unary(multiplex=False):
    with Server() as server, start_worker(__name__, server.url):
        async with toolfan.AsyncClient(server.url, multiplex=multiplex) as client:
            await client.tools(wait_for=["echo"])

            async def execute(calls):
                return [result.text for result in (await client.execute(reply(calls))).results]

            yield Setup(execute, server)


multiplexed = partial(unary, multiplex=True)


@asynccontextmanager
async def blocking():
    with (
        Server() as server,
        start_worker(__name__, server.url),
        toolfan.Client(server.url) as client,
    ):
        client.tools(wait_for=["echo"])

        async def execute(calls):
            return [result.text for result in client.execute(reply(calls)).results]

        yield Setup(execute, server, blocks=True)


if __name__ == "__main__":
    worker = toolfan.Worker(sys.argv[1], slots=4096)
    worker.read(echo)
    worker.run()
