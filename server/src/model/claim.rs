//! Which worker a write is given to. This is stored before the write is sent.

use std::sync::Arc;

#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    /// Random for each time that a write is given to a worker.
    pub write_id: u64,
    /// Names the worker's process.
    pub instance: Arc<str>,
    /// The worker's stream that carries the write. 0 if the worker answers no recalls.
    pub stream_number: u64,
    /// For people.
    pub worker: Arc<str>,
}

impl Claim {
    pub fn can_be_recalled(&self) -> bool {
        self.stream_number > 0
    }
}
