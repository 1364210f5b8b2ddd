"""What a running tool can know about its call."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Protocol

from ._errors import ToolError

NOT_STARTED = "Not executed: the call was cancelled before it began."

current: ContextVar["Call"] = ContextVar("toolfan_call")


def current_call() -> "Call":
    """The call that this tool is running for."""
    call = current.get(None)
    if call is None:
        raise RuntimeError("current_call() works only inside a tool that toolfan is running")
    return call


class Details(Protocol):
    """A call as it arrived."""

    tool_use_id: str
    turn_id: str
    idempotency_key: str
    input_json: str
    context: dict[str, str]
    time_left: float


class Call:
    """One call of a tool. It may be used from any thread."""

    _details: Details
    # The loop that the call belongs to, also while its tool is on a thread.
    _loop: asyncio.AbstractEventLoop
    # Most calls never touch these, so they start out on the class.
    _cancelled = False
    _latest_progress: tuple[str, float | None] = ("", None)
    _wakers: tuple[Callable[[], object], ...] = ()
    _waker_lock = threading.Lock()

    @property
    def tool_use_id(self) -> str:
        return self._details.tool_use_id

    @property
    def turn_id(self) -> str:
        """The id of the call's turn, as `Turn.id` and the ledger have it. Empty in a local tool."""
        return self._details.turn_id

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt at this call: pass it to services that deduplicate."""
        return self._details.idempotency_key

    @property
    def input_json(self) -> str:
        """The input, with every number as the model wrote it."""
        return self._details.input_json

    @property
    def context(self) -> Mapping[str, str]:
        """What the caller passed as `context=`. The model never sees it."""
        return dict(self._details.context)

    @property
    def time_left(self) -> float:
        """Seconds until the call's deadline."""
        return self._details.time_left

    @property
    def cancelled(self) -> bool:
        """Nobody waits for the result any more: the turn was cancelled or the deadline passed."""
        return self._cancelled

    def wait_cancelled(self, timeout: float | None = None) -> bool:
        """A `time.sleep` that ends early, with True, if the call is cancelled."""
        event = threading.Event()
        self._add_waker(event.set)
        try:
            return self._cancelled or event.wait(timeout)
        finally:
            self._remove_waker(event.set)

    async def until_cancelled(self) -> None:
        """Returns once the call is cancelled."""
        loop, event = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            loop.call_soon_threadsafe(event.set)

        self._add_waker(wake)
        try:
            if not self._cancelled:
                await event.wait()
        finally:
            self._remove_waker(wake)

    def progress(self, message: str = "", fraction: float | None = None) -> None:
        """Tells the caller how far the call is, from 0 to 1. It never blocks."""

    def _stop_if_not_begun(self) -> None:
        if self.cancelled:
            raise ToolError(NOT_STARTED)

    def _stop_if_unwanted(self) -> None:
        """Raises between a generator's steps to close it. Only a read may be stopped half way."""

    def _error_text(self, error: BaseException) -> str:
        """What the model may read of an exception that the tool raised or put in its result."""
        raise NotImplementedError

    def _signal(self) -> None:
        self._cancelled = True
        for wake in self._wakers:
            wake()

    def _add_waker(self, wake: Callable[[], object]) -> None:
        with self._waker_lock:
            self._wakers = (*self._wakers, wake)

    def _remove_waker(self, wake: Callable[[], object]) -> None:
        with self._waker_lock:
            self._wakers = tuple(other for other in self._wakers if other != wake)
