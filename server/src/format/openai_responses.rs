//! OpenAI's Responses API.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use toolfan_proto::Format;

use super::detect::{self, Envelope, Item};
use super::json::{self, Field};
use super::{Answered, Declaration, ModelTurn, ReadTurnError, ToolCall, openai, unanswerable};

const FORMAT: Format = Format::OpenaiResponses;

/// What an item has beside the fields of [`Item`], and also the small objects inside it.
#[derive(Deserialize)]
struct Details<'a> {
    #[serde(borrow, rename = "type")]
    kind: Field<'a>,
    role: Field<'a>,
    content: Field<'a>,
    arguments: Field<'a>,
    input: Field<'a>,
    namespace: Field<'a>,
    status: Field<'a>,
    caller: Field<'a>,
    caller_id: Field<'a>,
    execution: Field<'a>,
    environment: Field<'a>,
    reason: Field<'a>,
}

pub fn read(response: &Envelope) -> Result<ModelTurn, ReadTurnError> {
    let turn = read_items(&json::list(response.output, "output")?, response.status)?;
    let details = response.incomplete_details.and_then(json::object::<Details>);
    let reason = details.and_then(|details| json::filled(details.reason));
    Ok(ModelTurn { halt: reason.or(turn.halt), ..turn })
}

pub fn read_items(list: &[&RawValue], status: Field) -> Result<ModelTurn, ReadTurnError> {
    let outputs = list.iter().filter_map(|raw| json::object::<Item>(raw));
    let answered: HashSet<String> = outputs
        .filter(|item| json::string(item.kind).is_some_and(|kind| kind.ends_with("_output")))
        .filter_map(|item| json::filled(item.call_id))
        .collect();
    let mut halt = super::halt(status, &["completed"]);
    let calls = detect::gather(FORMAT, list, "output", |item, raw| {
        let details: Details = json::object(raw).ok_or("has a field twice")?;
        let kind = json::string(item.kind).ok_or("has no type, so it is not an output item")?;
        if json::filled(item.call_id).is_some_and(|id| answered.contains(&id)) {
            return Ok(None);
        }
        if !matches!(&*kind, "function_call" | "custom_tool_call") {
            return pass_over(&kind, &item, &details).map(|()| None);
        }
        let call = call(&item, &details, kind == "custom_tool_call")?;
        // A program's calls are whole, yet stay in progress until they are answered.
        let whole: &[&str] = match status.is_some() || call.programmatic {
            true => &["completed", "in_progress"],
            false => &["completed"],
        };
        halt = halt.take().or_else(|| super::halt(details.status, whole));
        Ok(Some(call))
    })?;
    Ok(ModelTurn { format: FORMAT, calls, halt })
}

fn call(item: &Item, details: &Details, free_text: bool) -> Result<ToolCall, &'static str> {
    let caller = details.caller.and_then(json::object::<Details>);
    let program = caller.and_then(|caller| json::filled(caller.caller_id)).unwrap_or_default();
    Ok(ToolCall {
        id: json::filled(item.call_id).ok_or("the call has no call_id")?,
        name: json::filled(item.name).ok_or("the call has no name")?,
        namespace: json::filled(details.namespace).unwrap_or_default(),
        input: match free_text {
            true => openai::free_text(details.input),
            false => openai::arguments(details.arguments),
        },
        free_text,
        programmatic: !program.is_empty(),
        program,
        ..ToolCall::default()
    })
}

/// Fails for an item that waits for an answer from the client. Kinds that are new count too.
fn pass_over(kind: &str, item: &Item, details: &Details) -> Result<(), String> {
    let execution = json::string(details.execution);
    let environment = details.environment.and_then(json::object::<Details>);
    let waits = match kind {
        "message" if json::string(details.role).is_some_and(|role| role != "assistant") => {
            return Err("the turn must be the assistant's".into());
        }
        "message" => {
            return detect::check_no_calls(details.content, "content").map_err(|e| e.to_string());
        }
        "mcp_approval_request" => true,
        "clock_call" | "program" => false,
        "shell_call" => environment
            .and_then(|environment| json::string(environment.kind))
            .is_none_or(|kind| !kind.starts_with("container")),
        _ => execution.map_or(item.call_id.is_some(), |execution| execution != "server"),
    };
    if waits && !kind.ends_with("_output") { Err(unanswerable(kind)) } else { Ok(()) }
}

pub fn write(answers: &[Answered]) -> Value {
    answers.iter().map(output_item).collect()
}

fn output_item(answer: &Answered) -> Value {
    let (call, text) = (answer.call, openai::marked_text(answer));
    let output: Value = match answer.images().next() {
        None => text.into(),
        Some(_) => {
            let text = (!text.is_empty()).then(|| json!({"type": "input_text", "text": text}));
            let images = answer.images().map(|image| {
                json!({"type": "input_image", "image_url": openai::data_url(image), "detail": "auto"})
            });
            text.into_iter().chain(images).collect()
        }
    };
    let kind = if call.free_text { "custom_tool_call_output" } else { "function_call_output" };
    let mut item = json!({"type": kind, "call_id": call.id});
    item["output"] = output;
    if !call.program.is_empty() {
        item["caller"] = json!({"type": "program", "caller_id": call.program});
    }
    item
}

pub fn declare(tool: &Declaration) -> Result<Value, String> {
    let mut function = openai::function(tool)?;
    function["type"] = "function".into();
    // Strict mode is the default here, and would make every optional property required.
    function["strict"] = false.into();
    Ok(function)
}
