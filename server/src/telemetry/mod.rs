//! Spans, metrics, logs and the status page's history. None holds an input, an output or the
//! caller's context, unless content capture is on.

mod call_span;
mod counted;
pub mod history;
mod metrics;
mod setup;
mod trace;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::metrics::Meter;
use opentelemetry_sdk::trace::SdkTracer;
use toolfan_proto::{Outcome, Policy, Position};
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub use self::call_span::CallSpan;
use self::history::History;
pub use self::metrics::{Metrics, OTHER_TOOL, SECONDS, ToolSeries, namespace_label, tool_labels};
use self::metrics::{ToolInstruments, TurnInstruments};
pub use self::setup::{Telemetry, captures_content};
pub use self::trace::Trace;
use crate::model::{CallId, LedgerId, Trail, TurnId};
use crate::{reply::CallReply, text::clip};

/// The SDK limits how many attributes a span has, but not how long they are.
const MOST_NAME_BYTES: usize = 128;

pub struct TurnReport<'a> {
    pub namespace: &'a Arc<str>,
    pub id: TurnId,
    pub trace: &'a Trace,
    pub policy: Policy,
    pub conversation: &'a str,
    pub elapsed: Duration,
    /// It took its results from another attempt, which has reported them.
    pub repeat: bool,
}

pub struct CallReport<'a> {
    pub id: &'a str,
    pub position: Position,
    pub tool: Option<&'a ToolSeries>,
    pub reply: &'a CallReply,
    /// From the start of the turn until its order let it start, if it ever did.
    pub ready: Option<Duration>,
    /// The call that it last waited for.
    pub after: Option<CallId>,
    pub key_wait: Duration,
    /// From the start of the turn until it went to the dispatcher, if it ever did.
    pub submitted: Option<Duration>,
    pub trail: &'a Trail,
}

/// How long a call waited before it first reached a worker, and for what.
#[derive(Debug, Clone, Copy, Default)]
pub struct Waits {
    pub earlier_call: Duration,
    pub record: Duration,
    pub worker: Duration,
    pub slot: Duration,
}

impl Waits {
    pub fn by_cause(self) -> [(&'static str, Duration); 4] {
        let Self { earlier_call, record, worker, slot } = self;
        [("earlier_call", earlier_call), ("record", record), ("worker", worker), ("slot", slot)]
    }
}

impl CallReport<'_> {
    fn waits(&self) -> Waits {
        let waited = self.reply.waited;
        let [ready, submitted] =
            [self.ready, self.submitted].map(|at| at.map_or(waited, |at| at.min(waited)));
        let (key_wait, queued) = (self.key_wait.min(ready), waited - submitted);
        let was_held_by_order = self.after.is_some() || self.ready.is_none();
        let worker = self.trail.without_worker.min(queued);
        let claim = self.trail.unclaimed.min(queued - worker);
        Waits {
            earlier_call: if was_held_by_order { ready - key_wait } else { Duration::ZERO },
            record: key_wait + submitted.saturating_sub(ready) + claim,
            worker,
            slot: queued - worker - claim,
        }
    }
}

pub fn outcome_name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Succeeded => "succeeded",
        Outcome::Failed => "failed",
        Outcome::TimedOut => "timed_out",
        Outcome::Cancelled => "cancelled",
        Outcome::WorkerLost => "worker_lost",
        Outcome::UnknownTool => "unknown_tool",
        Outcome::InvalidInput => "invalid_input",
        Outcome::Unavailable => "unavailable",
        Outcome::Skipped => "skipped",
        Outcome::Unspecified => "unspecified",
    }
}

/// The conventions have their own names for two outcomes.
fn error_type(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::TimedOut => "timeout",
        Outcome::Failed => "tool_error",
        other => outcome_name(other),
    }
}

/// What the service reports to.
pub struct Observer {
    pub metrics: Metrics,
    pub registry: prometheus::Registry,
    namespaces: BTreeMap<Arc<str>, (TurnInstruments, History)>,
    tracer: Option<SdkTracer>,
    capture_content: bool,
}

impl Observer {
    pub fn new(
        meter: Meter,
        registry: prometheus::Registry,
        tracer: Option<SdkTracer>,
        capture_content: bool,
    ) -> Self {
        Self {
            metrics: Metrics::new(meter),
            registry,
            namespaces: BTreeMap::new(),
            tracer,
            capture_content,
        }
    }

    /// Names the namespaces that it will be told of.
    pub fn with_namespaces<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        for name in names.into_iter().map(Arc::from) {
            let instruments = self.metrics.of_namespace(&name);
            self.namespaces.insert(name, (instruments, History::default()));
        }
        self
    }

    pub fn history(&self, namespace: &str) -> &History {
        &self.of(namespace).1
    }

    fn of(&self, namespace: &str) -> &(TurnInstruments, History) {
        &self.namespaces[namespace]
    }

    fn instruments<'a>(
        &'a self,
        namespace: &Arc<str>,
        call: &CallReport<'a>,
    ) -> &'a ToolInstruments {
        call.tool.map_or_else(
            || &self.of(namespace).0.other_tool,
            |tool| self.metrics.of_tool(namespace, tool),
        )
    }

    /// `call` is its id and the name that the model wrote.
    pub fn open_call(
        &self,
        turn: &Trace,
        call: (&str, &str),
        input: Option<&str>,
    ) -> Option<Box<CallSpan>> {
        let tracer = self.tracer.as_ref()?;
        Some(Box::new(CallSpan::open(tracer, turn, call, input, self.capture_content)))
    }

    pub fn call_ended(&self, namespace: &Arc<str>, call: &CallReport, elapsed: Duration) {
        self.metrics.call_ended(self.instruments(namespace, call), call, elapsed.as_secs_f64());
    }

    pub fn turn_ended<'a>(
        &'a self,
        turn: &TurnReport,
        calls: impl ExactSizeIterator<Item = CallReport<'a>> + Clone,
    ) {
        let count = calls.len();
        if turn.trace.is_recording() {
            let span = &turn.trace.span;
            span.set_attribute("toolfan.turn.id", turn.id.to_string());
            span.set_attribute("toolfan.turn.calls", count as i64);
            if !turn.conversation.is_empty() {
                span.set_attribute(
                    "gen_ai.conversation.id",
                    clip(turn.conversation, MOST_NAME_BYTES).into_owned(),
                );
            }
        }
        if turn.repeat {
            return;
        }
        let (mut failed, mut one_by_one) = (0, Duration::ZERO);
        for (id, call) in CallId::all(count).zip(calls.clone()) {
            failed += usize::from(call.reply.is_error());
            one_by_one += call.reply.ran;
            if call.reply.output.truncated {
                self.metrics.result_cut(self.instruments(turn.namespace, &call));
            }
            if call.reply.may_have_taken_effect {
                let (tool, worker) =
                    (call.tool.map(|tool| &*tool.key), call.trail.worker.as_deref());
                let outcome = outcome_name(call.reply.outcome);
                tracing::warn!(
                    ledger_id = LedgerId { turn: turn.id, call: id }.to_string(),
                    turn_id = turn.id.to_string(),
                    trace_id = turn.trace.id(),
                    tool,
                    worker,
                    outcome,
                    "a write may have taken effect"
                );
            }
        }
        let (instruments, history) = self.of(turn.namespace);
        instruments.time.record(turn.elapsed.as_secs_f64());
        if count > 0 {
            instruments.calls.record(count as f64);
        }
        instruments.time_saved.add(one_by_one.saturating_sub(turn.elapsed).as_secs_f64());
        tracing::debug!(
            turn_id = turn.id.to_string(),
            trace_id = turn.trace.id(),
            calls = count,
            failed,
            seconds = turn.elapsed.as_secs_f64(),
            "turn ended"
        );
        history.note(turn, failed > 0, calls);
    }
}
