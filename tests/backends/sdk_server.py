"""A server of the current revision, on MCP's own Python SDK. Its argument is the transport."""

import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sdk")


@server.tool()
async def wait(context: Context) -> str:
    try:
        await context.report_progress(1, 4, context.request_context.protocol_version)
        await anyio.sleep_forever()
    except anyio.get_cancelled_exc_class():
        server.add_tool(lambda: "yes", name="was_cancelled")
        raise


@server.tool()
async def announce(context: Context, number: int) -> int:
    await context.notify_tools_changed()
    return number


if sys.argv[1] == "stdio":
    server.run()
else:
    server.run("streamable-http", host="127.0.0.1", port=0)
