//! The workers of one namespace, their slots, and the calls that wait for them.
//!
//! Nothing here waits for a peer: workers take their calls, and submitters their notices.

mod affinity;
mod claims;
mod hedge;
mod job;
mod late;
mod outgoing;
mod placement;
mod recall;
mod requeue;
mod session;
mod sharing;
mod state;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

pub use self::affinity::{Affinity, Holder, Holders};
pub use self::claims::Receipt;
pub use self::job::{Job, Notice, Submitter, TicketId};
pub use self::late::LateResult;
pub use self::outgoing::{CallEncoder, EncodedCall};
pub use self::session::{Connection, Worker};
pub use self::sharing::Guest;
use self::state::{SessionKey, State};
use crate::catalog::{Catalog, Definition, Listing};
use crate::model::{Ending, Gate, Reach, Stop};

pub struct Dispatcher {
    state: Mutex<State>,
    catalog: ArcSwap<Catalog>,
    changes: watch::Sender<()>,
    earlier_alarm: Notify,
    linger: Duration,
}

/// A connected worker at one moment.
pub struct WorkerView {
    pub session: u64,
    pub revision: u64,
    pub worker: Worker,
    pub tools: Vec<Arc<Definition>>,
    /// Slots taken by this replica's calls and, for a local worker, by any replica's.
    pub taken: usize,
    pub draining: bool,
}

/// The demand on a tool at one moment. Sums over replicas count everything once.
#[derive(Default, Clone, Copy)]
pub struct Load {
    pub queued: usize,
    pub running: usize,
    /// Of the workers that are connected to this replica.
    pub slots: usize,
}

impl Dispatcher {
    /// `configured` tools are always listed, and may have their own wait for a worker.
    pub fn new(
        worker_wait: Duration,
        linger: Duration,
        configured: Vec<(Arc<Definition>, Option<Duration>)>,
    ) -> Self {
        let dispatcher = Self {
            state: Mutex::new(State { worker_wait, ..State::default() }),
            catalog: ArcSwap::default(),
            changes: watch::Sender::new(()),
            earlier_alarm: Notify::new(),
            linger,
        };
        dispatcher.change_tools(None, |state, _| {
            let keys = configured.iter().map(|(definition, _)| definition.key.clone()).collect();
            for tool in configured {
                let route = state.routes.entry(tool.0.key.clone()).or_default();
                route.configured = Some(tool);
            }
            keys
        });
        dispatcher
    }

    pub fn catalog(&self) -> arc_swap::Guard<Arc<Catalog>> {
        self.catalog.load()
    }

    /// Changes whenever workers or their tools do.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn signal_change(&self) {
        self.changes.send_replace(());
    }

    /// Submits jobs with their deadlines, and tells `issued` each one's tag and ticket.
    pub fn submit(
        &self,
        jobs: impl Iterator<Item = (Job, Instant)>,
        now: Instant,
        mut issued: impl FnMut(u64, TicketId),
    ) {
        self.update(|state| {
            for (job, deadline) in jobs {
                let tag = job.tag;
                let id = state.issue(job, deadline, false);
                issued(tag, id);
                state.place(id.place, now);
            }
        });
    }

    /// When this returns, the ticket's last notice has been posted.
    pub fn withdraw(&self, id: TicketId, stop: Stop, now: Instant) {
        self.update(|state| {
            let Some(ticket) =
                state.tickets.get(id.place).filter(|ticket| ticket.sequence == id.sequence)
            else {
                return;
            };
            let is_delivered = |(key, id): &(usize, u64)| {
                state.sessions[*key].attempts.get(id).is_some_and(|a| a.delivered)
            };
            let reach = match ticket.orphaned_at {
                _ if ticket.recall.is_some() => Reach::Delivered,
                _ if ticket.placements.iter().any(is_delivered) => Reach::Delivered,
                Some(_) => Reach::NoWorker,
                None if ticket.awaits_claim() => Reach::Held(Gate::Record),
                None => Reach::NoSlot,
            };
            state.end(id.place, Ending::Stopped(stop, reach), Vec::new(), now);
        });
    }

    /// Withdraws a call that the next server process will see to. A write is not told to stop.
    pub fn leave(&self, id: TicketId, now: Instant) {
        self.update(|state| {
            if let Some(ticket) = state.ticket(id) {
                ticket.goes_on = ticket.job.tool.write;
            }
        });
        self.withdraw(id, Stop::Shutdown, now);
    }

    /// Whether a call is with a worker, or waits for one, that could not hand its result to the next
    /// server process.
    pub fn has_calls_that_cannot_move(&self) -> bool {
        let state = self.state.lock();
        let stays =
            |session: &state::Session| session.worker.stream_number == 0 || session.draining;
        state.tickets.iter().any(|(_, ticket)| {
            let awaited = ticket.witness.filter(|_| ticket.lane.is_some());
            let keys = ticket.placements.iter().map(|(key, _)| *key).chain(awaited);
            keys.filter_map(|key| state.sessions.get(key)).any(stays)
        })
    }

    /// Ends waits, starts hedges and unlists abandoned tools, for as long as it is polled.
    pub async fn keep_time(&self) {
        let mut sweep = Instant::now();
        loop {
            let now = Instant::now();
            let alarm = self.update(|state| {
                state.ring_alarms(now);
                state.alarms.first().map(|(at, _)| *at)
            });
            if now >= sweep {
                sweep = now + Duration::from_millis(250);
                self.change_tools(None, |state, now| {
                    let expired = |route: &state::Route| {
                        route.abandoned_at.is_some_and(|at| now - at >= self.linger)
                    };
                    state.routes.extract_if(|_, route| expired(route)).map(|(key, _)| key).collect()
                });
            }
            let until = alarm.map_or(sweep, |alarm| alarm.min(sweep));
            let _ = tokio::time::timeout_at(until, self.earlier_alarm.notified()).await;
        }
    }

    /// Whether a worker offers the tool or, with `lately`, did within the time that it stays listed.
    pub fn is_spoken_for(&self, tool: &str, lately: bool) -> bool {
        let state = self.state.lock();
        state.routes.get(tool).is_some_and(|route| {
            !route.sessions.is_empty() || (lately && route.abandoned_at.is_some())
        })
    }

    pub fn workers(&self) -> Vec<WorkerView> {
        let state = self.state.lock();
        let view = |(_, session): (_, &state::Session)| WorkerView {
            session: session.id,
            revision: session.revision,
            worker: session.worker.clone(),
            tools: session.offers.values().cloned().collect(),
            taken: session.attempts.len(),
            draining: session.draining,
        };
        state.sessions.iter().map(view).collect()
    }

    /// The load of every listed tool.
    pub fn loads(&self) -> FxHashMap<Arc<str>, Load> {
        let state = self.state.lock();
        let mut loads: FxHashMap<Arc<str>, Load> = FxHashMap::default();
        for (key, route) in &state.routes {
            let sessions = route.sessions.iter().map(|key| &state.sessions[*key]);
            let serving = sessions.filter(|session| !session.worker.remote && !session.draining);
            loads.entry(key.clone()).or_default().slots =
                serving.map(|session| session.worker.slots).sum();
        }
        for (_, ticket) in state.tickets.iter().filter(|(_, ticket)| !ticket.guest) {
            if let Some(load) = loads.get_mut(&ticket.job.tool.key) {
                let is_queued = ticket.placements.is_empty() && ticket.recall.is_none();
                *if is_queued { &mut load.queued } else { &mut load.running } += 1;
            }
        }
        loads
    }

    /// How many calls this replica's turns and its peers still wait for.
    pub fn open_calls(&self) -> usize {
        self.state.lock().tickets.len()
    }

    /// How many results came late, twice or for no call.
    pub fn ignored_results(&self) -> u64 {
        self.state.lock().ignored_results
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let before = state.alarms.first().map(|(at, _)| *at);
        let outcome = change(&mut state);
        if state.alarms.first().is_some_and(|(at, _)| before.is_none_or(|before| *at < before)) {
            self.earlier_alarm.notify_one();
        }
        outcome
    }

    /// Applies a change that returns the tools it affects, and lists those anew. `session` is the
    /// one that joins, changes or leaves, if any does.
    fn change_tools(
        &self,
        session: Option<SessionKey>,
        change: impl FnOnce(&mut State, Instant) -> FxHashSet<Arc<str>>,
    ) {
        let now = Instant::now();
        self.update(|state| {
            let affected = change(state, now);
            if affected.is_empty() {
                return;
            }
            let mut catalog = Catalog::clone(&self.catalog.load());
            for key in &affected {
                match state.relist(key, now) {
                    Some(listing) => catalog.tools.insert(key.clone(), listing),
                    None => catalog.tools.remove(key),
                };
            }
            self.catalog.store(Arc::new(catalog));
            session.into_iter().for_each(|changed| state.requeue(changed, &affected, now));
            self.signal_change();
        });
    }
}

impl State {
    fn relist(&mut self, key: &Arc<str>, now: Instant) -> Option<Arc<Listing>> {
        let route = self.routes.get_mut(key)?;
        let mut definitions: Vec<Arc<Definition>> = Vec::new();
        for offered in
            route.sessions.iter().filter_map(|session| self.sessions[*session].offers.get(key))
        {
            match definitions.iter().find(|known| known.digest == offered.digest) {
                Some(known) => known.seen_at(offered.since()),
                None => definitions.push(offered.clone()),
            }
        }
        // Two replicas may each have admitted another origin at the same moment.
        if let Some(first) = definitions.iter().min_by_key(|one| (one.since(), one.digest)).cloned()
        {
            definitions.retain(|definition| definition.spec.origin == first.spec.origin);
        }
        if definitions.is_empty() {
            definitions.extend(route.configured.as_ref().map(|(definition, _)| definition.clone()));
        }
        if definitions.is_empty() {
            route.abandoned_at.get_or_insert(now);
        } else {
            route.abandoned_at = None;
            route.listing = Some(Arc::new(Listing::new(definitions)));
        }
        route.listing.clone()
    }
}
