//! Asks a worker what became of a write whose stream broke.
//!
//! Such a write waits briefly for the same worker process to connect again, to any replica, and is
//! then sent to it as a recall. The worker answers that with the write's result, or with proof that
//! the write never arrived. `worker.proto` has the worker's side.

use std::{sync::Arc, time::Duration};

use rustc_hash::FxHashMap;
use tokio::time::Instant;
use toolfan_proto::Content;

use super::state::{Attempt, SessionKey, State};
use super::{Connection, Dispatcher, EncodedCall, Job, Notice, TicketId, Worker};
use crate::model::{Claim, Ending, LedgerId};

/// How long a write waits for its worker to return. After a silent break, the worker may notice a few
/// seconds later than the server does.
const RETURN_WAIT: Duration = Duration::from_secs(5);

/// Kept by a ticket from when its write's stream broke until the worker has answered.
pub(super) struct Recall {
    instance: Arc<str>,
    pub write_id: u64,
    pub call: EncodedCall,
    /// Set for a write that an earlier attempt at the turn sent: its worker is waited for at least until
    /// then. Such a ticket has no input, and cannot be sent afresh.
    inherited: Option<Instant>,
}

impl Dispatcher {
    /// Asks after a write that an earlier attempt at the turn claimed.
    pub fn recall(
        &self,
        job: Job,
        claim: Claim,
        deadline: Instant,
        waits_until: Instant,
    ) -> TicketId {
        let Claim { write_id, instance, stream_number, worker } = claim;
        let (call, now) = (job.call.recall(stream_number), Instant::now());
        self.update(|state| {
            let id = state.issue(job, deadline, false);
            let (ticket, inherited) = (&mut state.tickets[id.place], Some(waits_until));
            ticket.recall = Some(Box::new(Recall { instance, write_id, call, inherited }));
            ticket.trail.attempts = 1;
            (ticket.trail.first_delivered, ticket.trail.worker) = (Some(now), Some(worker));
            state.place(id.place, now);
            id
        })
    }

    /// The writes whose workers have not returned yet.
    pub fn waiting_recalls(&self) -> Vec<(TicketId, LedgerId)> {
        let state = self.state.lock();
        let named =
            |id: &TicketId| Some((*id, state.tickets[id.place].recall.as_ref()?.call.ledger_id()?));
        state.awaiting_return.iter().filter_map(named).collect()
    }

    /// The write's result has come by another way.
    pub fn answer_recall(&self, id: TicketId, is_error: bool, content: Vec<Content>) {
        self.update(|state| {
            if state.awaiting_return.contains(&id) {
                state.end(id.place, Ending::Answered { is_error }, content, Instant::now());
            }
        });
    }
}

impl State {
    /// These attempts, which are out of their session already, have lost their stream.
    pub fn lose_all(
        &mut self,
        attempts: FxHashMap<u64, Attempt>,
        session: (u64, &Worker),
        now: Instant,
    ) {
        let mut attempts = Vec::from_iter(attempts);
        attempts.sort_unstable_by_key(|(id, _)| *id);
        for (id, Attempt { ticket, delivered, write_id, .. }) in attempts {
            match ticket {
                Some(place) if delivered => self.lose(place, id, write_id, session, now),
                Some(place) => self.recover(place, id, None, Vec::new(), now),
                None => {}
            }
        }
    }

    /// A break that only the worker has noticed would otherwise hold its calls for three heartbeats.
    pub fn give_up_older_streams(&mut self, key: SessionKey, now: Instant) {
        let Worker { instance, oldest_open_stream, .. } = self.sessions[key].worker.clone();
        if oldest_open_stream <= 1 {
            return;
        }
        let is_given_up = |worker: &Worker| {
            let is_older = (1..oldest_open_stream).contains(&worker.stream_number);
            is_older && !worker.remote && worker.instance == instance
        };
        let older = self.sessions.iter().filter(|(old, it)| *old != key && is_given_up(&it.worker));
        for old in Vec::from_iter(older.map(|(old, _)| old)) {
            let session = &mut self.sessions[old];
            session.draining = true;
            session.unsent.clear();
            session.kept_slots = 0;
            session.wake();
            let (attempts, worker) =
                (std::mem::take(&mut session.attempts), session.worker.clone());
            let id = session.id;
            self.lose_all(attempts, (id, &worker), now);
        }
    }

    /// An attempt that had been delivered to `worker`, and is out of its session already, lost its
    /// stream. `write_id` is 0 unless this replica may recall it.
    fn lose(
        &mut self,
        place: usize,
        id: u64,
        write_id: u64,
        (session, worker): (u64, &Worker),
        now: Instant,
    ) {
        let ticket = &mut self.tickets[place];
        if ticket.guest && ticket.job.call.write_id() != 0 {
            ticket.placements.clear();
            let tag = ticket.job.tag;
            return self.end_with(place, now, |_| Notice::StreamLost { tag });
        }
        if write_id == 0 {
            return self.recover(place, id, Some((session, &worker.instance)), Vec::new(), now);
        }
        ticket.recall.get_or_insert_with(|| {
            let call = ticket.job.call.recall(worker.stream_number);
            Box::new(Recall { instance: worker.instance.clone(), write_id, call, inherited: None })
        });
        ticket.placements.clear();
        ticket.failed_on.push(session);
        self.place(place, now);
    }

    /// A recall does not wait for a free slot, since the write that it asks about may hold the last.
    pub fn place_recall(&mut self, place: usize, now: Instant) {
        let ticket = &self.tickets[place];
        let id = TicketId { sequence: ticket.sequence, place };
        let Some(Recall { instance, inherited, .. }) = ticket.recall.as_deref() else { return };
        let returned = self.sessions.iter().filter(|(_, session)| {
            let worker = &session.worker;
            worker.instance == *instance && worker.stream_number > 0 && !session.has_failed(ticket)
        });
        match returned.max_by_key(|(_, session)| session.worker.stream_number) {
            Some((key, _)) => {
                self.awaiting_return.remove(&id);
                self.set_alarm(place, None);
                self.assign(place, key);
            }
            None if self.awaiting_return.insert(id) => {
                self.set_alarm(place, Some(now + RETURN_WAIT).max(*inherited));
            }
            None => {}
        }
    }

    /// Sends the recalls that have waited for this session's worker.
    pub fn welcome_back(&mut self, key: SessionKey, now: Instant) {
        let instance = &self.sessions[key].worker.instance;
        let is_its = |place: &usize| {
            self.tickets[*place].recall.as_ref().is_some_and(|it| it.instance == *instance)
        };
        let places: Vec<_> =
            self.awaiting_return.iter().map(|id| id.place).filter(is_its).collect();
        places.into_iter().for_each(|place| self.place_recall(place, now));
    }

    /// The worker has not returned in time.
    pub fn give_up_recall(&mut self, place: usize, now: Instant) {
        if let Some(recall) = self.tickets[place].recall.take() {
            self.end_lost(place, &recall.instance, Vec::new(), now);
        }
    }

    /// The worker has proved that the write did not begin, so it is as if it had never been sent.
    pub fn send_afresh(&mut self, place: usize, now: Instant) {
        let ticket = &mut self.tickets[place];
        ticket.placements.clear();
        let recall = ticket.recall.take();
        if ticket.guest || recall.is_some_and(|recall| recall.inherited.is_some()) {
            let tag = ticket.job.tag;
            return self.end_with(place, now, |_| Notice::NeverArrived { tag });
        }
        // The worker has barred its old `write_id`.
        ticket.claimed = None;
        ticket.forget_delivery();
        self.place(place, now);
    }
}

impl Connection {
    /// For a remote worker: its host has lost the stream that this call was on.
    pub fn stream_lost(&self, id: u64) {
        self.dispatcher.update(|state| {
            let session = &mut state.sessions[self.key];
            let (lost, worker) = (session.id, session.worker.clone());
            if let Some(attempt) = session.attempts.remove(&id)
                && let Some(place) = attempt.ticket
            {
                state.lose(place, id, attempt.write_id, (lost, &worker), Instant::now());
            }
        });
    }
}
