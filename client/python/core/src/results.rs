//! What the server answers, as Python sees it. A field is converted only when it is read.

use std::borrow::Cow;

use prost::Message;
use pyo3::{IntoPyObjectExt, exceptions::PyValueError, prelude::*};
use toolfan_client::Error;
use toolfan_client::proto::{self, content::Kind, time, turn_event::Event};

use crate::mailbox::{Letter, letter};

/// An enum's name as Python spells it: `OUTCOME_TIMED_OUT` is `timed_out`.
pub fn plain_name(name: &str) -> String {
    name.split_once('_').unwrap_or_default().1.to_lowercase()
}

#[pyclass(frozen, get_all, module = "toolfan._core")]
pub struct Failure {
    kind: &'static str,
    code: i32,
    reason: String,
    messages_json: Option<String>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        const UNAVAILABLE: i32 = 14;
        Self {
            kind: match error {
                Error::Setup(_) => "setup",
                Error::Refused(_) => "refused",
                Error::Unreachable { .. } | Error::Broken { .. } => "lost",
            },
            code: error.status().map_or(UNAVAILABLE, |status| status.code().into()),
            reason: error.to_string(),
            messages_json: error.messages_json().map(Into::into),
        }
    }
}

/// The letter for a request's answer, or for its failure.
pub fn outcome<T>(result: Result<T, Error>, answer: impl FnOnce(T) -> Letter) -> Letter {
    result.map_or_else(|error| letter(Failure::from(error)), answer)
}

#[pyclass(frozen, get_all, module = "toolfan._core")]
pub struct TurnResult {
    id: String,
    trace_id: String,
    elapsed: f64,
    messages_json: String,
    results: Vec<Py<ToolResult>>,
}

/// These let Python pickle and copy it.
#[pymethods]
impl TurnResult {
    #[new]
    fn new(
        id: String,
        trace_id: String,
        elapsed: f64,
        messages_json: String,
        results: Vec<Py<ToolResult>>,
    ) -> Self {
        Self { id, trace_id, elapsed, messages_json, results }
    }

    fn __getnewargs__(&self) -> (&str, &str, f64, &str, &[Py<ToolResult>]) {
        (&self.id, &self.trace_id, self.elapsed, &self.messages_json, &self.results)
    }
}

pub fn turn(turn: proto::TurnResult) -> Letter {
    Box::new(move |py| {
        let results = turn.results.into_iter().map(|result| Py::new(py, ToolResult(result)));
        let turn = TurnResult {
            id: turn.turn_id,
            trace_id: turn.trace_id,
            elapsed: time(turn.elapsed).as_secs_f64(),
            messages_json: turn.messages_json,
            results: results.collect::<PyResult<_>>()?,
        };
        turn.into_py_any(py)
    })
}

/// A result, or else a tuple of the event's kind and its fields.
pub fn event(event: Event) -> Letter {
    match event {
        Event::Accepted(turn) => letter(("accepted", turn.turn_id)),
        Event::Started(call) => {
            letter(("started", call.tool_use_id, call.tool_name, call.worker, call.attempt))
        }
        Event::Progress(call) => {
            letter(("progress", call.tool_use_id, call.message, call.fraction))
        }
        Event::Finished(result) => letter(ToolResult(result)),
        Event::Result(result) => turn(result),
    }
}

#[pyclass(frozen, module = "toolfan._core")]
pub struct ToolResult(proto::ToolResult);

#[pymethods]
impl ToolResult {
    /// This and the next let Python pickle and copy it.
    #[new]
    fn new(encoded: &[u8]) -> PyResult<Self> {
        let decoded = proto::ToolResult::decode(encoded);
        decoded.map(Self).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn __getnewargs__(&self) -> (Vec<u8>,) {
        (self.0.encode_to_vec(),)
    }

    #[getter]
    fn tool_use_id(&self) -> &str {
        &self.0.tool_use_id
    }

    #[getter]
    fn tool_name(&self) -> &str {
        &self.0.tool_name
    }

    #[getter]
    fn outcome(&self) -> String {
        plain_name(self.0.outcome().as_str_name())
    }

    #[getter]
    fn is_error(&self) -> bool {
        self.0.is_error
    }

    #[getter]
    fn content(&self, py: Python) -> PyResult<Vec<Py<PyAny>>> {
        let piece = |content: &proto::Content| match &content.kind {
            Some(Kind::Image(image)) => (&*image.data, &image.media_type).into_py_any(py),
            Some(Kind::BlockJson(json)) => (json,).into_py_any(py),
            _ => content.as_text().unwrap_or_default().into_py_any(py),
        };
        self.0.content.iter().map(piece).collect()
    }

    #[getter]
    fn text(&self) -> Cow<'_, str> {
        let texts = self.0.content.iter().filter_map(proto::Content::as_text);
        match texts.filter(|text| !text.is_empty()).collect::<Vec<_>>()[..] {
            [only] => only.into(),
            ref several => several.join("\n").into(),
        }
    }

    #[getter]
    fn may_have_taken_effect(&self) -> bool {
        self.0.may_have_taken_effect
    }

    #[getter]
    fn attempts(&self) -> u32 {
        self.0.attempts
    }

    #[getter]
    fn waited(&self) -> f64 {
        time(self.0.waited).as_secs_f64()
    }

    #[getter]
    fn ran(&self) -> f64 {
        time(self.0.ran).as_secs_f64()
    }

    #[getter]
    fn truncated(&self) -> bool {
        self.0.truncated
    }

    #[getter]
    fn invocations(&self) -> Vec<Self> {
        self.0.invocations.iter().cloned().map(Self).collect()
    }
}
