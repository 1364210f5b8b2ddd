//! What a tool knows of the call that it is running.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use toolfan_proto as proto;

use super::outbox::Outbox;

/// A call that a tool is running.
#[derive(Clone)]
pub struct Call(Arc<Inner>);

struct Inner {
    call: proto::Call,
    is_write: bool,
    received: Instant,
    /// The stream that its result goes to, and its id there. A recall changes both.
    route: Mutex<(Arc<Outbox>, u64)>,
    cancelled: AtomicBool,
    /// It is cancelled, or its stream is lost.
    unwanted: AtomicBool,
    on_change: Notify,
}

impl Call {
    pub(super) fn new(
        call: proto::Call,
        is_write: bool,
        received: Instant,
        outbox: Arc<Outbox>,
    ) -> Self {
        Self(Arc::new(Inner {
            route: Mutex::new((outbox, call.id)),
            call,
            is_write,
            received,
            cancelled: AtomicBool::new(false),
            unwanted: AtomicBool::new(false),
            on_change: Notify::new(),
        }))
    }

    /// The call as the server sent it.
    pub fn raw(&self) -> &proto::Call {
        &self.0.call
    }

    /// The input, with every number as the model wrote it.
    pub fn input_json(&self) -> &str {
        &self.0.call.input_json
    }

    /// What the caller sent along, such as a user id. The model never sees it.
    pub fn context(&self) -> &HashMap<String, String> {
        &self.0.call.context
    }

    /// The same on every attempt at this call, for services that deduplicate.
    pub fn idempotency_key(&self) -> &str {
        &self.0.call.idempotency_key
    }

    /// The id of the call's turn, as its caller and the ledger have it.
    pub fn turn_id(&self) -> &str {
        &self.0.call.turn_id
    }

    /// The time until the call's deadline.
    pub fn time_left(&self) -> Duration {
        let timeout = self
            .0
            .call
            .timeout
            .and_then(|timeout| timeout.try_into().ok())
            .unwrap_or(Duration::MAX);
        timeout.saturating_sub(self.0.received.elapsed())
    }

    /// Tells the caller how it is going. `fraction` is from 0 to 1. Reports that come faster than
    /// they can be sent are thinned out.
    pub fn progress(&self, message: impl Into<String>, fraction: Option<f64>) {
        let (outbox, call_id) = self.0.route.lock().clone();
        outbox.progress(proto::Progress { call_id, message: message.into(), fraction });
    }

    /// Whether the tool is asked to stop.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Ordering::SeqCst)
    }

    /// Waits until the call is cancelled or times out. Losing the server cancels a read too, while a
    /// write goes on undisturbed until its deadline.
    pub async fn cancelled(&self) {
        self.until(&self.0.cancelled).await;
    }

    pub(super) fn is_write(&self) -> bool {
        self.0.is_write
    }

    /// Whether nobody waits for the result, so that the call must not begin.
    pub(super) fn is_unwanted(&self) -> bool {
        self.0.unwanted.load(Ordering::SeqCst)
    }

    pub(super) async fn unwanted(&self) {
        self.until(&self.0.unwanted).await;
    }

    pub(super) fn cancel(&self) {
        self.0.cancelled.store(true, Ordering::SeqCst);
        self.0.unwanted.store(true, Ordering::SeqCst);
        self.0.on_change.notify_waiters();
    }

    /// Its stream is lost. Stopping a write half way would be worse than losing its result.
    pub(super) fn lose(&self) {
        // Where another worker declares the tool a write, a read here is recalled like one.
        let goes_on = self.0.is_write || self.0.call.write_id != 0;
        self.0.cancelled.fetch_or(!goes_on, Ordering::SeqCst);
        self.0.unwanted.store(true, Ordering::SeqCst);
        self.0.on_change.notify_waiters();
    }

    async fn until(&self, flag: &AtomicBool) {
        loop {
            let changed = self.0.on_change.notified();
            if flag.load(Ordering::SeqCst) {
                return;
            }
            changed.await;
        }
    }

    pub(super) fn finish(&self, result: proto::CallResult) {
        let (outbox, call_id) = &*self.0.route.lock();
        outbox.finish(proto::CallResult { call_id: *call_id, ..result });
    }

    /// Frees its place on the stream that it was on, where nobody waits for it any more.
    pub(super) fn move_to(&self, outbox: &Arc<Outbox>, id: u64) {
        self.finish(proto::CallResult { outcome_unknown: true, ..Default::default() });
        outbox.begin(id, self);
        *self.0.route.lock() = (outbox.clone(), id);
    }
}
