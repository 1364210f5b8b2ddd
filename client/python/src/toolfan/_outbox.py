"""Batches whatever is ready into the next frame of a stream."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import grpc

Frame = TypeVar("Frame")


class Outbox(Generic[Frame]):
    """Its users bound it: a frame holds a fixed number of items for each running call or turn."""

    def __init__(self, new_frame: Callable[[], Frame], max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.unsent: deque[Frame] = deque()
        self._new_frame = new_frame
        self._bytes = 0
        self._wake = asyncio.Event()

    def room_for(self, size: int) -> Frame:
        """The frame to add `size` bytes to. It is sent once the event loop has nothing to add."""
        self._bytes += size
        if not self.unsent or self._bytes > self.max_bytes:
            self._bytes = size
            self.unsent.append(self._new_frame())
            self._wake.set()
        return self.unsent[-1]

    async def send_to(self, rpc: "grpc.aio.StreamStreamCall[Any, Any]") -> None:
        """Returns when the stream has ended. Its reader learns why."""
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                await self._wake.wait()
                while self.unsent:
                    await rpc.write(self.unsent.popleft())
                self._wake.clear()
