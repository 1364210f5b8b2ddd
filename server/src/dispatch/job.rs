//! A call as the dispatcher sees it, and what its submitter hears of it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use toolfan_proto::Content;

use super::{Affinity, EncodedCall, Receipt};
use crate::catalog::{Listing, Verdicts};
use crate::mailbox::Mailbox;
use crate::model::{Claim, Ending, Trail};

/// Whoever submitted a job: a turn, or another replica.
#[derive(Default)]
pub struct Submitter {
    pub notices: Mailbox<Notice>,
    /// Someone follows the calls as they run, so starts and progress are worth a notice.
    pub watched: AtomicBool,
    pub affinity: std::sync::OnceLock<Affinity>,
}

pub struct Job {
    pub submitter: Arc<Submitter>,
    /// The submitter's name for the job, which its notices carry.
    pub tag: u64,
    pub tool: Arc<Listing>,
    pub call: EncodedCall,
    pub verdicts: Verdicts,
}

/// The submitter's handle on a submitted job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TicketId {
    /// Order of arrival. It also tells a ticket from a later one in the same place.
    pub(super) sequence: u64,
    pub(super) place: usize,
}

pub enum Notice {
    Started {
        tag: u64,
        worker: Arc<str>,
        attempt: u32,
    },
    Progress {
        tag: u64,
        message: String,
        fraction: Option<f64>,
    },
    /// The write has a worker, and is sent once this claim has been stored and the write released.
    Placed {
        tag: u64,
        claim: Claim,
    },
    /// Each ticket gets exactly one of this and the next two.
    Ended {
        tag: u64,
        ending: Ending,
        content: Vec<Content>,
        trail: Trail,
        /// Set if its worker keeps the result until it is confirmed.
        receipt: Option<Box<Receipt>>,
    },
    /// Only for another replica's write, which that replica will recall.
    StreamLost {
        tag: u64,
    },
    /// The worker never began a write that is not the dispatcher's own to send again: another replica's,
    /// or one that an earlier attempt at the turn had sent.
    NeverArrived {
        tag: u64,
    },
    /// A slot of this session is kept for the replica that wanted one.
    Granted {
        session: u64,
    },
}
