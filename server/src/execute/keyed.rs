//! Makes a turn with an idempotency key run once, however often it is sent.
//!
//! In one process, the first request with a key leads and the others follow it. Across processes,
//! the leader follows the turn's log for as long as the replica that writes it is running the turn,
//! and then takes it over.

use std::{future::poll_fn, sync::Arc, task::Poll, time::Duration};

use bytes::Bytes;
use prost::Message;
use tokio::time::{Instant, timeout_at};
use toolfan_proto::Outcome;

use super::journal::{self, Journal};
use super::{Run, Signal};
use crate::record::{Address, Entry, FORMAT_VERSION, KeyHash, Record, RecordError};
use crate::refusal::Refusal;
use crate::reply::Ending;
use crate::service::TurnName;
use crate::turn::{Stop, wording};

/// How long a new turn waits for the record before it is refused.
const OPENING_WAIT: Duration = Duration::from_secs(5);

/// How long a turn without writes, which needs no record, waits to learn whether its key is taken.
const LOOKUP_WAIT: Duration = Duration::from_millis(250);

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// What a repeat follows.
pub enum Repeat {
    Leader,
    Log(Log),
}

pub struct Log {
    record: Arc<dyn Record>,
    next: Address,
    /// The replica of the runner that owns the turn. Empty without replicas.
    replica: String,
    claims: Vec<u32>,
}

impl Run {
    /// Decides whether the turn is new or a repeat.
    pub(super) async fn claim_key(&mut self) -> Result<(), Refusal> {
        if self.key.is_some() {
            let began = Instant::now();
            self.consult_record().await?;
            let wait = began.elapsed();
            let waiting = self.steps.iter_mut().filter(|step| step.ready.is_none());
            waiting.for_each(|step| step.key_wait = wait);
        }
        Ok(())
    }

    async fn consult_record(&mut self) -> Result<(), Refusal> {
        let (Some(key), Some(hasher)) = (self.key, &self.fingerprint) else { return Ok(()) };
        // A credential that allows other tools must not get this turn's results.
        let mut hasher = hasher.clone();
        let fingerprint = hasher
            .update(self.scope.tools_digest.as_bytes())
            .update(&(self.steps.len() as u64).to_le_bytes())
            .finalize();
        let namespace = self.scope.namespace.clone();
        let record = namespace.record().cloned();
        let record_id = record.as_ref().and_then(|record| record.id());
        if !self.options.record_id.is_empty()
            && record_id.is_some_and(|id| id != self.options.record_id)
        {
            return Err(Refusal::OtherRecord);
        }
        if let Some(leader) = namespace.running.lead(key, fingerprint, self.id, &self.inbox)? {
            (self.id, self.repeated, self.repeat) = (leader, true, Some(Box::new(Repeat::Leader)));
            return Ok(());
        }
        self.leading = true;

        // A write that is refused now counts too, since a repeat might find a worker that takes it.
        let writes = self.steps.iter().any(|step| {
            step.plan.write && !matches!(step.plan.fate, crate::turn::Fate::Ended { .. })
        });
        let at = Address { key, turn_id: self.id, index: 0 };
        let within = |wait| self.options.deadline.min(Instant::now() + wait);
        let (record, first) = match record {
            Some(record) if writes => {
                let (turn_id, fingerprint) =
                    (self.id.to_be_bytes().into(), fingerprint.as_bytes()[..16].into());
                let opening = Entry { turn_id, fingerprint, ..self.first_entry() };
                match timeout_at(
                    within(OPENING_WAIT),
                    record.append(at, opening.encode_to_vec().into(), false),
                )
                .await
                {
                    Ok(Ok(Some(first))) => (record, first),
                    Ok(Ok(None)) => {
                        self.journal = Some(Box::new(Journal::new(
                            record,
                            Address { index: 1, ..at },
                            opening.runner,
                        )));
                        return Ok(());
                    }
                    Ok(Err(RecordError::Full)) => return Err(Refusal::RecordFull),
                    Ok(Err(RecordError::Unreachable)) | Err(_) => {
                        return Err(Refusal::RecordUnreachable);
                    }
                }
            }
            None if writes => return Err(Refusal::RecordUnreachable),
            None => return Ok(()),
            Some(_) if self.options.key_is_new => return Ok(()),
            Some(record) => match timeout_at(within(LOOKUP_WAIT), record.read(at)).await {
                Ok(Ok(Some(first))) => (record, first),
                _ => return Ok(()),
            },
        };
        self.resume(key, fingerprint, record, first)
    }

    fn resume(
        &mut self,
        key: KeyHash,
        fingerprint: blake3::Hash,
        record: Arc<dyn Record>,
        first: Bytes,
    ) -> Result<(), Refusal> {
        let first = decode(first).ok_or(Refusal::RecordUnreachable)?;
        if first.fingerprint != fingerprint.as_bytes()[..16] {
            return Err(Refusal::KeyReused);
        }
        self.id =
            u128::from_be_bytes(first.turn_id.try_into().map_err(|_| Refusal::RecordUnreachable)?);
        if let Some(old) = self.registered_id {
            self.scope.namespace.running.rename(key, old, self.id);
        }
        let next = Address { key, turn_id: self.id, index: 1 };
        self.repeated = true;
        self.repeat = Some(Box::new(Repeat::Log(Log {
            record,
            next,
            replica: first.replica,
            claims: Vec::new(),
        })));
        Ok(())
    }

    fn first_entry(&self) -> Entry {
        let replica = self
            .scope
            .service
            .peers
            .get()
            .map(|peers| peers.replica().to_owned())
            .unwrap_or_default();
        Entry { version: FORMAT_VERSION, runner: rand::random(), replica, ..Entry::default() }
    }

    /// Takes results from the earlier attempt. True if some are left for this one to run.
    pub(super) async fn follow(&mut self) -> bool {
        while let Some(repeat) = self.repeat.take() {
            let orphaned = match *repeat {
                Repeat::Leader => {
                    self.wait_for_signals(self.options.deadline).await == Waited::LeaderLeft
                }
                Repeat::Log(log) => return self.watch_log(log, true).await,
            };
            if self.is_answered() {
                return false;
            }
            if !orphaned || self.claim_key().await.is_err() {
                self.give_up();
                return false;
            }
        }
        true
    }

    /// Another runner has taken over the log, and this turn now follows it.
    pub(super) async fn step_down(&mut self) {
        let Some(journal) = self.journal.take() else { return };
        self.withdraw_all();
        self.repeated = true;
        // What it has not seen recorded is no longer this runner's to say.
        self.steps.iter_mut().for_each(|step| (step.ended, step.work) = (false, None));
        let record = self.scope.namespace.record().cloned().expect("a journal has a record");
        let log = Log {
            record,
            next: Address { index: 1, ..journal.next },
            replica: String::new(),
            claims: Vec::new(),
        };
        self.watch_log(log, false).await;
    }

    async fn watch_log(&mut self, mut log: Log, may_take_over: bool) -> bool {
        let deadline = self.options.deadline;
        self.scope.namespace.running.set_following(log.next.key, true);
        loop {
            let entry = match timeout_at(deadline, self.next_entry(&log, may_take_over)).await {
                Ok(Next::Entry(entry)) => entry,
                Ok(Next::Ours(runner)) => {
                    self.scope.namespace.running.set_following(log.next.key, false);
                    self.journal = Some(Box::new(Journal::new(
                        log.record,
                        Address { index: log.next.index + 1, ..log.next },
                        runner,
                    )));
                    log.claims.into_iter().for_each(|claim| {
                        self.adopt_unreported(claim as usize, Outcome::WorkerLost)
                    });
                    return true;
                }
                Ok(Next::NotYet)
                    if self
                        .wait_for_signals(deadline.min(Instant::now() + POLL_INTERVAL))
                        .await
                        == Waited::LongEnough
                        && Instant::now() < deadline =>
                {
                    continue;
                }
                Ok(Next::NotYet | Next::Unreadable) | Err(_) => break,
            };
            log.next.index += 1;
            log.claims.extend(entry.claims);
            if !entry.replica.is_empty() {
                log.replica = entry.replica;
            }
            entry
                .results
                .into_iter()
                .map(journal::recall)
                .for_each(|(step, ending)| self.adopt(step, ending));
            if entry.closes {
                break;
            }
        }
        self.give_up();
        false
    }

    async fn next_entry(&mut self, log: &Log, may_take_over: bool) -> Next {
        let read = |entry| decode(entry).map_or(Next::Unreadable, Next::Entry);
        match log.record.read(log.next).await {
            Ok(Some(entry)) => return read(entry),
            Ok(None) if may_take_over => {}
            _ => return Next::NotYet,
        }
        let scope = self.scope.clone();
        if let Some(peers) =
            scope.service.peers.get().filter(|peers| peers.replica() != log.replica)
            && peers.is_running(&log.replica, &scope.namespace.name, log.next.key).await
        {
            return Next::NotYet;
        }
        let takeover = self.first_entry();
        match log.record.append(log.next, takeover.encode_to_vec().into(), false).await {
            Ok(None) => Next::Ours(takeover.runner),
            Ok(Some(entry)) => read(entry),
            Err(_) => Next::NotYet,
        }
    }

    /// Handles signals until there is a reason to stop waiting.
    async fn wait_for_signals(&mut self, until: Instant) -> Waited {
        poll_fn(|context| {
            let mut has_left = false;
            for signal in self.inbox.take(context.waker()) {
                if matches!(signal, Signal::Stop(Stop::Cancelled))
                    && self.machine.stopped().is_none()
                {
                    self.pass_cancel_on();
                }
                match self.receive(signal, Instant::now()) {
                    Some(Signal::Ended(step, ending)) => self.adopt(step, ending),
                    Some(Signal::Left) => has_left = true,
                    _ => {}
                }
            }
            if has_left {
                return Poll::Ready(Waited::LeaderLeft);
            }
            if self.machine.stopped() == Some(Stop::Shutdown) {
                return Poll::Ready(Waited::ShuttingDown);
            }
            self.poll_timer(until, context).map(|()| Waited::LongEnough)
        })
        .await
    }

    /// Cancelling a repeat cancels the turn, wherever it runs.
    fn pass_cancel_on(&self) {
        let (scope, Some(key)) = (self.scope.clone(), self.key) else { return };
        tokio::spawn(async move { scope.cancel(TurnName::Key(key)).await });
    }

    fn is_answered(&self) -> bool {
        self.steps.iter().all(|step| step.ended)
    }

    /// Answers what the other attempt has not, which may yet run any of its writes.
    fn give_up(&mut self) {
        let outcome = if self.machine.stopped() == Some(Stop::Shutdown) {
            Outcome::Cancelled
        } else {
            Outcome::WorkerLost
        };
        (0..self.steps.len()).for_each(|step| self.adopt_unreported(step, outcome));
    }

    pub(super) fn adopt_unreported(&mut self, step: usize, outcome: Outcome) {
        if let Some(write) = self.steps.get(step).map(|step| step.plan.write) {
            let ending = Ending::refused(outcome, wording::unreported(write));
            self.adopt(
                step,
                Ending { may_have_taken_effect: write, attempts: u32::from(write), ..ending },
            );
        }
    }
}

#[derive(PartialEq)]
enum Waited {
    LeaderLeft,
    ShuttingDown,
    LongEnough,
}

enum Next {
    Entry(Entry),
    /// This runner has taken the turn over.
    Ours(u64),
    NotYet,
    Unreadable,
}

/// None for an entry of a later format, on which this server must not act.
fn decode(entry: Bytes) -> Option<Entry> {
    Entry::decode(entry).ok().filter(|entry| entry.version == FORMAT_VERSION)
}
