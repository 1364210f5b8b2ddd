"""W3C trace context in both directions, if OpenTelemetry is installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from . import _core

try:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError:
    AVAILABLE = False
else:
    AVAILABLE = True
    _propagator = TraceContextTextMapPropagator()
    _tracer = trace.get_tracer("toolfan")


def current_headers() -> tuple[str, str]:
    """`traceparent` and `tracestate` of the current span. Both are empty if there is none."""
    if not AVAILABLE or trace.get_current_span() is trace.INVALID_SPAN:
        return "", ""
    headers: dict[str, str] = {}
    _propagator.inject(headers)
    return headers.get("traceparent", ""), headers.get("tracestate", "")


@contextmanager
def tool_span(tool: str, call: _core.Call) -> Iterator[None]:
    """Makes a child of the call's span current. Error texts may hold inputs, so they stay out."""
    parent = _propagator.extract({"traceparent": call.traceparent, "tracestate": call.tracestate})
    with _tracer.start_as_current_span(
        f"run {tool}",
        parent,
        trace.SpanKind.SERVER,
        {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": call.tool_use_id},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except BaseException as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(trace.StatusCode.ERROR)
            raise
