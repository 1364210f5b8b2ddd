"""What a check of a conversation gives."""

import json
from dataclasses import dataclass, field
from typing import Any

from .v1 import executor_pb2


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


def read_report(report: executor_pb2.CheckHistoryResponse) -> HistoryReport:
    return HistoryReport(
        findings=[Finding(it.rule, it.pointer, it.message) for it in report.findings],
        unlisted_findings=report.unlisted_findings,
        calls_per_turn=report.calls_per_turn,
        notes=list(report.notes),
        repaired=json.loads(report.repaired_json),
    )
