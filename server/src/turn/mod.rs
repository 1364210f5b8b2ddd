//! A call's whole life: when it starts, how it ends, and when that ending may be told.
//!
//! There is no I/O here. A [`Turn`] is given events and the time, and answers with actions.
//! `docs/design.md` walks through one keyed write, and draws the states.

mod calls;
mod clock;
mod conflicts;
mod follower;
mod footprint;
mod key;
mod order;
mod owner;
mod protocol;
mod role;
#[cfg(test)]
mod stories;
#[cfg(test)]
mod tests;
mod writes;

use tokio::time::Instant;
use toolfan_proto::Policy;

use self::calls::{Calls, State};
use self::clock::Clock;
pub use self::clock::{Deadline, LONGEST_TIMEOUT};
pub use self::footprint::Footprint;
pub use self::key::{Halted, KeyUse, Lookup, Start, StartRefusal};
use self::order::{Decision, Order};
pub use self::protocol::{Action, Draft, Event, Found, LogAnswer, LogRequest, Plan};
use self::role::Role;
use crate::model::{CallId, Ending, Gate, Reach, Stop};

/// One attempt at a turn.
pub struct Turn {
    calls: Calls,
    order: Order,
    clock: Clock,
    role: Role,
    sealed: bool,
    has_run_calls: bool,
    stopped: Option<Stop>,
    is_leaving: bool,
}

impl Turn {
    pub fn new(policy: Policy, deadline: Deadline) -> Self {
        Self {
            calls: Calls::default(),
            order: Order::new(policy),
            clock: Clock::new(deadline),
            role: Role::Undecided,
            sealed: false,
            has_run_calls: true,
            stopped: None,
            is_leaving: false,
        }
    }

    /// Appends calls in the model's order. Reads may start with the next event, and writes once the
    /// turn is sealed. An attempt that follows another must have had no event between this and its seal.
    pub fn add(&mut self, plans: impl ExactSizeIterator<Item = Plan>) {
        self.calls.reserve(plans.len());
        self.order.reserve(plans.len());
        self.clock.reserve(plans.len());
        for plan in plans {
            self.calls.add(plan.write, plan.timeout);
            self.order.add(plan);
        }
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        // An answer that is here counts, even if it is late. Nothing else may start a call whose
        // time is up.
        if !matches!(event, Event::Ended(..) | Event::Composed(_) | Event::Sealed(_)) {
            self.expire_calls(now);
        }
        match event {
            Event::Sealed(start) => self.seal(start),
            Event::Placed(call, claim) => self.placed(call, claim),
            Event::NeverArrived(call) => self.never_arrived(call),
            Event::Ended(call, ending) => self.ended(call, ending),
            Event::Composed(call) => self.composed(call, now),
            Event::Stop(stop) => self.stop(stop, now),
            Event::Leave => self.is_leaving = true,
            Event::Abandon => self.stop_waiting_for_record(),
            Event::Tick => self.tick(now),
            Event::Log(answer) => self.hear_log(answer, now),
            Event::LeaderTold(call, ending) => self.adopt(call, ending),
            Event::LeaderLeft => self.give_up(),
        }
        self.expire_turn(now);
        self.follow_order(now);
    }

    /// What to do next, apart from [`Turn::due_entry`].
    pub fn next_action(&mut self) -> Option<Action> {
        self.calls.next_action()
    }

    /// When an [`Event::Tick`] is next due.
    pub fn next_tick(&mut self) -> Option<Instant> {
        if self.is_over() {
            return None;
        }
        let has_deadlines = self.stopped.is_none() || self.role.follows();
        let deadline =
            has_deadlines.then(|| self.clock.next_deadline(|call| self.calls.is_timed(call)));
        let composing = self.calls.any_composing().then_some(self.clock.composing_ends);
        [deadline, composing, self.role.next_tick(&self.clock)].into_iter().flatten().min()
    }

    /// Every call has been told, and the turn can be answered.
    pub fn is_over(&self) -> bool {
        self.sealed && self.calls.are_final() && !self.role.has_log_to_close()
    }

    /// How many calls have been added.
    pub fn added(&self) -> usize {
        self.calls.ids().len()
    }

    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    /// False for an attempt that has only ever followed another.
    pub fn has_run_calls(&self) -> bool {
        self.has_run_calls
    }

    pub fn stopped(&self) -> Option<Stop> {
        self.stopped
    }

    fn stop(&mut self, stop: Stop, now: Instant) {
        self.clock.note_stop(stop, now);
        let is_first = self.stopped.is_none();
        self.stopped.get_or_insert(stop);
        if is_first {
            // From the back, so that a freed slot cannot go to a call that is about to be withdrawn.
            self.calls.ids().rev().for_each(|call| self.stop_call(call, stop));
            self.order.review_all();
        }
        self.stop_following(stop, is_first);
    }

    fn stop_call(&mut self, call: CallId, stop: Stop) {
        match self.calls.state(call) {
            State::Held(gate) => self.end(call, Ending::Stopped(stop, Reach::Held(gate))),
            State::Running => self.calls.act(Action::Withdraw(call, stop)),
            _ => {}
        }
    }

    fn expire_turn(&mut self, now: Instant) {
        if now >= self.clock.turn_deadline() {
            self.stop(Stop::TurnDeadline, now);
        }
    }

    fn expire_calls(&mut self, now: Instant) {
        self.expire_turn(now);
        while let Some(call) = self.clock.pop_expired(now) {
            self.stop_call(call, Stop::CallDeadline);
        }
    }

    fn tick(&mut self, now: Instant) {
        if self.calls.any_composing() && now >= self.clock.composing_ends {
            self.calls.act(Action::Hurry);
        }
        self.tick_role(now);
    }

    /// Starts or ends every call on which the order has a decision.
    fn follow_order(&mut self, now: Instant) {
        while self.role.runs_calls()
            && let Some((call, decision)) = self.order.next(self.stopped)
        {
            match decision {
                Decision::Start { after } => self.start(call, after, now),
                Decision::End(ending) if self.calls.state(call) == State::Waiting => {
                    self.end(call, ending);
                }
                // It had ended before this attempt took over, and now has its place in the order.
                Decision::End(ending) => self.order.ended(call, ending),
            }
        }
    }

    fn start(&mut self, call: CallId, after: Option<CallId>, now: Instant) {
        self.begin_clock(call, after, now);
        match self.gate_for(call, after) {
            Some(gate) => self.calls.hold(call, gate),
            None => self.calls.dispatch(call),
        }
    }

    fn begin_clock(&mut self, call: CallId, after: Option<CallId>, now: Instant) {
        let deadline = self.clock.start(call, self.calls.time_left(call, now), now);
        self.calls.ready(call, after, deadline);
    }

    /// What the call must still wait for, now that the order lets it start. A write is not held here,
    /// since it waits for its claim once it has a worker.
    fn gate_for(&mut self, call: CallId, after: Option<CallId>) -> Option<Gate> {
        let is_read_that_waited = after.is_some() && !self.calls.is_write(call);
        (is_read_that_waited && self.role.owner()?.hold_read(call)).then_some(Gate::Record)
    }

    /// Ends a call that the order has decided on.
    fn end(&mut self, call: CallId, ending: Ending) {
        self.order.ended(call, ending);
        self.compose(call, ending);
    }

    fn compose(&mut self, call: CallId, ending: Ending) {
        self.calls.compose(call, ending);
        if let Some(owner) = self.role.owner() {
            owner.note_ended(self.order.is_followed(call));
        }
    }

    fn composed(&mut self, call: CallId, now: Instant) {
        let State::Composing(ending) = self.calls.state(call) else { return };
        let (write, is_followed) = (self.calls.is_write(call), self.order.is_followed(call));
        let lacks_proof = self.calls.lacks_proof(call);
        // If another attempt has taken over, such a read may have seen that one's later writes.
        let may_be_late = !write && is_followed && matches!(ending, Ending::Answered { .. });
        let must_wait = match &mut self.role {
            Role::Alone => false,
            // An adopted ending came from the log.
            Role::Owner(_) if matches!(ending, Ending::Adopted { .. }) => false,
            Role::Owner(owner) => {
                let may_be_late = may_be_late && !owner.is_sole;
                owner.note_composed(call, is_followed, lacks_proof);
                if write || may_be_late {
                    owner.send_soon(now);
                }
                lacks_proof || may_be_late
            }
            Role::FollowsLog(_) | Role::Detached if may_be_late => {
                return self.compose(call, Ending::Unknown { shutting_down: false });
            }
            _ => lacks_proof,
        };
        if must_wait { self.calls.await_proof(call, ending) } else { self.calls.tell(call) }
    }
}
