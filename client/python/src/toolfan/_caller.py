"""What both clients do. Connecting, and sending again, are the core's work."""

import asyncio
import json
import logging
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from . import _core, _tracing
from ._endpoint import Endpoint
from ._history import Finding, HistoryReport
from ._hooks import Ferry, answer_calls, watcher
from ._json import provider_json
from ._ledger import Resolution, Write, WriteFilter, read_filter
from ._mail import ask, wait
from ._options import ExecuteOptions, Format, TurnOptions, allow_list, choice, names, read_options
from ._turn import InspectedCall, Turn

log = logging.getLogger("toolfan")

RETRY_FOR = 30.0
_POLL_SECONDS = 0.05


class Caller:
    def __init__(
        self, endpoint: Endpoint, *, multiplex: bool, retry_for: float, reveal_errors: bool
    ) -> None:
        self._core = _core.Client(endpoint, bool(multiplex), retry_for)
        self._reveal_errors = reveal_errors
        # `close` ends them, and would otherwise wait until they timed out.
        self._open_feeds: set[_core.Tape] = set()

    async def execute(self, turn: object, options: ExecuteOptions, ferry: Ferry | None) -> Turn:
        turn_json, settings, watch = provider_json(turn), {}, None
        if options:
            settings, watch = read_options(options), watcher(options, ferry)
            if options.get("local") or options.get("approve"):
                calls, reveal = await self.inspect(turn_json, settings), self._reveal_errors
                await answer_calls(calls, options, settings, ferry, reveal_errors=reveal)
        trace = _tracing.current_headers()
        start = partial(self._core.execute, turn_json, settings, trace, watch is not None)
        return Turn(await ask(start, watch))

    def execute_blocking(self, turn: object, options: ExecuteOptions) -> Turn:
        """For a turn without hooks, which needs no event loop."""
        turn_json, settings = provider_json(turn), read_options(options)
        trace = _tracing.current_headers()
        return Turn(wait(self._core.execute(turn_json, settings, trace, False, None)))

    async def feed(
        self, tape: _core.Tape, settings: dict[str, Any], options: TurnOptions, ferry: Ferry | None
    ) -> Turn:
        self._open_feeds.add(tape)
        try:
            start = partial(self._core.feed, tape, settings, _tracing.current_headers())
            return Turn(await ask(start, watcher(options, ferry) or _ignore))
        finally:
            self._open_feeds.discard(tape)

    async def inspect(self, turn_json: str, settings: dict[str, Any]) -> list[InspectedCall]:
        calls = await ask(
            partial(self._core.inspect, turn_json, settings, _tracing.current_headers())
        )
        return [InspectedCall(*fields) for fields in calls]

    async def tools(
        self,
        format: Format,
        allowed_tools: Iterable[str] | None,
        batch_tool: bool,
        wait_for: Iterable[str],
        timeout: float,
    ) -> list[Any]:
        allowed = [] if allowed_tools is None else allow_list(allowed_tools)
        chosen = choice("format", format, Format)
        start = partial(self._core.list_tools, chosen, allowed, bool(batch_tool))
        wanted, deadline = set(names(wait_for)), time.monotonic() + timeout
        while True:
            retry_for = deadline - time.monotonic() if wanted else None
            offered, tools_json, left_out = await ask(
                partial(start, retry_for, _tracing.current_headers())
            )
            missing = wanted.difference(offered)
            if not missing:
                break
            if time.monotonic() >= deadline:
                raise TimeoutError(f"no worker offered {', '.join(sorted(missing))} in {timeout} s")
            await asyncio.sleep(_POLL_SECONDS)
        for name, reason in left_out.items():
            log.warning("the tool %s is not listed to the model: %s", name, reason)
        return list(json.loads(tools_json))

    async def check_history(self, history: object) -> HistoryReport:
        start = partial(
            self._core.check_history, provider_json(history), _tracing.current_headers()
        )
        found, unlisted, calls_per_turn, notes, repaired_json = await ask(start)
        findings = [Finding(*fields) for fields in found]
        return HistoryReport(findings, unlisted, calls_per_turn, notes, json.loads(repaired_json))

    async def cancel(self, turn_id: str | None, idempotency_key: str | None) -> bool:
        name = turn_id or idempotency_key
        if not name or (turn_id and idempotency_key):
            raise ValueError("name the turn by either turn_id or idempotency_key")
        return await ask(partial(self._core.cancel, name, not turn_id, _tracing.current_headers()))

    async def writes(self, wanted: WriteFilter) -> list[Write]:
        start = partial(self._core.list_writes, read_filter(wanted), _tracing.current_headers())
        return [Write._of(fields) for fields in await ask(start)]

    async def resolve(self, id: str, resolution: Resolution, note: str) -> Write:
        is_done = choice("resolution", resolution, Resolution) == "done"
        start = partial(self._core.resolve_write, id, is_done, note, _tracing.current_headers())
        return Write._of(await ask(start))

    async def close(self) -> None:
        for tape in tuple(self._open_feeds):
            tape.end()
        await ask(self._core.close)


async def _ignore(_event: object) -> None:
    pass
