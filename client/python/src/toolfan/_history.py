"""What a check of a conversation gives."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Finding:
    """`rule` is a stable name such as `missing_result`, and `pointer` a JSON Pointer."""

    rule: str
    pointer: str
    message: str


@dataclass(frozen=True, slots=True)
class HistoryReport:
    """`repaired` is the conversation mended, in the shape that it came in."""

    findings: list[Finding]
    unlisted_findings: int
    calls_per_turn: float
    notes: list[str]
    repaired: Any = field(repr=False)
