//! Lets several replicas use one worker's slots.
//!
//! The replica that holds the worker's stream, its host, alone counts them. Another replica sends
//! calls as if the worker were its own until one is turned away. It then says that it wants slots,
//! and is granted them in turn with the host's own queue until it releases one unused.

use std::{collections::VecDeque, sync::Arc};

use tokio::time::Instant;

use super::{Connection, Dispatcher, EncodedCall, Job, Notice, Submitter, TicketId};
use crate::model::{Ending, Reach, Stop};

/// Ends another replica's call that never reached the worker, which that replica then places anew.
pub(super) const TURNED_AWAY: Ending = Ending::Stopped(Stop::Cancelled, Reach::NoSlot);

#[derive(Default)]
pub(super) struct Sharing {
    /// At the host: the replicas that want slots, next in line first, and how many are kept for each.
    wanting: VecDeque<(Arc<Submitter>, usize)>,
    /// At the host: grants since its own queue last had a slot.
    granted_in_a_row: usize,
    /// At another replica: the grants in hand, while it must have one to send a call.
    grants: Option<usize>,
}

impl Sharing {
    pub fn has_room(&self, untaken: usize, unsent: usize) -> bool {
        match self.grants {
            Some(grants) => grants > unsent,
            None => untaken > self.wanting.iter().map(|(_, kept)| kept).sum(),
        }
    }

    pub fn use_grant(&mut self) {
        self.grants = self.grants.map(|grants| grants.saturating_sub(1));
    }

    /// Gives up grants that no call needs. True if there were any.
    pub fn release(&mut self) -> bool {
        self.grants.take_if(|grants| *grants > 0).is_some()
    }

    /// Keeps a free slot for the next replica in line, unless it is the host's turn.
    pub fn grant(&mut self, session: u64, host_waits: bool) -> bool {
        if host_waits && self.granted_in_a_row >= self.wanting.len() {
            self.granted_in_a_row = 0;
            return false;
        }
        let Some((replica, kept)) = self.wanting.pop_front() else { return false };
        replica.notices.post(Notice::Granted { session });
        self.wanting.push_back((replica, kept + 1));
        self.granted_in_a_row += 1;
        true
    }

    fn forget(&mut self, replica: &Arc<Submitter>) {
        self.wanting.retain(|(known, _)| !Arc::ptr_eq(known, replica));
    }
}

/// Another replica's call to one of this replica's workers.
pub struct Guest {
    /// These two are from [`Dispatcher::workers`].
    pub session: u64,
    pub revision: u64,
    pub tag: u64,
    pub call: toolfan_proto::Call,
}

/// The host's side.
impl Dispatcher {
    /// Gives another replica's call a slot now, or not at all.
    pub fn host(&self, replica: &Arc<Submitter>, guest: Guest) -> Option<TicketId> {
        let Guest { session, revision, tag, call } = guest;
        let deadline = Instant::now().checked_add(call.timeout?.try_into().ok()?)?;
        let tool = self.catalog().find(&call.toolset, &call.tool).cloned();
        let call = EncodedCall::new(call);
        self.update(|state| {
            let (key, session) =
                state.sessions.iter_mut().find(|(_, known)| known.id == session)?;
            let mut wanting = session.sharing.wanting.iter_mut();
            if let Some((_, kept)) = wanting.find(|(known, _)| Arc::ptr_eq(known, replica)) {
                *kept = kept.saturating_sub(1);
            }
            // The sender has checked the call against this revision of the worker's tools.
            let is_welcome = match call.is_recall() {
                true => session.worker.stream_number > 0,
                false => session.revision == revision && session.has_room(),
            };
            let Some(tool) = tool.filter(|_| is_welcome) else {
                state.refill(key);
                return None;
            };
            let job =
                Job { submitter: replica.clone(), tag, tool, call, verdicts: Default::default() };
            let id = state.issue(job, deadline, true);
            state.assign(id.place, key);
            Some(id)
        })
    }

    /// The replica whose call this is has gone. A write that has reached the worker goes on until its
    /// deadline: half a write is worse than a late one, and that replica may yet recall it.
    pub fn abandon(&self, id: TicketId, now: Instant) {
        let goes_on = self.update(|state| {
            let ticket = state.ticket(id)?;
            let deadline = ticket.deadline;
            (ticket.job.tool.write && ticket.trail.attempts > 0)
                .then(|| state.set_alarm(id.place, Some(deadline)))
        });
        if goes_on.is_none() {
            self.withdraw(id, Stop::Cancelled, now);
        }
    }

    /// Passes another replica's confirms on to the worker.
    pub fn pass_confirms(&self, session: u64, write_ids: Vec<u64>) {
        self.update(|state| {
            if let Some(key) = state.key_of(session) {
                state.sessions[key].confirms.extend(write_ids);
            }
        });
    }

    /// Notes whether a replica wants slots of one session, or of each.
    pub fn set_wanting(&self, replica: &Arc<Submitter>, session: Option<u64>, wants: bool) {
        self.update(|state| {
            let sessions =
                state.sessions.iter().filter(|(_, known)| session.is_none_or(|id| id == known.id));
            for key in sessions.map(|(key, _)| key).collect::<Vec<_>>() {
                let sharing = &mut state.sessions[key].sharing;
                sharing.forget(replica);
                if wants {
                    sharing.wanting.push_back((replica.clone(), 0));
                }
                state.refill(key);
            }
        });
    }
}

/// The side of a replica to which the worker is remote.
impl Connection {
    pub fn started(&self, id: u64) {
        self.dispatcher.update(|state| state.announce_start(self.key, id));
    }

    /// The host did not give the call to the worker. True if slots must now be asked for.
    pub fn turned_away(&self, id: u64) -> bool {
        self.dispatcher.update(|state| {
            let session = &mut state.sessions[self.key];
            let must_ask = session.sharing.grants.is_none();
            session.sharing.grants.get_or_insert(0);
            if let Some(place) = session.attempts.remove(&id).and_then(|attempt| attempt.ticket) {
                let ticket = &mut state.tickets[place];
                match ticket.recall {
                    Some(_) => ticket.failed_on.push(session.id),
                    None => ticket.forget_delivery(),
                }
                state.recover(place, id, None, Vec::new(), Instant::now());
            }
            must_ask
        })
    }

    /// The host keeps a slot for this replica.
    pub fn granted(&self) {
        self.dispatcher.update(|state| {
            let session = &mut state.sessions[self.key];
            // None if the grant crossed its release.
            session.sharing.grants = session.sharing.grants.map(|grants| grants + 1);
            session.wake();
            state.refill(self.key);
        });
    }
}
