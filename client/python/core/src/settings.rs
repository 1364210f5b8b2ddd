//! What Python passes in, as the client's own types. Python has checked the values.

use std::collections::HashMap;
use std::{path::PathBuf, time::Duration};

use pyo3::types::{PyDict, PyString};
use pyo3::{exceptions::PyValueError, prelude::*, pybacked::PyBackedBytes};
use toolfan_client::proto::{self, content::Kind, duration};
use toolfan_client::{Error, Server};

/// Plain values, from which each process makes a `Server` of its own.
#[derive(Clone, FromPyObject)]
pub struct Endpoint {
    address: String,
    token: Option<String>,
    token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
}

impl Endpoint {
    pub fn server(&self) -> Server {
        let Self { address, token, token_file, ca_file, identity } = self.clone();
        let server = token_file.into_iter().fold(Server::new(address), Server::token_file);
        let server = token.into_iter().fold(server, Server::token);
        let server = ca_file.into_iter().fold(server, Server::ca_file);
        identity.into_iter().fold(server, |server, (cert, key)| server.identity(cert, key))
    }

    pub fn checked(self) -> PyResult<Self> {
        self.server().check().map_err(|error: Error| PyValueError::new_err(error.to_string()))?;
        Ok(self)
    }
}

/// A time that is too long to hold becomes the longest.
pub fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

#[derive(FromPyObject)]
enum Piece {
    Text(String),
    Image(PyBackedBytes, String),
    Block((String,)),
}

/// From one text, or from a list of pieces.
pub fn content(output: &Bound<PyAny>) -> PyResult<Vec<proto::Content>> {
    if let Ok(text) = output.cast::<PyString>() {
        return Ok(vec![proto::Content::text(text.to_str()?)]);
    }
    let convert = |piece| match piece {
        Piece::Text(text) => proto::Content::text(text),
        Piece::Image(data, _media_type) => proto::Content::image(data.to_vec()),
        Piece::Block((json,)) => proto::Content { kind: Some(Kind::BlockJson(json)) },
    };
    Ok(output.extract::<Vec<Piece>>()?.into_iter().map(convert).collect())
}

pub fn format(name: &str) -> PyResult<proto::Format> {
    proto::Format::from_str_name(&format!("FORMAT_{}", name.to_uppercase())).ok_or(unknown(name))
}

fn unknown(name: &str) -> PyErr {
    PyValueError::new_err(format!("{name:?} is not known"))
}

pub fn turn_options(given: &Bound<PyDict>) -> PyResult<proto::TurnOptions> {
    let mut options = proto::TurnOptions::default();
    for (name, value) in given {
        let time = || value.extract().map(|time| Some(duration(seconds(time))));
        let times = || {
            let times = value.extract::<HashMap<String, f64>>()?.into_iter();
            PyResult::Ok(times.map(|(key, time)| (key, duration(seconds(time)))).collect())
        };
        match name.extract()? {
            "timeout" => options.turn_timeout = time()?,
            "call_timeout" => options.call_timeout = time()?,
            "timeout_by_tool" => options.timeout_by_tool = times()?,
            "timeout_by_id" => options.timeout_by_id = times()?,
            "policy" => {
                let name = format!("POLICY_{}", value.extract::<&str>()?.to_uppercase());
                options.set_policy(proto::Policy::from_str_name(&name).ok_or(unknown(&name))?);
            }
            "format" => options.set_format(format(value.extract()?)?),
            "allowed_tools" => options.allowed_tools = value.extract()?,
            "context" => options.context = value.extract()?,
            "idempotency_key" => options.idempotency_key = value.extract()?,
            "conversation" => options.conversation = value.extract()?,
            "max_text_bytes" => options.max_text_bytes = value.extract()?,
            "answers" => {
                for (key, answer) in value.cast::<PyDict>()? {
                    let (output, is_error) = answer.extract()?;
                    let answer = proto::Answer { content: content(&output)?, is_error };
                    options.answers.insert(key.extract()?, answer);
                }
            }
            other => return Err(unknown(other)),
        }
    }
    Ok(options)
}

#[derive(FromPyObject)]
pub struct Declaration {
    name: String,
    description: String,
    input_schema_json: String,
    extra_json: String,
    is_write: bool,
    toolset: String,
    stateful: bool,
    hedge: bool,
    timeout: Option<f64>,
    resources: Vec<(String, String)>,
}

impl From<Declaration> for proto::Tool {
    fn from(tool: Declaration) -> Self {
        let resource = |(scope, key_pointer)| proto::Resource { scope, key_pointer };
        Self {
            name: tool.name,
            description: tool.description,
            input_schema_json: tool.input_schema_json,
            extra_json: tool.extra_json,
            effect: if tool.is_write { proto::Effect::Write } else { proto::Effect::Read }.into(),
            toolset: tool.toolset,
            stateful: tool.stateful,
            hedge: tool.hedge,
            timeout: tool.timeout.map(seconds).map(duration),
            resources: tool.resources.into_iter().map(resource).collect(),
            origin: String::new(),
        }
    }
}
