"""The Rust client; see ../../core. No method waits for the network, except `Request.wait`."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, Literal, TypeAlias, TypeVar, final

from ._endpoint import Endpoint
from ._tool import Declaration

_T = TypeVar("_T")

# Text, an image's bytes and media type, or a block's JSON.
_Piece: TypeAlias = str | tuple[bytes, str] | tuple[str]
# Where a request's answer goes, and under which number. With None, `wait` gives it.
_ReplyTo: TypeAlias = tuple[Mailbox, int] | None
_Options: TypeAlias = dict[str, Any]
_Trace: TypeAlias = tuple[str, str]

UNKNOWN: str

def fallback_messages(turn_json: str, text: str) -> str | None: ...

@final
class Mailbox:
    def fileno(self) -> int:
        """Readable while there are letters. Only on Unix."""
    def take(self, may_block: bool) -> list[tuple[int, Any]]:
        """The letters that have come. If it `may_block`, it waits for one."""
    def wake(self) -> None:
        """Posts a letter for nobody."""

@final
class Failure:
    kind: Literal["setup", "refused", "lost"]
    code: int
    reason: str
    messages_json: str | None

@final
class Request(Generic[_T]):
    def wait(self) -> _T | Failure: ...
    def abandon(self, reply_to: _ReplyTo) -> Request[None]:
        """Cancels it. The new request ends once the server has been told."""

@final
class ToolResult:
    tool_use_id: str
    tool_name: str
    outcome: str
    is_error: bool
    content: list[_Piece]
    text: str
    may_have_taken_effect: bool
    attempts: int
    waited: float
    ran: float
    truncated: bool
    invocations: list[ToolResult]

@final
class TurnResult:
    id: str
    trace_id: str
    elapsed: float
    messages_json: str
    results: list[ToolResult]

@final
class Tape:
    def add(self, event_json: str) -> None: ...
    def end(self) -> None: ...

@final
class Client:
    def __init__(self, endpoint: Endpoint, multiplex: bool, retry_for: float) -> None: ...
    def execute(
        self, turn_json: str, options: _Options, trace: _Trace, watch: bool, reply_to: _ReplyTo
    ) -> Request[TurnResult]:
        """With `watch`, events come under the answer's number, as tuples and `ToolResult`s."""
    def feed(
        self, tape: Tape, options: _Options, trace: _Trace, reply_to: _ReplyTo
    ) -> Request[TurnResult]: ...
    def inspect(
        self, turn_json: str, options: _Options, trace: _Trace, reply_to: _ReplyTo
    ) -> Request[list[tuple[str, str, str, str, Literal["read", "write"] | None, str, bool]]]: ...
    def list_tools(
        self,
        format: str,
        allowed_tools: Sequence[str],
        include_batch_tool: bool,
        retry_for: float | None,
        trace: _Trace,
        reply_to: _ReplyTo,
    ) -> Request[tuple[list[str], str, Mapping[str, str]]]: ...
    def check_history(
        self, history_json: str, trace: _Trace, reply_to: _ReplyTo
    ) -> Request[tuple[list[tuple[str, str, str]], int, float, list[str], str]]: ...
    def cancel(
        self, name: str, is_key: bool, trace: _Trace, reply_to: _ReplyTo
    ) -> Request[bool]: ...
    def list_writes(
        self, filter: dict[str, Any], trace: _Trace, reply_to: _ReplyTo
    ) -> Request[list[dict[str, Any]]]: ...
    def resolve_write(
        self, id: str, is_done: bool, note: str, trace: _Trace, reply_to: _ReplyTo
    ) -> Request[dict[str, Any]]: ...
    def close(self, reply_to: _ReplyTo) -> Request[None]: ...

@final
class Call:
    tool: int
    tool_use_id: str
    turn_id: str
    idempotency_key: str
    input_json: str
    context: dict[str, str]
    time_left: float
    traceparent: str
    tracestate: str
    # It is cancelled or past its deadline, even if the letter that says so is still unread.
    is_stopped: bool
    def progress(self, message: str, fraction: float | None) -> None: ...
    def succeed(self, output: str | Sequence[_Piece]) -> None: ...
    def fail(self, text: str, outcome_unknown: bool) -> None: ...

@final
class Worker:
    """Serves from when it is made.

    Each call comes under a number of its own, and None under that number cancels it. Under 0 come
    True once it is welcomed, texts about trouble, and last None or a `Failure`.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        name: str,
        slots: int,
        heartbeat: float,
        tools: Sequence[Declaration],
        mailbox: Mailbox,
    ) -> None: ...
    def send_answers(self) -> None:
        """Sends the results that calls have been given. Otherwise they leave within 20 ms."""
    def drain(self) -> None: ...
    def disconnect(self) -> None: ...
