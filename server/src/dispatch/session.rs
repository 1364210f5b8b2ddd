//! One worker's stream, as the dispatcher is told of it.

use std::collections::VecDeque;
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::task::Waker;

use rustc_hash::FxHashSet;
use tokio::time::Instant;
use toolfan_proto::{CallResult, Progress};

use super::outgoing::{Delivery, FRAME_MARGIN, Outgoing};
use super::sharing::TURNED_AWAY;
use super::state::{Attempt, Session, SessionKey, State};
use super::{Dispatcher, LateResult, Notice, Receipt};
use crate::model::Ending;
use crate::{catalog::Definition, text::clip};

/// Small frames let a cancel get ahead of the calls behind them.
const FRAME_TARGET: usize = 128 << 10;

const MOST_PROGRESS_BYTES: usize = 1024;

#[derive(Debug, Clone)]
pub struct Worker {
    pub name: Arc<str>,
    /// Names the worker's process.
    pub instance: Arc<str>,
    /// The worker chose its `instance`, and will give it again when it reconnects.
    pub may_return: bool,
    /// Counts the streams of a worker that answers recalls. 0 for any other.
    pub stream_number: u64,
    /// It has given up its streams before this one.
    pub oldest_open_stream: u64,
    pub slots: usize,
    pub max_frame_bytes: usize,
    /// It is connected to another replica.
    pub remote: bool,
}

/// A connected worker. Dropping it counts the worker as lost.
pub struct Connection {
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) key: SessionKey,
}

impl Dispatcher {
    pub fn connect(self: &Arc<Self>, worker: Worker, tools: Vec<Arc<Definition>>) -> Connection {
        let key = self.update(|state| {
            state.sessions.insert(Session {
                id: rand::random(),
                revision: 0,
                worker: worker.clone(),
                offers: Default::default(),
                attempts: Default::default(),
                orphaned_writes: Default::default(),
                unsent: Default::default(),
                kept_slots: 0,
                cancels: Vec::new(),
                confirms: Vec::new(),
                noted: Vec::new(),
                sender: None,
                draining: false,
                sharing: Default::default(),
            })
        });
        let connection = Connection { dispatcher: self.clone(), key };
        connection.offer(worker, tools);
        connection
    }
}

impl Connection {
    /// Replaces what the worker offers.
    pub fn offer(&self, worker: Worker, tools: Vec<Arc<Definition>>) {
        self.dispatcher.change_tools(Some(self.key), |state, now| {
            let affected = state.set_offers(self.key, tools);
            // Unlike the tool of a worker that leaves, one that was withdrawn is not expected back.
            let is_leaving = state.sessions[self.key].draining;
            for tool in affected.iter().filter(|_| !is_leaving) {
                if state
                    .routes
                    .get(tool)
                    .is_some_and(|route| route.sessions.is_empty() && route.configured.is_none())
                {
                    state.routes.remove(tool);
                }
            }
            state.sessions[self.key].worker = worker;
            state.sessions[self.key].revision += 1;
            state.take_back_unsent(self.key, now);
            state.give_up_older_streams(self.key, now);
            state.welcome_back(self.key, now);
            affected
        });
        self.dispatcher.update(|state| state.refill(self.key));
    }

    /// The worker wants no more calls.
    pub fn drain(&self) {
        self.dispatcher.change_tools(Some(self.key), |state, now| {
            let session = &mut state.sessions[self.key];
            session.draining = true;
            session.wake();
            let affected = session.offers.keys().cloned().collect();
            state.take_back_unsent(self.key, now);
            affected
        });
    }

    pub fn receive(&self, progress: Vec<Progress>, results: Vec<CallResult>) {
        let now = Instant::now();
        self.dispatcher.update(|state| {
            progress.into_iter().for_each(|progress| state.pass_progress(self.key, progress));
            results.into_iter().for_each(|result| state.settle(self.key, result, now));
            state.refill(self.key);
            let session = &mut state.sessions[self.key];
            if session.draining {
                session.wake();
            }
        });
    }

    /// Whether every call that the worker has still has half of its time left.
    pub fn has_time_to_spare(&self) -> bool {
        let (state, now) = (self.dispatcher.state.lock(), Instant::now());
        let places =
            state.sessions[self.key].attempts.values().filter_map(|attempt| attempt.ticket);
        places.map(|place| &state.tickets[place]).all(|ticket| {
            ticket.trail.first_delivered.is_none_or(|began| now - began < ticket.deadline - now)
        })
    }

    /// Takes what fits one frame. From here on its calls count as delivered. `sender` is woken
    /// when there is more.
    pub fn take(&self, sender: &Waker) -> Outgoing {
        self.dispatcher.update(|state| {
            let session = &mut state.sessions[self.key];
            let budget = session.worker.max_frame_bytes.min(FRAME_TARGET);
            let count = session.cancels.len().min(budget / 16);
            let mut outgoing = Outgoing {
                cancels: session.cancels.drain(..count).collect(),
                ..Outgoing::default()
            };
            if !session.unsent.is_empty() {
                outgoing.confirms = session.take_confirms();
                state.deliver(self.key, budget, &mut outgoing);
            }
            let session = &mut state.sessions[self.key];
            let needs_grants = !session.unsent.is_empty() || session.kept_slots > 0;
            outgoing.release = !needs_grants && session.sharing.release();
            outgoing.drained = session.draining && session.attempts.is_empty();
            session.sender = Some(sender.clone());
            outgoing
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.dispatcher.change_tools(Some(self.key), |state, now| {
            let affected = state.set_offers(self.key, Vec::new());
            let Session { id, attempts, worker, .. } = state.sessions.remove(self.key);
            state.lose_all(attempts, (id, &worker), now);
            affected
        });
    }
}

impl State {
    /// Returns the tools that were or are on offer.
    fn set_offers(&mut self, key: SessionKey, tools: Vec<Arc<Definition>>) -> FxHashSet<Arc<str>> {
        let offers =
            tools.into_iter().map(|definition| (definition.key.clone(), definition)).collect();
        let session = &mut self.sessions[key];
        let old = std::mem::replace(&mut session.offers, offers);
        for tool in old.keys() {
            self.routes.entry(tool.clone()).or_default().sessions.retain(|known| *known != key);
        }
        for tool in session.offers.keys() {
            self.routes.entry(tool.clone()).or_default().sessions.push(key);
        }
        old.into_keys().chain(session.offers.keys().cloned()).collect()
    }

    /// Takes back the calls that the worker has not been sent yet. Recalls stay, since they depend
    /// neither on its tools nor on its taking calls.
    fn take_back_unsent(&mut self, key: SessionKey, now: Instant) {
        let session = &mut self.sessions[key];
        let is_recall = |id: &u64| {
            let ticket = session.attempts[id].ticket.map(|place| &self.tickets[place]);
            ticket.is_some_and(|it| it.recall.is_some() || (it.guest && it.job.call.is_recall()))
        };
        let (recalls, calls): (_, VecDeque<_>) =
            std::mem::take(&mut session.unsent).into_iter().partition(is_recall);
        session.unsent = recalls;
        let take = |id| Some((id, session.attempts.remove(&id)?.ticket?));
        for (id, place) in Vec::from_iter(calls.into_iter().filter_map(take)) {
            self.recover(place, id, None, Vec::new(), now);
        }
    }

    fn deliver(&mut self, key: SessionKey, budget: usize, outgoing: &mut Outgoing) {
        let now = Instant::now();
        let mut size = (outgoing.cancels.len() + outgoing.confirms.len()) * 11;
        outgoing.calls.reserve(self.sessions[key].unsent.len().min(1024));
        while let Some(&id) = self.sessions[key].unsent.front() {
            let session = &mut self.sessions[key];
            let attempt = session.attempts.get_mut(&id).expect("an unsent attempt holds a slot");
            let place = attempt.ticket.expect("an unsent attempt ends with its ticket");
            let ticket = &mut self.tickets[place];
            if size > 0 && size + ticket.job.call.size() + FRAME_MARGIN > budget {
                break;
            }
            session.unsent.pop_front();
            if ticket.deadline <= now {
                // An expired call never starts. Its submitter is about to withdraw it.
                session.attempts.remove(&id);
                ticket.placements.retain(|(_, attempt)| *attempt != id);
                if ticket.guest {
                    self.end(place, TURNED_AWAY, Vec::new(), now);
                }
                self.refill(key);
                continue;
            }
            size += ticket.job.call.size() + FRAME_MARGIN;
            attempt.delivered = true;
            session.sharing.use_grant();
            let (job, write_id, timeout) = (&ticket.job, attempt.write_id, ticket.deadline - now);
            let call = ticket.recall.as_ref().map_or(&job.call, |recall| &recall.call).clone();
            outgoing.calls.push(Delivery { id, write_id, timeout, call });
            if ticket.recall.is_some() {
                outgoing.watched.extend(job.submitter.watched.load(Relaxed).then_some(id));
                continue;
            }
            ticket.trail.attempts += 1;
            ticket.trail.first_delivered.get_or_insert(now);
            ticket.trail.worker = Some(session.worker.name.clone());
            if job.tool.stateful
                && let Some(affinity) = job.submitter.affinity.get()
            {
                affinity.mark_used(&session.worker.instance);
            }
            let may_hedge = job.tool.hedge && !ticket.guest && ticket.trail.attempts == 1;
            let hedge_after =
                may_hedge.then(|| self.routes.get(&job.tool.key)?.hedging.delay()).flatten();
            match (job.submitter.watched.load(Relaxed), session.worker.remote) {
                (true, true) => outgoing.watched.push(id),
                (true, false) => self.announce_start(key, id),
                (false, _) => {}
            }
            if let Some(delay) = hedge_after {
                self.set_alarm(place, Some(now + delay));
            }
        }
    }

    pub(super) fn announce_start(&self, key: SessionKey, id: u64) {
        let session = &self.sessions[key];
        let place = session.attempts.get(&id).and_then(|attempt| attempt.ticket);
        if let Some(place) = place.filter(|place| self.tickets[*place].recall.is_none()) {
            let (job, attempt) = (&self.tickets[place].job, self.tickets[place].trail.attempts);
            job.submitter.notices.post(Notice::Started {
                tag: job.tag,
                worker: session.worker.name.clone(),
                attempt,
            });
        }
    }

    fn pass_progress(&self, key: SessionKey, Progress { call_id, message, fraction }: Progress) {
        let attempt = self.sessions[key].attempts.get(&call_id).filter(|attempt| attempt.delivered);
        let job = attempt.and_then(|attempt| attempt.ticket).map(|place| &self.tickets[place].job);
        if let Some(job) = job.filter(|job| job.submitter.watched.load(Relaxed)) {
            let message = clip(&message, MOST_PROGRESS_BYTES).into();
            let fraction = fraction
                .filter(|fraction| !fraction.is_nan())
                .map(|fraction| fraction.clamp(0.0, 1.0));
            job.submitter.notices.offer(Notice::Progress { tag: job.tag, message, fraction });
        }
    }

    fn settle(&mut self, key: SessionKey, result: CallResult, now: Instant) {
        let (session, id) = (&mut self.sessions[key], result.call_id);
        let attempt = match session.attempts.entry(id) {
            std::collections::hash_map::Entry::Occupied(entry) if entry.get().delivered => {
                Some(entry.remove())
            }
            _ => None,
        };
        let session_id = session.id;
        let receipt = |write_id| Receipt { key, session: session_id, write_id };
        let Some(Attempt { ticket: Some(place), write_id, .. }) = attempt else {
            self.ignored_results += 1;
            // The write was told to stop, so an error may only mean that it did so half way.
            let says_how = result.never_arrived || !(result.is_error || result.outcome_unknown);
            if let Some(orphan) = session.orphaned_writes.remove(&id).filter(|_| says_how) {
                let (write, receipt, has_content) = (orphan.0, receipt(orphan.1), true);
                self.late.push(LateResult {
                    write,
                    result: Some(result),
                    has_content,
                    receipt,
                    is_offer: false,
                });
            }
            return;
        };
        let ticket = &mut self.tickets[place];
        if result.never_arrived && (write_id != 0 || ticket.job.call.write_id() != 0) {
            return self.send_afresh(place, now);
        }
        // A worker that gives a write up here may be running it for another stream.
        ticket.receipt =
            (write_id != 0 && !result.outcome_unknown).then(|| receipt(write_id).into());
        if result.outcome_unknown {
            let (session, instance) = (session.id, session.worker.instance.clone());
            return self.recover(place, id, Some((session, &instance)), result.content, now);
        }
        ticket.placements.retain(|(_, attempt)| *attempt != id);
        if ticket.trail.hedged {
            ticket.trail.worker = Some(session.worker.name.clone());
        }
        if ticket.job.tool.hedge
            && let Some((route, start)) =
                self.routes.get_mut(&ticket.job.tool.key).zip(ticket.trail.first_delivered)
        {
            route.hedging.record(now - start);
        }
        self.end(place, Ending::Answered { is_error: result.is_error }, result.content, now);
    }
}
