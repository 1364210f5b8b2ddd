"""The wait after a model's last token, for five reads that it writes half a second apart."""

import asyncio
import json
import sys
import time

import toolfan

GAP = 0.5
SLOWEST_FIRST = [2.5, 2.0, 1.5, 1.0, 0.5]


async def lookup(seconds: float) -> str:
    """Takes this long."""
    await asyncio.sleep(seconds)
    return str(seconds)


class Model:
    """Streams a turn as Anthropic's API does, and notes when it has finished."""

    def __init__(self, durations: list[float]) -> None:
        self.durations = durations
        self.finished = 0.0

    async def __aiter__(self):
        yield {"type": "message_start", "message": {"role": "assistant", "content": []}}
        for index, seconds in enumerate(self.durations):
            block = {"type": "tool_use", "id": f"toolu_{index}", "name": "lookup", "input": {}}
            yield {"type": "content_block_start", "index": index, "content_block": block}
            await asyncio.sleep(GAP)
            delta = {"type": "input_json_delta", "partial_json": json.dumps({"seconds": seconds})}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}
        self.finished = time.perf_counter()
        yield {"type": "message_stop"}


async def report(execute, load: str, durations: list[float]) -> None:
    model = Model(durations)
    answers = await execute(model)
    wait = time.perf_counter() - model.finished
    if answers != [str(seconds) for seconds in durations]:
        raise AssertionError(f"wrong answers: {answers}")
    print(json.dumps({"load": load, "wait_ms": wait * 1e3}))


async def both_orders(execute) -> None:
    # They only sleep, so they can share the time.
    await asyncio.gather(
        report(execute, "slowest first", SLOWEST_FIRST),
        report(execute, "slowest last", SLOWEST_FIRST[::-1]),
    )


async def with_gather() -> None:
    async def execute(model):
        deltas = [it["delta"] async for it in model if it["type"] == "content_block_delta"]
        return await asyncio.gather(*(lookup(**json.loads(it["partial_json"])) for it in deltas))

    await both_orders(execute)


async def with_toolfan() -> None:
    async def execute(model):
        async with client.feed(model) as feed:
            return [result.text for result in (await feed.result()).results]

    worker = toolfan.Worker()
    worker.read(lookup)
    async with toolfan.local(worker) as client:
        await both_orders(execute)


if __name__ == "__main__":
    asyncio.run({"toolfan": with_toolfan, "gather": with_gather}[sys.argv[1]]())
