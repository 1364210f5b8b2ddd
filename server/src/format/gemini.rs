//! Google's Gemini API. Its Python SDK spells the same keys in snake case.

use serde_json::{Value, json};
use toolfan_proto::Format;

use super::detect::{self, Envelope, Shape};
use super::json::{self, Field, Raw, fields};
use super::writer::Writer;
use super::{Answered, Declaration, ModelTurn, ReadTurnError, ToolCall};
use crate::turn::wording;

const FORMAT: Format = Format::Gemini;

fields! {
    struct FunctionCall {
        id: "id",
        name: "name",
        args: "args",
        partial_args: "partial_args" | "partialArgs",
        will_continue: "will_continue" | "willContinue",
    }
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
    list: &[Raw],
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

fn call(raw: Raw) -> Result<ToolCall, &'static str> {
    let call: FunctionCall = json::object(raw).ok_or("the functionCall must be an object")?;
    let has_pieces = call.partial_args.and_then(json::array).is_some_and(|list| !list.is_empty());
    if has_pieces || call.will_continue.is_some_and(|more| more.get() != "false") {
        return Err("this is a piece of a streamed functionCall; join its partialArgs first");
    }
    Ok(ToolCall {
        id: json::filled(call.id).unwrap_or_default(),
        name: json::filled(call.name).ok_or("the functionCall has no name")?,
        input: call.args.map_or("{}", Raw::get).into(),
        ..ToolCall::default()
    })
}

pub fn write(out: &mut Writer, answers: &[Answered]) {
    out.object(|out| {
        out.text("role", "user").key("parts").list(|out| {
            for answer in answers {
                out.object(|out| out.key("functionResponse").object(|out| respond(out, answer)));
            }
        })
    });
}

fn respond(out: &mut Writer, answer: &Answered) {
    let mut text = answer.text();
    let (gifs, images): (Vec<_>, Vec<_>) =
        answer.images().partition(|image| image.media_type == "image/gif");
    for _ in gifs {
        let text = text.to_mut();
        text.extend((!text.is_empty()).then_some('\n'));
        text.push_str(&wording::omitted("image", "this provider takes no GIF"));
    }
    let key = if answer.is_error { "error" } else { "output" };
    out.text("name", &answer.call.name).key("response").texts([(key, &text)]);
    if !answer.call.id.is_empty() {
        out.text("id", &answer.call.id);
    }
    if !images.is_empty() {
        out.key("parts").list(|out| {
            for image in images {
                let data = [("mimeType", &*image.media_type), ("data", &super::base64(image))];
                out.object(|out| out.key("inlineData").texts(data));
            }
        });
    }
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
