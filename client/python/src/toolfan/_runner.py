"""Runs a worker's calls on its event loop, and gives each exactly one result."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from . import _core, _tracing
from ._call import NOT_STARTED, Call, current
from ._content import to_content
from ._errors import ToolError
from ._execution import run_tool
from ._failures import is_in_doubt, report_error
from ._json import clean
from ._threads import Threads
from ._tool import Declaration, Tool

# A cancelled sync read keeps its thread until it returns. This many for each slot may do so while
# their slots serve new calls.
_SPARE_THREADS_PER_SLOT = 3
_MOST_PROGRESS_CHARACTERS = 1024
_MOST_ERROR_CHARACTERS = 16_384
_STOPPED = "The call was stopped."


class Offered(NamedTuple):
    tool: Tool
    declared: Declaration
    reveal_errors: bool


class Job(Call):
    """A call on a worker."""

    _details: _core.Call
    _task: asyncio.Task[None] | None = None
    _is_stoppable = False
    _progress_due = False

    def __init__(self, details: _core.Call, offered: Offered, runner: "Runner") -> None:
        self._details = details
        self._offered = offered
        self._runner = runner
        self._loop = runner.loop

    @property
    def cancelled(self) -> bool:
        return self._cancelled or self._details.is_stopped

    def progress(self, message: str = "", fraction: float | None = None) -> None:
        self._latest_progress = (str(message), None if fraction is None else float(fraction))
        if not self._progress_due:
            self._progress_due = True
            # An abandoned read may outlive the loop.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._send_progress)

    def _send_progress(self) -> None:
        if self._progress_due:
            self._progress_due = False
            message, fraction = self._latest_progress
            self._details.progress(clean(message[:_MOST_PROGRESS_CHARACTERS]), fraction)

    def _cancel(self) -> None:
        """Stops a read. A write is only told, since half a write is worse than a late one."""
        self._signal()
        if self._task and self._is_stoppable:
            self._task.cancel()

    async def _run(self, number: int) -> None:
        details, runner = self._details, self._runner
        tool, declared, _ = self._offered
        try:
            if self._cancelled or (declared.is_write and details.is_stopped):
                raise ToolError(NOT_STARTED)
            self._is_stoppable = not declared.is_write
            current.set(self)
            if _tracing.AVAILABLE and details.traceparent:
                with _tracing.tool_span(declared.name, details):
                    value = await run_tool(tool, self, runner.on_thread)
            else:
                value = await run_tool(tool, self, runner.on_thread)
            if self._progress_due:
                self._send_progress()
            details.succeed(value if type(value) is str and value.isascii() else to_content(value))
        except asyncio.CancelledError:
            try:
                # Answering frees the slot, and the server would send a call that has no thread.
                if self._cancelled:
                    await runner.threads.until_spare()
            finally:
                details.fail(_STOPPED, declared.is_write)
        except GeneratorExit:
            raise
        # Even a tool's sys.exit() fails its call alone.
        except BaseException as error:
            self._send_progress()
            text = clean(self._error_text(error)[:_MOST_ERROR_CHARACTERS])
            details.fail(text, is_in_doubt(error))
        finally:
            self._task = None
            del runner.jobs[number]
            if not runner.will_send:
                runner.send_soon()

    def _answer_unstarted(self, _task: object) -> None:
        """Only a call's first answer counts, so this changes nothing for one that ran."""
        self._details.fail(NOT_STARTED, False)

    def _stop_if_unwanted(self) -> None:
        if not self._offered.declared.is_write and self.cancelled:
            raise ToolError(_STOPPED)

    def _error_text(self, error: BaseException) -> str:
        _, declared, reveal = self._offered
        return report_error(declared.name, error, reveal=reveal, is_write=declared.is_write)


class Runner:
    """The calls that are running. The core keeps them within the worker's slots."""

    def __init__(self, tools: Sequence[Offered], slots: int, send: Callable[[], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self.threads = Threads(spares=slots * _SPARE_THREADS_PER_SLOT)
        self.on_thread = self.threads.run
        self.jobs: dict[int, Job] = {}
        self._tools = tools
        self._send = send
        self.will_send = False

    def start(self, number: int, call: _core.Call) -> None:
        job = self.jobs[number] = Job(call, self._tools[call.tool], self)
        job._task = self.loop.create_task(job._run(number))

    def send_soon(self) -> None:
        """Has the results sent together, once every call that is ready has taken its step."""
        if not self.will_send and not self.loop.is_closed():
            self.will_send = True
            self.loop.call_soon(self._send_now)

    def _send_now(self) -> None:
        self.will_send = False
        self._send()

    def cancel(self, number: int) -> None:
        if job := self.jobs.get(number):
            job._cancel()

    def wind_up(self) -> None:
        """For a loop that may be closing, where a task can be cancelled before its first step."""
        self.threads.stop_holding_slots()
        for job in self.jobs.values():
            if job._task:
                job._task.add_done_callback(job._answer_unstarted)
