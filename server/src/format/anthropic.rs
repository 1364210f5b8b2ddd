//! Anthropic's Messages API.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use toolfan_proto::{Content, Format, content::Kind};

use super::json::{self, Field};
use super::{Accepts, Answered, Declaration, ModelTurn, ReadTurnError, ToolCall, check_ids};

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    role: Field<'a>,
    content: Field<'a>,
    stop_reason: Field<'a>,
    incomplete_content: Field<'a>,
    tool_calls: Field<'a>,
    function_call: Field<'a>,
}

#[derive(Deserialize)]
pub(super) struct Block<'a> {
    #[serde(borrow, rename = "type")]
    pub kind: Field<'a>,
    id: Field<'a>,
    name: Field<'a>,
    // `input: null` is a bad input, where no `input` at all is an empty one.
    #[serde(default, deserialize_with = "present")]
    input: Field<'a>,
    toolset_name: Field<'a>,
    caller: Field<'a>,
}

fn present<'de, D: serde::Deserializer<'de>>(field: D) -> Result<Field<'de>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

pub fn read(text: &str) -> Result<ModelTurn, ReadTurnError> {
    let refuse = |place, problem| Err(ReadTurnError::at(place, problem));
    let (blocks, halt, resumable) = if text.trim_start().starts_with('[') {
        (json::document(text)?, None, false)
    } else {
        let message: Message = json::document(text)?;
        if message.role.is_some() && json::string(message.role).as_deref() != Some("assistant") {
            return refuse("role", "the turn must be the assistant's");
        }
        if message.tool_calls.or(message.function_call).is_some() {
            return refuse("tool_calls", "this is an OpenAI message, not an Anthropic one");
        }
        let blocks = match message.content {
            None => return refuse("content", "missing, so this is not an assistant turn"),
            Some(content) if content.get().starts_with('"') => Vec::new(),
            Some(content) => match json::array(content) {
                Some(blocks) => blocks,
                None => return refuse("content", "must be a list of blocks"),
            },
        };
        (blocks, halt(message.stop_reason), message.incomplete_content.is_some())
    };

    let (mut calls, mut places) = (Vec::with_capacity(blocks.len().min(1024)), Vec::new());
    for (index, raw) in blocks.into_iter().enumerate() {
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
            Some("message" | "function" | "tool_call" | "tool-call" | "function_call")
            | Some("custom_tool_call" | "computer_call" | "local_shell_call" | "shell_call")
            | Some("apply_patch_call" | "tool_search_call" | "mcp_approval_request") => {
                return Err(at("this is not an Anthropic content block"));
            }
            Some(_) => {}
            None => return Err(at("has no type, so it is not an Anthropic content block")),
        }
    }
    check_ids(&calls, |call| format!("content[{}]", places[call]))?;
    Ok(ModelTurn { format: Format::Anthropic, calls, halt })
}

pub(super) fn halt(stop_reason: Field) -> Option<String> {
    let reason = json::string(stop_reason).or(stop_reason.map(|other| other.get().into()))?;
    (reason != "tool_use").then(|| reason.into_owned())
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
        let filled = |field| json::string(field).filter(|text| !text.is_empty()).map(String::from);
        let caller = self.caller.and_then(json::object::<Block>);
        Ok(ToolCall {
            id: filled(self.id).ok_or("the tool_use block has no id")?,
            name: filled(self.name).ok_or("the tool_use block has no name")?,
            toolset: filled(self.toolset_name).unwrap_or_default(),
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
            let data = BASE64_STANDARD.encode(&image.data);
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
    serde_json::to_string(&reply).expect("the reply has only string keys")
}

pub fn declare(tool: &Declaration) -> Result<Value, String> {
    let is_legal = |key: &str| {
        (1..=64).contains(&key.len())
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    };
    let properties = tool.schema["properties"].as_object();
    if let Some(key) = properties.into_iter().flat_map(|map| map.keys()).find(|key| !is_legal(key))
    {
        return Err(format!("the property {key:?} is not 1 to 64 of [A-Za-z0-9_.-]"));
    }
    let mut definition = serde_json::Map::new();
    definition.insert("name".into(), tool.name.into());
    if !tool.description.is_empty() {
        definition.insert("description".into(), tool.description.into());
    }
    definition.insert("input_schema".into(), tool.schema.clone());
    definition.extend(tool.extra.clone());
    Ok(definition.into())
}
