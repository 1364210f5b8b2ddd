//! Decides whether and when a request is sent again. It does no I/O, and is told the time.

use std::time::{Duration, Instant};

use tonic::{Code, Status};
use toolfan_proto::{DescribeServerResponse, TurnOptions, duration, time};

use crate::{MOST_MESSAGE_BYTES, backoff, error::cause, wire::Failure};

/// How long past a turn's timeout the server's own result is waited for.
const GRACE: Duration = Duration::from_secs(3);

/// An attempt that lasts this long has reached a server that works.
const WORKING_SERVER: Duration = Duration::from_millis(500);

/// A turn that breaks every time must not be sent for ever. So one without a timeout has used up its
/// fresh starts once it has had this many, and is as old as a server's default timeout.
const MOST_FRESH_STARTS: u32 = 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// Spaces attempts, and ends them once failures have gone on for long enough.
pub struct Patience {
    limit: Duration,
    failing: Option<(Instant, backon::ExponentialBackoff)>,
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { limit, failing: None }
    }

    /// After an attempt that has `lasted` a good while, the next failure is a new one.
    fn excuse(&mut self, lasted: Duration) {
        if lasted > WORKING_SERVER.min(self.limit / 4) {
            self.failing = None;
        }
    }

    /// How long to wait before the next attempt. None if there is to be none.
    pub fn delay(&mut self, failure: &Failure, now: Instant) -> Option<Duration> {
        let is_first = self.failing.is_none();
        let (since, delays) = self.failing.get_or_insert_with(|| (now, backoff()));
        // Proxies and servers close healthy connections as a matter of routine.
        if is_first && !matches!(failure, Failure::Broken(_)) {
            return Some(Duration::ZERO);
        }
        let left = self.limit.checked_sub(now - *since).filter(|left| !left.is_zero())?;
        Some(left.min(delays.next()?))
    }
}

/// The attempts at one turn.
pub struct Attempts {
    /// What the next attempt carries.
    pub options: TurnOptions,
    began: Instant,
    timeout: Option<Duration>,
    patience: Patience,
    /// Another process may have sent the turn under it.
    has_callers_key: bool,
    has_callers_record: bool,
    /// When the attempt that is under way was sent.
    sent: Option<Instant>,
    last_failure: Option<Failure>,
    breaks: u32,
    /// How the last attempt that may have run calls broke.
    doubt: Option<Status>,
}

/// Why a turn has no result.
pub enum Verdict {
    NothingRan(Failure),
    MayHaveRun(Status),
}

impl Attempts {
    pub fn new(mut options: TurnOptions, patience: Duration, now: Instant) -> Self {
        if options.max_response_bytes == 0 {
            options.max_response_bytes = MOST_MESSAGE_BYTES as u32;
        }
        Self {
            began: now,
            timeout: Some(time(options.turn_timeout)).filter(|timeout| !timeout.is_zero()),
            patience: Patience::new(patience),
            has_callers_key: !options.idempotency_key.is_empty() && !options.key_is_new,
            has_callers_record: !options.record_id.is_empty(),
            sent: None,
            last_failure: None,
            breaks: 0,
            doubt: None,
            options,
        }
    }

    /// When to stop waiting for a server that should have answered.
    pub fn overdue_at(&self) -> Option<Instant> {
        self.began.checked_add(self.timeout?.saturating_add(GRACE))
    }

    /// Fits the options to the server that is about to get them.
    pub fn aim_at(&mut self, server: &DescribeServerResponse, now: Instant) {
        let options = &mut self.options;
        if options.idempotency_key.is_empty() {
            options.idempotency_key = format!("{:032x}", rand::random::<u128>());
            options.key_is_new = true;
        }
        // Only the record that an earlier attempt may have reached knows what that attempt did.
        if self.doubt.is_none() && !self.has_callers_record && !options.idempotency_key.is_empty() {
            options.record_id.clone_from(&server.record_id);
        }
        // A prompt first attempt keeps the round number, which the model is told if it runs out.
        let spent = now - self.began;
        let is_late = self.last_failure.is_some() || spent > GRACE / 10;
        if let Some(timeout) = self.timeout.filter(|_| is_late) {
            let left = timeout.saturating_sub(spent);
            options.turn_timeout = Some(duration(left.max(Duration::from_millis(1))));
        }
    }

    pub fn note_sent(&mut self, now: Instant) {
        self.sent = Some(now);
    }

    /// The key of a turn that a server may be running, and that outlives its RPC.
    pub fn key_to_cancel(&self) -> Option<&str> {
        let may_be_running = self.sent.is_some() || self.doubt.is_some();
        Some(&*self.options.idempotency_key).filter(|key| may_be_running && !key.is_empty())
    }

    /// How long to wait before the next attempt. None if there is to be none.
    pub fn note_failure(&mut self, failure: Failure, now: Instant) -> Option<Duration> {
        let lasted = self.sent.take().map_or(Duration::ZERO, |sent| now - sent);
        let again = match &failure {
            Failure::Setup(_) => false,
            Failure::Unsent(_) => true,
            Failure::Refused(status) => match status.code() {
                Code::Unavailable => true,
                Code::FailedPrecondition => self.doubt.is_none() && !self.has_callers_record,
                // The caller can try a fresh turn again later, but not one that is in doubt.
                Code::ResourceExhausted => self.doubt.is_some(),
                _ => false,
            },
            Failure::Broken(status) => {
                (self.doubt, self.options.key_is_new) = (Some(status.clone()), false);
                self.breaks += 1;
                let is_in_time = self.timeout.is_some() || now - self.began < DEFAULT_TIMEOUT;
                if is_in_time || self.breaks <= MOST_FRESH_STARTS {
                    self.patience.excuse(lasted);
                }
                !self.options.record_id.is_empty()
            }
        };
        let failure = self.last_failure.insert(failure);
        self.patience.delay(failure, now).filter(|_| again)
    }

    /// Ends the attempts: after a failure that allows no other, or when the turn is overdue.
    pub fn give_up(&mut self) -> Verdict {
        let overdue = || Status::deadline_exceeded("the server gave no result in time");
        let failure = self.last_failure.take().unwrap_or_else(|| Failure::Unsent(overdue()));
        let failure = match failure {
            // Servers with ever new records are no fault of the turn's.
            Failure::Refused(status)
                if status.code() == Code::FailedPrecondition && !self.has_callers_record =>
            {
                Failure::Unsent(Status::unavailable(status.message()))
            }
            other => other,
        };
        match (self.sent.take(), self.doubt.take()) {
            (Some(_), _) => Verdict::MayHaveRun(overdue()),
            // Its own code depends on the moment of the break, and could read as a refusal.
            (None, Some(status)) => Verdict::MayHaveRun(Status::unavailable(cause(&status))),
            (None, None) => Verdict::NothingRan(failure),
        }
    }

    pub fn has_callers_key(&self) -> bool {
        self.has_callers_key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn server(record_id: &str) -> DescribeServerResponse {
        DescribeServerResponse { record_id: record_id.into(), ..Default::default() }
    }

    fn keyed(now: Instant) -> Attempts {
        let turn_timeout = Some(duration(60 * SECOND));
        let options =
            TurnOptions { idempotency_key: "k".into(), turn_timeout, ..Default::default() };
        Attempts::new(options, 8 * SECOND, now)
    }

    fn broken() -> Failure {
        Failure::Broken(Status::unavailable("cut"))
    }

    #[test]
    fn a_slow_connection_counts_against_the_timeout() {
        let now = Instant::now();
        let mut attempts = keyed(now);
        attempts.aim_at(&server("a"), now + SECOND / 100);
        assert_eq!(time(attempts.options.turn_timeout), 60 * SECOND);
        attempts.aim_at(&server("a"), now + 4 * SECOND);
        assert_eq!(time(attempts.options.turn_timeout), 56 * SECOND);
    }

    #[test]
    fn a_turn_changes_its_record_only_until_an_attempt_has_broken() {
        let now = Instant::now();
        let mut attempts = keyed(now);
        attempts.aim_at(&server("a"), now);
        attempts.note_failure(Failure::Unsent(Status::unavailable("down")), now).unwrap();
        attempts.aim_at(&server("b"), now);
        attempts.note_failure(broken(), now).unwrap();
        attempts.aim_at(&server("c"), now);
        assert_eq!(attempts.options.record_id, "b");
        let other_record = Failure::Refused(Status::failed_precondition(""));
        assert_eq!(attempts.note_failure(other_record, now), None);
        assert!(matches!(attempts.give_up(), Verdict::MayHaveRun(_)));
    }

    #[test]
    fn a_turn_without_a_timeout_that_breaks_every_time_is_given_up_after_ten_minutes() {
        let now = Instant::now();
        let mut attempts = Attempts::new(TurnOptions::default(), 30 * SECOND, now);
        attempts.aim_at(&server("a"), now);
        let goes_on = |second: &u32| {
            attempts.note_sent(now + *second * SECOND);
            attempts.note_failure(broken(), now + (*second + 1) * SECOND).is_some()
        };
        assert_eq!((0..10_000).take_while(goes_on).count(), 628);
    }

    #[test]
    fn patience_runs_out_unless_an_attempt_has_run_for_long() {
        let now = Instant::now();
        let mut attempts = keyed(now);
        attempts.aim_at(&server("a"), now);
        let mut breaks = |sent: u32, at: u32| {
            attempts.note_sent(now + sent * SECOND);
            attempts.note_failure(broken(), now + at * SECOND).is_some()
        };
        assert_eq!(
            [breaks(0, 1), breaks(7, 20), breaks(27, 27), breaks(28, 28)],
            [true, true, true, false]
        );
    }
}
