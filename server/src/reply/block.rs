//! Rebuilds Anthropic's structured blocks from the fields that the provider allows.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use toolfan_proto::{Content, content::Kind};

use crate::{text::is_blank, turn::wording};

#[skip_serializing_none]
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    Document {
        source: Source,
        title: Option<String>,
        context: Option<String>,
        citations: Option<Citations>,
    },
    SearchResult {
        source: String,
        title: String,
        content: Vec<Passage>,
        citations: Option<Citations>,
    },
    ToolReference {
        tool_name: String,
    },
    BrowserState {
        tabs: Vec<Tab>,
        state_changes: Option<Vec<StateChange>>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Source {
    Base64 { media_type: String, data: String },
    Text { media_type: String, data: String },
    Content { content: Passages },
    Url { url: String },
    File { file_id: String },
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Passages {
    One(String),
    Many(Vec<Passage>),
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Passage {
    Text { text: String },
}

#[derive(Serialize, Deserialize)]
struct Citations {
    #[serde(default)]
    enabled: bool,
}

#[skip_serializing_none]
#[derive(Serialize, Deserialize)]
struct Tab {
    tab_id: String,
    title: String,
    url: String,
    active: Option<bool>,
}

#[skip_serializing_none]
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum StateChange {
    TabOpened {
        tab_id: String,
    },
    DownloadStarted {
        download_id: String,
        url: String,
    },
    DownloadCompleted {
        download_id: String,
        url: String,
        path: Option<String>,
        size_bytes: Option<u64>,
    },
    DownloadFailed {
        download_id: String,
        url: String,
        error: Option<String>,
    },
}

impl Block {
    /// Drops blank parts, and returns its type if the provider takes what is left.
    fn tidy(&mut self) -> Option<&'static str> {
        let has_text = |passages: &mut Vec<Passage>| {
            passages.retain(|Passage::Text { text }| !is_blank(text));
            !passages.is_empty()
        };
        match self {
            Self::Text { .. } => None,
            Self::Document { source, title, context, .. } => {
                [title, context]
                    .into_iter()
                    .for_each(|label| drop(label.take_if(|label| is_blank(label))));
                let is_pdf = |data: &str| {
                    BASE64_STANDARD.decode(data).is_ok_and(|file| file.starts_with(b"%PDF-"))
                };
                let valid = match source {
                    Source::Base64 { media_type, data } => {
                        media_type == "application/pdf" && is_pdf(data)
                    }
                    Source::Text { media_type, data } => {
                        media_type == "text/plain" && !is_blank(data)
                    }
                    Source::Content { content: Passages::Many(passages) } => has_text(passages),
                    Source::Content { content: Passages::One(text) }
                    | Source::Url { url: text }
                    | Source::File { file_id: text } => !is_blank(text),
                };
                valid.then_some("document")
            }
            Self::SearchResult { content, .. } => has_text(content).then_some("search_result"),
            Self::ToolReference { tool_name } => {
                (!tool_name.is_empty()).then_some("tool_reference")
            }
            Self::BrowserState { tabs, state_changes } => {
                state_changes.take_if(|changes| changes.is_empty());
                let active = tabs.iter().filter(|tab| tab.active == Some(true)).count();
                (tabs.is_empty() || active == 1).then_some("browser_state")
            }
        }
    }

    fn into_text(self) -> String {
        let lines = |passages: Vec<Passage>| {
            passages.into_iter().map(|Passage::Text { text }| text).collect::<Vec<_>>().join("\n")
        };
        let text = match self {
            Self::Text { text } => text,
            Self::SearchResult { source, title, content, .. } => {
                format!("{title} ({source})\n{}", lines(content))
            }
            Self::Document { source, title, .. } => {
                let body = match source {
                    Source::Text { data: text, .. }
                    | Source::Content { content: Passages::One(text) }
                    | Source::Url { url: text } => text,
                    Source::Content { content: Passages::Many(passages) } => lines(passages),
                    Source::Base64 { .. } | Source::File { .. } => {
                        wording::omitted("document", "this result cannot hold it")
                    }
                };
                title.map_or(body.clone(), |title| format!("{title}\n{body}"))
            }
            other => serde_json::to_string(&other).unwrap_or_default(),
        };
        if is_blank(&text) { wording::omitted("block", "it is empty") } else { text }
    }
}

/// The block with only its allowed fields, or else the text that stands for it.
pub fn rebuild(json: &str, accepted: &[&str]) -> Result<String, String> {
    let mut block = parse(json)?;
    match block.tidy() {
        Some(kind) if accepted.contains(&kind) => {
            serde_json::to_string(&block).map_err(|_| block.into_text())
        }
        _ => Err(block.into_text()),
    }
}

pub fn as_text(json: &str) -> String {
    parse(json).map_or_else(|note| note, Block::into_text)
}

fn parse(json: &str) -> Result<Block, String> {
    serde_json::from_str(json)
        .map_err(|_| wording::omitted("block", "it is malformed or of an unknown type"))
}

/// Whether a rebuilt block is a file rather than text.
pub fn is_binary(json: &str) -> bool {
    json.starts_with(r#"{"type":"document","source":{"type":"base64""#)
}

/// Turns rebuilt blocks that may not stand beside the others into text. True if any was.
pub fn reconcile(content: &mut [Content]) -> bool {
    let is = |content: &Content, opening: &str| matches!(&content.kind, Some(Kind::BlockJson(json)) if json.starts_with(opening));
    let is_search = |content: &Content| is(content, r#"{"type":"search_result""#);
    let cited = |content: &Content| matches!(&content.kind, Some(Kind::BlockJson(json)) if json.ends_with(r#"{"enabled":true}}"#));
    // Search results stand only among their own kind, and agree on citations.
    let uniform =
        content.iter().all(|block| is_search(block) && cited(block) == cited(&content[0]));
    let (mut changed, mut has_state) = (false, false);
    for block in content.iter_mut().rev() {
        let repeated =
            is(block, r#"{"type":"browser_state""#) && std::mem::replace(&mut has_state, true);
        if (repeated || (is_search(block) && !uniform))
            && let Some(Kind::BlockJson(json)) = &block.kind
        {
            (*block, changed) = (Content::text(as_text(json)), true);
        }
    }
    changed
}
