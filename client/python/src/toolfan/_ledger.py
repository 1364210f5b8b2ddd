"""The rows of the server's ledger, and how to ask for some of them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, Self, TypeAlias, TypedDict

Resolution: TypeAlias = Literal["done", "not_done"]


class WriteFilter(TypedDict, total=False):
    """A write is listed if it meets every condition that is given. `since` counts back from now."""

    since: float | timedelta
    tool: str
    conversation: str
    context: Mapping[str, str]
    in_doubt: bool
    limit: int


def read_filter(wanted: WriteFilter) -> dict[str, Any]:
    if unknown := wanted.keys() - WriteFilter.__annotations__.keys():
        raise TypeError(f"writes() has no option {min(unknown)!r}")
    since, limit = wanted.get("since"), wanted.get("limit")
    seconds = since.total_seconds() if isinstance(since, timedelta) else since
    # The server reads 0 as no limit, and an empty name as any.
    for name, value in (("since", seconds), ("limit", limit)):
        if value is not None and not value > 0:
            raise ValueError(f"{name} must be positive")
    if "" in (wanted.get("tool"), wanted.get("conversation")):
        raise ValueError("tool and conversation must not be empty")
    return {
        "since": seconds,
        "tool": wanted.get("tool") or "",
        "conversation": wanted.get("conversation") or "",
        "context": dict(wanted.get("context") or {}),
        "in_doubt": bool(wanted.get("in_doubt")),
        "limit": limit or 0,
    }


@dataclass(frozen=True, slots=True)
class Write:
    """One write that was given to a worker. `outcome` is a result's, or `running`."""

    id: str
    tool: str
    tool_use_id: str
    turn_id: str
    outcome: str
    in_doubt: bool
    not_executed: bool
    settled_late: bool
    input_json: str
    input_clipped: bool
    conversation: str
    context: dict[str, str]
    idempotency_key: str
    worker: str
    trace_id: str
    started_at: datetime
    ended_at: datetime | None
    resolution: Resolution | None
    note: str
    resolved_at: datetime | None

    @property
    def input(self) -> Any:
        """The input, with fractions as `Decimal`. None unless the ledger has all of it."""
        is_whole = self.input_json and not self.input_clipped
        return json.loads(self.input_json, parse_float=Decimal) if is_whole else None

    @classmethod
    def _of(cls, fields: dict[str, Any]) -> Self:
        for name in ("started_at", "ended_at", "resolved_at"):
            if fields[name] is not None:
                fields[name] = datetime.fromtimestamp(fields[name], UTC)
        return cls(**fields)
