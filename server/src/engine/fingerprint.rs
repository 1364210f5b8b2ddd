//! Tells whether two requests hold the same calls, however their JSON is spaced or ordered, and whether
//! they may read the same outputs.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use blake3::Hasher;
use serde_json::value::RawValue;
use toolfan_proto::TurnOptions;

use crate::{format::ToolCall, patterns::Grant};

/// Each level reads its text again, so deeper values are compared as they are written.
const LEVELS: usize = 16;

/// Equal for two attempts with the same calls. Most turns of reads never meet a repeat, so it is worked
/// out only when it is first needed.
pub type Fingerprint = Arc<LazyLock<blake3::Hash, Box<dyn FnOnce() -> blake3::Hash + Send>>>;

/// Equal for two attempts with the same context, conversation and allowed tools.
pub type Viewer = [u8; 16];

/// A copy of all that goes into a fingerprint.
#[derive(Default)]
pub struct Transcript {
    text: String,
    /// For each block, where its id, name, toolset, namespace and input end.
    ends: Vec<[usize; 5]>,
}

impl Transcript {
    pub fn add(&mut self, blocks: &[ToolCall]) {
        fn texts(block: &ToolCall) -> [&str; 5] {
            [&block.id, &block.name, &block.toolset, &block.namespace, block.input.trim()]
        }
        self.text.reserve(blocks.iter().flat_map(texts).map(str::len).sum());
        let mut add = |text| {
            self.text.push_str(text);
            self.text.len()
        };
        self.ends.extend(blocks.iter().map(|block| texts(block).map(&mut add)));
    }

    pub fn size(&self) -> usize {
        self.text.len()
    }

    /// The credential's tools count too, since one that allows other tools must not get this turn's
    /// results.
    pub fn into_fingerprint(self, grant: Arc<Grant>, calls: usize) -> Fingerprint {
        Arc::new(LazyLock::new(Box::new(move || {
            let (mut hasher, mut start) = (Hasher::new(), 0);
            let mut text_to = |end| &self.text[std::mem::replace(&mut start, end)..end];
            for &[ref names @ .., input] in &self.ends {
                names.iter().for_each(|&end| add_text(&mut hasher, text_to(end)));
                add_value(&mut hasher, text_to(input), LEVELS);
            }
            hasher.update(grant.digest.as_bytes()).update(&(calls as u64).to_le_bytes()).finalize()
        })))
    }
}

pub fn viewer(options: &TurnOptions) -> Viewer {
    let TurnOptions { context, conversation, allowed_tools, idempotency_key, .. } = options;
    let is_plain = context.is_empty() && conversation.is_empty() && allowed_tools.is_empty();
    if is_plain || idempotency_key.is_empty() {
        return Viewer::default();
    }
    let mut hasher = Hasher::new();
    let (mut context, mut tools) = (Vec::from_iter(context), Vec::from_iter(allowed_tools));
    context.sort_unstable();
    tools.sort_unstable();
    hasher.update(&(context.len() as u64).to_le_bytes());
    let texts = context.into_iter().flat_map(|(name, value)| [name, value]);
    texts.chain([conversation]).chain(tools).for_each(|text| add_text(&mut hasher, text));
    let hash = hasher.finalize();
    std::array::from_fn(|index| hash.as_bytes()[index])
}

fn add_text(hasher: &mut Hasher, text: &str) {
    hasher.update(&(text.len() as u64).to_le_bytes()).update(text.as_bytes());
}

/// Numbers stay text, since as floats two different ids could be equal.
fn add_value(hasher: &mut Hasher, text: &str, levels: usize) {
    let opening = text.bytes().next().filter(|_| levels > 0);
    hasher.update(&[opening.unwrap_or_default()]);
    if opening == Some(b'{')
        && let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text)
    {
        for (name, value) in fields {
            add_text(hasher, &name);
            add_value(hasher, value.get(), levels - 1);
        }
    } else if opening == Some(b'[')
        && let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text)
    {
        items.iter().for_each(|item| add_value(hasher, item.get(), levels - 1));
    } else if opening == Some(b'"')
        && let Ok(string) = serde_json::from_str::<String>(text)
    {
        add_text(hasher, &string);
    } else {
        add_text(hasher, text);
    }
    hasher.update(b";");
}
