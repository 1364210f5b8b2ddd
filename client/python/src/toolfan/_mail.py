"""Gets the answers of the Rust core, which works on a thread of its own."""

import asyncio
import itertools
import os
import threading
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from . import _core
from ._errors import from_failure

T = TypeVar("T")

ReplyTo = tuple[_core.Mailbox, int] | None
Letters = list[tuple[int, Any]]

# Past this many unread events a turn's progress is dropped. Its calls bound the other kinds.
_MOST_UNREAD = 256


def listen(mailbox: _core.Mailbox, read: Callable[[Letters], None]) -> Callable[[], object]:
    """Has the running loop call `read` with each batch. Returns the function that stops that."""
    loop = asyncio.get_running_loop()
    try:
        loop.add_reader(mailbox.fileno(), lambda: read(mailbox.take(False)))
    except (AttributeError, NotImplementedError):
        # On Windows no loop can watch a pipe.
        return _listen_on_thread(loop, mailbox, read)
    return lambda: loop.remove_reader(mailbox.fileno())


def _listen_on_thread(
    loop: asyncio.AbstractEventLoop, mailbox: _core.Mailbox, read: Callable[[Letters], None]
) -> Callable[[], object]:
    stopped, weak_loop = threading.Event(), weakref.ref(loop)

    def deliver(letters: Letters) -> None:
        if not stopped.is_set() and (alive := weak_loop()):
            # It may have been closed meanwhile.
            with suppress(RuntimeError):
                alive.call_soon_threadsafe(read, letters)

    def carry() -> None:
        while not stopped.is_set():
            deliver(mailbox.take(True))

    def stop() -> None:
        stopped.set()
        mailbox.wake()

    threading.Thread(target=carry, name="toolfan-mail", daemon=True).start()
    return weakref.finalize(loop, stop)


class _Inbox:
    """The answers for one event loop. It holds no reference to the loop, and so goes with it."""

    def __init__(self) -> None:
        self.mailbox = _core.Mailbox()
        self.numbers = itertools.count()
        self.waiting: dict[int, asyncio.Future[Any] | asyncio.Queue[Any]] = {}
        listen(self.mailbox, self._sort)

    def _sort(self, letters: Letters) -> None:
        for number, letter in letters:
            waiter = self.waiting.get(number)
            if isinstance(waiter, asyncio.Queue):
                is_progress = type(letter) is tuple and letter[0] == "progress"
                if not is_progress or waiter.qsize() < _MOST_UNREAD:
                    waiter.put_nowait(letter)
            elif waiter is not None and not waiter.done():
                waiter.set_result(letter)


_inboxes = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Inbox]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_inboxes.clear)


async def ask(
    start: "Callable[[ReplyTo], _core.Request[T]]",
    on_event: Callable[[Any], Awaitable[None]] | None = None,
) -> T:
    """Starts a request and waits for its answer. Any exception meanwhile cancels the request."""
    loop = asyncio.get_running_loop()
    inbox = _inboxes.get(loop) or _inboxes.setdefault(loop, _Inbox())
    number = next(inbox.numbers)
    request = start((inbox.mailbox, number))
    try:
        if on_event is None:
            future = inbox.waiting[number] = loop.create_future()
            answer: T | _core.Failure = await future
        else:
            queue = inbox.waiting[number] = asyncio.Queue[Any]()
            while isinstance(letter := await queue.get(), tuple | _core.ToolResult):
                await on_event(letter)
            answer = letter
    except GeneratorExit:
        request.abandon(None)
        raise
    except BaseException:
        # A program may exit next, so this waits until the server has been told. If that wait is
        # cancelled too, as anyio does at once, the core still tells it.
        inbox.waiting.pop(number)
        number = next(inbox.numbers)
        told = inbox.waiting[number] = loop.create_future()
        request.abandon((inbox.mailbox, number))
        await told
        raise
    finally:
        del inbox.waiting[number]
    if isinstance(answer, _core.Failure):
        raise from_failure(answer)
    return answer


def wait(request: "_core.Request[T]") -> T:
    """Blocks until the answer comes. Ctrl-C cancels the request."""
    try:
        answer = request.wait()
    except BaseException:
        request.abandon(None).wait()
        raise
    if isinstance(answer, _core.Failure):
        raise from_failure(answer)
    return answer
