//! The ways in which a call can end.

use toolfan_proto::Outcome;

/// Why a call was stopped.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stop {
    CallDeadline,
    TurnDeadline,
    Cancelled,
    Shutdown,
}

/// How far a call had come when it was stopped.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reach {
    /// It waited for an earlier call.
    Order,
    /// It waited for its claim to be recorded.
    Record,
    /// It waited for a worker that offers its tool.
    NoWorker,
    /// It waited for a free slot.
    NoSlot,
    /// A worker had it.
    Delivered,
}

/// What became of a call that was dispatched.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Report {
    Answered {
        is_error: bool,
    },
    Withdrawn(Reach),
    /// The worker went away with the call.
    Lost {
        stateful: bool,
    },
    /// The worker that held the conversation's state went away before the call.
    StateLost,
    Unavailable,
    TooLarge {
        limit: usize,
    },
}

/// How a call ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum End {
    /// Outside this turn's scheduling, and its content is known already.
    Preset {
        outcome: Outcome,
        may_have_taken_effect: bool,
    },
    Reported(Report),
    Stopped(Stop, Reach),
    /// The earlier call `after` did not succeed.
    Skipped {
        after: usize,
    },
    /// The earlier write `after` may still be running.
    SkippedInDoubt {
        after: usize,
    },
    /// An earlier member of its toolset did not succeed.
    SkippedInToolset,
}

impl End {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Preset { outcome, .. } => outcome,
            Self::Reported(Report::Answered { is_error: false }) => Outcome::Succeeded,
            Self::Reported(Report::Answered { is_error: true }) => Outcome::Failed,
            Self::Reported(Report::Lost { .. } | Report::StateLost) => Outcome::WorkerLost,
            Self::Reported(Report::TooLarge { .. }) => Outcome::InvalidInput,
            Self::Reported(Report::Withdrawn(_)) => Outcome::Cancelled,
            Self::Stopped(Stop::Cancelled | Stop::Shutdown, _) => Outcome::Cancelled,
            Self::Reported(Report::Unavailable) => Outcome::Unavailable,
            Self::Stopped(_, Reach::NoWorker) => Outcome::Unavailable,
            Self::Stopped(..) => Outcome::TimedOut,
            Self::Skipped { .. } | Self::SkippedInDoubt { .. } | Self::SkippedInToolset => {
                Outcome::Skipped
            }
        }
    }

    pub fn may_have_taken_effect(self, write: bool) -> bool {
        match self {
            Self::Preset { may_have_taken_effect, .. } => may_have_taken_effect,
            Self::Reported(Report::Lost { .. } | Report::Withdrawn(Reach::Delivered))
            | Self::Stopped(_, Reach::Delivered) => write,
            _ => false,
        }
    }
}
