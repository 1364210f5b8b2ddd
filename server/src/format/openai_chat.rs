//! OpenAI's Chat Completions API.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use toolfan_proto::Format;

use super::detect::{self, Envelope, Item, Shape};
use super::json::{self, Field};
use super::{Answered, Declaration, ModelTurn, ReadTurnError, ToolCall, openai, unanswerable};
use crate::turn::wording;

const FORMAT: Format = Format::OpenaiChat;

pub fn read(turn: &Envelope, shape: Shape) -> Result<ModelTurn, ReadTurnError> {
    match shape {
        Shape::Choices => {
            detect::only_alternative(FORMAT, turn.choices, "choices", |raw, place| {
                let choice = Envelope::nested(Some(raw), place, &[Shape::Choice, Shape::Plain])?;
                read_choice(&choice, place)
            })
        }
        Shape::Choice => read_choice(turn, ""),
        _ => read_message(turn, "", turn.finish_reason),
    }
}

fn read_choice(choice: &Envelope, place: &str) -> Result<ModelTurn, ReadTurnError> {
    let place = format!("{place}message");
    if choice.message.is_none() {
        return Err(ReadTurnError::at(place, "missing; join a stream's chunks first"));
    }
    let (place, shapes) = (place + ".", [Shape::ChatMessage, Shape::Blocks, Shape::Plain]);
    let message = Envelope::nested(choice.message, &place, &shapes)?;
    read_message(&message, &place, choice.finish_reason.or(choice.stop_reason))
}

fn read_message(
    message: &Envelope,
    place: &str,
    finish_reason: Field,
) -> Result<ModelTurn, ReadTurnError> {
    message.check_role(place, "assistant")?;
    if message.function_call.is_some() {
        let problem =
            "toolfan cannot answer a legacy function_call; request `tools`, not `functions`";
        return Err(ReadTurnError::at(format!("{place}function_call"), problem));
    }
    detect::check_no_calls(message.content, &format!("{place}content"))?;
    let place = format!("{place}tool_calls");
    read_calls(&json::list(message.tool_calls, &place)?, &place, finish_reason)
}

pub fn read_calls(
    list: &[&RawValue],
    place: &str,
    finish_reason: Field,
) -> Result<ModelTurn, ReadTurnError> {
    let calls = detect::gather(FORMAT, list, place, |item, _| call(&item).map(Some))?;
    // A turn whose `tool_choice` names a function ends in `stop`.
    Ok(ModelTurn {
        format: FORMAT,
        calls,
        halt: super::halt(finish_reason, &["tool_calls", "stop"]),
    })
}

fn call(item: &Item) -> Result<ToolCall, String> {
    #[derive(Deserialize)]
    struct Callee<'a> {
        #[serde(borrow)]
        name: Field<'a>,
        arguments: Field<'a>,
        input: Field<'a>,
    }
    let (callee, free_text) = match json::string(item.kind).as_deref() {
        Some("function") | None => (item.function, false),
        Some("custom") => (item.custom, true),
        Some(kind) => return Err(unanswerable(kind)),
    };
    let callee: Callee = callee.and_then(json::object).ok_or("the call names no tool")?;
    Ok(ToolCall {
        id: json::filled(item.id).ok_or("the call has no id")?,
        name: json::filled(callee.name).ok_or("the call has no name")?,
        input: match free_text {
            true => openai::free_text(callee.input),
            false => openai::arguments(callee.arguments),
        },
        free_text,
        ..ToolCall::default()
    })
}

/// A tool message holds only text, so images follow the last of them in a user message.
pub fn write(answers: &[Answered]) -> Value {
    let (mut messages, mut attached) = (Vec::new(), Vec::new());
    for answer in answers {
        let mut text = openai::marked_text(answer);
        if answer.images().next().is_some() {
            attached.push(json!({"type": "text", "text": wording::output_of(&answer.call.id)}));
            attached.extend(answer.images().map(
                |image| json!({"type": "image_url", "image_url": {"url": openai::data_url(image)}}),
            ));
            if text.is_empty() {
                text = wording::ATTACHED_BELOW.into();
            }
        }
        messages.push(json!({"role": "tool", "tool_call_id": answer.call.id, "content": text}));
    }
    if !attached.is_empty() {
        messages.push(json!({"role": "user", "content": attached}));
    }
    messages.into()
}

pub fn declare(tool: &Declaration) -> Result<Value, String> {
    Ok(json!({"type": "function", "function": openai::function(tool)?}))
}
