//! Google's Gemini API. Its Python SDK spells the same keys in snake case.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use toolfan_proto::Format;

use super::detect::{self, Envelope, Shape};
use super::json::{self, Field};
use super::{Answered, Declaration, ModelTurn, ReadTurnError, ToolCall};
use crate::turn::wording;

const FORMAT: Format = Format::Gemini;

#[derive(Deserialize)]
struct FunctionCall<'a> {
    #[serde(borrow)]
    id: Field<'a>,
    name: Field<'a>,
    args: Field<'a>,
    #[serde(alias = "partialArgs")]
    partial_args: Field<'a>,
    #[serde(alias = "willContinue")]
    will_continue: Option<bool>,
}

pub fn read(turn: &Envelope, shape: Shape) -> Result<ModelTurn, ReadTurnError> {
    match shape {
        Shape::Candidates => {
            detect::only_alternative(FORMAT, turn.candidates, "candidates", |raw, place| {
                let shapes = [Shape::Candidate, Shape::Plain];
                read_candidate(&Envelope::nested(Some(raw), place, &shapes)?, place)
            })
        }
        Shape::Candidate => read_candidate(turn, ""),
        _ => read_content(turn, "", turn.finish_reason),
    }
}

fn read_candidate(candidate: &Envelope, place: &str) -> Result<ModelTurn, ReadTurnError> {
    let place = format!("{place}content.");
    if candidate.content.is_none() {
        return read_parts(&[], &place, candidate.finish_reason);
    }
    let content = Envelope::nested(candidate.content, &place, &[Shape::Parts, Shape::Plain])?;
    // An object in `content` is all that marks a candidate that stands alone.
    if content.parts.or(content.role).or(candidate.finish_reason).is_none() {
        return Err(ReadTurnError::at(place.trim_end_matches('.'), "must be a list of blocks"));
    }
    read_content(&content, &place, candidate.finish_reason)
}

fn read_content(
    content: &Envelope,
    place: &str,
    finish_reason: Field,
) -> Result<ModelTurn, ReadTurnError> {
    content.check_role(place, "model")?;
    let place = format!("{place}parts");
    read_parts(&json::list(content.parts, &place)?, &place, finish_reason)
}

pub fn read_parts(
    list: &[&RawValue],
    place: &str,
    finish_reason: Field,
) -> Result<ModelTurn, ReadTurnError> {
    let calls = detect::gather(FORMAT, list, place, |part, raw| {
        part.check_keyed(raw, "a Gemini part")?;
        if part.function_response.is_some() {
            return Err("a functionResponse belongs to a user's turn".into());
        }
        Ok(part.function_call.map(call).transpose()?)
    })?;
    // Vertex may give the reason as its number.
    let halt = match super::halt(finish_reason, &["STOP", "1"]) {
        Some(number) if number == "2" => Some("MAX_TOKENS".into()),
        halt => halt,
    };
    Ok(ModelTurn { format: FORMAT, calls, halt })
}

fn call(raw: &RawValue) -> Result<ToolCall, &'static str> {
    let call: FunctionCall = json::object(raw).ok_or("the functionCall must be an object")?;
    let has_pieces = call.partial_args.and_then(json::array).is_some_and(|list| !list.is_empty());
    if has_pieces || call.will_continue == Some(true) {
        return Err("this is a piece of a streamed functionCall; join its partialArgs first");
    }
    Ok(ToolCall {
        id: json::filled(call.id).unwrap_or_default(),
        name: json::filled(call.name).ok_or("the functionCall has no name")?,
        input: call.args.map_or("{}", RawValue::get).into(),
        ..ToolCall::default()
    })
}

pub fn write(answers: &[Answered]) -> Value {
    json!([{"role": "user", "parts": answers.iter().map(response_part).collect::<Value>()}])
}

fn response_part(answer: &Answered) -> Value {
    let (mut text, mut parts) = (answer.text(), Vec::new());
    for image in answer.images() {
        if image.media_type == "image/gif" {
            text.extend((!text.is_empty()).then_some('\n'));
            text += &wording::omitted("image", "this provider takes no GIF");
        } else {
            let data = super::base64(image);
            parts.push(json!({"inlineData": {"mimeType": image.media_type, "data": data}}));
        }
    }
    let key = if answer.is_error { "error" } else { "output" };
    let mut response = json!({"name": answer.call.name, "response": {key: text}});
    if !answer.call.id.is_empty() {
        response["id"] = answer.call.id.as_str().into();
    }
    if !parts.is_empty() {
        response["parts"] = parts.into();
    }
    json!({"functionResponse": response})
}

pub fn declare(tool: &Declaration) -> Result<Value, String> {
    if !tool.name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') {
        return Err("the name must start with a letter or _".into());
    }
    // `parameters` takes only a subset of OpenAPI.
    Ok(tool.definition("parametersJsonSchema", tool.schema.clone()).into())
}

/// All functions go in one tool, which may not be empty.
pub fn group(declarations: Vec<Value>) -> Value {
    if declarations.is_empty() {
        json!([])
    } else {
        json!([{"functionDeclarations": declarations}])
    }
}
