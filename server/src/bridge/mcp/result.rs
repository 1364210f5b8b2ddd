//! Reads the result of `tools/call`. Nothing in it is dropped without a note.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use toolfan_client::ToolError;
use toolfan_proto::Content;

use crate::bridge::content;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallResult<'a> {
    result_type: Option<String>,
    #[serde(default)]
    content: Value,
    /// As text, so that its numbers stay whole.
    #[serde(borrow)]
    structured_content: Option<&'a RawValue>,
    is_error: Option<bool>,
    input_requests: Option<serde_json::Map<String, Value>>,
    request_state: Option<String>,
}

impl CallResult<'_> {
    /// The state to ask again with, if the server wants only that.
    pub fn state_to_return(&self) -> Option<String> {
        let asks_nothing = self.input_requests.as_ref().is_none_or(|asked| asked.is_empty());
        let is_paused = self.result_type.as_deref() == Some("input_required");
        self.request_state.clone().filter(|_| is_paused && asks_nothing)
    }

    pub fn into_content(self) -> Result<Vec<Content>, ToolError> {
        match self.result_type.as_deref() {
            None | Some("complete") => {}
            Some("input_required") => {
                return Err(
                    "The tool stopped to ask for further input, which cannot be given here.".into(),
                );
            }
            // A task runs on, and its result is out of reach.
            Some(_) => return Err(ToolError::outcome_unknown()),
        }
        let blocks = match self.content {
            Value::Null => Vec::new(),
            Value::Array(blocks) => blocks,
            block => vec![block],
        };
        let structured = self.structured_content.map(RawValue::get);
        let structured = structured.filter(|json| !blocks.iter().any(|block| repeats(block, json)));
        let mut content = Vec::new();
        blocks.into_iter().for_each(|block| add(block, &mut content));
        content.extend(structured.map(Content::text));
        if self.is_error == Some(true) {
            Err(ToolError::with_content(content))
        } else {
            Ok(content)
        }
    }
}

/// Servers say in text what their structured content holds, or put their media there again.
fn repeats(block: &Value, structured: &str) -> bool {
    let data = block["data"].as_str().or(block["resource"]["blob"].as_str());
    block["text"].as_str().is_some_and(|text| !text.trim().is_empty())
        || data.is_some_and(|data| !data.is_empty() && structured.contains(data))
}

fn add(mut block: Value, content: &mut Vec<Content>) {
    if block["type"] == "text"
        && let Some(Value::String(text)) = block.get_mut("text").map(Value::take)
    {
        return content.push(Content::text(text));
    }
    let resource = &block["resource"];
    match block["type"].as_str() {
        Some("image" | "audio") => content.push(decoded(&block["data"], &block["mimeType"])),
        Some("resource_link") => content.push(heading("Resource link", &block)),
        Some("resource") => {
            content.push(heading("Resource", resource));
            content.push(match resource["text"].as_str() {
                Some(text) => Content::text(text),
                None => decoded(&resource["blob"], &resource["mimeType"]),
            });
        }
        _ => content.push(match block {
            Value::String(text) => Content::text(text),
            other => Content::text(other.to_string()),
        }),
    }
}

fn heading(kind: &str, resource: &Value) -> Content {
    let facts = ["uri", "name", "mimeType", "description"].map(|field| resource[field].as_str());
    Content::text(format!(
        "[{kind}: {}]",
        facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    ))
}

fn decoded(data: &Value, media_type: &Value) -> Content {
    let (data, media_type) = (data.as_str().unwrap_or_default(), media_type.as_str());
    // Some servers send a data URL, or break their lines.
    let plain =
        data.rsplit_once(";base64,").map_or(data, |(_, plain)| plain).replace(['\n', '\r'], "");
    match BASE64_STANDARD_NO_PAD.decode(plain.trim_end_matches('=')) {
        Ok(bytes) if !bytes.is_empty() => content::from_bytes(bytes, media_type),
        _ => content::omitted(&format!("Undecodable {}", media_type.unwrap_or("data")), data.len()),
    }
}
