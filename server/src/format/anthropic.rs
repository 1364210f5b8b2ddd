//! Anthropic's Messages API.

use serde_json::Value;
use toolfan_proto::{Format, content::Kind};

use super::json::{self, Field, Malformed, Raw, Reader, fields};
use super::writer::Writer;
use super::{Accepts, Answered, Declaration, ModelTurn, ReadTurnError, ToolCall, check_ids};
use crate::text::clip;

/// What other providers and frameworks call their calls and messages.
const FOREIGN_TYPES: [&str; 10] = [
    "message",
    "function",
    "custom",
    "tool_call",
    "tool-call",
    "toolCall",
    "function_call",
    "custom_tool_call",
    "tool_search_call",
    "mcp_approval_request",
];

fields! {
    pub(super) struct Block {
        kind: "type",
        id: "id",
        name: "name",
        input: "input",
        toolset_name: "toolset_name",
        caller: "caller",
        /// Marks the calls of OpenAI's Responses API, whatever their type.
        call_id: "call_id",
    }
}

/// The calls in a list of blocks, gathered while the text is first read.
#[derive(Default)]
pub struct Blocks {
    calls: Vec<ToolCall>,
    /// The index of each call's block.
    places: Vec<usize>,
    count: usize,
    /// It counts only if the turn turns out to be Anthropic's.
    first_error: Option<ReadTurnError>,
}

impl Blocks {
    pub fn refused(error: ReadTurnError) -> Self {
        Self { first_error: Some(error), ..Self::default() }
    }

    pub fn gather<'a>(&mut self, reader: &mut Reader<'a>) -> Result<Raw<'a>, Malformed> {
        reader.list(|reader| {
            if self.first_error.is_some() {
                return reader.value().map(drop);
            }
            let added = match &reader.object()? {
                Ok(block) => self.add(block),
                Err(_) => Err("must be a content block".into()),
            };
            if let Err(problem) = added {
                self.first_error =
                    Some(ReadTurnError::at(format!("content[{}]", self.count), problem));
            }
            self.count += 1;
            Ok(())
        })
    }

    fn add(&mut self, block: &Block) -> Result<(), String> {
        match json::string(block.kind).as_deref() {
            Some("tool_use") => {
                self.calls.push(block.call()?);
                self.places.push(self.count);
            }
            Some("fallback") => supersede(&mut self.calls),
            Some("tool_result") => return Err("a tool_result belongs to a user's turn".into()),
            Some(kind) if block.call_id.is_some() || FOREIGN_TYPES.contains(&kind) => {
                return Err(format!("{:?} is not an Anthropic content block", clip(kind, 60)));
            }
            Some(_) => {}
            None => return Err("has no type, so it is not an Anthropic content block".into()),
        }
        Ok(())
    }

    /// `resumable` says that the message has `incomplete_content`.
    pub fn into_turn(
        self,
        stop_reason: Field,
        resumable: bool,
    ) -> Result<ModelTurn, ReadTurnError> {
        let Self { mut calls, places, first_error, .. } = self;
        first_error.map_or(Ok(()), Err)?;
        // With resumption on, the official SDK drops the calls before a fallback from the history.
        let dropped = calls.partition_point(|call| resumable && call.superseded);
        calls.drain(..dropped);
        check_ids(&calls, |call| format!("content[{}]", places[dropped + call]))?;
        Ok(ModelTurn { format: Format::Anthropic, calls, halt: halt(stop_reason) })
    }
}

pub(super) fn halt(stop_reason: Field) -> Option<String> {
    super::halt(stop_reason, &["tool_use"])
}

pub(super) fn supersede(calls: &mut [ToolCall]) {
    calls
        .iter_mut()
        .rev()
        .take_while(|call| !call.superseded)
        .for_each(|call| call.superseded = true);
}

impl Block<'_> {
    /// The call that a `tool_use` block makes.
    pub(super) fn call(&self) -> Result<ToolCall, &'static str> {
        let caller = self.caller.and_then(json::object::<Block>);
        Ok(ToolCall {
            id: json::filled(self.id).ok_or("the tool_use block has no id")?,
            name: json::filled(self.name).ok_or("the tool_use block has no name")?,
            toolset: json::filled(self.toolset_name).unwrap_or_default(),
            input: self.input.map_or("{}", Raw::get).to_owned(),
            programmatic: caller
                .and_then(|c| json::string(c.kind))
                .is_some_and(|kind| kind != "direct"),
            ..ToolCall::default()
        })
    }
}

pub fn accepts(call: &ToolCall) -> Accepts {
    let blocks: &[&str] = match call.toolset.as_str() {
        _ if call.programmatic => return Accepts::TEXT,
        "" => &["document", "search_result", "tool_reference"],
        "browser" => &["browser_state"],
        _ => &[],
    };
    Accepts { images: true, blocks }
}

pub fn write(out: &mut Writer, answers: &[Answered]) {
    out.object(|out| {
        out.text("role", "user").key("content").list(|out| {
            answers.iter().for_each(|answer| out.object(|out| write_result(out, answer)));
        })
    });
}

fn write_result(out: &mut Writer, answer: &Answered) {
    out.text("type", "tool_result").text("tool_use_id", &answer.call.id);
    if !answer.call.toolset.is_empty() {
        out.text("toolset_name", &answer.call.toolset);
    }
    if !answer.content.is_empty() {
        out.key("content").list(|out| answer.blocks().for_each(|block| write_block(out, block)));
    }
    if answer.is_error {
        out.key("is_error").raw("true");
    }
}

fn write_block(out: &mut Writer, block: &Kind) {
    match block {
        Kind::Text(text) => out.texts([("type", "text"), ("text", text)]),
        Kind::Image(image) => out.object(|out| {
            let data = super::base64(image);
            let source = [("type", "base64"), ("media_type", &image.media_type), ("data", &data)];
            out.text("type", "image").key("source").texts(source)
        }),
        Kind::BlockJson(rebuilt) => out.raw(rebuilt),
    }
}

pub fn declare(tool: &Declaration) -> Result<Value, String> {
    check_property_names(tool)?;
    let mut definition = tool.definition("input_schema", tool.schema.clone());
    definition.extend(tool.extra.clone());
    Ok(definition.into())
}

pub(super) fn check_property_names(tool: &Declaration) -> Result<(), String> {
    let is_legal = |key: &str| {
        (1..=64).contains(&key.len())
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    };
    let properties = tool.schema["properties"].as_object();
    if let Some(key) = properties.into_iter().flat_map(|map| map.keys()).find(|key| !is_legal(key))
    {
        return Err(format!("the property {key:?} is not 1 to 64 of [A-Za-z0-9_.-]"));
    }
    Ok(())
}
