"""A turn's keyword options, checked and made plain for the core."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict, get_args

from ._content import answer_of
from ._turn import Event, Progress, ProposedCall

Format = Literal["anthropic", "openai_chat", "openai_responses", "gemini", "bedrock_converse"]
Policy = Literal["auto", "parallel", "sequential"]

# The options that run the caller's own code.
HOOKS = frozenset({"on_progress", "on_event", "local", "approve"})

# About 68 years. An infinite timeout becomes this.
_LONGEST_SECONDS = 1 << 31


class TurnOptions(TypedDict, total=False):
    """Times are in seconds, and None is the same as leaving an option out."""

    timeout: float | None
    call_timeout: float | None
    timeout_by_tool: Mapping[str, float] | None
    timeout_by_id: Mapping[str, float] | None
    policy: Policy | None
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
    answers: Mapping[str, object] | None


def read_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that travel with the turn."""
    settings = {}
    for name, value in options.items():
        if name not in ExecuteOptions.__optional_keys__:
            raise TypeError(f"unknown option: {name}")
        if value is not None and name not in HOOKS:
            settings[name] = _plain(name, value)
    return settings


def _plain(name: str, value: Any) -> object:
    match name:
        case "timeout" | "call_timeout":
            return seconds(value)
        case "timeout_by_tool" | "timeout_by_id":
            return {key: seconds(timeout) for key, timeout in value.items()}
        case "policy":
            return choice(name, value, Policy)
        case "format":
            return choice(name, value, Format)
        case "allowed_tools":
            return allow_list(value)
        case "context":
            return dict(value)
        case "answers":
            return {key: answer_of(answer) for key, answer in value.items()}
    return value


def seconds(value: float) -> float:
    if not value > 0:
        raise ValueError(f"a timeout must be a positive number of seconds, not {value}")
    return float(min(value, _LONGEST_SECONDS))


def choice(option: str, value: str, literal: object) -> str:
    if value not in (known := get_args(literal)):
        raise ValueError(f"{option} must be one of {', '.join(known)}, not {value!r}")
    return value


def names(value: Iterable[str]) -> list[str]:
    """A lone string is one name, not a name for each letter."""
    return [value] if isinstance(value, str) else list(value)


def allow_list(value: Iterable[str]) -> list[str]:
    patterns = names(value)
    if not patterns:
        # On the wire an empty list allows everything, the opposite of what it says here.
        raise ValueError("allowed_tools is empty; leave it out to allow every tool")
    return patterns
