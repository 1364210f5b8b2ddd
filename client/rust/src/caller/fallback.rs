//! The reply to an Anthropic turn whose result never came.

use serde::Deserialize;
use serde_json::json;
use toolfan_proto::{ToolResult, ToolUse, turn_request::Turn};

const UNKNOWN: &str = "The connection to the tool service broke, so this call's outcome is unknown. \
    It may have taken effect: check before repeating it.";

#[derive(Deserialize)]
struct Message {
    content: Vec<Block>,
}

#[derive(Deserialize)]
struct Block {
    r#type: String,
    id: Option<String>,
    toolset_name: Option<String>,
}

/// The calls that an event of a stream begins, without names or inputs.
pub fn begun_by(event: &str) -> impl Iterator<Item = ToolUse> {
    #[derive(Deserialize, Default)]
    struct Event {
        content_block: Option<Block>,
        message: Option<Message>,
    }
    let Event { content_block, message } = serde_json::from_str(event).unwrap_or_default();
    let blocks =
        content_block.into_iter().chain(message.into_iter().flat_map(|message| message.content));
    blocks.filter(|block| block.r#type == "tool_use").filter_map(|block| {
        Some(ToolUse {
            id: block.id?,
            toolset: block.toolset_name.unwrap_or_default(),
            ..ToolUse::default()
        })
    })
}

/// None if the turn has no Anthropic call.
pub fn reply(turn: &Turn, seen: &[ToolResult]) -> Option<String> {
    let calls: Vec<(String, Option<String>)> = match turn {
        Turn::ToolUses(uses) => {
            uses.calls.iter().map(|call| (call.id.clone(), Some(call.toolset.clone()))).collect()
        }
        Turn::TurnJson(text) => {
            let blocks = serde_json::from_str(text)
                .or_else(|_| serde_json::from_str(text).map(|message: Message| message.content));
            let calls = blocks.ok()?.into_iter().filter(|block: &Block| block.r#type == "tool_use");
            calls.filter_map(|block| Some((block.id?, block.toolset_name))).collect()
        }
    };
    let answer = |(id, toolset): (String, Option<String>)| {
        let is_whole = |result: &&ToolResult| {
            result.position.is_none_or(|position| position.invocation.is_none())
        };
        let result = seen.iter().filter(is_whole).rfind(|result| result.tool_use_id == id);
        let text = result.map_or(UNKNOWN.into(), ToolResult::text);
        let mut block = json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": result.is_none_or(|result| result.is_error)});
        if let Some(toolset) = toolset.filter(|toolset| !toolset.is_empty()) {
            block["toolset_name"] = toolset.into();
        }
        block
    };
    let content: Vec<_> = calls.into_iter().map(answer).collect();
    (!content.is_empty()).then(|| json!([{"role": "user", "content": content}]).to_string())
}
