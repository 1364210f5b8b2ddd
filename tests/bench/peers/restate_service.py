"""Restate, with one invocation for each call and none for the turn, which is its least work."""

import asyncio
import sys
from contextlib import asynccontextmanager
from tempfile import TemporaryDirectory

import aiohttp
import hypercorn.asyncio
import restate

from support.process import Process

from .common import Setup, answer, free_ports, start_worker, wait_for_port


@asynccontextmanager
async def ingress():
    ports = node, admin, entry, worker = free_ports(4)
    settings = {
        "RESTATE_BIND_ADDRESS": f"127.0.0.1:{node}",
        "RESTATE_ADVERTISED_ADDRESS": f"http://127.0.0.1:{node}",
        "RESTATE_ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin}",
        "RESTATE_INGRESS__BIND_ADDRESS": f"127.0.0.1:{entry}",
        "RESTATE_DISABLE_TELEMETRY": "true",
        # Its default of 24 is for larger machines, and batches less.
        "RESTATE_DEFAULT_NUM_PARTITIONS": "1",
    }
    flags = ["--bind-ip=127.0.0.1", "--listen-mode=tcp", "--no-logo", "--log-filter=error"]

    async def post(port, path, body):
        async with http.post(f"http://127.0.0.1:{port}/{path}", json=body) as response:
            return await response.json()

    async def post_once_ready(*request):
        async with asyncio.timeout(120):
            while True:
                try:
                    return await post(*request)
                except aiohttp.ClientResponseError:
                    await asyncio.sleep(0.1)

    async def execute(calls):
        return await asyncio.gather(*(post(entry, "tools/echo", call["input"]) for call in calls))

    with (
        TemporaryDirectory() as folder,
        Process("restate-server", *flags, "--base-dir", folder, env=settings) as server,
        start_worker(__name__, worker),
    ):
        for port in ports:
            wait_for_port(port)
        unlimited = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=unlimited, raise_for_status=True) as http:
            await post_once_ready(admin, "deployments", {"uri": f"http://127.0.0.1:{worker}"})
            await post_once_ready(entry, "tools/echo", {"text": ""})
            yield Setup(execute, server)


if __name__ == "__main__":
    tools = restate.Service("tools")

    @tools.handler()
    async def echo(_: restate.Context, arguments: dict) -> str:
        return answer(**arguments)

    config = hypercorn.Config.from_mapping(
        bind=f"127.0.0.1:{sys.argv[1]}",
        loglevel="ERROR",
        h2_max_concurrent_streams=4096,
        keep_alive_max_requests=1 << 30,
    )
    asyncio.run(hypercorn.asyncio.serve(restate.app([tools]), config))
