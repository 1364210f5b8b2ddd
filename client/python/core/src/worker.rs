//! The worker. Its calls go to Python's event loop, and their results come back.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};
use toolfan_client::{Error, Server, Tool, ToolError};

use crate::answers::{Answers, Outcome};
use crate::mailbox::{Mailbox, letter};
use crate::results::outcome;
use crate::runtime::{self, OfProcess};
use crate::settings::{self, Declaration, Endpoint, seconds};

/// The number of the letters about the worker itself. Each call has a later one.
const NEWS: u64 = 0;

#[pyclass(frozen, module = "toolfan._core")]
pub struct Worker {
    answers: Arc<Answers>,
    leave: CancellationToken,
    hurry: Mutex<Option<OfProcess<DropGuard>>>,
}

#[pymethods]
impl Worker {
    #[new]
    fn new(
        endpoint: Endpoint,
        name: String,
        slots: u32,
        heartbeat: f64,
        tools: Vec<Declaration>,
        mailbox: Mailbox,
    ) -> PyResult<Self> {
        let server = endpoint.checked()?.server();
        let (leave, hurry) = (CancellationToken::new(), CancellationToken::new());
        let guard = OfProcess::new(hurry.clone().drop_guard());
        let answers = Arc::<Answers>::default();
        let handle =
            Self { answers: answers.clone(), leave: leave.clone(), hurry: Some(guard).into() };
        // Made on the side thread, whose random numbers a forked process does not share.
        runtime::handle()?.spawn(async move {
            let worker = toolfan_client::Worker::new(name)
                .slots(slots)
                .heartbeat(seconds(heartbeat))
                .tools(offer(tools, &mailbox, &answers));
            let served = tokio::select! {
                biased;
                never = answers.keep_passing_on() => never,
                served = serve(worker, server, &mailbox, leave, hurry) => served,
            };
            mailbox.post(NEWS, outcome(served, |()| letter(None::<bool>)));
        });
        Ok(handle)
    }

    fn send_answers(&self) {
        self.answers.ring();
    }

    fn drain(&self) {
        self.leave.cancel();
    }

    fn disconnect(&self) {
        self.hurry.lock().take();
    }
}

async fn serve(
    worker: toolfan_client::Worker,
    server: Server,
    mailbox: &Mailbox,
    leave: CancellationToken,
    hurry: CancellationToken,
) -> Result<(), Error> {
    let news = mailbox.clone();
    let worker =
        worker.on_trouble(move |what, why| news.post(NEWS, letter(format!("{what}: {why}"))));
    let running = tokio::select! {
        started = worker.start(server) => started?,
        () = leave.cancelled() => return Ok(()),
        () = hurry.cancelled() => return Ok(()),
    };
    mailbox.post(NEWS, letter(true));
    running.serve_until(leave.cancelled(), hurry.cancelled()).await;
    Ok(())
}

fn offer(
    tools: Vec<Declaration>,
    mailbox: &Mailbox,
    answers: &Arc<Answers>,
) -> impl Iterator<Item = Tool> {
    let last_number = Arc::new(AtomicU64::new(NEWS));
    tools.into_iter().enumerate().map(move |(tool, declared)| {
        let (mailbox, answers, last_number) =
            (mailbox.clone(), answers.clone(), last_number.clone());
        let run = move |call| {
            let number = last_number.fetch_add(1, Relaxed) + 1;
            hand_over(call, tool, number, mailbox.clone(), answers.clone())
        };
        Tool::raw(declared.into(), run).stops_itself()
    })
}

/// The call keeps its slot until Python has answered it, also once it is cancelled.
async fn hand_over(
    call: toolfan_client::Call,
    tool: usize,
    number: u64,
    mailbox: Mailbox,
    answers: Arc<Answers>,
) -> Outcome {
    let (answer, mut answered) = answers.expect();
    let answer = Some(answer).into();
    mailbox.post(number, letter(Call { call: call.clone(), tool, answer, answers }));
    let outcome = tokio::select! {
        biased;
        outcome = &mut answered => outcome,
        () = call.cancelled() => {
            mailbox.post(number, letter(None::<bool>));
            answered.await
        }
    };
    outcome.unwrap_or_else(|_| Err(ToolError::outcome_unknown()))
}

#[pyclass(frozen, module = "toolfan._core")]
pub struct Call {
    call: toolfan_client::Call,
    /// The tool's place in the list that the worker was given.
    #[pyo3(get)]
    tool: usize,
    answer: Mutex<Option<oneshot::Sender<Outcome>>>,
    answers: Arc<Answers>,
}

impl Call {
    fn answer(&self, outcome: Outcome) {
        if let Some(answer) = self.answer.lock().take() {
            self.answers.add(answer, outcome);
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.answer(Err(ToolError::outcome_unknown()));
    }
}

#[pymethods]
impl Call {
    #[getter]
    fn tool_use_id(&self) -> &str {
        &self.call.raw().tool_use_id
    }

    #[getter]
    fn turn_id(&self) -> &str {
        self.call.turn_id()
    }

    #[getter]
    fn idempotency_key(&self) -> &str {
        self.call.idempotency_key()
    }

    #[getter]
    fn input_json(&self) -> &str {
        self.call.input_json()
    }

    #[getter]
    fn context(&self) -> &HashMap<String, String> {
        self.call.context()
    }

    #[getter]
    fn time_left(&self) -> f64 {
        self.call.raw().timeout.map_or(f64::INFINITY, |_| self.call.time_left().as_secs_f64())
    }

    #[getter]
    fn traceparent(&self) -> &str {
        &self.call.raw().traceparent
    }

    #[getter]
    fn tracestate(&self) -> &str {
        &self.call.raw().tracestate
    }

    #[getter]
    fn is_stopped(&self) -> bool {
        self.call.is_cancelled() || self.call.time_left().is_zero()
    }

    fn progress(&self, message: String, fraction: Option<f64>) {
        self.call.progress(message, fraction);
    }

    fn succeed(&self, output: &Bound<PyAny>) -> PyResult<()> {
        self.answer(Ok(settings::content(output)?));
        Ok(())
    }

    fn fail(&self, text: &str, outcome_unknown: bool) {
        let error = ToolError::new(text);
        self.answer(Err(if outcome_unknown { error.in_doubt() } else { error }));
    }
}
