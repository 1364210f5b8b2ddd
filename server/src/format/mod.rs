//! Provider JSON to calls, and results to provider JSON. No I/O.

mod anthropic;
pub mod batch;
mod json;
pub mod stream;

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use toolfan_proto::{Content, Format, ToolUse};

use crate::text::clip;

/// The calls of an assistant turn.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ModelTurn {
    pub format: Format,
    pub calls: Vec<ToolCall>,
    /// The stop reason, if it is one under which no call may run.
    pub halt: Option<String>,
}

/// One call that the client must answer.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub toolset: String,
    /// JSON text as the model wrote it, and not yet known to be valid.
    pub input: String,
    /// Made by the provider's code execution, which takes nothing but text back.
    pub programmatic: bool,
    /// Made by a model that then declined and handed over to another.
    pub superseded: bool,
}

/// A call with what it is answered.
pub struct Answered<'a> {
    pub call: &'a ToolCall,
    pub content: &'a [Content],
    pub is_error: bool,
}

/// What a provider takes in the result of a call, beside text.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Accepts {
    pub images: bool,
    /// The types of Anthropic blocks.
    pub blocks: &'static [&'static str],
}

impl Accepts {
    pub const TEXT: Self = Self { images: false, blocks: &[] };
}

/// A tool as providers are told of it.
pub struct Declaration<'a> {
    pub name: &'a str,
    pub description: &'a str,
    /// JSON Schema 2020-12 with a plain object at its root.
    pub schema: &'a Value,
    /// Further fields of the Anthropic definition.
    pub extra: &'a serde_json::Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ReadTurnError {
    #[error("the request holds neither turn_json nor tool_uses")]
    Missing,
    #[error("the turn is not valid JSON: {0}")]
    Syntax(String),
    #[error("{place}: {problem}")]
    Shape { place: String, problem: String },
    #[error("{first} and {second} share the id {id:?}")]
    RepeatedId { id: String, first: String, second: String },
}

impl ReadTurnError {
    fn at(place: impl ToString, problem: impl ToString) -> Self {
        Self::Shape { place: place.to_string(), problem: problem.to_string() }
    }
}

/// Reads a provider's response, its assistant message, or that message's content.
pub fn read_turn(text: &str, format: Format) -> Result<ModelTurn, ReadTurnError> {
    supported(format)?;
    anthropic::read(text.trim_start_matches('\u{feff}'))
}

/// Reads calls that the caller has parsed already.
pub fn read_tool_uses(uses: Vec<ToolUse>, format: Format) -> Result<ModelTurn, ReadTurnError> {
    let format = supported(format)?;
    let place = |index| format!("tool_uses.calls[{index}]");
    let mut calls = Vec::with_capacity(uses.len());
    for (index, ToolUse { id, name, input_json, toolset }) in uses.into_iter().enumerate() {
        if id.is_empty() || name.is_empty() {
            let field = if id.is_empty() { "id" } else { "name" };
            return Err(ReadTurnError::at(place(index), format!("the call has no {field}")));
        }
        let input = json::or_empty_object(input_json);
        calls.push(ToolCall { id, name, toolset, input, ..ToolCall::default() });
    }
    check_ids(&calls, place)?;
    Ok(ModelTurn { format, calls, halt: None })
}

fn supported(format: Format) -> Result<Format, ReadTurnError> {
    match format {
        Format::Unspecified | Format::Anthropic => Ok(Format::Anthropic),
        other => {
            Err(ReadTurnError::at("format", format!("{} is not supported", other.as_str_name())))
        }
    }
}

/// No reply can answer two calls that share an id. `place` names a call by its index.
fn check_ids(calls: &[ToolCall], place: impl Fn(usize) -> String) -> Result<(), ReadTurnError> {
    let mut seen = HashMap::with_capacity(calls.len());
    for (index, call) in calls.iter().enumerate().filter(|(_, call)| !call.id.is_empty()) {
        if let Some(first) = seen.insert(call.id.as_str(), index) {
            let id = clip(&call.id, 100).into();
            return Err(ReadTurnError::RepeatedId {
                id,
                first: place(first),
                second: place(index),
            });
        }
    }
    Ok(())
}

/// What the successful result of `call` may hold.
pub fn accepts(_format: Format, call: &ToolCall) -> Accepts {
    anthropic::accepts(call)
}

/// The JSON array of messages that answers a turn.
pub fn write_reply(_format: Format, answers: &[Answered]) -> String {
    if answers.is_empty() { "[]".into() } else { anthropic::write(answers) }
}

/// The value of a request's `tools`, and why any tool was left out of it.
pub fn write_tools(
    format: Format,
    tools: &[Declaration],
) -> Result<(String, BTreeMap<String, String>), ReadTurnError> {
    supported(format)?;
    let (mut listed, mut left_out) = (Vec::new(), BTreeMap::new());
    for tool in tools {
        match anthropic::declare(tool) {
            Ok(definition) => listed.push(definition),
            Err(reason) => drop(left_out.insert(tool.name.to_owned(), reason)),
        }
    }
    Ok((Value::Array(listed).to_string(), left_out))
}
