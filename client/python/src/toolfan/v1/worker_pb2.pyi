from google.protobuf import duration_pb2 as _duration_pb2
from toolfan.v1 import tool_pb2 as _tool_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WorkerFrame(_message.Message):
    __slots__ = ("hello", "progress", "results", "drain")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    DRAIN_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    progress: _containers.RepeatedCompositeFieldContainer[Progress]
    results: _containers.RepeatedCompositeFieldContainer[CallResult]
    drain: bool
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., progress: _Optional[_Iterable[_Union[Progress, _Mapping]]] = ..., results: _Optional[_Iterable[_Union[CallResult, _Mapping]]] = ..., drain: bool = ...) -> None: ...

class ServerFrame(_message.Message):
    __slots__ = ("welcome", "calls", "cancels", "drain")
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    CANCELS_FIELD_NUMBER: _ClassVar[int]
    DRAIN_FIELD_NUMBER: _ClassVar[int]
    welcome: Welcome
    calls: _containers.RepeatedCompositeFieldContainer[Call]
    cancels: _containers.RepeatedScalarFieldContainer[int]
    drain: bool
    def __init__(self, welcome: _Optional[_Union[Welcome, _Mapping]] = ..., calls: _Optional[_Iterable[_Union[Call, _Mapping]]] = ..., cancels: _Optional[_Iterable[int]] = ..., drain: bool = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("name", "tools", "slots", "heartbeat", "max_frame_bytes", "instance", "returning", "partial")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    MAX_FRAME_BYTES_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    RETURNING_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_FIELD_NUMBER: _ClassVar[int]
    name: str
    tools: _containers.RepeatedCompositeFieldContainer[_tool_pb2.Tool]
    slots: int
    heartbeat: _duration_pb2.Duration
    max_frame_bytes: int
    instance: str
    returning: bool
    partial: bool
    def __init__(self, name: _Optional[str] = ..., tools: _Optional[_Iterable[_Union[_tool_pb2.Tool, _Mapping]]] = ..., slots: _Optional[int] = ..., heartbeat: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., max_frame_bytes: _Optional[int] = ..., instance: _Optional[str] = ..., returning: bool = ..., partial: bool = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("max_frame_bytes", "refused")
    class RefusedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    MAX_FRAME_BYTES_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    max_frame_bytes: int
    refused: _containers.ScalarMap[str, str]
    def __init__(self, max_frame_bytes: _Optional[int] = ..., refused: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("id", "tool", "toolset", "input_json", "timeout", "tool_use_id", "idempotency_key", "context", "traceparent", "tracestate")
    class ContextEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    TOOLSET_FIELD_NUMBER: _ClassVar[int]
    INPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    TOOL_USE_ID_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    TRACESTATE_FIELD_NUMBER: _ClassVar[int]
    id: int
    tool: str
    toolset: str
    input_json: str
    timeout: _duration_pb2.Duration
    tool_use_id: str
    idempotency_key: str
    context: _containers.ScalarMap[str, str]
    traceparent: str
    tracestate: str
    def __init__(self, id: _Optional[int] = ..., tool: _Optional[str] = ..., toolset: _Optional[str] = ..., input_json: _Optional[str] = ..., timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., tool_use_id: _Optional[str] = ..., idempotency_key: _Optional[str] = ..., context: _Optional[_Mapping[str, str]] = ..., traceparent: _Optional[str] = ..., tracestate: _Optional[str] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("call_id", "message", "fraction")
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    FRACTION_FIELD_NUMBER: _ClassVar[int]
    call_id: int
    message: str
    fraction: float
    def __init__(self, call_id: _Optional[int] = ..., message: _Optional[str] = ..., fraction: _Optional[float] = ...) -> None: ...

class CallResult(_message.Message):
    __slots__ = ("call_id", "content", "is_error", "outcome_unknown")
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    IS_ERROR_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    call_id: int
    content: _containers.RepeatedCompositeFieldContainer[_tool_pb2.Content]
    is_error: bool
    outcome_unknown: bool
    def __init__(self, call_id: _Optional[int] = ..., content: _Optional[_Iterable[_Union[_tool_pb2.Content, _Mapping]]] = ..., is_error: bool = ..., outcome_unknown: bool = ...) -> None: ...
