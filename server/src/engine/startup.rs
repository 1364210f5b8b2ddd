//! The first seconds of a server, while the workers of an earlier process may be coming back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{calls::Unplanned, context::Context, planner::Planner};
use crate::store::{Address, Entry};
use crate::{dispatch::Dispatcher, model::TurnId};

pub struct Startup {
    pub(super) end: Instant,
    dispatcher: Arc<Dispatcher>,
    any_worker: AtomicBool,
    returning_worker: AtomicBool,
}

impl Startup {
    pub(super) fn new(end: Instant, dispatcher: Arc<Dispatcher>) -> Self {
        Self { end, dispatcher, any_worker: false.into(), returning_worker: false.into() }
    }

    pub fn lasts_at(&self, now: Instant) -> bool {
        now < self.end
    }

    pub fn note_returning(&self, returning: bool) {
        self.returning_worker.fetch_or(returning, Relaxed);
    }

    pub fn has_returning_workers(&self) -> bool {
        self.returning_worker.load(Relaxed)
    }

    /// To be called once the worker's tools are listed, since it may end the wait for them.
    pub fn note_worker(&self) {
        if !self.any_worker.swap(true, SeqCst) {
            self.dispatcher.signal_change();
        }
    }

    /// Whether more workers are likely on their way. Only fresh ones mean a first start.
    pub(super) fn expects_workers(&self) -> bool {
        !self.any_worker.load(SeqCst) || self.has_returning_workers()
    }

    pub(super) fn awaits_workers(&self, now: Instant) -> bool {
        self.lasts_at(now) && self.expects_workers()
    }
}

/// Holds a turn back while tools that it calls may be reconnecting. Their effects decide its order,
/// so no call can start without them. The repeat of a turn that has ended needs none.
pub async fn wait_for_tools(context: &Context, calls: &Unplanned) {
    tokio::select! {
        biased;
        () = tools_arrive(context, calls) => {}
        Some(()) = closed_log(context) => {}
    }
}

/// Some if the turn's key has a log, and that is closed.
async fn closed_log(context: &Context) -> Option<()> {
    let key = context.key.filter(|_| !context.options.key_is_new)?;
    let record = context.engine.record.get()?;
    let read = async |at| Entry::read(record.entry(at).await.ok()??);
    let turn_id = TurnId::from_bytes(&read(Address::first(key, context.own_id)).await?.turn_id)?;
    let mut at = Address { key, turn_id, index: 1 };
    while !read(at).await?.closes {
        at.index += 1;
    }
    Some(())
}

async fn tools_arrive(context: &Context, calls: &Unplanned) {
    let (startup, started) = (&context.engine.startup, context.started);
    let mut changes = startup.dispatcher.changes();
    // Half of the turn's time is left for its other calls.
    let half = context.options.deadline.calls.saturating_duration_since(started) / 2;
    let end = startup.end.min(started + half);
    while let Some(patience) = patience(context, calls).filter(|_| startup.expects_workers()) {
        let until = started.checked_add(patience).map_or(end, |deadline| deadline.min(end));
        if timeout_at(until, changes.changed()).await.is_err() {
            return;
        }
    }
}

/// The longest timeout among the calls whose tools are missing, if there are any.
fn patience(context: &Context, calls: &Unplanned) -> Option<Duration> {
    let (catalog, options) = (context.engine.dispatcher.catalog(), &context.options);
    let planner = Planner::new(context, &catalog, options.format, None);
    let missing = calls.iter().filter(|(block, call)| planner.misses(block, call));
    let timeouts =
        missing.map(|(block, call)| options.timeout_for(&block.id, [&call.invoked, &block.name]));
    timeouts.map(|timeout| timeout.unwrap_or(Duration::MAX)).max()
}
