//! A call's way through the dispatcher, for its result and for telemetry.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

#[derive(Debug, Clone, Default)]
pub struct Trail {
    /// How often it reached a worker.
    pub attempts: u32,
    pub hedged: bool,
    pub first_delivered: Option<Instant>,
    /// The last worker that had it.
    pub worker: Option<Arc<str>>,
    /// How long no worker offered its tool.
    pub without_worker: Duration,
    /// How long it waited for its claims to be stored.
    pub unclaimed: Duration,
}
