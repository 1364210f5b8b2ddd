//! What a turn is told, and what it asks for in return.

use std::time::Duration;

use tokio::time::Instant;

use super::{Footprint, Start};
use crate::model::{CallId, Claim, Ending, Stop};

/// What the turn needs to know of a call.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub write: bool,
    pub footprint: Footprint,
    /// Empty if the call belongs to none.
    pub toolset: String,
    pub timeout: Duration,
    /// [`Ending::Unfit`] or [`Ending::Given`], for a call that is not going to run.
    pub ending: Option<Ending>,
}

#[derive(Debug, Clone)]
pub enum Event {
    /// Every call has been added, and the turn's key has been looked at.
    Sealed(Start),
    /// The dispatcher has found a write a worker. It does so again if that one never gets the write.
    Placed(CallId, Claim),
    /// The answer to an [`Action::Recall`]: the write has not begun, and never will under that claim.
    NeverArrived(CallId),
    /// The dispatcher's last word on a call.
    Ended(CallId, Ending),
    /// The reply that [`Action::Compose`] asked for is ready.
    Composed(CallId),
    Stop(Stop),
    /// The server is stopping, and the next process is to take the turn over. See [`Turn::can_leave`].
    ///
    /// [`Turn::can_leave`]: super::Turn::can_leave
    Leave,
    /// Every call has ended, and nobody will wait for the record to say so.
    Abandon,
    /// Time has passed.
    Tick,
    Log(LogAnswer),
    /// The attempt that this one joined has told of a call.
    LeaderTold(CallId, Ending),
    LeaderLeft,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// The order lets the call start, and its clock runs. `after` is the call that it last waited for.
    Ready {
        call: CallId,
        after: Option<CallId>,
    },
    /// Find the call a worker. A write is not sent until it is released.
    Dispatch {
        call: CallId,
        deadline: Instant,
    },
    /// The write's claim is stored, so it may be sent.
    Release {
        call: CallId,
        write_id: u64,
    },
    /// Ask the worker of this claim what became of the write.
    Recall {
        call: CallId,
        claim: Claim,
        deadline: Instant,
    },
    /// The write's result is stored, so its worker may forget it.
    Confirm(CallId),
    /// Take the call back. Its [`Event::Ended`] must follow at once.
    Withdraw(CallId, Stop),
    /// Make the call's reply, and show it to nobody yet.
    Compose {
        call: CallId,
        ending: Ending,
        write: bool,
    },
    /// Finish every reply now, without the images and files that are still being prepared.
    Hurry,
    /// The call's reply is final. Emitted exactly once for each call.
    Tell(CallId),
    Log(LogRequest),
    /// This attempt has taken the turn over, and runs what is left of it.
    TookOver,
    /// Cancel the turn in the attempt that runs it, wherever that is.
    PassCancelOn,
}

/// Each request gets one [`LogAnswer`]. All but the last two are about the log's next entry.
#[derive(Debug, Clone, PartialEq)]
pub enum LogRequest {
    /// Must be tried until this entry, or another in its place, is known to be stored. If an earlier
    /// append is still under way, this one follows it, unless that one lost its place.
    Append(Draft),
    /// Appends an entry that names this attempt as the owner, and as the one that recalls these writes.
    TakeOver(Vec<(CallId, Claim)>),
    Read,
    /// Asks the ledger whether a late result or an operator has settled these writes.
    Settlements(Vec<CallId>),
    /// Asks the owner's replica whether it still writes the log.
    AskOwner,
}

#[derive(Debug, Clone)]
pub enum LogAnswer {
    /// This attempt's entry is in the log.
    Stored,
    /// Another attempt's entry stands in that place.
    Found(Found),
    /// The log has just expired, or a later version of toolfan wrote the entry. Nothing may be done with it.
    Unreadable,
    /// There is no next entry yet.
    Absent,
    Unreachable,
    OwnerIsWriting(bool),
    Settled(Vec<(CallId, Ending)>),
}

/// An entry that is still to be stored.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Draft {
    /// Writes that this attempt may send once the entry is stored. Another attempt sends one only if
    /// its worker proves that it never began.
    pub claims: Vec<(CallId, Claim)>,
    /// Calls whose replies belong in the entry.
    pub results: Vec<CallId>,
    /// Every call has ended, and this is the last entry.
    pub closes: bool,
}

/// Another attempt's entry.
#[derive(Debug, Clone, Default)]
pub struct Found {
    /// Each with its claim, if that can be recalled.
    pub claims: Vec<(CallId, Option<Claim>)>,
    pub results: Vec<(CallId, Ending)>,
    pub closes: bool,
}
