"""The official MCP client and server, on one session that stays open.

Run with a port, it serves streamable HTTP. Run without, it serves stdio.
"""

import asyncio
import sys
from contextlib import asynccontextmanager

from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from mcp.server.fastmcp import FastMCP
from mcp.types import ToolAnnotations

from .common import Setup, echo, free_ports, start_worker, wait_for_port


@asynccontextmanager
async def open_session():
    [port] = free_ports(1)
    with start_worker(__name__, port):
        wait_for_port(port)
        async with (
            streamable_http_client(f"http://127.0.0.1:{port}/mcp") as (incoming, outgoing, _),
            ClientSession(incoming, outgoing) as session,
        ):
            await session.initialize()
            yield session


@asynccontextmanager
async def gather():
    async def execute(calls):
        requests = (session.call_tool(call["name"], call["input"]) for call in calls)
        return [result.content[0].text for result in await asyncio.gather(*requests)]

    async with open_session() as session:
        yield Setup(execute)


if __name__ == "__main__":
    # Plain JSON answers and no output schema are its fastest settings.
    server = FastMCP(host="127.0.0.1", json_response=True, log_level="ERROR")
    server.add_tool(echo, annotations=ToolAnnotations(readOnlyHint=True), structured_output=False)
    if sys.argv[1:]:
        server.settings.port = int(sys.argv[1])
        server.run("streamable-http")
    else:
        server.run("stdio")
