"""What the SDK raises, and what a tool may raise."""

import json
from typing import Any

from . import _core

# gRPC's status codes, by number.
_CODES = (
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
)


class ToolfanError(Exception):
    """A request failed. `code` is the name of its gRPC status."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(code, reason)
        self.code = code
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason} ({self.code})"


class Refused(ToolfanError):
    """The server would not take the request, and ran none of its calls."""


class ConnectionLost(ToolfanError):
    """A turn's result did not arrive.

    `messages` still answers every call, so that the conversation can go on: with the results seen
    so far, and for the rest with an error that says whether the call may have run.
    """

    def __init__(self, code: str, reason: str, messages: list[Any] | None = None) -> None:
        super().__init__(code, reason)
        self.messages = messages or []


class ToolError(Exception):
    """Raised by a tool to fail with exactly this text, and without a log entry."""


class OutcomeUnknown(ToolError):
    """Raised by a tool that cannot tell whether its work took effect."""


def from_failure(failure: _core.Failure) -> Exception:
    if failure.kind == "setup":
        return ValueError(failure.reason)
    if failure.kind == "refused":
        return Refused(_CODES[failure.code], failure.reason)
    messages = json.loads(failure.messages_json or "[]")
    return ConnectionLost(_CODES[failure.code], failure.reason, messages)
