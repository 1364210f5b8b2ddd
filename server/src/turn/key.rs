//! Decides what an attempt needs of its idempotency key, and what follows from what it finds.

use super::Plan;
use crate::model::{Ending, RecordFault};

/// How an attempt begins.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Start {
    /// It has no write to run, and stores nothing.
    Alone,
    /// It has writes and no key, so it stores only their rows in the ledger.
    Unkeyed,
    /// It has written the first entry of the turn's log, and runs the turn.
    Owner,
    /// It gets its results from an attempt in the same process.
    Joined,
    /// It gets its results from the log of an earlier attempt.
    FollowsLog { may_take_over: bool },
    /// It runs nothing, and cannot say what another attempt has run.
    InDoubt,
}

impl Start {
    pub fn runs_calls(self) -> bool {
        matches!(self, Self::Alone | Self::Unkeyed | Self::Owner)
    }
}

/// What an attempt does with its key.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum KeyUse {
    /// It has a write to run, so it must be the first to open the key's log.
    Take,
    /// It has nothing that could run twice, but would rather give an earlier attempt's results.
    Glance,
    /// Its message forbids running any call. It may say "not executed" only if the key is free, and
    /// leaves it free, so that a message that broke off can be sent again whole.
    Consult(Halted),
}

/// How a message came that forbids running its calls.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Halted {
    Whole,
    /// It may lack calls, or parts of them, that another attempt has.
    Fed,
}

/// What stands under a key.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lookup {
    /// Nothing did. With [`KeyUse::Take`], this attempt's first entry does now.
    Free,
    /// Nothing does, but another attempt in this process may be about to take the key.
    Contested,
    /// An attempt in this process has the same calls.
    Leader,
    /// The log of an attempt with the same calls.
    Log,
    /// The same, of an attempt with another context, conversation or set of allowed tools. This one
    /// would run what is left as someone else.
    AnotherViewersLog,
    OtherCalls,
    Failed(RecordFault),
}

/// Why a key, or the record, keeps a turn from being accepted.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum StartRefusal {
    #[error("this idempotency key was used for a turn with other calls")]
    Reused,
    #[error(transparent)]
    Record(RecordFault),
}

impl KeyUse {
    pub fn of<'a>(mut plans: impl Iterator<Item = &'a Plan>, halted: Option<Halted>) -> Self {
        // An unfit write counts too, since a repeat might find a worker that takes it.
        let may_run = |plan: &Plan| plan.write && !matches!(plan.ending, Some(Ending::Given(_)));
        match halted {
            Some(halted) => Self::Consult(halted),
            None if plans.any(may_run) => Self::Take,
            None => Self::Glance,
        }
    }

    /// Whether the attempt may come to run the turn, and so may lead others or take over.
    pub fn may_run(self) -> bool {
        !matches!(self, Self::Consult(_))
    }

    pub fn start(self, lookup: Lookup) -> Result<Start, StartRefusal> {
        Ok(match (self, lookup) {
            (Self::Take, Lookup::Free | Lookup::Contested) => Start::Owner,
            (Self::Consult(Halted::Fed), Lookup::Contested | Lookup::OtherCalls) => Start::InDoubt,
            (_, Lookup::Free | Lookup::Contested) => Start::Alone,
            (_, Lookup::Leader) => Start::Joined,
            (_, Lookup::Log) => Start::FollowsLog { may_take_over: self.may_run() },
            (_, Lookup::AnotherViewersLog) => Start::FollowsLog { may_take_over: false },
            (_, Lookup::OtherCalls) => return Err(StartRefusal::Reused),
            (Self::Consult(_), _) => Start::InDoubt,
            (Self::Glance, _) => Start::Alone,
            (Self::Take, Lookup::Failed(fault)) => return Err(StartRefusal::Record(fault)),
        })
    }
}
