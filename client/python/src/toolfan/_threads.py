"""The threads that a worker's sync tools run on."""

import asyncio
import contextvars
import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

_Job = tuple[asyncio.Future[Any], contextvars.Context, Callable[[], object]]


class Threads:
    """A pool of daemon threads, made as needed.

    Python joins the standard pool's threads at exit, so one hung read would keep the process alive.
    """

    def __init__(self, spares: int) -> None:
        """`spares` is how many threads may be stuck in abandoned functions, at no cost in slots."""
        self._loop = asyncio.get_running_loop()
        self._spares: float = spares
        self._stuck: set[asyncio.Future[Any]] = set()
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._count = 0
        self._running: set[asyncio.Future[Any]] = set()
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._done: deque[tuple[asyncio.Future[Any], object, BaseException | None]] = deque()
        self._collecting = False

    async def run(self, function: Callable[[], object]) -> Any:
        """Cancelling this abandons the function, which cannot be stopped."""
        if len(self._running) == self._count:
            threading.Thread(target=self._work, name="toolfan-tool", daemon=True).start()
            self._count += 1
        future = self._loop.create_future()
        self._running.add(future)
        self._jobs.put((future, contextvars.copy_context(), function))
        try:
            return await future
        except asyncio.CancelledError:
            if future in self._running:
                self._stuck.add(future)
            raise

    async def until_spare(self) -> None:
        """Holds its caller's slot for as long as a stuck thread has no spare to take its place."""
        if len(self._stuck) - len(self._waiting) > self._spares:
            self._waiting.append(freed := self._loop.create_future())
            await freed

    def stop_holding_slots(self) -> None:
        """For a worker that is leaving, which must not wait for threads that may never return."""
        self._spares = math.inf
        self._free_slots()

    def _free_slots(self) -> None:
        while self._waiting and len(self._stuck) - len(self._waiting) < self._spares:
            if not (freed := self._waiting.popleft()).done():
                freed.set_result(None)

    def close(self) -> None:
        for _ in range(self._count):
            self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            self._do(*job)
            del job

    def _do(
        self,
        future: asyncio.Future[Any],
        context: contextvars.Context,
        function: Callable[[], object],
    ) -> None:
        try:
            self._done.append((future, context.run(function), None))
        except (StopIteration, GeneratorExit) as error:
            # A future refuses to carry the first, and the second would close the waiting task.
            self._done.append(
                (future, None, RuntimeError(f"the tool raised {type(error).__name__}"))
            )
        except BaseException as error:
            self._done.append((future, None, error))
        # Waking the loop costs a system call, so one wake serves all that finish meanwhile.
        if not self._collecting:
            self._collecting = True
            # An abandoned read may outlive the loop.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        self._collecting = False
        while self._done:
            future, value, error = self._done.popleft()
            self._running.remove(future)
            if future.cancelled():
                self._stuck.discard(future)
                self._free_slots()
                continue
            if error is None:
                future.set_result(value)
            else:
                future.set_exception(error)
