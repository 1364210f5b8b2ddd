//! `batch_tool`: one call that stands for many.

use std::sync::LazyLock;

use serde::Serialize;
use serde_json::{Value, json};

use super::json::{self, Raw, fields};

pub const NAME: &str = "batch_tool";

pub const DESCRIPTION: &str = "Runs several tool calls at once. Use it for calls that do not \
    depend on each other's results. Returns a JSON array with each call's output, in order.";

pub static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    json!({
        "type": "object",
        "properties": {"invocations": {
            "type": "array",
            "description": "The calls to make.",
            "items": {
                "type": "object",
                "properties": {
                    "name": {"type": "string", "description": "The name of the tool."},
                    "arguments": {"type": "string", "description": "Its input, as a JSON object."}
                },
                "required": ["name", "arguments"]
            }
        }},
        "required": ["invocations"]
    })
});

/// One entry of a batch.
#[derive(Debug, PartialEq)]
pub struct Invocation {
    pub name: String,
    /// JSON text, or what is wrong with the entry.
    pub input: Result<String, &'static str>,
}

/// The entries of a batch's input, up to `most` of them, or what is wrong with it as a whole.
pub fn read(input: &str, most: usize) -> Result<Vec<Invocation>, &'static str> {
    fields! {
        struct Input {
            invocations: "invocations",
        }
    }
    const SHAPE: &str = r#"`invocations` must be an array of {"name": …, "arguments": …} objects"#;
    let input = json::parse_object::<Input>(input).ok_or(SHAPE)?;
    let encoded = json::string(input.invocations);
    let list = encoded.as_deref().or(input.invocations.map(Raw::get)).ok_or(SHAPE)?;
    let entries = json::parse_array(list).ok_or(SHAPE)?;
    if entries.is_empty() {
        return Err("`invocations` must hold at least one call");
    }
    Ok(entries.into_iter().take(most).map(invocation).collect())
}

fn invocation(raw: Raw) -> Invocation {
    fields! {
        struct Entry {
            name: "name",
            arguments: "arguments",
        }
    }
    let entry = json::object::<Entry>(raw);
    let name = entry.as_ref().and_then(|entry| json::string(entry.name)).unwrap_or_default();
    let input = match entry.and_then(|entry| entry.arguments) {
        _ if name.is_empty() => Err("an invocation must be an object with a `name`"),
        _ if name == NAME => Err("batch_tool cannot be invoked inside a batch"),
        None => Ok("{}".into()),
        Some(text) if text.get().starts_with('"') => json::string(Some(text))
            .map(|text| json::or_empty_object(text.into()))
            .ok_or("`arguments` holds half of a surrogate pair"),
        Some(value) => Ok(value.get().into()),
    };
    Invocation { name: name.into(), input }
}

/// How one invocation ended, as the model reads it.
#[derive(Serialize)]
pub struct Output<'a> {
    pub tool_name: std::borrow::Cow<'a, str>,
    pub output: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
}

pub fn write(outputs: &[Output]) -> String {
    jiter::serde::to_string(outputs).expect("outputs have only string keys")
}
