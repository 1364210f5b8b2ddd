//! The span of an RPC, and the trace context that its calls carry on.

use opentelemetry::Context;
use opentelemetry::trace::{Status, TraceContextExt};
use toolfan_client::trace;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Where a turn stands in a trace. Without an exporter, the caller's context is passed through.
#[derive(Clone)]
pub struct Trace {
    pub(super) span: Span,
    pub(super) context: Context,
}

impl Trace {
    pub fn none() -> Self {
        Self { span: Span::none(), context: Context::new() }
    }

    /// Opens the span of `method`, which is `package.Service/Method`.
    pub fn serve(method: &'static str, traceparent: &str, tracestate: &str) -> Self {
        let span = tracing::info_span!(parent: None, "rpc", otel.name = method, otel.kind = "server", rpc.system.name = "grpc", rpc.method = method);
        if traceparent.is_empty() && span.is_disabled() {
            return Self::none();
        }
        let caller = trace::extract(traceparent, tracestate);
        let context = match span.set_parent(caller.clone()) {
            Ok(()) => span.context(),
            Err(_) => caller,
        };
        Self { context, span }
    }

    pub fn is_traced(&self) -> bool {
        self.context.span().span_context().is_valid()
    }

    pub fn is_recording(&self) -> bool {
        !self.span.is_disabled() && self.context.span().span_context().is_sampled()
    }

    /// Empty if the turn has no trace.
    pub fn id(&self) -> String {
        if self.is_traced() {
            const_hex::encode(self.context.span().span_context().trace_id().to_bytes())
        } else {
            String::new()
        }
    }

    /// The `traceparent` and `tracestate` for the worker of a call that has no span of its own.
    pub fn headers(&self) -> (String, String) {
        trace::headers(self.context.span().span_context())
    }

    pub fn end(&self, code: tonic::Code) {
        if self.is_recording() {
            self.span.set_attribute("rpc.status_code", code_name(code));
            if is_server_error(code) {
                self.span.set_attribute("error.type", code_name(code));
                self.span.set_status(Status::error(""));
            }
        }
    }
}

/// The codes that the conventions count against a server.
pub(super) fn is_server_error(code: tonic::Code) -> bool {
    use tonic::Code::*;
    matches!(code, Unknown | DeadlineExceeded | Unimplemented | Internal | Unavailable | DataLoss)
}

pub(super) fn code_name(code: tonic::Code) -> &'static str {
    const NAMES: [&str; 17] = [
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    ];
    NAMES[code as usize]
}
