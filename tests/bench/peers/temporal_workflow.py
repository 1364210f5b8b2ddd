"""Temporal's development server, in memory: a workflow for a turn, an activity for a call."""

import asyncio
import itertools
import sys
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from support.process import Process

from .common import Setup, answer, free_ports, start_worker, wait_for_port

QUEUE = "tools"
# Its rate limits are lifted, and one partition spares tasks a forwarding step.
TUNING = {
    "frontend.rps": 1_000_000,
    "frontend.namespaceRPS": 1_000_000,
    "history.rps": 1_000_000,
    "matching.rps": 1_000_000,
    "history.transferProcessorMaxPollRPS": 10_000,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
}


@activity.defn
async def echo(text: str) -> str:
    return answer(text)


@workflow.defn
class Turn:
    @workflow.run
    async def run(self, texts: list[str]) -> list[str]:
        limit = timedelta(seconds=60)
        calls = (workflow.execute_activity(echo, it, start_to_close_timeout=limit) for it in texts)
        return await asyncio.gather(*calls)


@asynccontextmanager
async def workflows():
    [port] = free_ports(1)
    flags = ["--headless", "--ip=127.0.0.1", f"--port={port}", "--log-level=never"]
    flags += [f"--dynamic-config-value={key}={value}" for key, value in TUNING.items()]
    private = {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with Process("temporal", "server", "start-dev", *flags, env=private) as server:
        wait_for_port(port)
        server.expect("Temporal Server:")
        client, numbers = await Client.connect(f"127.0.0.1:{port}"), itertools.count()

        async def execute(calls):
            texts, name = [call["input"]["text"] for call in calls], str(next(numbers))
            return await client.execute_workflow(Turn.run, texts, id=name, task_queue=QUEUE)

        with start_worker(__name__, port):
            await execute([])
            yield Setup(execute, server)


async def work(port: str) -> None:
    await Worker(
        await Client.connect(f"127.0.0.1:{port}"),
        task_queue=QUEUE,
        workflows=[Turn],
        activities=[echo],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=4096,
    ).run()


if __name__ == "__main__":
    asyncio.run(work(sys.argv[1]))
