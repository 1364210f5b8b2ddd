//! The caller. Each method starts a request on the side thread and returns at once.

use std::time::Duration;

use parking_lot::Mutex;
use pyo3::{exceptions::PyRuntimeError, prelude::*, types::PyDict};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};
use tokio_util::task::TaskTracker;
use toolfan_client::proto::{self, Effect, Resolution, cancel_turn_request, turn_event::Event};
use toolfan_client::{Client as Inner, Turn};

use crate::ledger::{self, WriteFilter};
use crate::mailbox::{Letter, letter};
use crate::request::{ReplyTo, Request};
use crate::results::{self, outcome, plain_name};
use crate::runtime::{self, OfProcess};
use crate::settings::{self, Endpoint, seconds};

/// `traceparent` and `tracestate`.
type Trace = (String, String);

#[pyclass(frozen, module = "toolfan._core")]
pub struct Client {
    endpoint: Endpoint,
    multiplex: bool,
    patience: Duration,
    /// Made at the first request, and again after `close` or a fork.
    session: Mutex<Option<OfProcess<Session>>>,
}

struct Session {
    client: Inner,
    runtime: Handle,
    requests: TaskTracker,
}

impl Client {
    fn start<F>(&self, reply_to: ReplyTo, work: impl FnOnce(Inner) -> F) -> PyResult<Request>
    where
        F: Future<Output = Letter> + Send + 'static,
    {
        let mut current = self.session.lock();
        let session = match current.take().filter(OfProcess::is_ours) {
            Some(session) => session,
            None => OfProcess::new(self.open()?),
        };
        let Session { client, runtime, requests } = &**current.insert(session);
        Ok(Request::start(runtime, client, reply_to, requests.track_future(work(client.clone()))))
    }

    fn open(&self) -> PyResult<Session> {
        let client = Inner::new(self.endpoint.server()).patience(self.patience);
        let client = if self.multiplex { client.multiplexed() } else { client };
        Ok(Session { client, runtime: runtime::handle()?, requests: TaskTracker::new() })
    }
}

fn turn_request(json: Option<String>, options: &Bound<PyDict>) -> PyResult<proto::TurnRequest> {
    let turn = json.map(proto::turn_request::Turn::TurnJson);
    Ok(proto::TurnRequest { turn, options: Some(settings::turn_options(options)?) })
}

/// Posts the turn's events under the number of its answer.
fn watched(turn: Turn<'static>, watcher: ReplyTo) -> Turn<'static> {
    let Some((mailbox, number)) = watcher else { return turn };
    turn.on_event(move |event| {
        if !(matches!(event, Event::Progress(_)) && mailbox.is_crowded()) {
            mailbox.post(number, results::event(event.clone()));
        }
    })
}

#[pymethods]
impl Client {
    #[new]
    fn new(endpoint: Endpoint, multiplex: bool, retry_for: f64) -> PyResult<Self> {
        let (endpoint, patience) = (endpoint.checked()?, seconds(retry_for));
        Ok(Self { endpoint, multiplex, patience, session: Mutex::default() })
    }

    fn execute(
        &self,
        turn_json: String,
        options: &Bound<PyDict>,
        trace: Trace,
        watch: bool,
        reply_to: ReplyTo,
    ) -> PyResult<Request> {
        let request = turn_request(Some(turn_json), options)?;
        let watcher = reply_to.as_ref().filter(|_| watch).cloned();
        self.start(reply_to, async move |client| {
            let turn = client.request(request).trace(trace.0, trace.1);
            outcome(watched(turn, watcher).await, results::turn)
        })
    }

    fn feed(
        &self,
        tape: &Tape,
        options: &Bound<PyDict>,
        trace: Trace,
        reply_to: ReplyTo,
    ) -> PyResult<Request> {
        let request = turn_request(None, options)?;
        let events = tape.events.lock().take().map(UnboundedReceiverStream::new);
        let events = events.ok_or(PyRuntimeError::new_err("the tape has been played"))?;
        self.start(reply_to.clone(), async move |client| {
            let turn = client.request(request).trace(trace.0, trace.1);
            outcome(watched(turn, reply_to).feed_to_end(events).await, results::turn)
        })
    }

    fn inspect(
        &self,
        turn_json: String,
        options: &Bound<PyDict>,
        trace: Trace,
        reply_to: ReplyTo,
    ) -> PyResult<Request> {
        let request = turn_request(Some(turn_json), options)?;
        let fields = |inspected: proto::InspectedCall| {
            let effect = Some(inspected.effect()).filter(|effect| *effect != Effect::Unspecified);
            let effect = effect.map(|effect| plain_name(effect.as_str_name()));
            let proto::ToolUse { id, name, toolset, input_json } =
                inspected.call.unwrap_or_default();
            let input_json = if input_json.is_empty() { "{}".into() } else { input_json };
            (id, name, toolset, input_json, effect, inspected.answer_key, inspected.runnable)
        };
        self.start(reply_to, async move |client| {
            outcome(client.trace(trace.0, trace.1).inspect(request).await, |inspected| {
                letter(Vec::from_iter(inspected.calls.into_iter().map(fields)))
            })
        })
    }

    fn list_tools(
        &self,
        format: &str,
        allowed_tools: Vec<String>,
        include_batch_tool: bool,
        retry_for: Option<f64>,
        trace: Trace,
        reply_to: ReplyTo,
    ) -> PyResult<Request> {
        let format = settings::format(format)?.into();
        let request = proto::ListToolsRequest { format, allowed_tools, include_batch_tool };
        let patience = retry_for.map_or(self.patience, seconds);
        self.start(reply_to, async move |client| {
            outcome(
                client.trace(trace.0, trace.1).patience(patience).list_tools(request).await,
                |listed| {
                    let names = Vec::from_iter(listed.tools.into_iter().map(|tool| tool.name));
                    letter((names, listed.tools_json, listed.left_out))
                },
            )
        })
    }

    fn check_history(
        &self,
        history_json: String,
        trace: Trace,
        reply_to: ReplyTo,
    ) -> PyResult<Request> {
        self.start(reply_to, async move |client| {
            outcome(client.trace(trace.0, trace.1).check_history(history_json).await, |report| {
                let findings = report.findings.into_iter();
                letter((
                    Vec::from_iter(findings.map(|it| (it.rule, it.pointer, it.message))),
                    report.unlisted_findings,
                    report.calls_per_turn,
                    report.notes,
                    report.repaired_json,
                ))
            })
        })
    }

    fn cancel(
        &self,
        name: String,
        is_key: bool,
        trace: Trace,
        reply_to: ReplyTo,
    ) -> PyResult<Request> {
        use cancel_turn_request::Turn::{IdempotencyKey, TurnId};
        let turn = if is_key { IdempotencyKey(name) } else { TurnId(name) };
        self.start(reply_to, async move |client| {
            outcome(client.trace(trace.0, trace.1).cancel(turn).await, letter)
        })
    }

    fn list_writes(
        &self,
        filter: WriteFilter,
        trace: Trace,
        reply_to: ReplyTo,
    ) -> PyResult<Request> {
        self.start(reply_to, async move |client| {
            let listed = async {
                let pages = client.trace(trace.0, trace.1).list_writes(filter.into()).await?;
                pages.map(|page| Ok(page?.writes)).collect::<Result<Vec<_>, _>>().await
            };
            outcome(listed.await, |pages| {
                letter(Vec::from_iter(pages.into_iter().flatten().map(ledger::Fields::from)))
            })
        })
    }

    fn resolve_write(
        &self,
        id: String,
        is_done: bool,
        note: String,
        trace: Trace,
        reply_to: ReplyTo,
    ) -> PyResult<Request> {
        let resolution = if is_done { Resolution::Done } else { Resolution::NotDone };
        let request = proto::ResolveWriteRequest { id, resolution: resolution.into(), note };
        self.start(reply_to, async move |client| {
            let resolved = client.trace(trace.0, trace.1).resolve_write(request).await;
            outcome(resolved, |write| letter(ledger::Fields::from(write)))
        })
    }

    fn close(&self, reply_to: ReplyTo) -> PyResult<Request> {
        let session = self.session.lock().take().filter(OfProcess::is_ours);
        let session = session.map_or_else(|| self.open().map(OfProcess::new), Ok)?;
        let (client, requests) = (session.client.clone(), session.requests.clone());
        Ok(Request::start(&session.runtime, &session.client, reply_to, async move {
            requests.close();
            requests.wait().await;
            client.flush().await;
            letter(None::<bool>)
        }))
    }
}

/// Carries a model's events to the feed that it is given to.
#[pyclass(frozen, module = "toolfan._core")]
pub struct Tape {
    recorder: Mutex<Option<UnboundedSender<String>>>,
    events: Mutex<Option<UnboundedReceiver<String>>>,
}

#[pymethods]
impl Tape {
    #[new]
    fn new() -> Self {
        #[expect(clippy::disallowed_methods, reason = "the model's `max_tokens` bounds it")]
        let (recorder, events) = mpsc::unbounded_channel();
        Self { recorder: Some(recorder).into(), events: Some(events).into() }
    }

    fn add(&self, event_json: String) {
        // It fails only once the feed has been cancelled.
        let _ = self.recorder.lock().as_ref().map(|recorder| recorder.send(event_json));
    }

    fn end(&self) {
        self.recorder.lock().take();
    }
}
