//! A turn's options, checked and with the server's defaults filled in.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;
use toolfan_proto::{Answer, DEFAULT_MESSAGE_BYTES, Format, Policy, TurnOptions, or_default};

use super::fingerprint::{Viewer, viewer};
use crate::turn::{Deadline, LONGEST_TIMEOUT};
use crate::{
    patterns::ToolPatterns, refusal::Refusal, reply::Budget, settings::Settings, text::clip,
};

/// It is copied into every call.
const MOST_CONTEXT_BYTES: usize = 64 << 10;

pub struct Options {
    pub policy: Policy,
    pub format: Format,
    pub deadline: Deadline,
    call_timeout: Option<Duration>,
    by_tool: HashMap<String, Duration>,
    by_id: HashMap<String, Duration>,
    pub allowed: ToolPatterns,
    pub context: HashMap<String, String>,
    pub context_bytes: usize,
    pub key: String,
    pub key_is_new: bool,
    pub viewer: Viewer,
    pub record_id: String,
    pub budget: Budget,
    pub conversation: String,
    pub answers: HashMap<String, Answer>,
}

impl Options {
    pub fn read(
        options: TurnOptions,
        settings: &Settings,
        now: Instant,
        rpc_deadline: Option<Instant>,
    ) -> Result<Self, Refusal> {
        let unknown = |field: &str| {
            Refusal::BadOption(format!("{field} has a value that this server does not know"))
        };
        let turn_timeout =
            options.turn_timeout.map(|timeout| positive(timeout, || "turn_timeout".into()));
        let mut turn_timeout = turn_timeout.transpose()?.unwrap_or(settings.turn_timeout);
        if settings.nats.is_some() && !options.idempotency_key.is_empty() {
            // The shared record expires each entry by its age, which must outlast the turn.
            turn_timeout = turn_timeout.min(settings.store_limits(100).key_retention);
        }
        let context_bytes =
            options.context.iter().map(|(name, value)| name.len() + value.len() + 64).sum();
        if context_bytes > MOST_CONTEXT_BYTES {
            return Err(Refusal::BadOption(format!(
                "context is over the limit of {MOST_CONTEXT_BYTES} bytes"
            )));
        }
        Ok(Self {
            viewer: viewer(&options),
            policy: options.policy.try_into().map_err(|_| unknown("policy"))?,
            format: options.format.try_into().map_err(|_| unknown("format"))?,
            deadline: Deadline::new(now, turn_timeout, rpc_deadline),
            call_timeout: options
                .call_timeout
                .map(|timeout| positive(timeout, || "call_timeout".into()))
                .transpose()?,
            by_tool: all_positive(options.timeout_by_tool, "timeout_by_tool")?,
            by_id: all_positive(options.timeout_by_id, "timeout_by_id")?,
            allowed: ToolPatterns::checked(options.allowed_tools).map_err(Refusal::BadOption)?,
            context: options.context,
            context_bytes,
            key: options.idempotency_key,
            key_is_new: options.key_is_new,
            record_id: options.record_id,
            budget: Budget {
                text: or_default(options.max_text_bytes, settings.max_text_bytes),
                response: or_default(options.max_response_bytes, DEFAULT_MESSAGE_BYTES),
            },
            conversation: options.conversation,
            answers: options.answers,
        })
    }

    /// The most specific timeout that the caller gave. `tools` are names, the innermost first.
    pub fn timeout_for(&self, id: &str, tools: [&str; 2]) -> Option<Duration> {
        let by_tool = || tools.iter().find_map(|tool| self.by_tool.get(*tool));
        self.by_id.get(id).or_else(by_tool).copied().or(self.call_timeout)
    }
}

fn positive(
    timeout: prost_types::Duration,
    field: impl Fn() -> String,
) -> Result<Duration, Refusal> {
    let timeout = Duration::try_from(timeout).ok().filter(|timeout| !timeout.is_zero());
    timeout
        .map(|timeout| timeout.min(LONGEST_TIMEOUT))
        .ok_or_else(|| Refusal::BadOption(format!("{} must be positive", field())))
}

fn all_positive(
    timeouts: HashMap<String, prost_types::Duration>,
    field: &str,
) -> Result<HashMap<String, Duration>, Refusal> {
    let check = |(name, timeout): (String, _)| {
        let timeout = positive(timeout, || format!("{field}[{:?}]", clip(&name, 100)))?;
        Ok((name, timeout))
    };
    timeouts.into_iter().map(check).collect()
}
