"""The caller's own part in a turn: watching it, approving writes and running local tools."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Any

from ._call import Call, current
from ._content import report_error, to_content
from ._options import ExecuteOptions, TurnOptions
from ._tool import Tool, read_tool
from ._turn import Progress, ProposedCall, Result, read_event
from .v1 import executor_pb2, tool_pb2, turn_pb2, worker_pb2

# Runs a function on the thread of a sync caller.
Ferry = Callable[[Callable[[], Any]], Awaitable[Any]]


async def _call_hook(hook: Callable[[Any], Any], argument: object, ferry: Ferry | None) -> Any:
    value = await ferry(functools.partial(hook, argument)) if ferry else hook(argument)
    return await value if inspect.isawaitable(value) else value


class HookFailed(Exception):
    """Carries a hook's own error past the handlers for the turn's, which it could be taken for."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Watcher:
    """Passes a turn's events on, and keeps the results in case the connection breaks."""

    def __init__(self, options: TurnOptions, ferry: Ferry | None) -> None:
        self.seen: dict[int, Result] = {}
        self._unexecuted: list[int] = []
        self._on_event = options.get("on_event")
        self._on_progress = options.get("on_progress")
        self._ferry = ferry

    def forget_unexecuted(self) -> None:
        """Another attempt may run a call that the last one reported as not executed."""
        while self._unexecuted:
            del self.seen[self._unexecuted.pop()]

    async def __call__(self, proto: turn_pb2.TurnEvent) -> None:
        event = read_event(proto)
        if isinstance(event, Result) and not event.proto.position.HasField("invocation"):
            call = event.proto.position.call
            is_own_answer = call in self.seen
            parts = event.proto.invocations or [event.proto]
            if not is_own_answer and not all(part.attempts for part in parts):
                self._unexecuted.append(call)
            self.seen[call] = event
        try:
            if self._on_event and event:
                await _call_hook(self._on_event, event, self._ferry)
            if self._on_progress and isinstance(event, Progress):
                await _call_hook(self._on_progress, event, self._ferry)
        except Exception as error:
            raise HookFailed(error) from None


async def answer_calls(
    calls: Iterable[executor_pb2.InspectedCall],
    options: ExecuteOptions,
    wire: turn_pb2.TurnOptions,
    ferry: Ferry | None,
) -> dict[int, Result]:
    """Fills `wire.answers`, one call at a time in the model's order. Returns them by position."""
    tools = [_local_tool(function) for function in options.get("local") or ()]
    local = {tool.definition["name"]: tool for tool in tools}
    approve = options.get("approve")
    answered = {}
    for inspected in calls:
        call = inspected.call
        if not inspected.runnable:
            continue
        if call.name in local and not call.toolset:
            answer = await _run_local(local[call.name], call, wire, ferry or asyncio.to_thread)
        elif approve and inspected.effect != tool_pb2.EFFECT_READ:
            is_known = inspected.effect == tool_pb2.EFFECT_WRITE
            proposed = ProposedCall(
                call.id,
                call.name,
                call.toolset,
                call.input_json or "{}",
                "write" if is_known else None,
            )
            verdict = await _call_hook(approve, proposed, ferry)
            if verdict is True:
                continue
            why = verdict if verdict and isinstance(verdict, str) else "the call was not approved."
            answer = turn_pb2.Answer(content=to_content(f"Not executed: {why}"), is_error=True)
        else:
            continue
        wire.answers[inspected.answer_key].CopyFrom(answer)
        if not inspected.position.HasField("invocation"):
            result = turn_pb2.ToolResult(content=answer.content, is_error=answer.is_error)
            answered[inspected.position.call] = Result(result)
    return answered


def _local_tool(function: object) -> Tool:
    return _cached_tool(function) if isinstance(function, Hashable) else read_tool(function, {})


@functools.lru_cache(maxsize=128)
def _cached_tool(function: Hashable) -> Tool:
    return read_tool(function, {})


async def _run_local(
    tool: Tool, use: turn_pb2.ToolUse, wire: turn_pb2.TurnOptions, on_thread: Ferry
) -> turn_pb2.Answer:
    input_json = use.input_json or "{}"
    call = Call(worker_pb2.Call(tool_use_id=use.id, input_json=input_json, context=wire.context))
    token = current.set(call)
    try:
        invoke = functools.partial(tool.invoke, input_json)
        value = invoke() if tool.is_async else await on_thread(invoke)
        value = await value if inspect.isawaitable(value) else value
        return turn_pb2.Answer(content=to_content(value))
    except asyncio.CancelledError:
        call._signal()
        raise
    except Exception as error:
        return turn_pb2.Answer(content=to_content(report_error(use.name, error)), is_error=True)
    finally:
        current.reset(token)
