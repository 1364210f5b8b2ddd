"""W3C trace context in both directions, if OpenTelemetry is installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from .v1 import worker_pb2

try:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError:
    AVAILABLE = False
else:
    AVAILABLE = True
    _propagator = TraceContextTextMapPropagator()
    _tracer = trace.get_tracer("toolfan")


def current_headers() -> dict[str, str]:
    """`traceparent` and `tracestate` of the current span, if there is one."""
    headers: dict[str, str] = {}
    if AVAILABLE and trace.get_current_span() is not trace.INVALID_SPAN:
        _propagator.inject(headers)
    return headers


@contextmanager
def tool_span(call: worker_pb2.Call) -> Iterator[None]:
    """Makes a child of the call's span current. Error texts may hold inputs, so they stay out."""
    parent = _propagator.extract({"traceparent": call.traceparent, "tracestate": call.tracestate})
    with _tracer.start_as_current_span(
        f"run {call.tool}",
        parent,
        trace.SpanKind.SERVER,
        {"gen_ai.tool.name": call.tool, "gen_ai.tool.call.id": call.tool_use_id},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except BaseException as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(trace.StatusCode.ERROR)
            raise
