//! The state of each call. Every change of state is made here, with the action that goes with it.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::Action;
use crate::model::{CallId, Claim, Ending, Gate};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    /// For earlier calls of the turn, or for word from the attempt that runs it.
    Waiting,
    Held(Gate),
    /// The dispatcher has it.
    Running,
    /// It has ended, and its reply is being made.
    Composing(Ending),
    /// Its reply waits for the log, since another attempt could still make it false.
    Unproven(Ending),
    /// Its reply has been told, and never changes.
    Final,
}

/// How far a write's latest claim has come.
#[derive(Debug, Clone, Copy)]
pub struct Sending {
    write_id: u64,
    /// The claim is stored, so the write may be with its worker.
    pub is_released: bool,
    pub can_be_recalled: bool,
}

struct Call {
    state: State,
    write: bool,
    timeout: Duration,
    /// Set when the order lets it start.
    deadline: Option<Instant>,
    sending: Option<Sending>,
    /// No other attempt will run the call: there is none, or the log holds this attempt's result.
    is_ours: bool,
}

#[derive(Default)]
pub struct Calls {
    calls: Vec<Call>,
    actions: VecDeque<Action>,
    composing: usize,
    unproven: usize,
    told: usize,
}

impl Calls {
    pub fn reserve(&mut self, more: usize) {
        self.calls.reserve(more);
        self.actions.reserve(2 * more);
    }

    pub fn add(&mut self, write: bool, timeout: Duration) {
        let (state, deadline, sending) = (State::Waiting, None, None);
        self.calls.push(Call { state, write, timeout, deadline, sending, is_ours: false });
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = CallId> + ExactSizeIterator + use<> {
        CallId::all(self.calls.len())
    }

    pub fn state(&self, call: CallId) -> State {
        self.calls[call].state
    }

    pub fn is_write(&self, call: CallId) -> bool {
        self.calls[call].write
    }

    /// All of its timeout, unless its clock has run before.
    pub fn time_left(&self, call: CallId, now: Instant) -> Duration {
        let Call { timeout, deadline, .. } = self.calls[call];
        deadline.map_or(timeout, |deadline| deadline.saturating_duration_since(now))
    }

    pub fn sending(&self, call: CallId) -> Option<Sending> {
        self.calls[call].sending
    }

    pub fn set_sending(&mut self, call: CallId, claim: &Claim, is_released: bool) {
        let (write_id, can_be_recalled) = (claim.write_id, claim.can_be_recalled());
        self.calls[call].sending = Some(Sending { write_id, is_released, can_be_recalled });
    }

    /// Whether the call's clock is running.
    pub fn is_timed(&self, call: CallId) -> bool {
        matches!(self.state(call), State::Held(_) | State::Running)
    }

    /// Whether the call has an ending here that another attempt could contradict.
    pub fn lacks_proof(&self, call: CallId) -> bool {
        let Call { state, is_ours, .. } = self.calls[call];
        matches!(state, State::Composing(ending) | State::Unproven(ending) if ending.needs_proof())
            && !is_ours
    }

    pub fn any_composing(&self) -> bool {
        self.composing > 0
    }

    pub fn are_composed(&self) -> bool {
        self.unproven + self.told == self.calls.len()
    }

    pub fn are_final(&self) -> bool {
        self.told == self.calls.len()
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Another attempt claimed the call, so it is a write, whatever the tool is declared as here.
    pub fn mark_write(&mut self, call: CallId) {
        self.calls[call].write = true;
    }

    pub fn ready(&mut self, call: CallId, after: Option<CallId>, deadline: Instant) {
        self.calls[call].deadline = Some(deadline);
        self.act(Action::Ready { call, after });
    }

    pub fn hold(&mut self, call: CallId, gate: Gate) {
        self.set(call, State::Held(gate));
    }

    pub fn dispatch(&mut self, call: CallId) {
        let deadline = self.run(call);
        self.act(Action::Dispatch { call, deadline });
    }

    /// The claim is stored, though the write may have ended meanwhile, or have a later claim.
    pub fn release(&mut self, call: CallId, claim: &Claim) {
        let is_latest = self.sending(call).is_some_and(|it| it.write_id == claim.write_id);
        if is_latest && self.state(call) == State::Running {
            self.set_sending(call, claim, true);
            self.act(Action::Release { call, write_id: claim.write_id });
        }
    }

    pub fn recall(&mut self, call: CallId, claim: Claim) {
        let deadline = self.run(call);
        self.set_sending(call, &claim, true);
        self.act(Action::Recall { call, claim, deadline });
    }

    /// Returns the call's deadline.
    fn run(&mut self, call: CallId) -> Instant {
        self.set(call, State::Running);
        self.calls[call].deadline.expect("a call is ready before it runs")
    }

    pub fn compose(&mut self, call: CallId, ending: Ending) {
        self.set(call, State::Composing(ending));
        self.act(Action::Compose { call, ending, write: self.is_write(call) });
    }

    pub fn await_proof(&mut self, call: CallId, ending: Ending) {
        self.set(call, State::Unproven(ending));
    }

    /// No other attempt will run the call, so an ending that waited for this is told.
    pub fn prove(&mut self, call: CallId) {
        self.calls[call].is_ours = true;
        if matches!(self.state(call), State::Unproven(_)) {
            self.tell(call);
        }
    }

    pub fn tell(&mut self, call: CallId) {
        self.set(call, State::Final);
        self.act(Action::Tell(call));
    }

    /// Leaves the call to whichever attempt owns the turn. Nobody has been told anything of its end.
    pub fn hand_over(&mut self, call: CallId) {
        self.calls[call].sending = None;
        self.set(call, State::Waiting);
    }

    fn set(&mut self, call: CallId, state: State) {
        let before = std::mem::replace(&mut self.calls[call].state, state);
        assert_ne!(before, State::Final, "an ending that was told never changes");
        self.count_of(before).into_iter().for_each(|count| *count -= 1);
        self.count_of(state).into_iter().for_each(|count| *count += 1);
    }

    fn count_of(&mut self, state: State) -> Option<&mut usize> {
        match state {
            State::Composing(_) => Some(&mut self.composing),
            State::Unproven(_) => Some(&mut self.unproven),
            State::Final => Some(&mut self.told),
            State::Waiting | State::Held(_) | State::Running => None,
        }
    }
}
