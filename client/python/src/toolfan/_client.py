"""The caller's API, async and sync."""

from collections.abc import AsyncIterable, Iterable
from typing import Any, Self, TypeVar, Unpack

from ._background import Errand, block_on, refuse_to_block_it
from ._caller import RETRY_FOR, Caller
from ._endpoint import Credentials, find_endpoint
from ._feed import AsyncFeed, Feed
from ._history import HistoryReport
from ._json import provider_json
from ._ledger import Resolution, Write, WriteFilter
from ._options import HOOKS, ExecuteOptions, Format, TurnOptions, read_options
from ._turn import InspectedCall, Turn

E = TypeVar("E")


class _Configured:
    def __init__(
        self,
        address: str | None = None,
        *,
        multiplex: bool = False,
        retry_for: float = RETRY_FOR,
        reveal_errors: bool = False,
        **credentials: Unpack[Credentials],
    ) -> None:
        """Connects at first use, to `address`, else TOOLFAN_SERVER, else 127.0.0.1:50051.

        Args:
            multiplex: Carry all turns on one stream, which costs less at high rates.
            retry_for: Seconds to keep trying a server that is down or draining.
            reveal_errors: Let the model read the exceptions of `local=` tools.
        """
        endpoint = find_endpoint(address, **credentials)
        self._caller = Caller(
            endpoint, multiplex=multiplex, retry_for=retry_for, reveal_errors=reveal_errors
        )

    @classmethod
    def _of(cls, caller: Caller) -> Self:
        """A client that takes nothing from the environment."""
        client = cls.__new__(cls)
        client._caller = caller
        return client


class AsyncClient(_Configured):
    """A caller for asyncio. Any number of tasks may share one."""

    async def execute(self, turn: object, **options: Unpack[ExecuteOptions]) -> Turn:
        """Runs the calls of a provider's whole response: its SDK's object, a dict or JSON text.

        A call that fails is a result, not an exception. Cancelling the task cancels the turn.

        Raises:
            Refused: The turn was not accepted, and no worker ran any of it.
            ConnectionLost: No result arrived. Its `messages` still answer every call.
        """
        return await self._caller.execute(turn, options, None)

    def feed(self, stream: AsyncIterable[E], **options: Unpack[TurnOptions]) -> AsyncFeed[E]:
        """Runs a turn that Claude is still streaming: reads start as soon as they are written."""
        return AsyncFeed(self._caller, stream, options)

    async def inspect(self, turn: object, **options: Unpack[TurnOptions]) -> list[InspectedCall]:
        """The calls of a turn, none of which it runs. A batch gives its invocations."""
        return await self._caller.inspect(provider_json(turn), read_options(options))

    async def tools(
        self,
        *,
        format: Format = "anthropic",
        allowed_tools: Iterable[str] | None = None,
        batch_tool: bool = False,
        wait_for: Iterable[str] = (),
        timeout: float = 30.0,
    ) -> list[Any]:
        """The `tools` of a provider's request. Waits `timeout` seconds for those in `wait_for`."""
        return await self._caller.tools(format, allowed_tools, batch_tool, wait_for, timeout)

    async def check_history(self, history: object) -> HistoryReport:
        """Checks and mends an Anthropic conversation: a request body, or its `messages`."""
        return await self._caller.check_history(history)

    async def cancel(
        self, turn_id: str | None = None, *, idempotency_key: str | None = None
    ) -> bool:
        """Stops a turn, whose caller still gets a full result. False if none was running."""
        return await self._caller.cancel(turn_id, idempotency_key)

    async def writes(self, **wanted: Unpack[WriteFilter]) -> list[Write]:
        """The ledger's rows, newest first. It takes an operator's credential."""
        return await self._caller.writes(wanted)

    async def resolve(self, id: str, resolution: Resolution, *, note: str = "") -> Write:
        """Says whether a write in doubt took effect. It takes an operator's credential."""
        return await self._caller.resolve(id, resolution, note)

    async def close(self) -> None:
        """Disconnects, once the turns in flight have ended."""
        await self._caller.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Client(_Configured):
    """A blocking caller. Any number of threads may share one; hooks run on the calling thread."""

    def execute(self, turn: object, **options: Unpack[ExecuteOptions]) -> Turn:
        """Runs the calls of a provider's whole response: its SDK's object, a dict or JSON text.

        A call that fails is a result, not an exception. Ctrl-C cancels the turn.

        Raises:
            Refused: The turn was not accepted, and no worker ran any of it.
            ConnectionLost: No result arrived. Its `messages` still answer every call.
        """
        if HOOKS.isdisjoint(options):
            refuse_to_block_it()
            return self._caller.execute_blocking(turn, options)
        return Errand(lambda ferry: self._caller.execute(turn, options, ferry)).wait()

    def feed(self, stream: Iterable[E], **options: Unpack[TurnOptions]) -> Feed[E]:
        """Runs a turn that Claude is still streaming: reads start as soon as they are written."""
        return Feed(self._caller, stream, options)

    def inspect(self, turn: object, **options: Unpack[TurnOptions]) -> list[InspectedCall]:
        """The calls of a turn, none of which it runs. A batch gives its invocations."""
        return block_on(lambda: self._caller.inspect(provider_json(turn), read_options(options)))

    def tools(
        self,
        *,
        format: Format = "anthropic",
        allowed_tools: Iterable[str] | None = None,
        batch_tool: bool = False,
        wait_for: Iterable[str] = (),
        timeout: float = 30.0,
    ) -> list[Any]:
        """The `tools` of a provider's request. Waits `timeout` seconds for those in `wait_for`."""
        return block_on(
            lambda: self._caller.tools(format, allowed_tools, batch_tool, wait_for, timeout)
        )

    def check_history(self, history: object) -> HistoryReport:
        """Checks and mends an Anthropic conversation: a request body, or its `messages`."""
        return block_on(lambda: self._caller.check_history(history))

    def cancel(self, turn_id: str | None = None, *, idempotency_key: str | None = None) -> bool:
        """Stops a turn, whose caller still gets a full result. False if none was running."""
        return block_on(lambda: self._caller.cancel(turn_id, idempotency_key))

    def writes(self, **wanted: Unpack[WriteFilter]) -> list[Write]:
        """The ledger's rows, newest first. It takes an operator's credential."""
        return block_on(lambda: self._caller.writes(wanted))

    def resolve(self, id: str, resolution: Resolution, *, note: str = "") -> Write:
        """Says whether a write in doubt took effect. It takes an operator's credential."""
        return block_on(lambda: self._caller.resolve(id, resolution, note))

    def close(self) -> None:
        """Disconnects, once the turns in flight have ended."""
        block_on(self._caller.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
