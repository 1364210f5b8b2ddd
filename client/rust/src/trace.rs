//! W3C trace context, as toolfan's messages carry it.

use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{SpanContext, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing_opentelemetry::OpenTelemetrySpanExt;

struct Headers<'a>(&'a str, &'a str);

impl Extractor for Headers<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        Some(if key == "traceparent" { self.0 } else { self.1 }).filter(|value| !value.is_empty())
    }

    fn keys(&self) -> Vec<&str> {
        vec!["traceparent", "tracestate"]
    }
}

/// The context that the two headers describe. It is empty if they are malformed.
pub fn extract(traceparent: &str, tracestate: &str) -> Context {
    // Every call repeats the state, and W3C lets a longer one be dropped.
    let tracestate = if tracestate.len() <= 512 { tracestate } else { "" };
    TraceContextPropagator::new()
        .extract_with_context(&Context::new(), &Headers(traceparent, tracestate))
}

/// The `traceparent` and `tracestate` of a span, both empty if it is not valid.
pub fn headers(span: &SpanContext) -> (String, String) {
    if !span.is_valid() {
        return Default::default();
    }
    let sampled = u8::from(span.is_sampled());
    (format!("00-{}-{}-0{sampled}", span.trace_id(), span.span_id()), span.trace_state().header())
}

/// The headers of the current `tracing` span, or else of the current OpenTelemetry one.
pub fn current() -> (String, String) {
    let span = tracing::Span::current();
    let context = if span.is_disabled() { Context::current() } else { span.context() };
    headers(context.span().span_context())
}
