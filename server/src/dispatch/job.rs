//! A call as the dispatcher sees it, and what its owner hears of it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::time::Instant;
use toolfan_proto::Content;

use super::{Affinity, EncodedCall};
use crate::catalog::{Listing, Verdicts};
use crate::{mailbox::Mailbox, turn::Report};

/// Whoever submitted a job: a turn, or another replica.
#[derive(Default)]
pub struct Owner {
    pub notices: Mailbox<Notice>,
    /// Someone follows the calls as they run, so starts and progress are worth a notice.
    pub watched: AtomicBool,
    pub affinity: std::sync::OnceLock<Affinity>,
}

pub struct Job {
    pub owner: Arc<Owner>,
    /// The owner's name for the job, which its notices carry.
    pub tag: u64,
    pub tool: Arc<Listing>,
    pub call: EncodedCall,
    pub verdicts: Verdicts,
}

/// The owner's handle on a submitted job.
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
    /// Sent exactly once for each ticket.
    Ended {
        tag: u64,
        report: Report,
        content: Vec<Content>,
        trail: Trail,
    },
    /// A slot of this session is kept for the replica that wanted one.
    Granted {
        session: u64,
    },
}

/// What a job went through.
#[derive(Debug, Clone, Default)]
pub struct Trail {
    pub attempts: u32,
    pub hedged: bool,
    pub first_delivered: Option<Instant>,
    /// The last worker that had it.
    pub worker: Option<Arc<str>>,
    /// How long no worker offered its tool.
    pub without_worker: Duration,
}
