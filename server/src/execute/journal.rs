//! Writes a keyed turn's log, and holds calls back until what they depend on is stored.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use prost::Message;
use tokio::time::Instant;
use toolfan_proto::{Position, ToolResult, time};

use crate::record::{Address, Entry, FORMAT_VERSION, Record};
use crate::reply::{Ending, Output, Part};

/// How long a turn that has been answered keeps trying to close its log.
const CLOSING_EFFORT: Duration = Duration::from_secs(120);

/// A step that may be dispatched, with its deadline.
pub type Held = (usize, Instant);

/// Another runner has taken the turn over.
pub struct Fenced;

pub struct Journal {
    record: Arc<dyn Record>,
    pub next: Address,
    runner: u64,
    unsent: Entry,
    /// Steps whose results belong in the unsent entry.
    ended: Vec<usize>,
    /// The unsent entry has a write's result.
    urgent: bool,
    waiting: Vec<Held>,
    /// One append at a time, with the steps that wait for it. True if the entry is ours.
    appending: Option<(BoxFuture<'static, bool>, Vec<Held>)>,
    closed: bool,
}

impl Journal {
    pub fn new(record: Arc<dyn Record>, next: Address, runner: u64) -> Self {
        let (unsent, waiting) = (Entry::default(), Vec::new());
        Self {
            record,
            next,
            runner,
            unsent,
            ended: Vec::new(),
            urgent: false,
            waiting,
            appending: None,
            closed: false,
        }
    }

    /// True if the step must wait: for its own claim, or for the result of a write before it.
    pub fn hold(&mut self, held: Held, write: bool, waited: bool) -> bool {
        if write {
            self.unsent.claims.push(held.0 as u32);
        }
        let must_wait = write || (waited && (self.urgent || self.appending.is_some()));
        if must_wait {
            self.waiting.push(held);
        }
        must_wait
    }

    /// The step's ending is copied only when an entry is written, by when it may have been cut.
    pub fn note(&mut self, step: usize, write: bool) {
        self.ended.push(step);
        self.urgent |= write;
    }

    /// A write has ended whose result is not ready to be noted yet.
    pub fn expect_write(&mut self) {
        self.urgent = true;
    }

    fn copy_results(&mut self, parts: &[Part]) {
        self.unsent.results.extend(self.ended.drain(..).map(|step| {
            let ending = &parts[step].ending;
            let summary = ending.summary("", "", Position { call: step as u32, invocation: None });
            ToolResult { content: ending.output.content.clone(), ..summary }
        }));
    }

    pub fn close(&mut self) {
        self.unsent.closes = !self.closed;
    }

    pub fn is_closed(&self) -> bool {
        self.closed && self.appending.is_none()
    }

    /// Ready with the steps that an append has set free.
    pub fn poll(
        &mut self,
        context: &mut Context,
        parts: &[Part],
    ) -> Poll<Result<Vec<Held>, Fenced>> {
        if self.appending.is_none()
            && (self.urgent || self.unsent.closes || !self.waiting.is_empty())
        {
            self.copy_results(parts);
            let entry = Entry {
                version: FORMAT_VERSION,
                runner: self.runner,
                ..std::mem::take(&mut self.unsent)
            };
            (self.urgent, self.closed) = (false, entry.closes);
            let append =
                persist(self.record.clone(), self.next, entry.encode_to_vec().into(), entry.closes);
            self.appending = Some((append.boxed(), std::mem::take(&mut self.waiting)));
        }
        let Some((append, freed)) = &mut self.appending else { return Poll::Pending };
        let ours = ready!(append.poll_unpin(context));
        let freed = std::mem::take(freed);
        self.appending = None;
        self.next.index += u32::from(ours);
        Poll::Ready(if ours { Ok(freed) } else { Err(Fenced) })
    }

    /// Goes on closing the log after the turn has been answered.
    pub fn close_later(mut self, parts: &[Part]) {
        self.copy_results(parts);
        self.close();
        tokio::spawn(tokio::time::timeout(CLOSING_EFFORT, async move {
            while !self.is_closed()
                && std::future::poll_fn(|context| self.poll(context, &[])).await.is_ok()
            {
            }
        }));
    }
}

/// Tries until the entry, or another in its place, is known to be stored.
async fn persist(record: Arc<dyn Record>, at: Address, entry: Bytes, closes: bool) -> bool {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(20))
        .with_max_delay(Duration::from_millis(500));
    let mut delays = backoff.with_jitter().without_max_times().build();
    loop {
        match record.append(at, entry.clone(), closes).await {
            Ok(earlier) => return earlier.is_none_or(|earlier| earlier == entry),
            Err(_) => tokio::time::sleep(delays.next().unwrap_or_default()).await,
        }
    }
}

/// The step and the ending that [`Journal::note`] stored.
pub fn recall(result: ToolResult) -> (usize, Ending) {
    let ending = Ending {
        outcome: result.outcome(),
        may_have_taken_effect: result.may_have_taken_effect,
        attempts: result.attempts,
        waited: time(result.waited),
        ran: time(result.ran),
        output: Output::recorded(result.content, result.truncated),
    };
    (result.position.unwrap_or_default().call as usize, ending)
}
