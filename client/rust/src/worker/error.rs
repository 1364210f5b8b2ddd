//! How a tool fails, and what the model may read of it.

use std::fmt::Display;

use toolfan_proto::Content;

/// How a call failed.
///
/// The model reads text that the tool wrote: [`ToolError::new`], a `&str` or a `String`. Any other
/// printable error converts too, so that `?` works, but its message may hold a key, a query or a
/// path. The model then reads only the error's type, and an id that finds the message in the log.
#[derive(Debug)]
pub struct ToolError {
    pub(super) content: Vec<Content>,
    pub(super) outcome_unknown: bool,
    /// The tool succeeded, and only its result was lost.
    pub(super) ran_to_its_end: bool,
    /// The type of an error that was not written for the model.
    unmeant: Option<&'static str>,
}

impl ToolError {
    /// An error whose message is meant for the model.
    pub fn new(message: impl Display) -> Self {
        Self::with_content(vec![Content::text(message.to_string())])
    }

    /// An error with several blocks.
    pub fn with_content(content: Vec<Content>) -> Self {
        Self { content, outcome_unknown: false, ran_to_its_end: false, unmeant: None }
    }

    /// The tool cannot tell whether the call took effect. The server treats that as a lost worker.
    pub fn outcome_unknown() -> Self {
        Self::with_content(Vec::new()).in_doubt()
    }

    /// As [`ToolError::outcome_unknown`], but the model also reads this error.
    pub fn in_doubt(self) -> Self {
        Self { outcome_unknown: true, ..self }
    }

    pub(super) fn of_result(message: &str) -> Self {
        Self { ran_to_its_end: true, ..Self::new(message) }
    }

    /// Moves a message that was not meant for the model to the log.
    pub(super) fn masked(self, tool: &str) -> Self {
        let Some(kind) = self.unmeant else { return self };
        let id = format!("{:012x}", rand::random::<u64>() >> 16);
        let cause = self.content.first().and_then(Content::as_text).unwrap_or_default();
        // A program without a subscriber must be able to find the cause too.
        if tracing::enabled!(tracing::Level::ERROR) {
            tracing::error!(tool, error_id = id, cause, "the tool failed");
        } else {
            eprintln!("toolfan: the tool {tool} failed (error id {id}): {cause:?}");
        }
        let text = format!(
            "The tool failed with {kind} (error id {id}). The details are in the application's log."
        );
        Self { outcome_unknown: self.outcome_unknown, ..Self::new(text) }
    }
}

impl<E: Display> From<E> for ToolError {
    fn from(error: E) -> Self {
        let texts = [
            typeid::of::<&str>(),
            typeid::of::<String>(),
            typeid::of::<&String>(),
            typeid::of::<std::borrow::Cow<str>>(),
        ];
        if texts.contains(&typeid::of::<E>()) {
            return Self::new(error);
        }
        // The alternate form of an error chain, such as anyhow's, has its causes too.
        Self { unmeant: Some(std::any::type_name::<E>()), ..Self::new(format_args!("{error:#}")) }
    }
}
