//! Decides what the owner of a turn has stored, and when.

use std::{mem::take, time::Duration};

use tokio::time::Instant;

use super::Draft;
use crate::model::{CallId, Claim};

/// A result usually shares its sync with the next claim, or with the turn's other results. If those are
/// not ready so soon, it goes alone.
const GATHERING_WAIT: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Owner {
    /// The turn has no key, so no other attempt can take it over. Its entries go to the ledger alone.
    pub is_sole: bool,
    next: Batch,
    /// The next entry should not wait for more to gather.
    urgent: bool,
    /// When it becomes urgent, if it has a write's result, or one that waits to be told.
    pub gathering_ends: Option<Instant>,
    /// One append is under way at a time.
    sent: Option<Batch>,
    /// Calls that have ended, that later ones must follow, and whose replies are still being composed.
    composing: usize,
    has_sent_close: bool,
}

/// An entry, and the calls that are held until it is stored.
#[derive(Default)]
pub struct Batch {
    pub entry: Draft,
    pub held: Vec<CallId>,
}

impl Owner {
    /// True if a read that has waited for other calls must wait for the next entry too, which has
    /// their results.
    pub fn hold_read(&mut self, call: CallId) -> bool {
        let must_wait = !self.is_sole && (self.has_unstored() || self.composing > 0);
        if must_wait {
            self.next.held.push(call);
            self.urgent = true;
        }
        must_wait
    }

    /// An entry has one claim for a write, so that a reader knows which worker to ask.
    pub fn claim(&mut self, call: CallId, claim: Claim, is_first: bool) {
        if !is_first {
            self.next.entry.claims.retain(|(earlier, _)| *earlier != call);
        }
        self.next.entry.claims.push((call, claim));
        self.urgent = true;
    }

    /// Whether a claim, or a result that is worth an entry, has not been stored yet.
    pub fn has_unstored(&self) -> bool {
        self.urgent || self.gathering_ends.is_some() || self.sent.is_some()
    }

    pub fn note_ended(&mut self, is_followed: bool) {
        self.composing += usize::from(is_followed);
    }

    /// A result that is not urgent waits for the next entry that has another reason.
    pub fn note_composed(&mut self, call: CallId, is_followed: bool, is_urgent: bool) {
        self.composing -= usize::from(is_followed);
        self.next.entry.results.push(call);
        self.urgent |= is_urgent;
    }

    pub fn send_soon(&mut self, now: Instant) {
        self.gathering_ends.get_or_insert(now + GATHERING_WAIT);
    }

    pub fn on_tick(&mut self, now: Instant) {
        self.urgent |= self.gathering_ends.take_if(|end| *end <= now).is_some();
    }

    /// The entry to append now, if one is due.
    pub fn due_entry(&mut self, all_composed: bool) -> Option<Draft> {
        // An entry that frees a call must hold the results of those before it. Otherwise an attempt
        // that takes over could run an earlier read after a later write.
        if self.sent.is_some() || self.composing > 0 || !(self.urgent || all_composed) {
            return None;
        }
        let batch = self.take_next(all_composed)?;
        Some(self.sent.insert(batch).entry.clone())
    }

    /// The entry that closes the log, for an owner that can wait no longer for the one before it.
    pub fn last_entry(&mut self) -> Option<Draft> {
        self.take_next(true).map(|batch| batch.entry)
    }

    fn take_next(&mut self, closes: bool) -> Option<Batch> {
        if self.has_sent_close {
            return None;
        }
        (self.urgent, self.has_sent_close, self.next.entry.closes) = (false, closes, closes);
        self.gathering_ends = None;
        Some(take(&mut self.next))
    }

    /// The append under way has succeeded. Returns what it held.
    pub fn stored(&mut self) -> Batch {
        self.sent.take().unwrap_or_default()
    }

    pub fn is_closed(&self) -> bool {
        self.has_sent_close && self.sent.is_none()
    }
}
