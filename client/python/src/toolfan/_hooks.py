"""The caller's own part in a turn: watching it, approving writes and running local tools."""

import asyncio
import functools
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from ._json import clean
from ._local_tools import read_local_tools, run_local
from ._options import ExecuteOptions, TurnOptions
from ._steps import is_steps, run_through, run_through_async
from ._turn import Event, InspectedCall, Progress, ProposedCall, read_event

# Runs a function on the thread of a sync caller.
Ferry = Callable[[Callable[[], Any]], Awaitable[Any]]


async def _call_hook(hook: Callable[[Any], Any], argument: object, ferry: Ferry | None) -> Any:
    value = await ferry(functools.partial(hook, argument)) if ferry else hook(argument)
    value = await value if inspect.isawaitable(value) else value
    if value is None or not is_steps(value, hook):
        return value
    # As with a tool, a generator runs to its end, and its last value counts.
    last: deque[object] = deque([None], maxlen=1)
    if inspect.isasyncgen(value):
        await run_through_async(value, last.append)
        return last[0]
    on_thread = ferry or asyncio.to_thread
    returned = await on_thread(functools.partial(run_through, value, last.append))
    return last[0] if returned is None else returned


def _teller(options: TurnOptions, ferry: Ferry | None) -> Callable[[Event], Awaitable[None]] | None:
    on_event, on_progress = options.get("on_event"), options.get("on_progress")
    if not on_event and not on_progress:
        return None

    async def tell(event: Event) -> None:
        if on_event:
            await _call_hook(on_event, event, ferry)
        if on_progress and isinstance(event, Progress):
            await _call_hook(on_progress, event, ferry)

    return tell


def watcher(options: TurnOptions, ferry: Ferry | None) -> Callable[[Any], Awaitable[None]] | None:
    """Passes the core's events on to the hooks, if there are any."""
    if tell := _teller(options, ferry):
        return lambda letter: tell(read_event(letter))
    return None


async def answer_calls(
    calls: Iterable[InspectedCall],
    options: ExecuteOptions,
    settings: dict[str, Any],
    ferry: Ferry | None,
    *,
    reveal_errors: bool,
) -> None:
    """Adds to the `answers` of `settings`, one call at a time in the model's order."""
    local = read_local_tools(options.get("local") or (), settings.get("allowed_tools", ()))
    answers, context = settings.setdefault("answers", {}), settings.get("context", {})
    on_progress, on_thread = _teller(options, ferry), ferry or asyncio.to_thread
    approve = options.get("approve")
    for call in calls:
        if not call.runnable or call.answer_key in answers:
            continue
        if call.name in local and not call.toolset:
            answers[call.answer_key] = await run_local(
                local[call.name], call, context, on_thread, on_progress, reveal_errors=reveal_errors
            )
        elif approve and call.effect != "read":
            proposed = ProposedCall(
                call.tool_use_id, call.name, call.toolset, call.input_json, call.effect
            )
            verdict = await _call_hook(approve, proposed, ferry)
            if verdict is not True:
                has_reason = verdict and isinstance(verdict, str)
                why = verdict if has_reason else "the call was not approved."
                answers[call.answer_key] = clean(f"Not executed: {why}"), True
