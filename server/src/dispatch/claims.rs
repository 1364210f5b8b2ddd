//! Holds a write back until the record says which worker it goes to.
//!
//! A write that gets a slot is not sent. Its submitter is told of a [`Claim`], stores that, and then
//! releases the write. So whoever takes the turn over knows whom to ask what became of it.

use std::time::Duration;

use tokio::time::Instant;

use super::state::{Attempt, SessionKey, State, Ticket};
use super::{Dispatcher, Notice, TicketId};
use crate::model::Claim;

/// How long a slot is kept for a write whose claim is being stored. Without a limit, a record that is
/// out of reach would soon leave no slot for reads.
const SLOT_KEPT: Duration = Duration::from_millis(250);

pub(super) struct Claimed {
    write_id: u64,
    /// The id of the session that the claim names.
    session: u64,
    pub is_stored: bool,
    pub since: Instant,
}

/// Says which stream is to hear that a write's result has been stored.
#[derive(Debug, Clone, Copy)]
pub struct Receipt {
    pub(super) key: SessionKey,
    pub(super) session: u64,
    pub write_id: u64,
}

impl Dispatcher {
    /// The claim with this `write_id` is stored. If the write has a later one by now, it waits for that.
    pub fn release(&self, id: TicketId, write_id: u64, now: Instant) {
        self.update(|state| {
            if let Some(Ticket { claimed: Some(claimed), trail, .. }) = state.ticket(id)
                && claimed.write_id == write_id
                && !std::mem::replace(&mut claimed.is_stored, true)
            {
                trail.unclaimed += now - claimed.since;
                let session = claimed.session;
                let kept = state.free_kept_slot(id.place);
                let key = kept.or_else(|| state.key_of(session));
                let instance = key.map(|key| state.sessions[key].worker.instance.clone());
                state.place_on(id.place, instance, now);
                kept.into_iter().for_each(|key| state.refill(key));
            }
        });
    }

    /// The write will never be recalled, so its worker may forget it.
    pub fn confirm(&self, Receipt { key, session, write_id }: Receipt) {
        self.update(|state| {
            if let Some(known) = state.sessions.get_mut(key).filter(|known| known.id == session) {
                known.confirms.push(write_id);
            }
        });
    }
}

impl State {
    /// The `write_id` of the ticket's claim, if that is stored and names this session.
    pub fn stored_claim(&self, place: usize, key: SessionKey) -> Option<u64> {
        let claimed = self.tickets[place].claimed.as_ref()?;
        (claimed.is_stored && claimed.session == self.sessions[key].id).then_some(claimed.write_id)
    }

    /// Keeps a slot of the session for the write, and asks for a claim.
    pub fn claim(&mut self, place: usize, key: SessionKey) {
        let (id, write_id) = (self.next_number(), rand::random_range(1..=u64::MAX));
        let (ticket, session) = (&mut self.tickets[place], &mut self.sessions[key]);
        ticket.placements.push((key, id));
        let since = Instant::now();
        ticket.claimed =
            Some(Box::new(Claimed { write_id, session: session.id, is_stored: false, since }));
        session.attempts.insert(id, Attempt::new(place, 0));
        session.kept_slots += 1;
        let worker = &session.worker;
        let claim = Claim {
            write_id,
            instance: worker.instance.clone(),
            stream_number: worker.stream_number,
            worker: worker.name.clone(),
        };
        ticket.job.submitter.notices.post(Notice::Placed { tag: ticket.job.tag, claim });
        self.set_alarm(place, Some(since + SLOT_KEPT));
    }

    /// Returns the session that kept a slot for the ticket, if one did. The slot is not refilled yet.
    pub fn free_kept_slot(&mut self, place: usize) -> Option<SessionKey> {
        let (key, id) = self.tickets[place].placements.pop()?;
        let session = &mut self.sessions[key];
        session.attempts.remove(&id);
        session.kept_slots -= 1;
        session.wake();
        Some(key)
    }

    pub fn key_of(&self, session: u64) -> Option<SessionKey> {
        self.sessions.iter().find(|(_, known)| known.id == session).map(|(key, _)| key)
    }
}
