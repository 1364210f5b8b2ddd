"""Feeds a model's stream to the server while the caller's own loop reads it."""

import asyncio
import functools
import json
from collections.abc import AsyncIterable, Iterable, Mapping
from typing import Any, Generic, Self, TypeVar

from . import _background, _core
from ._caller import Caller
from ._endpoint import reject_unknown
from ._json import provider_json
from ._options import TurnOptions, read_options
from ._turn import Turn

E = TypeVar("E")

_RAW_TYPES = (
    "message_start",
    "content_block_start",
    "content_block_delta",
    "message_delta",
    "error",
)


def _field(event: object, name: str) -> Any:
    return event.get(name) if isinstance(event, Mapping) else getattr(event, name, None)


class _RawEvents:
    """The events as the API sent them. Anthropic's stream helper adds events and snapshots."""

    def __init__(self) -> None:
        self._has_started = False

    def json_of(self, event: object) -> str | None:
        """None for an event that the server has no use for."""
        if isinstance(event, str | bytes):
            try:
                event = json.loads(event)
            except ValueError:
                if self._has_started:
                    raise
        kind = _field(event, "type")
        self._has_started |= kind == "message_start"
        if not self._has_started and kind != "error":
            # The server refuses another provider's stream by its first event, so that it is not
            # taken for an empty one. The type is enough, and the rest may have no JSON.
            return json.dumps({"type": kind} if isinstance(kind, str) else {})
        if kind in _RAW_TYPES:
            return provider_json(event)
        if kind in ("content_block_stop", "message_stop"):
            fields = {name: _field(event, name) for name in ("type", "index", "incomplete")}
            return json.dumps({name: value for name, value in fields.items() if value is not None})
        return None


def _settings(options: TurnOptions) -> dict[str, Any]:
    reject_unknown(options.keys() - TurnOptions.__optional_keys__)
    return read_options(options)


class AsyncFeed(Generic[E]):
    """Yields the model's events unchanged. Leaving its `async with` early cancels the turn."""

    def __init__(self, caller: Caller, stream: AsyncIterable[E], options: TurnOptions) -> None:
        self._events = aiter(stream)
        self._raw = _RawEvents()
        self._tape = _core.Tape()
        self._ended = False
        self._task = asyncio.create_task(caller.feed(self._tape, _settings(options), options, None))
        self._task.add_done_callback(_background.mark_retrieved)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> E:
        if self._ended:
            raise StopAsyncIteration
        try:
            event = await anext(self._events)
            if event_json := self._raw.json_of(event):
                self._tape.add(event_json)
        except BaseException as error:
            self._ended = True
            self._tape.end()
            if isinstance(error, asyncio.CancelledError):
                self._task.cancel()
            raise
        return event

    async def result(self) -> Turn:
        """Reads what is left of the stream and returns the turn. Raises as `execute` does."""
        async for _ in self:
            pass
        return await self._task

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])


class Feed(Generic[E]):
    """Yields the model's events unchanged. Leaving its `with` early cancels the turn."""

    def __init__(self, caller: Caller, stream: Iterable[E], options: TurnOptions) -> None:
        self._events = iter(stream)
        self._raw = _RawEvents()
        self._tape = _core.Tape()
        self._ended = False
        feed = functools.partial(caller.feed, self._tape, _settings(options), options)
        self._errand = _background.Errand(feed)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> E:
        if self._ended:
            raise StopIteration
        try:
            self._errand.poll()
            event = next(self._events)
            if event_json := self._raw.json_of(event):
                self._tape.add(event_json)
        except BaseException as error:
            self._ended = True
            self._tape.end()
            if not isinstance(error, Exception):
                self._errand.cancel()
            raise
        return event

    def result(self) -> Turn:
        """Reads what is left of the stream and returns the turn. Raises as `execute` does."""
        for _ in self:
            pass
        return self._errand.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._errand.cancel()
