from toolfan.v1 import tool_pb2 as _tool_pb2
from toolfan.v1 import turn_pb2 as _turn_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TurnFeed(_message.Message):
    __slots__ = ("options", "event_json")
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    EVENT_JSON_FIELD_NUMBER: _ClassVar[int]
    options: _turn_pb2.TurnOptions
    event_json: str
    def __init__(self, options: _Optional[_Union[_turn_pb2.TurnOptions, _Mapping]] = ..., event_json: _Optional[str] = ...) -> None: ...

class CancelTurnRequest(_message.Message):
    __slots__ = ("turn_id", "idempotency_key")
    TURN_ID_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    turn_id: str
    idempotency_key: str
    def __init__(self, turn_id: _Optional[str] = ..., idempotency_key: _Optional[str] = ...) -> None: ...

class CancelTurnResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListToolsRequest(_message.Message):
    __slots__ = ("format", "allowed_tools", "include_batch_tool")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    ALLOWED_TOOLS_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_BATCH_TOOL_FIELD_NUMBER: _ClassVar[int]
    format: _turn_pb2.Format
    allowed_tools: _containers.RepeatedScalarFieldContainer[str]
    include_batch_tool: bool
    def __init__(self, format: _Optional[_Union[_turn_pb2.Format, str]] = ..., allowed_tools: _Optional[_Iterable[str]] = ..., include_batch_tool: bool = ...) -> None: ...

class ListToolsResponse(_message.Message):
    __slots__ = ("tools", "tools_json", "left_out")
    class LeftOutEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_JSON_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    tools: _containers.RepeatedCompositeFieldContainer[_tool_pb2.Tool]
    tools_json: str
    left_out: _containers.ScalarMap[str, str]
    def __init__(self, tools: _Optional[_Iterable[_Union[_tool_pb2.Tool, _Mapping]]] = ..., tools_json: _Optional[str] = ..., left_out: _Optional[_Mapping[str, str]] = ...) -> None: ...

class CheckHistoryRequest(_message.Message):
    __slots__ = ("history_json",)
    HISTORY_JSON_FIELD_NUMBER: _ClassVar[int]
    history_json: str
    def __init__(self, history_json: _Optional[str] = ...) -> None: ...

class CheckHistoryResponse(_message.Message):
    __slots__ = ("findings", "repaired_json", "calls_per_turn", "notes", "unlisted_findings")
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    REPAIRED_JSON_FIELD_NUMBER: _ClassVar[int]
    CALLS_PER_TURN_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    UNLISTED_FINDINGS_FIELD_NUMBER: _ClassVar[int]
    findings: _containers.RepeatedCompositeFieldContainer[Finding]
    repaired_json: str
    calls_per_turn: float
    notes: _containers.RepeatedScalarFieldContainer[str]
    unlisted_findings: int
    def __init__(self, findings: _Optional[_Iterable[_Union[Finding, _Mapping]]] = ..., repaired_json: _Optional[str] = ..., calls_per_turn: _Optional[float] = ..., notes: _Optional[_Iterable[str]] = ..., unlisted_findings: _Optional[int] = ...) -> None: ...

class Finding(_message.Message):
    __slots__ = ("rule", "pointer", "message")
    RULE_FIELD_NUMBER: _ClassVar[int]
    POINTER_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    rule: str
    pointer: str
    message: str
    def __init__(self, rule: _Optional[str] = ..., pointer: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class InspectTurnResponse(_message.Message):
    __slots__ = ("calls",)
    CALLS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[InspectedCall]
    def __init__(self, calls: _Optional[_Iterable[_Union[InspectedCall, _Mapping]]] = ...) -> None: ...

class InspectedCall(_message.Message):
    __slots__ = ("call", "position", "answer_key", "effect", "runnable")
    CALL_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    ANSWER_KEY_FIELD_NUMBER: _ClassVar[int]
    EFFECT_FIELD_NUMBER: _ClassVar[int]
    RUNNABLE_FIELD_NUMBER: _ClassVar[int]
    call: _turn_pb2.ToolUse
    position: _turn_pb2.Position
    answer_key: str
    effect: _tool_pb2.Effect
    runnable: bool
    def __init__(self, call: _Optional[_Union[_turn_pb2.ToolUse, _Mapping]] = ..., position: _Optional[_Union[_turn_pb2.Position, _Mapping]] = ..., answer_key: _Optional[str] = ..., effect: _Optional[_Union[_tool_pb2.Effect, str]] = ..., runnable: bool = ...) -> None: ...

class DescribeServerRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeServerResponse(_message.Message):
    __slots__ = ("version", "record_id", "record_shared")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    RECORD_ID_FIELD_NUMBER: _ClassVar[int]
    RECORD_SHARED_FIELD_NUMBER: _ClassVar[int]
    version: str
    record_id: str
    record_shared: bool
    def __init__(self, version: _Optional[str] = ..., record_id: _Optional[str] = ..., record_shared: bool = ...) -> None: ...

class MultiplexRequest(_message.Message):
    __slots__ = ("turns", "cancels")
    TURNS_FIELD_NUMBER: _ClassVar[int]
    CANCELS_FIELD_NUMBER: _ClassVar[int]
    turns: _containers.RepeatedCompositeFieldContainer[MultiplexedTurn]
    cancels: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, turns: _Optional[_Iterable[_Union[MultiplexedTurn, _Mapping]]] = ..., cancels: _Optional[_Iterable[int]] = ...) -> None: ...

class MultiplexedTurn(_message.Message):
    __slots__ = ("id", "request", "watch", "traceparent", "tracestate")
    ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    WATCH_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    TRACESTATE_FIELD_NUMBER: _ClassVar[int]
    id: int
    request: _turn_pb2.TurnRequest
    watch: bool
    traceparent: str
    tracestate: str
    def __init__(self, id: _Optional[int] = ..., request: _Optional[_Union[_turn_pb2.TurnRequest, _Mapping]] = ..., watch: bool = ..., traceparent: _Optional[str] = ..., tracestate: _Optional[str] = ...) -> None: ...

class MultiplexResponse(_message.Message):
    __slots__ = ("events", "drain")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    DRAIN_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[MultiplexedEvent]
    drain: bool
    def __init__(self, events: _Optional[_Iterable[_Union[MultiplexedEvent, _Mapping]]] = ..., drain: bool = ...) -> None: ...

class MultiplexedEvent(_message.Message):
    __slots__ = ("id", "event", "refusal")
    ID_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    id: int
    event: _turn_pb2.TurnEvent
    refusal: Refusal
    def __init__(self, id: _Optional[int] = ..., event: _Optional[_Union[_turn_pb2.TurnEvent, _Mapping]] = ..., refusal: _Optional[_Union[Refusal, _Mapping]] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...
