//! The reply to a turn whose result never came.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use toolfan_proto::{
    Answer, Content, Format, Outcome, Position, ToolResult, TurnRequest, TurnResult,
};

use super::calls::{self, Call};

/// What the model is told of a call that may have run.
pub const UNKNOWN: &str = "Outcome unknown: the connection to the tool service was lost. \
    The call may have taken effect, so check before repeating it.";
/// What the model is told of a call that never reached a server.
pub const NOT_SENT: &str = "Not executed: the tool service could not be reached.";
const TOO_LATE: &str = "Not executed: the turn had already timed out or been cancelled.";

/// A JSON array of messages that answer every call of a turn with the error `text`. For a turn that
/// was dropped, that is [`UNKNOWN`]. None if the turn has no call.
pub fn fallback_messages(turn_json: &str, text: &str) -> Option<String> {
    let known = Known { results: &[], answers: &HashMap::new() };
    reply(&calls::of_json(turn_json), &known, text)
}

/// The reply to a turn that this process has not sent. Under a key, another may have.
pub fn for_unsent(TurnRequest { turn, options }: TurnRequest) -> Option<String> {
    let options = options.unwrap_or_default();
    let text = if options.idempotency_key.is_empty() { NOT_SENT } else { UNKNOWN };
    let known = Known { results: &[], answers: &options.answers };
    reply(&calls::of_turn(&turn?, options.format()), &known, text)
}

/// How some calls are known to have ended.
pub struct Known<'a> {
    pub results: &'a [ToolResult],
    pub answers: &'a HashMap<String, Answer>,
}

/// Answers each call with what is known of it, or else with the error `text`.
pub fn reply(calls: &[Call], known: &Known, text: &str) -> Option<String> {
    let by_position = |position| format!("#{position}");
    let mut ends: HashMap<_, _> =
        known.answers.iter().map(|(key, it)| (key.clone(), (&it.content, it.is_error))).collect();
    for result in known.results {
        let Position { call, invocation } = result.position.unwrap_or_default();
        // By id where there is one, since a feed's fallback block can move calls.
        let id = Some(result.tool_use_id.clone()).filter(|id| !id.is_empty());
        if invocation.is_none() {
            let key = id.unwrap_or_else(|| by_position(call as usize));
            ends.insert(key, (&result.content, result.is_error));
        }
    }
    // Of a batch with an answered invocation, the caller itself may have run a part.
    let begun: HashSet<_> =
        known.answers.keys().filter_map(|key| Some(key.split_once('.')?.0)).collect();

    let replies = calls.iter().enumerate().map(|(position, call)| {
        let place = by_position(position);
        match ends.get(&call.id).or(ends.get(&place)) {
            Some((content, is_error)) => answer(call, &text_of(content), *is_error),
            None => answer(call, if begun.contains(&*place) { UNKNOWN } else { text }, true),
        }
    });
    let replies = Value::from_iter(replies);
    let messages = match calls.first()?.format {
        Format::OpenaiChat | Format::OpenaiResponses => replies,
        Format::Gemini => json!([{"role": "user", "parts": replies}]),
        _ => json!([{"role": "user", "content": replies}]),
    };
    Some(messages.to_string())
}

/// Adds the calls that Claude wrote after its fed turn had timed out or been cancelled.
pub fn with_late_calls(mut result: TurnResult, calls: &[Call]) -> TurnResult {
    let answered: HashSet<_> = result.results.iter().map(|it| &it.tool_use_id).collect();
    let late: Vec<_> = calls.iter().filter(|call| !answered.contains(&call.id)).collect();
    if late.is_empty() {
        return result;
    }
    let sent: Value = serde_json::from_str(&result.messages_json).unwrap_or_default();
    let mut blocks = sent[0]["content"].as_array().cloned().unwrap_or_default();
    for call in late {
        blocks.push(answer(call, TOO_LATE, true));
        result.results.push(ToolResult {
            tool_use_id: call.id.clone(),
            tool_name: call.name.clone(),
            content: vec![Content::text(TOO_LATE)],
            is_error: true,
            outcome: Outcome::Skipped.into(),
            position: Some(Position { call: result.results.len() as u32, invocation: None }),
            ..ToolResult::default()
        });
    }
    result.messages_json = json!([{"role": "user", "content": blocks}]).to_string();
    result
}

fn text_of(content: &[Content]) -> String {
    let parts = content.iter().map(|part| part.as_text().unwrap_or("[non-text content lost]"));
    let text = Vec::from_iter(parts).join("\n");
    Some(text.trim()).filter(|text| !text.is_empty()).unwrap_or("(no output)").into()
}

fn answer(call: &Call, text: &str, is_error: bool) -> Value {
    let given = |text: &str| (!text.is_empty()).then(|| Value::from(text));
    // OpenAI's formats have no flag for an error.
    let marked = || if is_error { format!("Error: {text}") } else { text.into() };
    match call.format {
        Format::Anthropic | Format::Unspecified => present(json!({
            "type": "tool_result",
            "tool_use_id": call.id,
            "content": text,
            "is_error": is_error.then_some(true),
            "toolset_name": given(&call.toolset),
        })),
        Format::OpenaiChat => json!({"role": "tool", "tool_call_id": call.id, "content": marked()}),
        Format::OpenaiResponses => present(json!({
            "type": if call.is_custom { "custom_tool_call_output" } else { "function_call_output" },
            "call_id": call.id,
            "output": marked(),
            "caller": given(&call.program).map(|id| json!({"type": "program", "caller_id": id})),
        })),
        Format::Gemini => json!({"functionResponse": present(json!({
            "id": given(&call.id),
            // The name is required, also where the model left the call's own blank.
            "name": given(&call.name).unwrap_or("unnamed_tool".into()),
            "response": {if is_error { "error" } else { "output" }: text},
        }))}),
        Format::BedrockConverse => json!({"toolResult": present(json!({
            "toolUseId": call.id,
            "content": [{"text": text}],
            "status": is_error.then_some("error"),
        }))}),
    }
}

/// The object without its null fields.
fn present(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| !it.is_null()));
    object
}
