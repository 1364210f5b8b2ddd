//! Reads and stores what the machine asks for: the entries of one turn's log, and its rows in the ledger.

mod drafting;
mod mending;
mod reading;

use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures_util::{FutureExt, future::BoxFuture};

pub use self::drafting::Drafting;
use self::mending::Ends;
use self::reading::{Loaded, Reading, Settled};
use super::{Engine, calls::Calls, context::Context, registry::Writing};
use crate::admission::Permit;
use crate::model::{Key, RecordFault, TurnId};
use crate::store::{Address, Change, Record};
use crate::turn::{LogAnswer, LogRequest};

/// How long a turn that has been answered keeps trying to store its end.
const CLOSING_EFFORT: Duration = Duration::from_secs(120);

pub struct Journal {
    engine: Arc<Engine>,
    reading: Reading,
    /// None for a turn that has only rows in the ledger.
    key: Option<Key>,
    /// The index of the entry after the last known one.
    next: u32,
    /// Tells this attempt's entries from any other's.
    runner: u64,
    /// The server process of the attempt that owns the turn.
    owner: String,
    writing: Option<Writing>,
    under_way: Option<BoxFuture<'static, Heard>>,
    /// What follows the append under way.
    queued: Option<Unstored>,
    is_closing: bool,
    /// Of the last entry that another attempt wrote.
    last_ends: Ends,
}

struct Unstored {
    change: Change,
    /// Counts it as held bytes until it is stored, even after the turn has been answered.
    _held: Permit,
}

enum Heard {
    Entry(Box<Loaded>),
    Settled(Vec<Settled>),
    Other(LogAnswer),
}

impl Journal {
    pub fn new(context: &Context, record: Arc<dyn Record>) -> Self {
        Self {
            engine: context.engine.clone(),
            reading: Reading { record, turn_id: context.own_id, withholds: false },
            key: context.key,
            next: 1,
            runner: rand::random(),
            owner: String::new(),
            writing: None,
            under_way: None,
            queued: None,
            is_closing: false,
            last_ends: Ends::default(),
        }
    }

    pub fn turn_id(&self) -> TurnId {
        self.reading.turn_id
    }

    /// For an entry that names this attempt as the turn's owner.
    pub fn begin_writing<'a>(&mut self, context: &'a Context) -> Drafting<'a> {
        self.writing = self.key.map(|key| self.engine.running.begin_writing(key));
        self.drafting(context)
    }

    /// The log turns out to be that of an earlier attempt, on the replica `owner`.
    pub fn follow(&mut self, turn_id: TurnId, owner: String, withholds: bool) {
        (self.owner, self.writing) = (owner, None);
        (self.reading.turn_id, self.reading.withholds) = (turn_id, withholds);
    }

    pub fn ask(&mut self, request: LogRequest, calls: &mut Calls, context: &Context) {
        let change = match request {
            LogRequest::Read => return self.under_way = self.address().map(|at| self.read(at)),
            LogRequest::AskOwner => {
                return self.under_way = self.key.map(|key| self.ask_owner(key));
            }
            LogRequest::Settlements(writes) => {
                let reading = self.reading.clone();
                let settled = async move { insist(|| reading.settlements(&writes)).await };
                return self.under_way = Some(settled.map(Heard::Settled).boxed());
            }
            LogRequest::TakeOver(recalled) => {
                self.mend_ledger();
                self.begin_writing(context).takeover(recalled, calls)
            }
            LogRequest::Append(draft) => {
                self.is_closing = draft.closes;
                self.drafting(context).append(draft, calls)
            }
        };
        self.queued = Some(Unstored { _held: context.permit.hold_apart(change.size()), change });
        self.store_queued();
    }

    /// Ready with the answer to the last request. The replies that it holds are offered to their calls.
    pub fn poll(&mut self, task: &mut task::Context, calls: &mut Calls) -> Poll<LogAnswer> {
        Poll::Ready(match ready!(self.poll_heard(task)) {
            Heard::Entry(loaded) => {
                if !loaded.entry.replica.is_empty() {
                    self.owner.clone_from(&loaded.entry.replica);
                }
                self.last_ends = Ends::of(&loaded.entry);
                if loaded.entry.closes {
                    self.mend_ledger();
                }
                LogAnswer::Found(self.reading.offer_entry(*loaded, calls))
            }
            Heard::Settled(settled) => {
                let offer = |settled| self.reading.offer_settled(settled, calls);
                LogAnswer::Settled(settled.into_iter().map(offer).collect())
            }
            Heard::Other(answer) => answer,
        })
    }

    /// Goes on storing the turn's end after the turn has been answered, if that is left to do.
    pub fn close_in_background(mut self: Box<Self>) {
        if self.is_closing && self.under_way.is_some() {
            let engine = self.engine.clone();
            let closing = async move {
                while self.under_way.is_some() {
                    std::future::poll_fn(|task| self.poll_heard(task)).await;
                }
            };
            engine.spawn(tokio::time::timeout(CLOSING_EFFORT, closing).map(drop));
        }
    }

    fn poll_heard(&mut self, task: &mut task::Context) -> Poll<Heard> {
        let Some(under_way) = &mut self.under_way else { return Poll::Pending };
        let heard = ready!(under_way.poll_unpin(task));
        self.under_way = None;
        match heard {
            Heard::Entry(_) | Heard::Other(LogAnswer::Unreadable) => {
                (self.writing, self.queued) = (None, None);
                self.next += 1;
            }
            Heard::Other(LogAnswer::Stored) => {
                self.next += 1;
                self.store_queued();
            }
            Heard::Settled(_) | Heard::Other(_) => {}
        }
        Poll::Ready(heard)
    }

    fn mend_ledger(&mut self) {
        let (ends, record) = (std::mem::take(&mut self.last_ends), self.reading.record.clone());
        self.engine.spawn(ends.add_where_missing(record, self.turn_id()).map(drop));
    }

    fn address(&self) -> Option<Address> {
        Some(Address { key: self.key?, turn_id: self.turn_id(), index: self.next })
    }

    /// For the entry that follows the append under way, if there is one.
    fn drafting<'a>(&self, context: &'a Context) -> Drafting<'a> {
        let index = self.next + u32::from(self.under_way.is_some());
        Drafting { context, turn_id: self.turn_id(), index, runner: self.runner }
    }

    /// Tries until the entry, or another in its place, is known to be stored.
    fn store_queued(&mut self) {
        let Some(Unstored { change, _held }) = self.queued.take_if(|_| self.under_way.is_none())
        else {
            return;
        };
        let (reading, change) = (self.reading.clone(), Arc::new(change));
        self.under_way = Some(Box::pin(async move {
            let _held = _held;
            if change.append.is_none() && change.rows.is_empty() {
                return Heard::Other(LogAnswer::Stored);
            }
            match insist(|| reading.record.store(change.clone())).await {
                Some(entry) => insist(|| reading.load(entry.clone())).await.into(),
                None => Heard::Other(LogAnswer::Stored),
            }
        }));
    }

    fn read(&self, at: Address) -> BoxFuture<'static, Heard> {
        let reading = self.reading.clone();
        Box::pin(async move {
            match reading.record.entry(at).await {
                Ok(Some(entry)) => insist(|| reading.load(entry.clone())).await.into(),
                Ok(None) => Heard::Other(LogAnswer::Absent),
                Err(_) => Heard::Other(LogAnswer::Unreachable),
            }
        })
    }

    fn ask_owner(&self, key: Key) -> BoxFuture<'static, Heard> {
        let (engine, owner, reading) =
            (self.engine.clone(), self.owner.clone(), self.reading.clone());
        Box::pin(async move {
            let is_writing = match engine.peers().filter(|_| *engine.process.replica != owner) {
                Some(peers) => peers.is_writing(&owner, &engine.namespace, key).await,
                None => engine.running.is_writing(key),
            };
            // A log that is expiring looks like one whose owner died before it claimed anything.
            if !is_writing && !insist(|| reading.has_first_entry(key)).await {
                return Heard::Other(LogAnswer::Unreadable);
            }
            Heard::Other(LogAnswer::OwnerIsWriting(is_writing))
        })
    }
}

impl From<Option<Loaded>> for Heard {
    fn from(loaded: Option<Loaded>) -> Self {
        loaded.map_or(Self::Other(LogAnswer::Unreadable), |loaded| Self::Entry(Box::new(loaded)))
    }
}

/// Asks the record until it answers.
pub async fn insist<T, Asking>(ask: impl FnMut() -> Asking) -> T
where
    Asking: Future<Output = Result<T, RecordFault>>,
{
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(20))
        .with_max_delay(Duration::from_millis(500));
    let answer = ask.retry(backoff.with_jitter().without_max_times()).sleep(tokio::time::sleep);
    answer.await.expect("the tries have no end")
}
