//! Amazon Bedrock's Converse API.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use toolfan_proto::{Format, content::Kind};

use super::detect::{self, Envelope, Shape};
use super::json::{self, Field};
use super::{Answered, Declaration, ModelTurn, ReadTurnError, ToolCall, anthropic, unanswerable};
use crate::turn::wording;

const FORMAT: Format = Format::BedrockConverse;

const MOST_IMAGES_IN_A_MESSAGE: usize = 20;

#[derive(Deserialize)]
struct ToolUse<'a> {
    #[serde(borrow, rename = "type")]
    kind: Field<'a>,
    #[serde(rename = "toolUseId")]
    id: Field<'a>,
    name: Field<'a>,
    #[serde(default, deserialize_with = "json::present")]
    input: Field<'a>,
}

pub fn read(response: &Envelope) -> Result<ModelTurn, ReadTurnError> {
    let output = Envelope::nested(response.output, "output.", &[Shape::Choice, Shape::Plain])?;
    let message = Envelope::nested(output.message, "output.message.", &[Shape::Blocks])?;
    message.check_role("output.message.", "assistant")?;
    let place = "output.message.content";
    read_blocks(&json::list(message.content, place)?, place, response.stop_reason)
}

pub fn read_blocks(
    list: &[&RawValue],
    place: &str,
    stop_reason: Field,
) -> Result<ModelTurn, ReadTurnError> {
    let calls = detect::gather(FORMAT, list, place, |block, raw| {
        block.check_keyed(raw, "a Converse content block")?;
        block.tool_use.map_or(Ok(None), call)
    })?;
    Ok(ModelTurn { format: FORMAT, calls, halt: super::halt(stop_reason, &["tool_use"]) })
}

fn call(raw: &RawValue) -> Result<Option<ToolCall>, String> {
    let call: ToolUse = json::object(raw).ok_or("the toolUse must be an object")?;
    match json::string(call.kind).as_deref() {
        Some("server_tool_use") => Ok(None),
        Some("tool_use") | None => Ok(Some(ToolCall {
            id: json::filled(call.id).ok_or("the toolUse has no toolUseId")?,
            name: json::filled(call.name).ok_or("the toolUse has no name")?,
            input: call.input.map_or("{}", RawValue::get).into(),
            ..ToolCall::default()
        })),
        Some(kind) => Err(unanswerable(kind)),
    }
}

pub fn write(answers: &[Answered]) -> Value {
    let mut images = 0;
    let mut block = |kind: &Kind| match kind {
        Kind::Text(text) | Kind::BlockJson(text) => json!({"text": text}),
        Kind::Image(_) if images == MOST_IMAGES_IN_A_MESSAGE => {
            json!({"text": wording::omitted("image", "the message can hold no more")})
        }
        Kind::Image(image) => {
            images += 1;
            let format = image.media_type.trim_start_matches("image/");
            json!({"image": {"format": format, "source": {"bytes": super::base64(image)}}})
        }
    };
    let results = answers.iter().map(|answer| {
        let mut result = json!({"toolUseId": answer.call.id});
        result["content"] = match answer.content {
            // The field is required, and blank text is rejected.
            [] => json!([{"text": wording::NO_OUTPUT}]),
            content => content.iter().filter_map(|c| c.kind.as_ref()).map(&mut block).collect(),
        };
        // Not every model knows `status`, so a success goes without.
        if answer.is_error {
            result["status"] = "error".into();
        }
        json!({"toolResult": result})
    });
    let content: Value = results.collect();
    json!([{"role": "user", "content": content}])
}

pub fn declare(tool: &Declaration) -> Result<Value, String> {
    tool.check_name_length(64)?;
    // The model may be Claude, whose rules hold here too.
    anthropic::check_property_names(tool)?;
    Ok(json!({"toolSpec": tool.definition("inputSchema", json!({"json": tool.schema}))}))
}
