"""The event loop behind the sync API, and the way back to the caller's thread."""

import asyncio
import concurrent.futures
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from ._hooks import Ferry

T = TypeVar("T")

_lock = threading.Lock()


@functools.cache
def _start(_pid: int) -> asyncio.AbstractEventLoop:
    started = asyncio.new_event_loop()
    threading.Thread(target=started.run_forever, name="toolfan", daemon=True).start()
    return started


def loop() -> asyncio.AbstractEventLoop:
    """One for each process, since a fork leaves its thread behind."""
    with _lock:
        return _start(os.getpid())


def refuse_to_block_it() -> None:
    """The loop also serves the workers of `local()`, so waiting on it could wait for ever."""
    if (running := asyncio._get_running_loop()) and running is loop():
        raise RuntimeError("an async tool or hook must use toolfan.AsyncClient, not Client")


class Errand(Generic[T]):
    """A coroutine on the background loop, whose hooks run on the thread that waits for it."""

    def __init__(self, make: Callable[[Ferry], Coroutine[Any, Any, T]]) -> None:
        self._loop = loop()
        refuse_to_block_it()
        # Holds one hook at most, as the coroutine waits for each.
        self._mailbox: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._done = False
        self._loop.call_soon_threadsafe(self._begin, make)

    def poll(self) -> None:
        """Runs the hooks that are due."""
        while not self._mailbox.empty():
            self._serve()

    def wait(self) -> T:
        try:
            while not self._done:
                self._serve()
        except BaseException:
            self.cancel()
            raise
        return self._task.result()

    def cancel(self) -> None:
        """Returns once the coroutine has cleaned up, which a process that is exiting needs."""
        if not self._done:
            self._loop.call_soon_threadsafe(lambda: self._task.cancel())
        while not self._done:
            self._mailbox.get()

    def _serve(self) -> None:
        if hook := self._mailbox.get():
            hook()

    def _begin(self, make: Callable[[Ferry], Coroutine[Any, Any, T]]) -> None:
        self._task = self._loop.create_task(make(self._ferry))
        self._task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[T]) -> None:
        mark_retrieved(task)
        self._done = True
        self._mailbox.put(None)

    async def _ferry(self, function: Callable[[], Any]) -> Any:
        outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()
        context = contextvars.copy_context()

        def run() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(context.run(function))
                except StopIteration:
                    # An asyncio future refuses to carry it.
                    outcome.set_exception(RuntimeError("the function raised StopIteration"))
                except Exception as error:
                    outcome.set_exception(error)

        self._mailbox.put(run)
        return await asyncio.wrap_future(outcome)


def mark_retrieved(task: asyncio.Task[Any]) -> None:
    """Keeps asyncio from logging an error that is raised wherever the result is asked for."""
    if not task.cancelled():
        task.exception()


def block_on(coroutine: Callable[[], Coroutine[Any, Any, T]]) -> T:
    return Errand(lambda _: coroutine()).wait()
