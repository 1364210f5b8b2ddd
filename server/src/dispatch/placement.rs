//! Chooses the worker for a call, and the call for a free slot.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::sharing::TURNED_AWAY;
use super::state::{SessionKey, State};
use super::{Affinity, Holder};
use crate::model::{Ending, Reach, Stop};

/// How often a read may reach a worker.
const MOST_ATTEMPTS: u32 = 3;

/// How long a conversation waits for the worker that holds its state to reconnect.
const HOLDER_WAIT: Duration = Duration::from_secs(3);

/// What the workers of a tool can do for one call.
#[derive(Default)]
struct Prospects {
    free: Option<SessionKey>,
    /// One that could run the call, now or when it has a free slot.
    capable: Option<SessionKey>,
    /// The largest frame of those workers that only the call's size rules out.
    frame_limit: Option<usize>,
}

impl State {
    /// Places a ticket that has no attempt under way, queues it, or ends it.
    pub fn place(&mut self, place: usize, now: Instant) {
        self.place_on(place, None, now);
    }

    /// The ticket waits for the worker process `claimed`, if that could run it. A write that took any
    /// free slot instead would need a new claim, and under load might never be sent.
    pub fn place_on(&mut self, place: usize, claimed: Option<Arc<str>>, now: Instant) {
        if self.tickets[place].recall.is_some() {
            return self.place_recall(place, now);
        }
        self.dequeue(place);
        let job = &self.tickets[place].job;
        let holder = match job.tool.stateful.then(|| job.submitter.clone()) {
            None => None,
            Some(submitter) => {
                match self.holder(place, submitter.affinity.get_or_init(Affinity::default)) {
                    Ok(holder) => holder,
                    Err(ending) => return self.end(place, ending, Vec::new(), now),
                }
            }
        };
        let is_preference = holder.is_none() && claimed.is_some();
        let instance = holder.map(|holder| holder.instance).or(claimed);
        let admits = |worker: &Arc<str>| instance.as_ref().is_none_or(|only| only == worker);
        // A worker that fails every call at once always has a free slot. So a read's last attempt
        // waits for another worker, if there is one.
        let ticket = &mut self.tickets[place];
        ticket.shuns_failed = ticket.trail.attempts + 1 >= MOST_ATTEMPTS;
        let mut prospects = self.prospects(place, admits);
        if prospects.capable.is_none() && std::mem::take(&mut self.tickets[place].shuns_failed) {
            prospects = self.prospects(place, admits);
        }
        if prospects.capable.is_none() && is_preference {
            return self.place(place, now);
        }
        let ticket = &mut self.tickets[place];
        ticket.witness = prospects.capable;
        if prospects.capable.is_some() {
            if let Some(since) = ticket.orphaned_at.take() {
                ticket.trail.without_worker += now - since;
            }
            self.set_alarm(place, None);
            return match prospects.free {
                Some(key) => self.assign(place, key),
                None => self.enqueue(place, instance),
            };
        }
        if let Some(limit) = prospects.frame_limit {
            return self.end(place, Ending::TooLarge { limit }, Vec::new(), now);
        }
        let since = *ticket.orphaned_at.get_or_insert(now);
        let configured =
            self.routes.get(&ticket.job.tool.key).and_then(|route| route.configured.as_ref()?.1);
        let wait = configured.unwrap_or(self.worker_wait);
        self.set_alarm(
            place,
            Some(since + if instance.is_some() { wait.min(HOLDER_WAIT) } else { wait }),
        );
        self.enqueue(place, instance);
    }

    fn prospects(&mut self, place: usize, admits: impl Fn(&Arc<str>) -> bool) -> Prospects {
        let ticket = &mut self.tickets[place];
        let mut prospects = Prospects::default();
        let mut least = (true, true, usize::MAX);
        for &key in self.routes.get(&ticket.job.tool.key).map_or(&[][..], |route| &route.sessions) {
            let session = &self.sessions[key];
            #[cfg(test)]
            {
                self.sessions_looked_at += 1;
            }
            let has_room = session.has_room();
            if (prospects.capable.is_some() && !has_room)
                || !admits(&session.worker.instance)
                || session.is_shunned_by(ticket)
            {
                continue;
            }
            if session.can_run(ticket) {
                prospects.capable = Some(key);
                let load = session.load();
                let rank = (session.has_failed(ticket), session.worker.remote, load);
                if has_room && rank < least {
                    (least, prospects.free) = (rank, Some(key));
                }
            } else if session.understands(ticket) {
                prospects.frame_limit =
                    prospects.frame_limit.max(Some(session.worker.max_frame_bytes));
            }
        }
        prospects
    }

    /// The worker that a stateful call must go to, chosen now if it has none and one is there.
    fn holder(&mut self, place: usize, affinity: &Affinity) -> Result<Option<Holder>, Ending> {
        let ticket = &mut self.tickets[place];
        let tool = ticket.job.tool.key.clone();
        let keys = self.routes.get(&tool).map_or(&[][..], |route| &route.sessions);
        let sessions =
            || keys.iter().map(|&key| &self.sessions[key]).filter(|session| !session.draining);
        let is_there =
            |instance: &str| sessions().any(|session| &*session.worker.instance == instance);
        while let Some(holder) =
            affinity.holder(&tool, is_there).filter(|_| !affinity.is_lost(&tool))
        {
            if is_there(&holder.instance) || (holder.used && holder.may_return) {
                return Ok(Some(holder));
            }
            affinity.lose(&holder.instance);
        }
        if affinity.is_lost(&tool) {
            return Err(Ending::StateLost);
        }
        let chosen =
            sessions().filter(|session| session.can_run(ticket)).min_by_key(
                |session| match affinity.seed {
                    Some(seed) => BuildHasherDefault::<DefaultHasher>::new()
                        .hash_one((seed, &session.worker.instance)),
                    None => session.load() as u64,
                },
            );
        let holder = chosen.map(|session| Holder {
            instance: session.worker.instance.clone(),
            tools: session
                .offers
                .values()
                .filter(|tool| tool.is_stateful())
                .map(|tool| tool.key.clone())
                .collect(),
            may_return: session.worker.may_return,
            used: false,
        });
        Ok(holder.inspect(|holder| affinity.hold(holder.clone())))
    }

    /// Gives the session's free slots to the calls that have waited longest.
    pub fn refill(&mut self, key: SessionKey) {
        while self.sessions[key].has_room() {
            let oldest = self.oldest_for(key);
            let session = &mut self.sessions[key];
            if session.sharing.grant(session.id, oldest.is_some()) {
                continue;
            }
            let Some(place) = oldest else { break };
            self.assign(place, key);
        }
    }

    fn oldest_for(&mut self, key: SessionKey) -> Option<usize> {
        let session = &self.sessions[key];
        let lanes = self.queues.iter_mut().filter(|((tool, instance), _)| {
            instance.as_ref().is_none_or(|only| *only == session.worker.instance)
                && session.offers.contains_key(tool)
        });
        // Only `place` may end a wait for a worker, since it also chooses holders.
        let mut fits = |place: usize| {
            let ticket = &mut self.tickets[place];
            ticket.orphaned_at.is_none()
                && !session.is_shunned_by(ticket)
                && session.can_run(ticket)
        };
        let heads = lanes.filter_map(|(_, queue)| {
            let passed = queue.passed.entry(key).or_default();
            let head = queue.waiting.range(*passed..).find(|(_, place)| fits(**place));
            *passed = head.map_or(u64::MAX, |(sequence, _)| *sequence);
            head
        });
        heads.min().map(|(_, place)| *place)
    }

    /// An attempt has ended without an answer, and is out of its session already. `reached` is that
    /// session's id and process, if the call got that far.
    pub fn recover(
        &mut self,
        place: usize,
        id: u64,
        reached: Option<(u64, &str)>,
        cause: Vec<toolfan_proto::Content>,
        now: Instant,
    ) {
        let ticket = &mut self.tickets[place];
        ticket.placements.retain(|(_, attempt)| *attempt != id);
        let (write, stateful) = (ticket.job.tool.write, ticket.job.tool.stateful);
        ticket.failed_on.extend(reached.map(|(session, _)| session));
        if !ticket.placements.is_empty() {
            return;
        }
        if let Some((_, instance)) = reached
            && (write || stateful || ticket.guest || ticket.trail.attempts >= MOST_ATTEMPTS)
        {
            self.end_lost(place, instance, cause, now);
        } else if ticket.guest {
            self.end(place, TURNED_AWAY, Vec::new(), now);
        } else {
            self.place(place, now);
        }
    }

    /// The call reached the worker process `instance`, which will not say how it ended.
    pub fn end_lost(
        &mut self,
        place: usize,
        instance: &str,
        cause: Vec<toolfan_proto::Content>,
        now: Instant,
    ) {
        let job = &self.tickets[place].job;
        let stateful = job.tool.stateful;
        if stateful && let Some(affinity) = job.submitter.affinity.get() {
            affinity.lose(instance);
        }
        self.end(place, Ending::Lost { stateful }, cause, now);
    }

    pub fn ring_alarms(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.set_alarm(id.place, None);
            let ticket = &self.tickets[id.place];
            match (&ticket.lane, ticket.job.submitter.affinity.get()) {
                _ if ticket.recall.is_some() => self.give_up_recall(id.place, now),
                (None, _) if ticket.awaits_claim() => {
                    self.free_kept_slot(id.place).into_iter().for_each(|key| self.refill(key));
                }
                _ if ticket.guest => {
                    let late = Ending::Stopped(Stop::CallDeadline, Reach::Delivered);
                    self.end(id.place, late, Vec::new(), now);
                }
                (None, _) if ticket.job.tool.hedge => self.hedge(id.place),
                (None, _) => {}
                (Some((_, Some(instance))), Some(affinity)) => {
                    affinity.lose(instance);
                    self.end(id.place, Ending::StateLost, Vec::new(), now);
                }
                _ => self.end(id.place, Ending::Unavailable, Vec::new(), now),
            }
        }
    }

    fn hedge(&mut self, place: usize) {
        let [(first, _)] = self.tickets[place].placements[..] else { return };
        let slow = self.sessions[first].worker.instance.clone();
        let free = self.prospects(place, |instance| *instance != slow).free;
        let ticket = &mut self.tickets[place];
        if let Some(key) = free
            && self.routes.get_mut(&ticket.job.tool.key).is_some_and(|route| route.hedging.spend())
        {
            ticket.trail.hedged = true;
            self.assign(place, key);
        }
    }
}
