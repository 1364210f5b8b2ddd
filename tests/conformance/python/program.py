"""The Python program of the conformance suite; ../README.md specifies it."""

import asyncio
import base64
import json
import os
import sys
import time
from collections import Counter
from contextlib import nullcontext

from opentelemetry import trace

import toolfan

tracer = trace.get_tracer("conformance")


def say(line):
    sys.stdout.write(f"{line if isinstance(line, str) else json.dumps(line)}\n")
    sys.stdout.flush()


def make_worker(name):
    worker = toolfan.Worker(name=name)

    @worker.read
    async def echo(text: str):
        return text

    @worker.read
    def add(a: int, b: int):
        return {"sum": a + b}

    @worker.read
    def raw(n: float):
        return toolfan.current_call().input_json

    @worker.read
    def fail(message: str):
        raise toolfan.ToolError(message)

    decode = base64.b64decode

    @worker.read
    def picture(base64: str):
        return ["a picture", toolfan.Image(decode(base64))]

    @worker.read(name="big_read")
    @worker.write(name="big_write")
    def big(size: int):
        return "x" * size

    @worker.read
    def describe():
        call = toolfan.current_call()
        return {
            "context": call.context,
            "tool_use_id": call.tool_use_id,
            "idempotency_key": call.idempotency_key,
            "seconds_left": call.time_left,
        }

    async def hold(gate, on_cancelled=None):
        call = toolfan.current_call()
        say(f"started {gate}")
        call.progress("holding", 0.5)
        while not os.path.exists(gate):
            await asyncio.sleep(0.01)
            if call.cancelled and on_cancelled:
                say(f"{on_cancelled} {gate}")
                on_cancelled = None
        say(f"finished {gate}")
        return name

    @worker.read
    async def hold_read(gate: str):
        try:
            return await hold(gate)
        except asyncio.CancelledError:
            say(f"stopped {gate}")
            raise

    @worker.write(resources={"gates": "gate"})
    async def hold_write(gate: str):
        return await hold(gate, "signalled")

    @worker.write(resources={"lines": "line"})
    async def append(path: str, line: str):
        with open(path, "a") as file:
            file.write(f"{line}\n")
        return "ok"

    @worker.read
    async def block(seconds: float):
        say("started block")
        time.sleep(seconds)
        return name

    @worker.read(name=f"span_{name}")
    def span():
        with tracer.start_as_current_span(f"work {name}"):
            return name

    return worker


def shout(text: str):
    return text.upper()


async def play(events):
    for event in events:
        if event["type"] == "error":
            raise ConnectionError("the model's stream broke")
        yield event


def options_of(job):
    def report(event):
        match event:
            case toolfan.Progress(tool_use_id, message, fraction):
                fields = {"tool_use_id": tool_use_id, "message": message, "fraction": fraction}
                say({"progress": fields})
            case toolfan.Result():
                say({"finished": event.tool_use_id})

    def approve(call):
        say({"asked": call.name})
        return call.tool_use_id not in job["deny"]

    options = {name: job.get(name) for name in ("timeout", "call_timeout", "context")}
    options["idempotency_key"] = job.get("key")
    if job.get("watch"):
        options["on_event"] = report
    if job.get("cancel"):
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        options["on_progress"] = lambda _: loop.call_soon(
            lambda: task.cancelling() or task.cancel()
        )
    if job.get("local"):
        options["local"] = [shout]
    if "deny" in job:
        options["approve"] = approve
    if "answers" in job:
        options["answers"] = {
            key: toolfan.ToolError(answer["text"]) if answer.get("is_error") else answer["text"]
            for key, answer in job["answers"].items()
        }
    return options


async def append_all(fan, path, count, at_once):
    numbers, outcomes = iter(range(count)), Counter()

    async def lane():
        for number in numbers:
            call = {"type": "tool_use", "id": "a", "name": "append"}
            try:
                turn = await fan.execute([call | {"input": {"path": path, "line": str(number)}}])
                outcomes[turn.results[0].outcome] += 1
            except toolfan.ToolfanError as error:
                outcomes[str(error)] += 1

    await asyncio.gather(*(lane() for _ in range(at_once)))
    return outcomes


async def do(fan, job):
    if "tools" in job:
        return {"tools": await fan.tools(wait_for=job["tools"])}
    if "inspect" in job:
        fields = ("tool_use_id", "name", "answer_key", "effect", "runnable")
        calls = await fan.inspect(job["inspect"])
        return {"calls": [{field: getattr(call, field) for field in fields} for call in calls]}
    if "stop" in job:
        return {"stopped": await fan.cancel(idempotency_key=job["stop"])}
    if "appends" in job:
        return {"outcomes": await append_all(fan, **job["appends"])}
    with tracer.start_as_current_span(job["span"]) if "span" in job else nullcontext():
        if "feed" in job:
            turn = await fan.feed(play(job["feed"]), **options_of(job)).result()
        else:
            turn = await fan.execute(job["turn"], **options_of(job))
    fields = ("tool_use_id", "outcome", "may_have_taken_effect", "attempts")
    results = [{field: getattr(result, field) for field in fields} for result in turn.results]
    return {"messages": turn.messages, "results": results}


async def run_caller(multiplex):
    patience = os.environ.get("CONFORMANCE_RETRY_FOR")
    options = {"retry_for": float(patience)} if patience else {}
    async with toolfan.AsyncClient(multiplex=multiplex, **options) as fan:
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                say(await asyncio.create_task(do(fan, json.loads(line))))
            except asyncio.CancelledError:
                say({"cancelled": True})
            except toolfan.ToolfanError as error:
                messages = error.messages if isinstance(error, toolfan.ConnectionLost) else None
                say({"error": str(error), "code": error.code, "messages": messages})
            except ConnectionError:
                say({"raised": True})


def export_spans():
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


if __name__ == "__main__":
    if "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ:
        export_spans()
    if sys.argv[1] == "worker":
        make_worker(sys.argv[2]).run()
    else:
        asyncio.run(run_caller("multiplex" in sys.argv))
