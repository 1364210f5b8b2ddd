"""Runs one call of a tool to its end. Workers and a caller's local tools both come through here."""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterable, Iterable, Iterator
from typing import Any

from ._call import Call
from ._content import Output, Pieces, to_output
from ._failures import Unwritable
from ._sources import Injection, OnThread, Supply, exit_on_thread
from ._steps import Yields, is_steps, run_through, run_through_async
from ._tool import Tool
from ._values import MOST_ITEMS, is_model

# Most results are one of these, and none of them has anything left to run.
_FINISHED = frozenset({dict, list, tuple, int, float, bool, type(None)})


async def run_tool(tool: Tool, call: Call, on_thread: OnThread) -> Output:
    """The call's result. Whatever may block runs through `on_thread`."""
    if tool.injection:
        return await _run_injected(tool, tool.injection, call, on_thread)
    if tool.is_coroutine:
        value = await tool.function(**tool.parse(call._details.input_json))
    else:
        value = await on_thread(functools.partial(_run_blocking, tool, call))
    if type(value) is str or type(value) is Pieces:
        return value
    if type(value) in _FINISHED or is_model(type(value)):
        return to_output(value, call, has_blocks=tool.has_blocks)
    return await _finish(tool, call, value, on_thread)


def _run_blocking(tool: Tool, call: Call) -> object:
    call._stop_if_not_begun()
    return _finish_blocking(tool, call, tool.function(**tool.parse(call._details.input_json)))


async def _run_injected(
    tool: Tool, injection: Injection, call: Call, on_thread: OnThread
) -> Output:
    supply = Supply(injection, call)
    arguments = tool.parse(call._details.input_json)
    left_open = contextlib.ExitStack()

    def run_blocking() -> object:
        call._stop_if_not_begun()
        with contextlib.ExitStack() as cleanup:
            supply.make_rest(cleanup)
            value = tool.function(**arguments, **supply.arguments())
            value = _finish_blocking(tool, call, value)
            if _is_async(value):
                left_open.push(cleanup.pop_all())
            return value
        raise _swallowed()

    async with contextlib.AsyncExitStack() as cleanup:
        await supply.make_on_loop(cleanup, on_thread, make_all=tool.is_coroutine)
        if tool.is_coroutine:
            value = tool.function(**arguments, **supply.arguments())
        elif _is_async(value := await on_thread(run_blocking)):
            cleanup.push_async_exit(exit_on_thread(left_open, on_thread))
        return await _finish(tool, call, value, on_thread)
    raise _swallowed()


def _swallowed() -> RuntimeError:
    return RuntimeError("the tool failed, and one of its providers caught the error")


def _finish_blocking(tool: Tool, call: Call, value: Any) -> object:
    """Finishes on the tool's own thread, as a database cursor may insist, unless it is async."""
    if type(value) is str:
        return value
    if type(value) not in _FINISHED and not is_model(type(value)):
        if _is_async(value):
            return value
        if isinstance(value, Iterator) and _is_steps(tool, value):
            yields = Yields(call, has_blocks=tool.has_blocks)
            try:
                return yields.result(run_through(value, yields.add))
            except BaseException:
                yields.fail()
                raise
    return to_output(value, call, has_blocks=tool.has_blocks)


async def _finish(tool: Tool, call: Call, value: Any, on_thread: OnThread) -> Output:
    # A plain decorator hides that the function under it is async.
    while inspect.isawaitable(value):
        value = await value
    if type(value) is str or type(value) is Pieces:
        return value
    if isinstance(value, Iterator) and _is_steps(tool, value):
        finish = functools.partial(_finish_blocking, tool, call, value)
        output: Output = await on_thread(finish)
        return output
    if _is_async(value):
        if not _is_steps(tool, value):
            return to_output(await _collect(value), call, has_blocks=tool.has_blocks)
        yields = Yields(call, has_blocks=tool.has_blocks)
        try:
            await run_through_async(value, yields.add)
        except BaseException:
            yields.fail()
            raise
        return yields.result()
    return to_output(value, call, has_blocks=tool.has_blocks)


async def _collect(items: AsyncIterable[object]) -> list[object]:
    collected: list[object] = []

    def add(item: object) -> None:
        if len(collected) == MOST_ITEMS:
            raise Unwritable(items, f"has more than {MOST_ITEMS} items")
        collected.append(item)

    await run_through_async(items, add)
    return collected


def _is_async(value: object) -> bool:
    is_async_only = isinstance(value, AsyncIterable) and not isinstance(value, Iterable)
    return is_async_only or inspect.isawaitable(value)


def _is_steps(tool: Tool, value: object) -> bool:
    return tool.is_generator or is_steps(value, tool.code)
