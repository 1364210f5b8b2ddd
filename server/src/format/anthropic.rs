//! Anthropic's Messages API.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use toolfan_proto::{Content, Format, content::Kind};

use super::json::{self, Field};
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

#[derive(Deserialize)]
pub(super) struct Block<'a> {
    #[serde(borrow, rename = "type")]
    pub kind: Field<'a>,
    id: Field<'a>,
    name: Field<'a>,
    // `input: null` is a bad input, where no `input` at all is an empty one.
    #[serde(default, deserialize_with = "json::present")]
    input: Field<'a>,
    toolset_name: Field<'a>,
    caller: Field<'a>,
    /// Marks the calls of OpenAI's Responses API, whatever their type.
    call_id: Field<'a>,
}

/// `resumable` says that the message has `incomplete_content`.
pub fn read(
    blocks: &[&RawValue],
    stop_reason: Field,
    resumable: bool,
) -> Result<ModelTurn, ReadTurnError> {
    let (mut calls, mut places) = (Vec::with_capacity(blocks.len().min(1024)), Vec::new());
    for (index, raw) in blocks.iter().enumerate() {
        let at = |problem: &str| ReadTurnError::at(format!("content[{index}]"), problem);
        let block: Block = json::object(raw).ok_or_else(|| at("must be a content block"))?;
        match json::string(block.kind).as_deref() {
            Some("tool_use") => {
                calls.push(block.call().map_err(at)?);
                places.push(index);
            }
            // With resumption on, the official SDK drops earlier calls from the history.
            Some("fallback") if resumable => (calls, places) = (Vec::new(), Vec::new()),
            Some("fallback") => supersede(&mut calls),
            Some("tool_result") => return Err(at("a tool_result belongs to a user's turn")),
            Some(kind) if block.call_id.is_some() || FOREIGN_TYPES.contains(&kind) => {
                return Err(at(&format!("{:?} is not an Anthropic content block", clip(kind, 60))));
            }
            Some(_) => {}
            None => return Err(at("has no type, so it is not an Anthropic content block")),
        }
    }
    check_ids(&calls, |call| format!("content[{}]", places[call]))?;
    Ok(ModelTurn { format: Format::Anthropic, calls, halt: halt(stop_reason) })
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
            input: self.input.map_or("{}", RawValue::get).to_owned(),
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

#[derive(Serialize)]
struct Reply<'a> {
    role: &'static str,
    content: Vec<ResultBlock<'a>>,
}

#[derive(Serialize)]
struct ResultBlock<'a> {
    r#type: &'static str,
    tool_use_id: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    toolset_name: &'a str,
    #[serde(skip_serializing_if = "<[_]>::is_empty", serialize_with = "blocks")]
    content: &'a [Content],
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_error: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Inner<'a> {
    Text { r#type: &'static str, text: &'a str },
    Image { r#type: &'static str, source: Value },
    Rebuilt(&'a RawValue),
}

fn blocks<S: serde::Serializer>(content: &[Content], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(content.iter().filter_map(|content| match content.kind.as_ref()? {
        Kind::Text(text) => Some(Inner::Text { r#type: "text", text }),
        Kind::Image(image) => {
            let data = super::base64(image);
            let source = json!({"type": "base64", "media_type": image.media_type, "data": data});
            Some(Inner::Image { r#type: "image", source })
        }
        Kind::BlockJson(block) => serde_json::from_str(block).ok().map(Inner::Rebuilt),
    }))
}

pub fn write(answers: &[Answered]) -> String {
    let content = answers.iter().map(|answer| ResultBlock {
        r#type: "tool_result",
        tool_use_id: &answer.call.id,
        toolset_name: &answer.call.toolset,
        content: answer.content,
        is_error: answer.is_error,
    });
    let reply = [Reply { role: "user", content: content.collect() }];
    let size = |answer: &Answered| {
        128 + answer.content.iter().map(prost::Message::encoded_len).sum::<usize>() * 9 / 8
    };
    let mut text = Vec::with_capacity(32 + answers.iter().map(size).sum::<usize>());
    serde_json::to_writer(&mut text, &reply).expect("the reply has only string keys");
    String::from_utf8(text).expect("JSON is UTF-8")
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
