//! Why a turn was refused before any of its calls ran.

use crate::{format::ReadTurnError, turn::StartRefusal};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Malformed(#[from] ReadTurnError),
    #[error("options: {0}")]
    BadOption(String),
    #[error("{what} is over the limit of {limit} ({setting})")]
    OverLimit { what: &'static str, limit: usize, setting: &'static str },
    #[error("a running turn of this stream has the same id")]
    IdInUse,
    #[error(transparent)]
    Start(#[from] StartRefusal),
    #[error("this server keeps another record of idempotency keys than options.record_id names")]
    OtherRecord,
    #[error("the {holder} is at its limit of {limit} ({setting}); try again shortly")]
    Overloaded { holder: &'static str, limit: usize, setting: &'static str },
    #[error("the server is shutting down")]
    ShuttingDown,
}

impl Refusal {
    pub fn request_over(limit: usize) -> Self {
        Self::OverLimit { what: "the size of the request", limit, setting: "max_request_bytes" }
    }

    /// The label under which it is counted.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Malformed(_) | Self::BadOption(_) | Self::IdInUse => "malformed",
            Self::OverLimit { .. } => "over_limit",
            Self::Start(StartRefusal::Reused) => "key_reused",
            Self::OtherRecord => "other_record",
            Self::Overloaded { .. } => "overloaded",
            Self::Start(StartRefusal::Record(fault)) if fault.is_lack_of_room() => "record_full",
            Self::Start(StartRefusal::Record(_)) => "record_unreachable",
            Self::ShuttingDown => "shutting_down",
        }
    }
}
