"""Many turns on one MultiplexTurns stream."""

import asyncio
from collections.abc import Awaitable, Callable

import grpc

from . import _tracing
from ._errors import Refused, ToolfanError, ended_early, from_rpc
from ._outbox import Outbox, send_all
from .v1.executor_pb2 import MultiplexRequest, MultiplexResponse
from .v1.turn_pb2 import TurnEvent, TurnRequest, TurnResult

_FRAME_BYTES = 256 << 10
# Past this many unread events a turn's progress is dropped. Its calls bound the other kinds.
_MAX_UNREAD = 256
_CLOSE_SECONDS = 1.0
_CODE_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}

_Delivery = TurnEvent | ToolfanError


class Multiplexer:
    """Calls `retire` once new turns belong on another connection."""

    def __init__(
        self,
        rpc: "grpc.aio.StreamStreamCall[MultiplexRequest, MultiplexResponse]",
        retire: Callable[[], None],
    ) -> None:
        self._rpc = rpc
        self._retire = retire
        self._loop = asyncio.get_running_loop()
        self._last_id = 0
        self._ended = False
        self._turns: dict[int, asyncio.Future[_Delivery] | asyncio.Queue[_Delivery]] = {}
        self._outbox = Outbox(MultiplexRequest, _FRAME_BYTES)
        self._sending = self._loop.create_task(send_all(rpc, self._outbox))
        self._receiving = self._loop.create_task(self._receive())

    async def execute(
        self, request: TurnRequest, size: int, watch: Callable[[TurnEvent], Awaitable[None]] | None
    ) -> TurnResult:
        if self._ended:
            raise Refused("UNAVAILABLE", "the stream had ended")
        self._last_id = turn_id = self._last_id + 1
        turn = self._outbox.room_for(size).turns.add(
            id=turn_id, request=request, **_tracing.current_headers()
        )
        try:
            if watch is None:
                future = self._turns[turn_id] = self._loop.create_future()
                delivery: _Delivery = await future
            else:
                turn.watch = True
                queue = self._turns[turn_id] = asyncio.Queue[_Delivery]()
                while isinstance(delivery := await queue.get(), TurnEvent):
                    if delivery.HasField("result"):
                        break
                    await watch(delivery)
        except BaseException:
            self._outbox.room_for(8).cancels.append(turn_id)
            raise
        finally:
            del self._turns[turn_id]
        if isinstance(delivery, ToolfanError):
            raise delivery
        return delivery.result

    async def close(self) -> None:
        """Lets the last cancels through first."""
        self._outbox.finish()
        await asyncio.wait([self._receiving], timeout=_CLOSE_SECONDS)
        self._sending.cancel()
        self._receiving.cancel()
        self._rpc.cancel()

    async def _receive(self) -> None:
        failure = ended_early()
        try:
            async for frame in self._rpc:
                for item in frame.events:
                    if item.HasField("refusal"):
                        code = _CODE_NAMES.get(item.refusal.code, "UNKNOWN")
                        self._deliver(item.id, Refused(code, item.refusal.message))
                    else:
                        self._deliver(item.id, item.event)
                if frame.drain:
                    self._retire()
        except grpc.aio.AioRpcError as error:
            failure = from_rpc(error, shared=True)
        finally:
            self._ended = True
            self._retire()
            unsent = {turn.id for frame in self._outbox.unsent for turn in frame.turns}
            for turn_id in self._turns:
                kind = Refused if turn_id in unsent else type(failure)
                self._deliver(turn_id, kind(failure.code, failure.reason))

    def _deliver(self, turn_id: int, delivery: _Delivery) -> None:
        waiter = self._turns.get(turn_id)
        if isinstance(waiter, asyncio.Queue):
            is_progress = isinstance(delivery, TurnEvent) and delivery.HasField("progress")
            if not is_progress or waiter.qsize() < _MAX_UNREAD:
                waiter.put_nowait(delivery)
        elif waiter is None or waiter.done():
            return
        elif isinstance(delivery, ToolfanError) or delivery.HasField("result"):
            waiter.set_result(delivery)
