"""A worker: offers functions as tools, and stays connected to the server."""

import asyncio
import logging
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any, TypeVar, Unpack, overload

from . import _core
from ._endpoint import Credentials, Endpoint, find_endpoint
from ._errors import from_failure
from ._mail import Letters, listen
from ._options import seconds
from ._runner import Offered, Runner
from ._tool import ToolOptions, declare, read_tool

log = logging.getLogger("toolfan")

F = TypeVar("F")


class Worker:
    """Runs up to `slots` calls at once: async tools on its event loop, sync ones on threads."""

    def __init__(
        self,
        address: str | None = None,
        *,
        name: str | None = None,
        slots: int = 64,
        heartbeat: float = 5.0,
        reveal_errors: bool = False,
        **credentials: Unpack[Credentials],
    ) -> None:
        if slots < 1:
            raise ValueError(f"slots must be at least 1, not {slots}")
        self._endpoint = find_endpoint(address, **credentials)
        self._name = name or socket.gethostname()
        self._slots = slots
        self._heartbeat = seconds(heartbeat)
        self._reveal_errors = reveal_errors
        self._tools: dict[tuple[str, str], Offered] = {}
        self._session: Session | None = None

    @overload
    def read(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    @overload
    def read(self, tool: F, /, *more: object, **options: Unpack[ToolOptions]) -> F: ...
    def read(self, /, *tools: Any, **options: Unpack[ToolOptions]) -> Any:
        """Offers tools that change nothing, so they may overlap and run again. Also a decorator."""
        return self._offer(tools, options, is_write=False)

    @overload
    def write(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    @overload
    def write(self, tool: F, /, *more: object, **options: Unpack[ToolOptions]) -> F: ...
    def write(self, /, *tools: Any, **options: Unpack[ToolOptions]) -> Any:
        """Offers tools that change something, so each call runs at most once. Also a decorator."""
        return self._offer(tools, options, is_write=True)

    def _offer(self, functions: tuple[Any, ...], options: ToolOptions, *, is_write: bool) -> Any:
        if not functions:
            return lambda function: self._offer((function,), options, is_write=is_write)
        if self._session:
            raise RuntimeError("add tools before the worker starts")
        for function in functions:
            tool = read_tool(function, options)
            declared = declare(tool, options, is_write=is_write)
            key = (declared.toolset, declared.name)
            if key in self._tools:
                raise ValueError(f"the worker already has a tool called {declared.name}")
            reveal_errors = options.get("reveal_errors", self._reveal_errors)
            self._tools[key] = Offered(tool, declared, reveal_errors)
        return functions[0]

    def run(self) -> None:
        """Serves until SIGTERM or Ctrl-C, then drains. A second signal ends the process at once."""
        asyncio.run(self._serve_until_signal())

    async def serve(self) -> None:
        """Serves on the running event loop until `drain()` has finished.

        Raises `Refused` if the server rejects the worker's tools or credentials at first contact.
        Cancelling it drops the connection, stops the reads and waits for the writes. A second
        cancel, which anyio sends at once, ends that wait: under anyio, leave with `drain()`.
        """
        await self._open(self._endpoint).run()

    def drain(self) -> None:
        """Asks for no more calls, and ends serving after the last. Any thread may call it."""
        if session := self._session:
            session.drain()

    def _open(self, endpoint: Endpoint) -> "Session":
        if self._session:
            raise RuntimeError("the worker is already running")
        if not self._tools:
            raise ValueError("the worker has no tools: add some with read() or write()")
        tools = list(self._tools.values())
        declared, mailbox = [offered.declared for offered in tools], _core.Mailbox()
        core = _core.Worker(endpoint, self._name, self._slots, self._heartbeat, declared, mailbox)
        runner = Runner(tools, self._slots, core.send_answers)
        self._session = Session(endpoint.address, core, mailbox, runner, self._closed)
        return self._session

    def _closed(self) -> None:
        self._session = None

    async def _serve_until_signal(self) -> None:
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGTERM, signal.SIGINT] if on_main_thread else []

        def drain_once(*_: object) -> None:
            for number in numbers:
                signal.signal(number, signal.SIG_DFL)
            self.drain()

        session = self._open(self._endpoint)
        previous = {number: signal.signal(number, drain_once) for number in numbers}
        try:
            await session.run()
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


class Session:
    """One run of a worker. The core keeps it connected, over however many streams that takes."""

    def __init__(
        self,
        address: str,
        core: _core.Worker,
        mailbox: _core.Mailbox,
        runner: Runner,
        on_close: Callable[[], None],
    ) -> None:
        self.welcomed = asyncio.Event()
        self._address = address
        self._core = core
        self._mailbox = mailbox
        self._runner = runner
        self._on_close = on_close
        self._ended: asyncio.Future[_core.Failure | None] = runner.loop.create_future()

    async def run(self) -> None:
        stop_listening = listen(self._mailbox, self._read)
        try:
            failure = await asyncio.shield(self._ended)
        except asyncio.CancelledError:
            self._core.disconnect()
            self._runner.wind_up()
            await self._ended
            raise
        finally:
            self._core.disconnect()
            stop_listening()
            self._runner.threads.close()
            self._on_close()
        if failure:
            raise from_failure(failure)

    def drain(self) -> None:
        self._core.drain()
        self._runner.loop.call_soon_threadsafe(self._runner.threads.stop_holding_slots)

    def _read(self, letters: Letters) -> None:
        for number, letter in letters:
            if not number:
                self._hear(letter)
            elif letter is None:
                self._runner.cancel(number)
            else:
                self._runner.start(number, letter)
        # Now, so that calls which end at once need no further round of the loop.
        self._runner.send_soon()

    def _hear(self, news: str | bool | _core.Failure | None) -> None:
        if isinstance(news, str):
            log.warning("%s: %s", self._address, news)
        elif isinstance(news, bool):
            log.info("connected to %s", self._address)
            self.welcomed.set()
        elif not self._ended.done():
            self._ended.set_result(news)
