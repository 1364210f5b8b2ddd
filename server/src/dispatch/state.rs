//! What the dispatcher keeps under its lock.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::{sync::Arc, task::Waker, time::Duration};

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::claims::Claimed;
use super::hedge::Hedging;
use super::late::LateResults;
use super::outgoing::FRAME_MARGIN;
use super::recall::Recall;
use super::sharing::Sharing;
use super::{Job, Notice, Receipt, TicketId, Worker};
use crate::catalog::{Definition, Listing};
use crate::model::{Ending, LedgerId, Trail};

/// Issued by the server, since workers may share a name and one may have two streams.
pub(super) type SessionKey = usize;

#[derive(Default)]
pub(super) struct State {
    pub sessions: Slab<Session>,
    pub routes: FxHashMap<Arc<str>, Route>,
    pub tickets: Slab<Ticket>,
    /// No queue is empty.
    pub queues: FxHashMap<Lane, Queue>,
    /// Recalls whose worker has not connected again yet.
    pub awaiting_return: BTreeSet<TicketId>,
    /// When tickets give up on a worker, or are hedged.
    pub alarms: BTreeSet<(Instant, TicketId)>,
    pub counter: u64,
    pub worker_wait: Duration,
    pub ignored_results: u64,
    pub late: LateResults,
    #[cfg(test)]
    pub sessions_looked_at: usize,
}

/// A tool, and the worker process if only one will do.
pub(super) type Lane = (Arc<str>, Option<Arc<str>>);

#[derive(Default)]
pub(super) struct Queue {
    /// Tickets by sequence.
    pub waiting: BTreeMap<u64, usize>,
    /// A session can run no ticket before this sequence, and need not look at those again until its
    /// tools change.
    pub passed: FxHashMap<SessionKey, u64>,
}

/// Who offers a tool.
#[derive(Default)]
pub(super) struct Route {
    pub sessions: Vec<SessionKey>,
    pub listing: Option<Arc<Listing>>,
    /// From the config file, with its own wait for a worker.
    pub configured: Option<(Arc<Definition>, Option<Duration>)>,
    pub abandoned_at: Option<Instant>,
    pub hedging: Hedging,
}

pub(super) struct Session {
    /// Unique across namespaces and never used again, unlike its key.
    pub id: u64,
    /// Counts its hellos.
    pub revision: u64,
    pub worker: Worker,
    pub offers: FxHashMap<Arc<str>, Arc<Definition>>,
    /// Each takes a slot, from when it is placed until the worker answers it.
    pub attempts: FxHashMap<u64, Attempt>,
    /// For the attempts at writes that nobody waits for: the row, and the `write_id` that was sent.
    pub orphaned_writes: FxHashMap<u64, (LedgerId, u64)>,
    pub unsent: VecDeque<u64>,
    /// How many of the attempts are writes that wait for their claims.
    pub kept_slots: usize,
    pub cancels: Vec<u64>,
    pub confirms: Vec<u64>,
    pub noted: Vec<u64>,
    pub sender: Option<Waker>,
    pub draining: bool,
    pub sharing: Sharing,
}

pub(super) struct Attempt {
    /// None once nobody waits for the answer.
    pub ticket: Option<usize>,
    pub delivered: bool,
    /// What the worker keeps it under. 0 unless it is this replica's write, on a worker that does.
    pub write_id: u64,
}

impl Attempt {
    pub fn new(place: usize, write_id: u64) -> Self {
        Self { ticket: Some(place), delivered: false, write_id }
    }
}

pub(super) struct Ticket {
    pub job: Job,
    pub sequence: u64,
    pub deadline: Instant,
    pub trail: Trail,
    /// More than one only while it is hedged.
    pub placements: SmallVec<[(SessionKey, u64); 2]>,
    pub lane: Option<Lane>,
    /// Since when no worker could take it, even with a free slot.
    pub orphaned_at: Option<Instant>,
    /// While it is queued, one session that could run it. As long as that one does not change, no
    /// change of workers can leave the ticket without a worker.
    pub witness: Option<SessionKey>,
    /// The ids of the sessions that gave it up without an answer.
    pub failed_on: SmallVec<[u64; 2]>,
    /// It waits for a session that has not failed it.
    pub shuns_failed: bool,
    pub alarm: Option<Instant>,
    /// Placed by another replica, which alone decides where it goes next.
    pub guest: bool,
    pub recall: Option<Box<Recall>>,
    pub claimed: Option<Box<Claimed>>,
    pub receipt: Option<Box<Receipt>>,
    /// Its worker is not told to stop when the ticket ends.
    pub goes_on: bool,
}

impl Ticket {
    pub fn awaits_claim(&self) -> bool {
        self.claimed.as_ref().is_some_and(|claimed| !claimed.is_stored)
    }

    /// Takes back an attempt that was counted as delivered, and did not reach the worker after all.
    pub fn forget_delivery(&mut self) {
        self.trail.attempts = self.trail.attempts.saturating_sub(1);
        if self.trail.attempts == 0 {
            (self.trail.first_delivered, self.trail.worker) = (None, None);
        }
    }
}

impl Session {
    pub fn wake(&mut self) {
        if let Some(sender) = self.sender.take() {
            sender.wake();
        }
    }

    /// As many as leave most of a frame for calls.
    pub fn take_confirms(&mut self) -> Vec<u64> {
        let count = self.confirms.len().min(self.worker.max_frame_bytes / 64);
        self.confirms.drain(..count).collect()
    }

    /// How full it is, for comparing sessions. One whose slots are all held elsewhere is the fullest.
    pub fn load(&self) -> usize {
        (self.attempts.len() << 16).checked_div(self.worker.slots).unwrap_or(usize::MAX - 1)
    }

    pub fn has_room(&self) -> bool {
        let untaken = self.worker.slots.saturating_sub(self.attempts.len());
        !self.draining && self.sharing.has_room(untaken, self.unsent.len() + self.kept_slots)
    }

    /// Whether the worker's definition admits the call. One that is less harmless than the
    /// definitions that the call was ordered under does not.
    pub fn understands(&self, ticket: &mut Ticket) -> bool {
        let Job { tool, call, verdicts, .. } = &mut ticket.job;
        !self.draining
            && self.offers.get(&tool.key).is_some_and(|definition| {
                // A tool that only the config file has listed has no origin yet.
                let origin = &tool.newest().spec.origin;
                (origin.is_empty() || *origin == definition.spec.origin)
                    && (tool.write || !definition.is_write())
                    && (tool.stateful || !definition.is_stateful())
                    && verdicts.accepts(tool, definition, || call.decode().input_json)
            })
    }

    pub fn has_failed(&self, ticket: &Ticket) -> bool {
        ticket.failed_on.contains(&self.id)
    }

    pub fn is_shunned_by(&self, ticket: &Ticket) -> bool {
        ticket.shuns_failed && self.has_failed(ticket)
    }

    pub fn can_run(&self, ticket: &mut Ticket) -> bool {
        ticket.job.call.size() + FRAME_MARGIN <= self.worker.max_frame_bytes
            && self.understands(ticket)
    }
}

impl State {
    pub fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// None if it has ended.
    pub fn ticket(&mut self, id: TicketId) -> Option<&mut Ticket> {
        self.tickets.get_mut(id.place).filter(|ticket| ticket.sequence == id.sequence)
    }

    pub fn issue(&mut self, job: Job, deadline: Instant, guest: bool) -> TicketId {
        let sequence = self.next_number();
        let place = self.tickets.insert(Ticket {
            job,
            sequence,
            deadline,
            trail: Trail::default(),
            placements: SmallVec::new(),
            lane: None,
            orphaned_at: None,
            witness: None,
            failed_on: SmallVec::new(),
            shuns_failed: false,
            alarm: None,
            guest,
            recall: None,
            claimed: None,
            receipt: None,
            goes_on: false,
        });
        TicketId { sequence, place }
    }

    pub fn set_alarm(&mut self, place: usize, at: Option<Instant>) {
        let ticket = &mut self.tickets[place];
        let id = TicketId { sequence: ticket.sequence, place };
        if let Some(old) = std::mem::replace(&mut ticket.alarm, at) {
            self.alarms.remove(&(old, id));
        }
        self.alarms.extend(at.map(|at| (at, id)));
    }

    pub fn enqueue(&mut self, place: usize, instance: Option<Arc<str>>) {
        let ticket = &mut self.tickets[place];
        let lane = (ticket.job.tool.key.clone(), instance);
        let queue = self.queues.entry(lane.clone()).or_default();
        queue.waiting.insert(ticket.sequence, place);
        queue.passed.values_mut().for_each(|passed| *passed = ticket.sequence.min(*passed));
        ticket.lane = Some(lane);
    }

    pub fn dequeue(&mut self, place: usize) {
        let ticket = &mut self.tickets[place];
        if let Some(lane) = ticket.lane.take()
            && let Some(queue) = self.queues.get_mut(&lane)
        {
            queue.waiting.remove(&ticket.sequence);
            if queue.waiting.is_empty() {
                self.queues.remove(&lane);
            }
        }
    }

    /// Gives the ticket a slot of the session.
    pub fn assign(&mut self, place: usize, key: SessionKey) {
        self.dequeue(place);
        let ticket = &self.tickets[place];
        let write_id = match (&ticket.recall, self.stored_claim(place, key)) {
            (Some(recall), _) => recall.write_id,
            (None, Some(write_id)) if self.sessions[key].worker.stream_number > 0 => write_id,
            (None, None) if ticket.job.tool.write && !ticket.guest => {
                return self.claim(place, key);
            }
            (None, _) => 0,
        };
        let id = self.next_number();
        let session = &mut self.sessions[key];
        self.tickets[place].placements.push((key, id));
        session.attempts.insert(id, Attempt::new(place, write_id));
        session.unsent.push_back(id);
        session.wake();
    }

    /// Ends a ticket. Attempts that a worker still has keep their slots until it answers.
    pub fn end(
        &mut self,
        place: usize,
        ending: Ending,
        content: Vec<toolfan_proto::Content>,
        now: Instant,
    ) {
        let (tag, receipt) = (self.tickets[place].job.tag, self.tickets[place].receipt.take());
        self.end_with(place, now, |trail| Notice::Ended { tag, ending, content, trail, receipt });
    }

    pub fn end_with(&mut self, place: usize, now: Instant, notice: impl FnOnce(Trail) -> Notice) {
        self.dequeue(place);
        self.set_alarm(place, None);
        let kept = self.tickets[place].awaits_claim().then(|| self.free_kept_slot(place)).flatten();
        let Ticket { job, sequence, mut trail, placements, orphaned_at, goes_on, claimed, .. } =
            self.tickets.remove(place);
        kept.into_iter().for_each(|key| self.refill(key));
        self.awaiting_return.remove(&TicketId { sequence, place });
        trail.without_worker += orphaned_at.map_or(Duration::ZERO, |since| now - since);
        trail.unclaimed +=
            claimed.filter(|it| !it.is_stored).map_or(Duration::ZERO, |it| now - it.since);
        job.submitter.notices.post(notice(trail));
        for (key, id) in placements {
            let session = &mut self.sessions[key];
            match session.attempts.get_mut(&id) {
                Some(attempt) if attempt.delivered => {
                    attempt.ticket = None;
                    let write_id = attempt.write_id.max(job.call.write_id());
                    session
                        .orphaned_writes
                        .extend(job.call.ledger_id().map(|row| (id, (row, write_id))));
                    session.cancels.extend((!goes_on).then_some(id));
                }
                _ => {
                    session.attempts.remove(&id);
                    if let Ok(index) = session.unsent.binary_search(&id) {
                        session.unsent.remove(index);
                    }
                }
            }
            session.wake();
            self.refill(key);
        }
    }
}
