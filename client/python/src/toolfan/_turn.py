"""What a caller gets back. Turns and results read their fields only when asked."""

import base64
import json
from dataclasses import dataclass
from typing import Any, Literal, cast

from pydantic_core import from_json

from . import _core
from ._content import Part, from_piece
from ._digits import exact_loads

Outcome = Literal[
    "succeeded",
    "failed",
    "timed_out",
    "cancelled",
    "worker_lost",
    "unknown_tool",
    "invalid_input",
    "unavailable",
    "skipped",
    "unspecified",
]


class Result:
    """How one call ended."""

    __slots__ = ("_fields",)

    def __init__(self, fields: _core.ToolResult) -> None:
        self._fields = fields

    @property
    def tool_use_id(self) -> str:
        return self._fields.tool_use_id

    @property
    def tool_name(self) -> str:
        return self._fields.tool_name

    @property
    def outcome(self) -> Outcome:
        return cast(Outcome, self._fields.outcome)

    @property
    def is_error(self) -> bool:
        return self._fields.is_error

    @property
    def content(self) -> list[Part]:
        return [from_piece(piece) for piece in self._fields.content]

    @property
    def text(self) -> str:
        """The text of `content`, joined by newlines."""
        return self._fields.text

    @property
    def may_have_taken_effect(self) -> bool:
        """Nobody knows how this write ended, so it may have run."""
        return self._fields.may_have_taken_effect

    @property
    def attempts(self) -> int:
        """How often the call was handed to a worker. Zero means that it did not run."""
        return self._fields.attempts

    @property
    def waited(self) -> float:
        """Seconds from the start of the turn until the call first reached a worker."""
        return self._fields.waited

    @property
    def ran(self) -> float:
        """Seconds from then until it was answered."""
        return self._fields.ran

    @property
    def truncated(self) -> bool:
        return self._fields.truncated

    @property
    def invocations(self) -> list["Result"]:
        """For a `batch_tool` call, how each invocation ended."""
        return [Result(invocation) for invocation in self._fields.invocations]

    def __repr__(self) -> str:
        return f"<Result {self.tool_name} {self.tool_use_id} {self.outcome} {self.text[:60]!r}>"


def _decode_bedrock_image(fields: dict[str, Any]) -> dict[str, Any]:
    """boto3 takes an image's bytes, and would encode base64 text a second time."""
    return {"bytes": base64.b64decode(fields["bytes"])} if fields.keys() == {"bytes"} else fields


def _read_messages(text: str) -> list[Any]:
    if '"source":{"bytes":' in text:
        return cast(list[Any], json.loads(text, object_hook=_decode_bedrock_image))
    return cast(list[Any], from_json(text))


class Turn:
    """The answer to an assistant turn."""

    # Not `cached_property`, which in Python 3.11 takes one lock for all turns.
    _messages: list[Any] | None = None
    _results: list[Result] | None = None

    def __init__(self, fields: _core.TurnResult) -> None:
        self._fields = fields

    @property
    def messages_json(self) -> str:
        """`messages` as JSON text."""
        return self._fields.messages_json

    @property
    def messages(self) -> list[Any]:
        """The messages to append to the conversation. Empty if the model made no call."""
        if self._messages is None:
            self._messages = _read_messages(self._fields.messages_json)
        return self._messages

    @property
    def results(self) -> list[Result]:
        """One for each call, in the model's order."""
        if self._results is None:
            self._results = list(map(Result, self._fields.results))
        return self._results

    @property
    def id(self) -> str:
        return self._fields.id

    @property
    def trace_id(self) -> str:
        return self._fields.trace_id

    @property
    def elapsed(self) -> float:
        return self._fields.elapsed

    def __repr__(self) -> str:
        return f"<Turn {self.id} {self.results}>"


@dataclass(frozen=True, slots=True)
class Accepted:
    turn_id: str


@dataclass(frozen=True, slots=True)
class Started:
    tool_use_id: str
    tool_name: str
    worker: str
    attempt: int


@dataclass(frozen=True, slots=True)
class Progress:
    tool_use_id: str
    message: str
    fraction: float | None


Event = Accepted | Started | Progress | Result


_EVENTS: dict[str, type[Accepted | Started | Progress]] = {
    "accepted": Accepted,
    "started": Started,
    "progress": Progress,
}


def read_event(letter: tuple[Any, ...] | _core.ToolResult) -> Event:
    return _EVENTS[letter[0]](*letter[1:]) if isinstance(letter, tuple) else Result(letter)


@dataclass(frozen=True, slots=True)
class _ModelsCall:
    tool_use_id: str
    name: str
    toolset: str
    input_json: str

    @property
    def input(self) -> dict[str, Any]:
        """A number with more digits than a float holds is a Decimal."""
        return cast(dict[str, Any], exact_loads(self.input_json))


@dataclass(frozen=True, slots=True)
class ProposedCall(_ModelsCall):
    """A call that waits for approval. `effect` is None if no worker offers the tool just now."""

    effect: Literal["write"] | None


@dataclass(frozen=True, slots=True)
class InspectedCall(_ModelsCall):
    """A call of a turn that has not run. `effect` is None if no worker offers the tool just now."""

    effect: Literal["read", "write"] | None
    # The key that answers it in `answers`.
    answer_key: str
    # False if it must not run, because of the turn's stop reason or of its input.
    runnable: bool
