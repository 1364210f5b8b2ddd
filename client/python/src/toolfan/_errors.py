"""What the SDK raises, and what a tool may raise."""

from typing import Any

import grpc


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


# Only the server's own checks give these, never a broken connection.
_REFUSALS = {
    "FAILED_PRECONDITION",
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "OUT_OF_RANGE",
    "PERMISSION_DENIED",
    "UNAUTHENTICATED",
    "UNIMPLEMENTED",
}


def from_rpc(error: grpc.aio.AioRpcError, *, shared: bool = False) -> ToolfanError:
    """`Refused` only if nothing ran. A `shared` stream may end after it accepted some turns."""
    code = error.code().name
    refused = "toolfan-refused" in (error.trailing_metadata() or ())
    kind = Refused if refused or (code in _REFUSALS and not shared) else ToolfanError
    return kind(code, error.details() or "the request failed")


def ended_early() -> ToolfanError:
    return ToolfanError("UNAVAILABLE", "the server ended the stream")
