//! Counts what turns and workers hold, for the server and for each namespace.

mod backlog;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use self::backlog::{Backlog, BacklogShare};
use crate::{refusal::Refusal, settings::Settings};

/// An amount in use, and its limit.
pub struct Gauge {
    used: AtomicUsize,
    limit: usize,
    holder: &'static str,
    setting: &'static str,
}

impl Gauge {
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn is_full(&self) -> bool {
        self.used() >= self.limit
    }

    /// Counts what is held already and cannot be refused.
    pub fn force(&self, amount: usize) {
        self.used.fetch_add(amount, Relaxed);
    }

    /// For an amount that is counted elsewhere.
    pub fn set(&self, amount: usize) {
        self.used.store(amount, Relaxed);
    }

    pub fn release(&self, amount: usize) {
        self.used.fetch_sub(amount, Relaxed);
    }

    fn take(&self, amount: usize) -> Result<(), Refusal> {
        let within = |used: usize| Some(used + amount).filter(|used| *used <= self.limit);
        let Self { limit, holder, setting, .. } = *self;
        self.used
            .fetch_update(Relaxed, Relaxed, within)
            .map(drop)
            .map_err(|_| Refusal::Overloaded { holder, limit, setting })
    }
}

/// The limits of the server, or of one namespace.
#[derive(Clone)]
pub struct Quota {
    pub turns: Arc<Gauge>,
    pub bytes: Arc<Gauge>,
    pub workers: Arc<Gauge>,
    pub record: Arc<Gauge>,
}

impl Quota {
    pub fn new(settings: &Settings, percent: usize) -> Self {
        let holder = if percent < 100 { "namespace's share of the server" } else { "server" };
        let gauge = |limit: usize, setting| {
            let limit = (limit as u128 * percent as u128).div_ceil(100) as usize;
            Arc::new(Gauge { used: AtomicUsize::new(0), limit, holder, setting })
        };
        Self {
            turns: gauge(settings.max_turns, "max_turns"),
            bytes: gauge(settings.max_held_bytes, "max_held_bytes"),
            workers: gauge(settings.max_workers, "max_workers"),
            record: gauge(settings.store_limits(100).record_bytes, "max_record_bytes"),
        }
    }
}

/// A namespace's quota, and the server's.
pub struct Quotas(pub [Quota; 2]);

type Pick = fn(&Quota) -> &Gauge;

impl Quotas {
    pub fn admit_turn(self: &Arc<Self>) -> Result<Permit, Refusal> {
        self.admit(|quota| &quota.turns)
    }

    pub fn admit_worker(self: &Arc<Self>) -> Result<Permit, Refusal> {
        self.admit(|quota| &quota.workers)
    }

    /// A permit for bytes alone.
    pub fn admit_request(self: &Arc<Self>) -> Permit {
        Permit { quotas: self.clone(), seat: None, bytes: AtomicUsize::new(0) }
    }

    fn admit(self: &Arc<Self>, seat: Pick) -> Result<Permit, Refusal> {
        self.take(seat, 1)?;
        Ok(Permit { quotas: self.clone(), seat: Some(seat), bytes: AtomicUsize::new(0) })
    }

    fn take(&self, pick: Pick, amount: usize) -> Result<(), Refusal> {
        let [namespace, server] = &self.0;
        pick(namespace).take(amount)?;
        pick(server).take(amount).inspect_err(|_| pick(namespace).release(amount))
    }
}

/// A place on the server and the bytes held with it, returned when it is dropped.
pub struct Permit {
    quotas: Arc<Quotas>,
    seat: Option<Pick>,
    bytes: AtomicUsize,
}

impl Permit {
    pub fn reserve(&self, bytes: usize) -> Result<(), Refusal> {
        self.quotas.take(|quota| &quota.bytes, bytes)?;
        self.bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// Counts bytes that cannot be refused, such as a result, so that new turns are.
    pub fn charge(&self, bytes: usize) {
        self.quotas.0.iter().for_each(|quota| quota.bytes.force(bytes));
        self.bytes.fetch_add(bytes, Relaxed);
    }

    /// Counts bytes for as long as the returned permit is kept, which may be longer than this one.
    pub fn hold_apart(&self, bytes: usize) -> Self {
        let held = self.quotas.admit_request();
        held.charge(bytes);
        held
    }

    pub fn refund(&self, bytes: usize) {
        let held =
            self.bytes.fetch_update(Relaxed, Relaxed, |held| Some(held.saturating_sub(bytes)));
        let bytes = bytes.min(held.unwrap_or_default());
        self.quotas.0.iter().for_each(|quota| quota.bytes.release(bytes));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.refund(usize::MAX);
        if let Some(seat) = self.seat {
            self.quotas.0.iter().for_each(|quota| seat(quota).release(1));
        }
    }
}
