"""One connection of a caller, and one attempt at a turn on it."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Any

import grpc

from . import _tracing
from ._endpoint import Endpoint, Metadata
from ._errors import Refused, ToolfanError, ended_early, from_rpc
from ._multiplex import Multiplexer
from ._outbox import send_all
from .v1 import executor_pb2 as pb
from .v1.turn_pb2 import TurnEvent, TurnRequest, TurnResult

Watch = Callable[[TurnEvent], Awaitable[None]]

_SERVICE = "/toolfan.v1.ExecutorService/"
# A larger turn would hold up the others on a shared stream.
_MAX_MULTIPLEXED_BYTES = 64 << 10
_QUERY_SECONDS = 10.0
_READY = grpc.ChannelConnectivity.READY


class Link:
    """Counts its `users`, so that a retired connection closes only after its last turn."""

    def __init__(self, endpoint: Endpoint, *, multiplex: bool) -> None:
        self.loop = asyncio.get_running_loop()
        self.users = 0
        self.server: pb.DescribeServerResponse | None = None
        self._endpoint = endpoint
        self._multiplex = multiplex
        self._multiplexer: Multiplexer | None = None
        self._retired = False
        self._channel = endpoint.open_channel()
        self._execute = self._channel.unary_unary(
            _SERVICE + "ExecuteTurn", TurnRequest.SerializeToString, TurnResult.FromString
        )
        self._describing = self.loop.create_task(self._describe())
        self.closed: asyncio.Future[None] = self.loop.create_future()

    def is_usable(self) -> bool:
        """Only while it is up, so that a failure to connect is never taken for a broken turn."""
        return not self._retired and (self.server is None or self._channel.get_state() is _READY)

    async def connect(self) -> pb.DescribeServerResponse:
        answer = await asyncio.shield(self._describing)
        if isinstance(answer, ToolfanError):
            raise Refused(answer.code, answer.reason)
        return answer

    async def _describe(self) -> pb.DescribeServerResponse | ToolfanError:
        try:
            request = pb.DescribeServerRequest()
            server: pb.DescribeServerResponse = await self.query(
                "DescribeServer", request, pb.DescribeServerResponse
            )
        except ToolfanError as error:
            self.retire()
            if isinstance(error, Refused):
                return error
            return Refused("UNAVAILABLE", f"cannot reach {self._endpoint.address}: {error.reason}")
        self.server = server
        return server

    def release(self) -> None:
        self.users -= 1
        if self._retired:
            self.retire()

    def retire(self) -> None:
        self._retired = True
        if not self.users and not self.closed.done() and not self.loop.is_closed():
            self.closed.set_result(None)
            self._closing = self.loop.create_task(self._close())

    async def _close(self) -> None:
        self._describing.cancel()
        if self._multiplexer:
            await self._multiplexer.close()
        await self._channel.close()

    async def close(self) -> None:
        """Waits for the turns that are in flight."""
        self.retire()
        await asyncio.shield(self.closed)
        await self._closing

    async def query(self, method: str, request: Any, response_type: Any) -> Any:
        """A short RPC that runs no tool."""
        rpc = self._channel.unary_unary(
            _SERVICE + method, type(request).SerializeToString, response_type.FromString
        )
        try:
            return await rpc(request, metadata=self._metadata(), timeout=_QUERY_SECONDS)
        except grpc.aio.AioRpcError as error:
            raise from_rpc(error) from None

    def execute(self, request: TurnRequest, watch: Watch | None) -> Awaitable[TurnResult]:
        if self._multiplex and (size := request.ByteSize()) <= _MAX_MULTIPLEXED_BYTES:
            if self._multiplexer is None:
                rpc = self._open("MultiplexTurns", pb.MultiplexRequest, pb.MultiplexResponse)
                self._multiplexer = Multiplexer(
                    rpc(metadata=self._endpoint.metadata()), self.retire
                )
            return self._multiplexer.execute(request, size, watch)
        if watch is None:
            return self._execute_unary(request)
        stream = self._channel.unary_stream(
            _SERVICE + "StreamTurn", TurnRequest.SerializeToString, TurnEvent.FromString
        )
        return _follow(stream(request, metadata=self._metadata()), watch)

    async def feed(self, parts: AsyncIterable[pb.TurnFeed], watch: Watch) -> TurnResult:
        rpc = self._open("FeedTurn", pb.TurnFeed, TurnEvent)(metadata=self._metadata())
        sending = self.loop.create_task(send_all(rpc, parts))
        try:
            return await _follow(rpc, watch)
        finally:
            sending.cancel()

    async def _execute_unary(self, request: TurnRequest) -> TurnResult:
        try:
            result: TurnResult = await self._execute(request, metadata=self._metadata())
        except grpc.aio.AioRpcError as error:
            raise from_rpc(error) from None
        return result

    def _open(self, method: str, request_type: Any, response_type: Any) -> Any:
        return self._channel.stream_stream(
            _SERVICE + method, request_type.SerializeToString, response_type.FromString
        )

    def _metadata(self) -> Metadata:
        return (*self._endpoint.metadata(), *_tracing.current_headers().items())


async def _follow(rpc: Any, watch: Watch) -> TurnResult:
    result: TurnResult | None = None
    try:
        # Reading on to the end spares the server a reset, of which it allows only so many.
        async for event in rpc:
            if event.HasField("result"):
                result = event.result
            else:
                await watch(event)
    except grpc.aio.AioRpcError as error:
        if result is None:
            raise from_rpc(error) from None
    finally:
        rpc.cancel()
    if result is None:
        raise ended_early()
    return result
