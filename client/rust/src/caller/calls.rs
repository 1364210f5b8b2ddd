//! Finds the calls of a turn without the server, so that a fallback reply can answer them.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::value::RawValue;
use toolfan_proto::{Format, ToolUse, turn_request::Turn};

/// What a reply has to repeat of a call.
#[derive(Default)]
pub struct Call {
    pub format: Format,
    pub id: String,
    pub name: String,
    pub toolset: String,
    /// In OpenAI's Responses: whether it is a `custom_tool_call`, and the program that made it.
    pub is_custom: bool,
    pub program: String,
}

/// One level of a JSON object. The values stay text, so an input is never parsed, and one that is
/// too deep or has a broken escape does no harm.
#[derive(Default)]
struct Fields<'a>(HashMap<Cow<'a, str>, &'a RawValue>);

impl<'a> Fields<'a> {
    fn of(json: &'a str) -> Self {
        Self(serde_json::from_str(json).unwrap_or_default())
    }

    fn json(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(|value| value.get()).filter(|value| *value != "null")
    }

    fn object(&self, name: &str) -> Option<Self> {
        self.json(name).filter(|value| value.starts_with('{')).map(Self::of)
    }

    fn text(&self, name: &str) -> String {
        self.json(name).and_then(|value| serde_json::from_str(value).ok()).unwrap_or_default()
    }
}

fn list(json: &str) -> Option<Vec<Fields<'_>>> {
    let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
    Some(items.into_iter().map(|item| Fields::of(item.get())).collect())
}

pub fn of_turn(turn: &Turn, asked: Format) -> Vec<Call> {
    let format = if asked == Format::Unspecified { Format::Anthropic } else { asked };
    let parsed =
        |ToolUse { id, name, toolset, .. }| Call { format, id, name, toolset, ..Call::default() };
    match turn {
        Turn::ToolUses(uses) => uses.calls.iter().cloned().map(parsed).collect(),
        Turn::TurnJson(json) => of_json(json),
    }
}

pub fn of_json(json: &str) -> Vec<Call> {
    let json = json.trim_start_matches('\u{feff}');
    list(json).map_or_else(|| of_response(Fields::of(json)), among)
}

/// Descends from a whole response to the list that holds its calls.
fn of_response(mut turn: Fields) -> Vec<Call> {
    // Enough for `choices`, `message` and `tool_calls`, and a bound on what a hostile turn costs.
    for _ in 0..4 {
        let mut lists = ["tool_calls", "output", "content", "parts"].into_iter();
        let items = lists.find_map(|name| list(turn.json(name)?).filter(|it| !it.is_empty()));
        if let Some(items) = items {
            return among(kept(items, turn.json("incomplete_content").is_some()));
        }
        let first = |name| list(turn.json(name)?)?.into_iter().next();
        let inner = ["choices", "candidates"].into_iter().find_map(first).or_else(|| {
            ["output", "message", "content"].into_iter().find_map(|name| turn.object(name))
        });
        turn = inner.unwrap_or_default();
    }
    Vec::new()
}

/// The calls that the events of Anthropic's stream have begun.
pub fn of_events(events: &[String]) -> Vec<Call> {
    let (mut blocks, mut resumes) = (BTreeMap::new(), false);
    for event in events.iter().map(|event| Fields::of(event)) {
        let kind = event.text("type");
        if kind == "content_block_delta" {
            continue;
        }
        let inner = event.object("message").or_else(|| event.object("delta")).unwrap_or_default();
        resumes |= [&event, &inner].iter().any(|it| it.json("incomplete_content").is_some());
        let index = event.json("index").and_then(|index| index.parse::<usize>().ok());
        match (&*kind, index) {
            ("message_start", _) => {
                let content = inner.json("content").and_then(list).unwrap_or_default();
                blocks.extend(content.into_iter().enumerate());
            }
            ("content_block_start", Some(index)) => {
                blocks.insert(index, event.object("content_block").unwrap_or_default());
            }
            ("content_block_stop", Some(index)) if event.json("incomplete") == Some("true") => {
                blocks.remove(&index);
            }
            _ => {}
        }
    }
    among(kept(blocks.into_values().collect(), resumes))
}

/// With resumption on, Anthropic's SDK drops what came before the last fallback from the history.
fn kept(mut blocks: Vec<Fields>, resumes: bool) -> Vec<Fields> {
    let fallback = blocks.iter().rposition(|block| resumes && block.text("type") == "fallback");
    blocks.split_off(fallback.unwrap_or(0))
}

fn among(items: Vec<Fields>) -> Vec<Call> {
    let outputs = items.iter().filter(|item| item.text("type").ends_with("_output"));
    let answered: HashSet<_> = outputs.map(|output| output.text("call_id")).collect();
    let is_open =
        |call: &Call| call.format != Format::OpenaiResponses || !answered.contains(&call.id);
    items.iter().filter_map(call).filter(is_open).collect()
}

fn call(item: &Fields) -> Option<Call> {
    let named = |format, fields: &Fields, id| Call {
        format,
        id: fields.text(id),
        name: fields.text("name"),
        ..Call::default()
    };
    let kind = item.text("type");
    if kind == "tool_use" {
        Some(Call { toolset: item.text("toolset_name"), ..named(Format::Anthropic, item, "id") })
    } else if kind == "function_call" || kind == "custom_tool_call" {
        let program = item.object("caller").unwrap_or_default().text("caller_id");
        let is_custom = kind == "custom_tool_call";
        Some(Call { is_custom, program, ..named(Format::OpenaiResponses, item, "call_id") })
    } else if let Some(inner) = item.object("toolUse").or(item.object("tool_use")) {
        let is_ours = inner.text("type") != "server_tool_use";
        is_ours.then(|| named(Format::BedrockConverse, &inner, "toolUseId"))
    } else if let Some(inner) = item.object("functionCall").or(item.object("function_call")) {
        Some(named(Format::Gemini, &inner, "id"))
    } else {
        item.json("function").or(item.json("custom")).map(|_| named(Format::OpenaiChat, item, "id"))
    }
}
