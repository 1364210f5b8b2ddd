//! Looks an attempt's key up, first in this process and then in the record. What follows from the
//! answer is for [`KeyUse`] to say.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::audience::News;
use super::context::Context;
use super::fingerprint::Fingerprint;
use super::journal::Journal;
use super::registry::{Inbox, Meeting};
use super::watch::update_queue;
use crate::model::{Key, RecordFault, TurnId};
use crate::refusal::Refusal;
use crate::store::{Address, Entry};
use crate::turn::{KeyUse, Lookup, Start, StartRefusal};

/// How long a turn that must know whether its key is taken waits for the record.
const OPENING_WAIT: Duration = Duration::from_secs(5);

/// A turn with no time left still gets this long, so that it is answered rather than refused.
const SHORTEST_WAIT: Duration = Duration::from_millis(20);

/// How long a turn without writes, which needs no record, waits.
const GLANCE_WAIT: Duration = Duration::from_millis(250);

/// So much of a fingerprint is stored.
const STORED_FINGERPRINT: usize = 16;

/// What ties an attempt to the others with its key.
#[derive(Default)]
pub enum Tie {
    #[default]
    None,
    Log(Box<Journal>),
    Leader(TurnId, mpsc::Receiver<News>),
}

pub struct Opening<'a> {
    pub context: &'a Context,
    pub inbox: Inbox,
    pub key: Key,
    pub key_use: KeyUse,
    pub fingerprint: Fingerprint,
}

type Found = (Lookup, Tie);

/// Begins a turn that has writes and no key.
pub async fn open_unkeyed(context: &Context) -> Result<(Start, Tie), Refusal> {
    let admitted = async {
        let record = context.engine.record.get().ok_or(RecordFault::Unreachable)?;
        record.admit().await.map(|()| record.clone())
    };
    let now = Instant::now();
    let until = context.options.deadline.calls.clamp(now + SHORTEST_WAIT, now + OPENING_WAIT);
    let record = timeout_at(until, admitted).await.unwrap_or(Err(RecordFault::Unreachable));
    let record = record.map_err(StartRefusal::Record)?;
    Ok((Start::Unkeyed, Tie::Log(Box::new(Journal::new(context, record)))))
}

impl Opening<'_> {
    /// True for most turns of reads from an SDK: nothing can have used the key, so there is nothing to
    /// wait for. The attempt leads from here on, so that a repeat can join it.
    pub fn leads_at_once(&self) -> bool {
        let Context { engine, options, own_id, .. } = self.context;
        options.key_is_new
            && self.key_use == KeyUse::Glance
            && self.check_record().is_ok()
            && engine.running.try_lead(
                (self.key, options.viewer),
                &self.fingerprint,
                (*own_id, &self.inbox),
            )
    }

    fn check_record(&self) -> Result<(), Refusal> {
        let wanted = &self.context.options.record_id;
        match self.context.engine.record.get().and_then(|record| record.id()) {
            Some(id) if !wanted.is_empty() && *id != *wanted => Err(Refusal::OtherRecord),
            _ => Ok(()),
        }
    }

    pub async fn open(self) -> Result<(Start, Tie), Refusal> {
        self.check_record()?;
        let (now, deadline) = (Instant::now(), self.context.options.deadline);
        let until = match self.key_use {
            KeyUse::Take => deadline.calls.clamp(now + SHORTEST_WAIT, now + OPENING_WAIT),
            KeyUse::Glance => deadline.calls.min(now + GLANCE_WAIT),
            // It may be a feed that its deadline has ended, and it has no log to close afterwards.
            KeyUse::Consult(_) => deadline.answer.min(now + OPENING_WAIT),
        };
        let found =
            timeout_at(until, self.look_up()).await.unwrap_or(Err(RecordFault::Unreachable));
        let (lookup, tie) = found.unwrap_or_else(|fault| (Lookup::Failed(fault), Tie::None));
        Ok((self.key_use.start(lookup)?, tie))
    }

    async fn look_up(&self) -> Result<Found, RecordFault> {
        let candidate = self.key_use.may_run().then_some((self.context.own_id, &self.inbox));
        loop {
            let mut queue = None;
            let joiner = || {
                let (joiner, news) = update_queue();
                queue = Some(news);
                joiner
            };
            let key = (self.key, self.context.options.viewer);
            match self.context.engine.running.meet(key, &self.fingerprint, joiner, candidate) {
                Meeting::NoLeader if self.is_first_and_harmless() => {
                    return Ok((Lookup::Free, Tie::None));
                }
                Meeting::NoLeader => return self.ask_record().await,
                Meeting::OtherCalls => return Ok((Lookup::OtherCalls, Tie::None)),
                Meeting::Joined => {}
            }
            // Without this word the leader was refused, and the key has no leader any more.
            if let Some(mut news) = queue
                && let Some(News::Accepted(turn_id)) = news.recv().await
            {
                return Ok((Lookup::Leader, Tie::Leader(turn_id, news)));
            }
        }
    }

    fn is_first_and_harmless(&self) -> bool {
        self.context.options.key_is_new && self.key_use != KeyUse::Take
    }

    async fn ask_record(&self) -> Result<Found, RecordFault> {
        let Context { engine, options, own_id, .. } = self.context;
        let record = engine.record.get().ok_or(RecordFault::Unreachable)?;
        let mut journal = Box::new(Journal::new(self.context, record.clone()));
        if self.key_use != KeyUse::Take {
            return match record.entry(Address::first(self.key, *own_id)).await? {
                Some(first) => self.follow(journal, first),
                None if engine.running.count_with(self.key) > 1 => {
                    Ok((Lookup::Contested, Tie::None))
                }
                None => Ok((Lookup::Free, Tie::None)),
            };
        }
        let opening =
            journal.begin_writing(self.context).opening(self.stored_fingerprint(), options.viewer);
        match record.store(Arc::new(opening)).await? {
            Some(first) => self.follow(journal, first),
            None => Ok((Lookup::Free, Tie::Log(journal))),
        }
    }

    fn follow(&self, mut journal: Box<Journal>, first: Bytes) -> Result<Found, RecordFault> {
        let first = Entry::read(first).ok_or(RecordFault::LaterFormat)?;
        if first.fingerprint != self.stored_fingerprint() {
            return Ok((Lookup::OtherCalls, Tie::None));
        }
        let turn_id = TurnId::from_bytes(&first.turn_id).ok_or(RecordFault::LaterFormat)?;
        let viewer = self.context.options.viewer;
        let withholds = !first.viewer.is_empty() && first.viewer != viewer;
        if self.key_use.may_run() && !withholds {
            self.context.engine.running.rename_leader((self.key, viewer), turn_id);
        }
        journal.follow(turn_id, first.replica, withholds);
        Ok((if withholds { Lookup::AnotherViewersLog } else { Lookup::Log }, Tie::Log(journal)))
    }

    fn stored_fingerprint(&self) -> &[u8] {
        &self.fingerprint.as_bytes()[..STORED_FINGERPRINT]
    }
}
