//! Carries a turn's events to a caller who may be slow to read them.

use std::sync::Arc;

use tokio::sync::mpsc;
use toolfan_proto::turn_event::Event;

use crate::{admission::Permit, refusal::Refusal};

/// What is sent for a turn, which goes by `tag` on its stream.
pub struct Dispatch {
    pub tag: u64,
    pub event: Result<Event, Refusal>,
    /// On a turn's last event, so that it counts as running until that has been read.
    pub permit: Option<Arc<Permit>>,
}

/// Progress is dropped while this many events wait, beside those that every call makes.
const PROGRESS_BACKLOG: usize = 256;

/// A stream's queue. Admission is what bounds it: a call makes few events, and a turn keeps its
/// permit until its last one has been read.
pub fn event_queue() -> (mpsc::Sender<Dispatch>, mpsc::Receiver<Dispatch>) {
    mpsc::channel(u32::MAX as usize >> 4)
}

pub struct Watcher {
    pub queue: mpsc::Sender<Dispatch>,
    pub tag: u64,
    /// Otherwise only the result is wanted.
    pub live: bool,
}

impl Watcher {
    pub(super) fn tell(&self, event: Event, steps: usize) {
        let backlog = self.queue.max_capacity() - self.queue.capacity();
        if self.live
            && (!matches!(event, Event::Progress(_)) || backlog < PROGRESS_BACKLOG + 3 * steps)
        {
            self.send(Ok(event), None);
        }
    }

    pub fn send(&self, event: Result<Event, Refusal>, permit: Option<Arc<Permit>>) {
        // It fails only when the caller has gone.
        let _ = self.queue.try_send(Dispatch { tag: self.tag, event, permit });
    }
}
