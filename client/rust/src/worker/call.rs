//! What a tool knows of the call that it is running.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use toolfan_proto as proto;

use super::outbox::Outbox;

/// A call that a tool is running.
#[derive(Clone)]
pub struct Call(Arc<Inner>);

struct Inner {
    call: proto::Call,
    received: Instant,
    outbox: Arc<Outbox>,
    cancelled: AtomicBool,
    on_cancel: Notify,
}

impl Call {
    pub(super) fn new(call: proto::Call, received: Instant, outbox: Arc<Outbox>) -> Self {
        Self(Arc::new(Inner {
            call,
            received,
            outbox,
            cancelled: AtomicBool::new(false),
            on_cancel: Notify::new(),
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
        self.0.outbox.progress(proto::Progress {
            call_id: self.0.call.id,
            message: message.into(),
            fraction,
        });
    }

    /// Whether nobody waits for the result any more.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Ordering::SeqCst)
    }

    /// Waits until the call is cancelled, times out, or loses its server.
    pub async fn cancelled(&self) {
        let notified = self.0.on_cancel.notified();
        if !self.is_cancelled() {
            notified.await;
        }
    }

    pub(super) fn cancel(&self) {
        self.0.cancelled.store(true, Ordering::SeqCst);
        self.0.on_cancel.notify_waiters();
    }

    pub(super) fn outbox(&self) -> &Outbox {
        &self.0.outbox
    }
}
