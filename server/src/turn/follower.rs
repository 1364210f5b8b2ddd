//! Decides how an attempt follows the log that another one writes, and when it takes over.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{Found, LogRequest};
use crate::model::{CallId, Claim, Ending};

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// How long an attempt that may not take over waits for another to, once the owner is gone.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Follower {
    /// An attempt owns its turn at most once, so two can never keep taking it from each other.
    may_take_over: bool,
    /// The claimed writes that have no result yet, each with its last claim if that can be recalled.
    pub open_claims: BTreeMap<CallId, Option<Claim>>,
    is_closed: bool,
    next_read: Option<Instant>,
    owner_gone_since: Option<Instant>,
}

pub enum Move {
    Ask(LogRequest),
    Wait,
    GiveUp,
}

impl Follower {
    pub fn new(may_take_over: bool) -> Self {
        let (open_claims, next_read, owner_gone_since) = Default::default();
        Self { may_take_over, open_claims, is_closed: false, next_read, owner_gone_since }
    }

    pub fn on_entry(&mut self, entry: &Found, now: Instant) -> Move {
        self.open_claims.extend(entry.claims.iter().cloned());
        self.close_claims(&entry.results);
        (self.is_closed, self.owner_gone_since) = (entry.closes, None);
        if entry.closes { self.on_end_of_log(now) } else { Move::Ask(LogRequest::Read) }
    }

    /// A wrong answer costs only certainty: a takeover is an append, which stops a living owner too.
    pub fn on_owner(&mut self, is_writing: bool, now: Instant) -> Move {
        if is_writing {
            self.owner_gone_since = None;
            return self.read_later(now);
        }
        self.on_end_of_log(now)
    }

    /// The log will say no more, but the ledger may know how its open claims ended.
    fn on_end_of_log(&mut self, now: Instant) -> Move {
        match self.open_claims.is_empty() {
            true => self.on_settlements(&[], now),
            false => Move::Ask(LogRequest::Settlements(self.open_claims.keys().copied().collect())),
        }
    }

    pub fn on_settlements(&mut self, settled: &[(CallId, Ending)], now: Instant) -> Move {
        self.close_claims(settled);
        if self.is_closed {
            Move::GiveUp
        } else if self.may_take_over {
            let recalled = |(call, claim): (&CallId, &Option<Claim>)| Some((*call, claim.clone()?));
            Move::Ask(LogRequest::TakeOver(self.open_claims.iter().filter_map(recalled).collect()))
        } else if now >= *self.owner_gone_since.get_or_insert(now) + PATIENCE {
            Move::GiveUp
        } else {
            self.read_later(now)
        }
    }

    fn close_claims(&mut self, results: &[(CallId, Ending)]) {
        results.iter().for_each(|(call, _)| drop(self.open_claims.remove(call)));
    }

    pub fn read_later(&mut self, now: Instant) -> Move {
        self.next_read = Some(now + POLL_INTERVAL);
        Move::Wait
    }

    pub fn on_tick(&mut self, now: Instant) -> Move {
        self.next_read.take_if(|at| *at <= now).map_or(Move::Wait, |_| Move::Ask(LogRequest::Read))
    }

    pub fn next_read(&self) -> Option<Instant> {
        self.next_read
    }
}
