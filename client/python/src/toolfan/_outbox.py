"""Batches whatever is ready into the next frame of a stream."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, Callable
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

import grpc
from google.protobuf.message import Message

Frame = TypeVar("Frame")


class Outbox(Generic[Frame]):
    """Its users bound it: a frame holds a fixed number of items for each running call or turn."""

    def __init__(self, new_frame: Callable[[], Frame], max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.unsent: deque[Frame] = deque()
        self._new_frame = new_frame
        self._bytes = 0
        self._finished = False
        self._wake = asyncio.Event()

    def room_for(self, size: int) -> Frame:
        """The frame to add `size` bytes to. It is sent once the event loop has nothing to add."""
        self._bytes += size
        if not self.unsent or self._bytes > self.max_bytes:
            self._bytes = size
            self.unsent.append(self._new_frame())
            self._wake.set()
        return self.unsent[-1]

    def finish(self) -> None:
        """Closes this side of the stream after what is queued."""
        self._finished = True
        self._wake.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Frame:
        while not self.unsent:
            if self._finished:
                raise StopAsyncIteration
            self._wake.clear()
            await self._wake.wait()
        return self.unsent.popleft()


async def send_all(rpc: Any, messages: AsyncIterable[Message]) -> None:
    """Writes the messages and closes this side. If the stream ends first, its reader learns why."""
    # When `rpc.write` meets the end of the stream, it replaces the server's status with "Internal
    # error from Core", and a refusal looks like a breakage. The call under it leaves the status be.
    send = getattr(getattr(rpc, "_cython_call", None), "send_serialized_message", None)
    with suppress(grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError):
        await rpc.wait_for_connection()
        async for message in messages:
            await (send(message.SerializeToString()) if send else rpc.write(message))
        await rpc.done_writing()
