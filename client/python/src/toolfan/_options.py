"""A turn's keyword options, and their form on the wire."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict

from google.protobuf.duration_pb2 import Duration

from ._endpoint import MAX_MESSAGE_BYTES
from ._turn import Event, Progress, ProposedCall
from .v1 import turn_pb2

Format = Literal["anthropic", "openai_chat", "openai_responses", "gemini", "bedrock_converse"]

# About 68 years. An infinite timeout becomes this.
_LONGEST_SECONDS = 1 << 31


class TurnOptions(TypedDict, total=False):
    """Times are in seconds, and None is the same as leaving an option out."""

    timeout: float | None
    call_timeout: float | None
    timeout_by_tool: Mapping[str, float] | None
    timeout_by_id: Mapping[str, float] | None
    policy: Literal["auto", "parallel", "sequential"] | None
    format: Format | None
    allowed_tools: Iterable[str] | None
    context: Mapping[str, str] | None
    idempotency_key: str | None
    conversation: str | None
    max_text_bytes: int | None
    on_progress: Callable[[Progress], object] | None
    on_event: Callable[[Event], object] | None


class ExecuteOptions(TurnOptions, total=False):
    """The options that need the whole turn before any of it runs."""

    local: Iterable[object] | None
    approve: Callable[[ProposedCall], bool | str | Awaitable[bool | str]] | None


def write_options(options: Mapping[str, Any], wire: turn_pb2.TurnOptions) -> None:
    wire.max_response_bytes = MAX_MESSAGE_BYTES
    for name, value in options.items():
        if name not in ExecuteOptions.__optional_keys__:
            raise TypeError(f"unknown option: {name}")
        if value is None:
            continue
        match name:
            case "timeout":
                set_duration(wire.turn_timeout, value)
            case "call_timeout":
                set_duration(wire.call_timeout, value)
            case "timeout_by_tool" | "timeout_by_id":
                for key, timeout in value.items():
                    set_duration(getattr(wire, name)[key], timeout)
            case "policy":
                wire.policy = enum_value(turn_pb2.Policy, name, value)
            case "format":
                wire.format = enum_value(turn_pb2.Format, name, value)
            case "allowed_tools":
                wire.allowed_tools.extend(allow_list(value))
            case "context":
                wire.context.update(value)
            case "idempotency_key" | "conversation" | "max_text_bytes":
                setattr(wire, name, value)


def set_duration(duration: Duration, seconds: float) -> None:
    if not seconds > 0:
        raise ValueError(f"a timeout must be a positive number of seconds, not {seconds}")
    duration.seconds, duration.nanos = divmod(int(min(seconds, _LONGEST_SECONDS) * 1e9), 10**9)


def enum_value(enum: Any, option: str, value: str) -> Any:
    prefix = f"{option.upper()}_"
    values = {name.removeprefix(prefix).lower(): number for name, number in enum.items() if number}
    if value not in values:
        raise ValueError(f"{option} must be one of {', '.join(values)}, not {value!r}")
    return values[value]


def names(value: Iterable[str]) -> list[str]:
    """A lone string is one name, not a name for each letter."""
    return [value] if isinstance(value, str) else list(value)


def allow_list(value: Iterable[str]) -> list[str]:
    patterns = names(value)
    if not patterns:
        # On the wire an empty list allows everything, the opposite of what it says here.
        raise ValueError("allowed_tools is empty; leave it out to allow every tool")
    return patterns
