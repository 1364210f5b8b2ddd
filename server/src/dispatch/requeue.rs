//! Looks again at queued calls when a worker joins, changes its tools or leaves.
//!
//! Placing a call looks at every worker of its tool. So only the calls that the change matters to
//! are placed anew, and the work does not grow with the workers times the queue.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tokio::time::Instant;

use super::state::{SessionKey, State};

impl State {
    /// The session `changed`, which may be gone, offers or did offer `tools`.
    pub fn requeue(&mut self, changed: SessionKey, tools: &FxHashSet<Arc<str>>, now: Instant) {
        let mut waiting: Vec<(u64, usize)> = Vec::new();
        for (_, queue) in self.queues.iter_mut().filter(|((tool, _), _)| tools.contains(tool)) {
            queue.passed.remove(&changed);
            waiting.extend(queue.waiting.iter().map(|(sequence, place)| (*sequence, *place)));
        }
        waiting.retain(|&(_, place)| self.must_place_anew(place, changed));
        waiting.sort_unstable();
        // Out of their queues first, so that each is looked at before a slot can be given to it.
        waiting.iter().for_each(|&(_, place)| self.dequeue(place));
        waiting.into_iter().for_each(|(_, place)| self.place(place, now));
    }

    fn must_place_anew(&mut self, place: usize, changed: SessionKey) -> bool {
        let ticket = &mut self.tickets[place];
        match ticket.witness {
            // It has no worker. The changed one alone could be a new chance, or its holder that left.
            None => match (
                ticket.lane.as_ref().and_then(|(_, holder)| holder.clone()),
                self.sessions.get(changed),
            ) {
                (Some(holder), session) => session.is_none_or(|it| it.worker.instance == holder),
                (None, session) => session.is_some_and(|it| it.understands(ticket)),
            },
            Some(witness) => witness == changed && !self.find_witness(place),
        }
    }

    /// False if no session could run the ticket, or if it waits for one worker process.
    fn find_witness(&mut self, place: usize) -> bool {
        let ticket = &mut self.tickets[place];
        let is_bound = ticket.job.tool.stateful || matches!(ticket.lane, Some((_, Some(_))));
        let route = self.routes.get(&ticket.job.tool.key).filter(|_| !is_bound);
        let keys = route.map_or(&[][..], |route| &route.sessions);
        // Tickets begin at different sessions, so that no one change matters to them all again.
        let (earlier, later) = keys.split_at(ticket.sequence as usize % keys.len().max(1));
        ticket.witness = later.iter().chain(earlier).copied().find(|&key| {
            let session = &self.sessions[key];
            !session.is_shunned_by(ticket) && session.can_run(ticket)
        });
        ticket.witness.is_some()
    }
}
