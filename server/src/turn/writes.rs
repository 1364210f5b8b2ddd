//! A write's way to its worker and back: its claim, its recall after a takeover, and what a shutdown
//! must wait for.

use tokio::time::Instant;

use super::calls::State;
use super::role::Role;
use super::{Action, Turn};
use crate::model::{CallId, Claim, Ending, Stop};

impl Turn {
    /// The dispatcher has found the write a worker, and waits for the claim to be stored.
    pub(super) fn placed(&mut self, call: CallId, claim: Claim) {
        if self.calls.state(call) != State::Running {
            return;
        }
        let is_first = self.calls.sending(call).is_none();
        self.calls.set_sending(call, &claim, false);
        match self.role.owner() {
            Some(owner) => owner.claim(call, claim, is_first),
            None => {
                self.calls.act(Action::Withdraw(call, Stop::Cancelled));
                self.leave_to_owner(call);
            }
        }
    }

    /// The dispatcher's last word on a call.
    pub(super) fn ended(&mut self, call: CallId, ending: Ending) {
        // The attempt that replaced this one may have recalled the write, and may send it again.
        let is_unsure = ending.needs_proof() || matches!(ending, Ending::Lost { .. });
        match self.calls.state(call) {
            State::Running if is_unsure && !self.role.runs_calls() => self.leave_to_owner(call),
            State::Running => self.end(call, ending),
            _ => {}
        }
    }

    /// An earlier owner claimed the write and gave no result, so its worker is asked.
    pub(super) fn recall(&mut self, call: CallId, claim: Claim, now: Instant) {
        self.order.take_out(call);
        self.begin_clock(call, None, now);
        self.calls.recall(call, claim);
    }

    /// The recalled write never began, so it waits for its turn like any other.
    pub(super) fn never_arrived(&mut self, call: CallId) {
        if self.calls.state(call) == State::Running {
            self.order.put_back(call);
            self.leave_to_owner(call);
        }
    }

    fn leave_to_owner(&mut self, call: CallId) {
        self.calls.hand_over(call);
        if matches!(self.role, Role::Detached) {
            self.adopt(call, self.unknown());
        }
    }

    /// The attempt was asked to leave its turn to the next server process, and nothing is lost if it
    /// does so now.
    pub fn can_leave(&self) -> bool {
        let is_needed = |call| {
            let sending = self.calls.sending(call);
            self.calls.state(call) == State::Running
                && sending.is_some_and(|it| !it.can_be_recalled)
        };
        self.is_leaving
            && self.stopped.is_none()
            && !self.calls.any_composing()
            && !matches!(&self.role, Role::Owner(owner) if owner.has_unstored())
            && !self.calls.ids().any(is_needed)
    }
}
