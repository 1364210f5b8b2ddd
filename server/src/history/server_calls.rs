//! Mends calls of the provider's own tools that the conversation has left behind.

use std::collections::HashSet;

use super::blocks::quote_call;
use super::conversation::{Block, Kind, Message};
use super::findings::{self, Findings};
use super::json::Object;

/// Only the provider can write such a call's result, so the call becomes text.
pub fn mend(messages: &mut [Message], findings: &mut Findings) {
    let blocks = messages.iter().flat_map(|message| &message.blocks);
    let results = blocks.filter(|block| block.kind == Kind::ServerResult);
    let answered: HashSet<String> = results.map(|block| block.id.clone()).collect();

    // The last turn that holds more than results may still be resumed.
    let says_more = |message: &Message| !message.blocks.iter().all(Block::is_result);
    let Some(last) = messages.iter().rposition(says_more) else { return };
    let role = messages[last].role;
    let Some(past) = messages[..last].iter().rposition(|message| message.role != role) else {
        return;
    };

    let mut abandoned = HashSet::new();
    for (index, Message { blocks, changed, .. }) in messages.iter_mut().enumerate() {
        for block in blocks {
            if block.kind == Kind::ServerCall && index <= past && !answered.contains(&block.id) {
                findings.add(findings::UNFINISHED_SERVER_CALL, block);
                abandoned.insert(block.id.clone());
                quote_call(block);
                *changed = true;
            } else if !abandoned.is_empty()
                && maker(block).is_some_and(|id| abandoned.contains(&id))
            {
                block.edit(|call| drop(call.remove("caller")));
                *changed = true;
            }
        }
    }
}

/// The id of the code execution that made a call.
fn maker(block: &Block) -> Option<String> {
    Object::read(block.fields().get("caller")?)?.string("tool_id")
}
