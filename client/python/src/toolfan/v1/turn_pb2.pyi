from google.protobuf import duration_pb2 as _duration_pb2
from toolfan.v1 import tool_pb2 as _tool_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Policy(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    POLICY_UNSPECIFIED: _ClassVar[Policy]
    POLICY_AUTO: _ClassVar[Policy]
    POLICY_PARALLEL: _ClassVar[Policy]
    POLICY_SEQUENTIAL: _ClassVar[Policy]

class Format(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FORMAT_UNSPECIFIED: _ClassVar[Format]
    FORMAT_ANTHROPIC: _ClassVar[Format]
    FORMAT_OPENAI_CHAT: _ClassVar[Format]
    FORMAT_OPENAI_RESPONSES: _ClassVar[Format]
    FORMAT_GEMINI: _ClassVar[Format]
    FORMAT_BEDROCK_CONVERSE: _ClassVar[Format]

class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OUTCOME_UNSPECIFIED: _ClassVar[Outcome]
    OUTCOME_SUCCEEDED: _ClassVar[Outcome]
    OUTCOME_FAILED: _ClassVar[Outcome]
    OUTCOME_TIMED_OUT: _ClassVar[Outcome]
    OUTCOME_CANCELLED: _ClassVar[Outcome]
    OUTCOME_WORKER_LOST: _ClassVar[Outcome]
    OUTCOME_UNKNOWN_TOOL: _ClassVar[Outcome]
    OUTCOME_INVALID_INPUT: _ClassVar[Outcome]
    OUTCOME_UNAVAILABLE: _ClassVar[Outcome]
    OUTCOME_SKIPPED: _ClassVar[Outcome]
POLICY_UNSPECIFIED: Policy
POLICY_AUTO: Policy
POLICY_PARALLEL: Policy
POLICY_SEQUENTIAL: Policy
FORMAT_UNSPECIFIED: Format
FORMAT_ANTHROPIC: Format
FORMAT_OPENAI_CHAT: Format
FORMAT_OPENAI_RESPONSES: Format
FORMAT_GEMINI: Format
FORMAT_BEDROCK_CONVERSE: Format
OUTCOME_UNSPECIFIED: Outcome
OUTCOME_SUCCEEDED: Outcome
OUTCOME_FAILED: Outcome
OUTCOME_TIMED_OUT: Outcome
OUTCOME_CANCELLED: Outcome
OUTCOME_WORKER_LOST: Outcome
OUTCOME_UNKNOWN_TOOL: Outcome
OUTCOME_INVALID_INPUT: Outcome
OUTCOME_UNAVAILABLE: Outcome
OUTCOME_SKIPPED: Outcome

class TurnRequest(_message.Message):
    __slots__ = ("turn_json", "tool_uses", "options")
    TURN_JSON_FIELD_NUMBER: _ClassVar[int]
    TOOL_USES_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    turn_json: str
    tool_uses: ToolUses
    options: TurnOptions
    def __init__(self, turn_json: _Optional[str] = ..., tool_uses: _Optional[_Union[ToolUses, _Mapping]] = ..., options: _Optional[_Union[TurnOptions, _Mapping]] = ...) -> None: ...

class ToolUses(_message.Message):
    __slots__ = ("calls",)
    CALLS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[ToolUse]
    def __init__(self, calls: _Optional[_Iterable[_Union[ToolUse, _Mapping]]] = ...) -> None: ...

class ToolUse(_message.Message):
    __slots__ = ("id", "name", "input_json", "toolset")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    TOOLSET_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    input_json: str
    toolset: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., input_json: _Optional[str] = ..., toolset: _Optional[str] = ...) -> None: ...

class TurnOptions(_message.Message):
    __slots__ = ("policy", "format", "turn_timeout", "call_timeout", "timeout_by_tool", "timeout_by_id", "allowed_tools", "context", "idempotency_key", "max_text_bytes", "max_response_bytes", "conversation", "answers", "record_id", "key_is_new")
    class TimeoutByToolEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _duration_pb2.Duration
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...
    class TimeoutByIdEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _duration_pb2.Duration
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...
    class ContextEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class AnswersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Answer
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Answer, _Mapping]] = ...) -> None: ...
    POLICY_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    TURN_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    CALL_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_BY_TOOL_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_BY_ID_FIELD_NUMBER: _ClassVar[int]
    ALLOWED_TOOLS_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_TEXT_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_RESPONSE_BYTES_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    RECORD_ID_FIELD_NUMBER: _ClassVar[int]
    KEY_IS_NEW_FIELD_NUMBER: _ClassVar[int]
    policy: Policy
    format: Format
    turn_timeout: _duration_pb2.Duration
    call_timeout: _duration_pb2.Duration
    timeout_by_tool: _containers.MessageMap[str, _duration_pb2.Duration]
    timeout_by_id: _containers.MessageMap[str, _duration_pb2.Duration]
    allowed_tools: _containers.RepeatedScalarFieldContainer[str]
    context: _containers.ScalarMap[str, str]
    idempotency_key: str
    max_text_bytes: int
    max_response_bytes: int
    conversation: str
    answers: _containers.MessageMap[str, Answer]
    record_id: str
    key_is_new: bool
    def __init__(self, policy: _Optional[_Union[Policy, str]] = ..., format: _Optional[_Union[Format, str]] = ..., turn_timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., call_timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., timeout_by_tool: _Optional[_Mapping[str, _duration_pb2.Duration]] = ..., timeout_by_id: _Optional[_Mapping[str, _duration_pb2.Duration]] = ..., allowed_tools: _Optional[_Iterable[str]] = ..., context: _Optional[_Mapping[str, str]] = ..., idempotency_key: _Optional[str] = ..., max_text_bytes: _Optional[int] = ..., max_response_bytes: _Optional[int] = ..., conversation: _Optional[str] = ..., answers: _Optional[_Mapping[str, Answer]] = ..., record_id: _Optional[str] = ..., key_is_new: bool = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("content", "is_error")
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    IS_ERROR_FIELD_NUMBER: _ClassVar[int]
    content: _containers.RepeatedCompositeFieldContainer[_tool_pb2.Content]
    is_error: bool
    def __init__(self, content: _Optional[_Iterable[_Union[_tool_pb2.Content, _Mapping]]] = ..., is_error: bool = ...) -> None: ...

class TurnResult(_message.Message):
    __slots__ = ("turn_id", "results", "messages_json", "elapsed", "trace_id")
    TURN_ID_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_JSON_FIELD_NUMBER: _ClassVar[int]
    ELAPSED_FIELD_NUMBER: _ClassVar[int]
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    turn_id: str
    results: _containers.RepeatedCompositeFieldContainer[ToolResult]
    messages_json: str
    elapsed: _duration_pb2.Duration
    trace_id: str
    def __init__(self, turn_id: _Optional[str] = ..., results: _Optional[_Iterable[_Union[ToolResult, _Mapping]]] = ..., messages_json: _Optional[str] = ..., elapsed: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., trace_id: _Optional[str] = ...) -> None: ...

class ToolResult(_message.Message):
    __slots__ = ("tool_use_id", "tool_name", "content", "is_error", "outcome", "may_have_taken_effect", "attempts", "waited", "ran", "truncated", "invocations", "position")
    TOOL_USE_ID_FIELD_NUMBER: _ClassVar[int]
    TOOL_NAME_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    IS_ERROR_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    MAY_HAVE_TAKEN_EFFECT_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    WAITED_FIELD_NUMBER: _ClassVar[int]
    RAN_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    INVOCATIONS_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    tool_use_id: str
    tool_name: str
    content: _containers.RepeatedCompositeFieldContainer[_tool_pb2.Content]
    is_error: bool
    outcome: Outcome
    may_have_taken_effect: bool
    attempts: int
    waited: _duration_pb2.Duration
    ran: _duration_pb2.Duration
    truncated: bool
    invocations: _containers.RepeatedCompositeFieldContainer[ToolResult]
    position: Position
    def __init__(self, tool_use_id: _Optional[str] = ..., tool_name: _Optional[str] = ..., content: _Optional[_Iterable[_Union[_tool_pb2.Content, _Mapping]]] = ..., is_error: bool = ..., outcome: _Optional[_Union[Outcome, str]] = ..., may_have_taken_effect: bool = ..., attempts: _Optional[int] = ..., waited: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., ran: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., truncated: bool = ..., invocations: _Optional[_Iterable[_Union[ToolResult, _Mapping]]] = ..., position: _Optional[_Union[Position, _Mapping]] = ...) -> None: ...

class Position(_message.Message):
    __slots__ = ("call", "invocation")
    CALL_FIELD_NUMBER: _ClassVar[int]
    INVOCATION_FIELD_NUMBER: _ClassVar[int]
    call: int
    invocation: int
    def __init__(self, call: _Optional[int] = ..., invocation: _Optional[int] = ...) -> None: ...

class TurnEvent(_message.Message):
    __slots__ = ("accepted", "started", "progress", "finished", "result")
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    accepted: TurnAccepted
    started: CallStarted
    progress: CallProgress
    finished: ToolResult
    result: TurnResult
    def __init__(self, accepted: _Optional[_Union[TurnAccepted, _Mapping]] = ..., started: _Optional[_Union[CallStarted, _Mapping]] = ..., progress: _Optional[_Union[CallProgress, _Mapping]] = ..., finished: _Optional[_Union[ToolResult, _Mapping]] = ..., result: _Optional[_Union[TurnResult, _Mapping]] = ...) -> None: ...

class TurnAccepted(_message.Message):
    __slots__ = ("turn_id",)
    TURN_ID_FIELD_NUMBER: _ClassVar[int]
    turn_id: str
    def __init__(self, turn_id: _Optional[str] = ...) -> None: ...

class CallStarted(_message.Message):
    __slots__ = ("tool_use_id", "tool_name", "worker", "attempt", "position")
    TOOL_USE_ID_FIELD_NUMBER: _ClassVar[int]
    TOOL_NAME_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    tool_use_id: str
    tool_name: str
    worker: str
    attempt: int
    position: Position
    def __init__(self, tool_use_id: _Optional[str] = ..., tool_name: _Optional[str] = ..., worker: _Optional[str] = ..., attempt: _Optional[int] = ..., position: _Optional[_Union[Position, _Mapping]] = ...) -> None: ...

class CallProgress(_message.Message):
    __slots__ = ("tool_use_id", "message", "fraction", "position")
    TOOL_USE_ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    FRACTION_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    tool_use_id: str
    message: str
    fraction: float
    position: Position
    def __init__(self, tool_use_id: _Optional[str] = ..., message: _Optional[str] = ..., fraction: _Optional[float] = ..., position: _Optional[_Union[Position, _Mapping]] = ...) -> None: ...
