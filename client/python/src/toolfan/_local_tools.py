"""The tools that a caller runs in its own process."""

import asyncio
import functools
import math
import re
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from ._call import Call, current
from ._content import Output, to_content
from ._execution import run_tool
from ._failures import report_error
from ._sources import OnThread
from ._tool import Tool, read_tool
from ._turn import InspectedCall, Progress

# A hook that lags further behind than this misses the oldest reports.
_MOST_REPORTS = 64


def read_local_tools(functions: Iterable[object], allowed_tools: Iterable[str]) -> dict[str, Tool]:
    """By name, without those that a `!` pattern excludes. The server refuses calls to those."""
    excluded = [
        re.compile(".*".join(map(re.escape, pattern[1:].split("*"))))
        for pattern in allowed_tools
        if pattern.startswith("!")
    ]
    tools = (_cached(it) if isinstance(it, Hashable) else read_tool(it, {}) for it in functions)
    return {
        tool.definition["name"]: tool
        for tool in tools
        if not any(pattern.fullmatch(tool.definition["name"]) for pattern in excluded)
    }


@functools.lru_cache(maxsize=128)
def _cached(function: Hashable) -> Tool:
    return read_tool(function, {})


async def run_local(
    tool: Tool,
    use: InspectedCall,
    context: dict[str, str],
    on_thread: OnThread,
    on_progress: Callable[[Progress], Awaitable[None]] | None,
    *,
    reveal_errors: bool,
) -> tuple[Output, bool]:
    """The call's content, and whether it is an error."""
    details = _LocalDetails(use.tool_use_id, use.input_json, context)
    call = _LocalCall(use.name, details, reveal_errors)
    if on_progress is None:
        return await _answer(tool, call, on_thread)
    reporting = asyncio.create_task(call.report_to(on_progress))
    try:
        answer = await _answer(tool, call, on_thread)
        call.end()
        await reporting
        return answer
    finally:
        reporting.cancel()


async def _answer(tool: Tool, call: Call, on_thread: OnThread) -> tuple[Output, bool]:
    token = current.set(call)
    try:
        return to_content(await run_tool(tool, call, on_thread)), False
    except asyncio.CancelledError:
        call._signal()
        raise
    except Exception as error:
        return to_content(call._error_text(error)), True
    finally:
        current.reset(token)


@dataclass
class _LocalDetails:
    tool_use_id: str
    input_json: str
    context: dict[str, str]
    idempotency_key: str = ""
    turn_id: str = ""
    time_left: float = math.inf


class _LocalCall(Call):
    """A call in the caller's process, whose progress goes straight to the hooks."""

    def __init__(self, tool: str, details: _LocalDetails, reveal_errors: bool) -> None:
        self._tool = tool
        self._details = details
        self._reveal_errors = reveal_errors
        self._loop = asyncio.get_running_loop()
        self._reports: deque[Progress] = deque(maxlen=_MOST_REPORTS)
        self._changed = asyncio.Event()
        self._ended = False

    def progress(self, message: str = "", fraction: float | None = None) -> None:
        self._latest_progress = (str(message), None if fraction is None else float(fraction))
        self._reports.append(Progress(self.tool_use_id, *self._latest_progress))
        # A cancelled tool's thread may outlive the loop.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._changed.set)

    def _error_text(self, error: BaseException) -> str:
        # Nothing says that a local tool only reads.
        return report_error(self._tool, error, reveal=self._reveal_errors, is_write=True)

    def end(self) -> None:
        self._ended = True
        self._changed.set()

    async def report_to(self, hook: Callable[[Progress], Awaitable[None]]) -> None:
        while self._reports or not self._ended:
            if self._reports:
                await hook(self._reports.popleft())
            else:
                await self._changed.wait()
                self._changed.clear()
