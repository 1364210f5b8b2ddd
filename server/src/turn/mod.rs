//! Decides when each call of a turn starts and how it ends. No I/O: it is given events and the time.

mod end;
mod footprint;
mod order;
#[cfg(test)]
mod tests;
pub mod wording;

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use smallvec::SmallVec;
use tokio::time::Instant;
use toolfan_proto::{Outcome, Policy};

pub use self::end::{End, Reach, Report, Stop};
pub use self::footprint::Footprint;
use self::order::{CallSet, Conflicts, last_common};

/// Longer timeouts count as this one, which keeps sums of instants in range.
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// What the scheduler needs to know of a call.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub write: bool,
    pub footprint: Footprint,
    /// Empty if the call belongs to none.
    pub toolset: String,
    pub timeout: Duration,
    pub fate: Fate,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Fate {
    #[default]
    Runs,
    /// It cannot run. In a sequence it fails when it is next, unless it is skipped first.
    Fails(Outcome),
    /// It has ended elsewhere.
    Ended { outcome: Outcome, may_have_taken_effect: bool },
}

#[derive(Debug, Clone, Copy)]
pub enum Event {
    /// Every call has been added, so writes may start.
    Sealed,
    Reported(usize, Report),
    /// Time has passed.
    Tick,
    Stop(Stop),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    /// Hand the call to a worker. `after` is the call that it last waited for.
    Dispatch { call: usize, deadline: Instant, after: Option<usize> },
    /// Take the call back. Its report, whichever it is, must follow at once.
    Withdraw(usize),
    /// Emitted exactly once for each call.
    Finish(usize, End),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Waiting,
    Dispatched,
    Stopping(Stop),
    Ended,
}

struct Call {
    state: State,
    write: bool,
    fate: Fate,
    timeout: Duration,
    /// Earlier calls that must have ended before this one starts.
    conflicts: CallSet,
    /// The call before it in its toolset, or in a sequential turn.
    previous: Option<usize>,
    in_toolset: bool,
    /// This call or one before it in its sequence did not succeed.
    breaks_sequence: Option<usize>,
    /// A waiting call watches only one earlier call at a time.
    waits_for: Option<usize>,
    watchers: SmallVec<[u32; 2]>,
}

pub struct Turn {
    policy: Policy,
    deadline: Instant,
    sealed: bool,
    stopped: Option<Stop>,
    calls: Vec<Call>,
    conflicts: Conflicts,
    last_in_toolset: std::collections::BTreeMap<String, usize>,
    open: CallSet,
    open_count: usize,
    failed_writes: CallSet,
    writes_in_doubt: CallSet,
    deadlines: BinaryHeap<Reverse<(Instant, usize)>>,
    /// Calls whose wait may be over. A list, since recursion could be as deep as the turn is long.
    to_review: Vec<usize>,
}

impl Turn {
    pub fn new(policy: Policy, deadline: Instant) -> Self {
        Self {
            policy,
            deadline,
            sealed: false,
            stopped: None,
            calls: Vec::new(),
            conflicts: Conflicts::default(),
            last_in_toolset: Default::default(),
            open: CallSet::new(),
            open_count: 0,
            failed_writes: CallSet::new(),
            writes_in_doubt: CallSet::new(),
            deadlines: BinaryHeap::new(),
            to_review: Vec::new(),
        }
    }

    /// How many calls have been added.
    pub fn added(&self) -> usize {
        self.calls.len()
    }

    pub fn is_over(&self) -> bool {
        self.sealed && self.open_count == 0
    }

    pub fn stopped(&self) -> Option<Stop> {
        self.stopped
    }

    /// Appends calls in the model's order.
    pub fn add(
        &mut self,
        plans: impl ExactSizeIterator<Item = Plan>,
        now: Instant,
        actions: &mut Vec<Action>,
    ) {
        self.expire(now, actions);
        self.calls.reserve(plans.len());
        self.deadlines.reserve(plans.len());
        self.conflicts.reserve(plans.len());
        self.open.grow(self.calls.len() + plans.len());
        for Plan { write, footprint, toolset, timeout, fate } in plans {
            let index = self.calls.len();
            let in_toolset = !toolset.is_empty();
            let in_set = in_toolset.then(|| self.last_in_toolset.insert(toolset, index)).flatten();
            let (conflicts, previous) = match self.policy {
                Policy::Sequential => (CallSet::new(), index.checked_sub(1)),
                Policy::Parallel => (CallSet::new(), in_set),
                Policy::Auto | Policy::Unspecified => {
                    (self.conflicts.add(index, write, footprint), in_set)
                }
            };
            self.calls.push(Call {
                state: State::Waiting,
                write,
                fate,
                timeout,
                conflicts,
                previous,
                in_toolset,
                breaks_sequence: None,
                waits_for: None,
                watchers: SmallVec::new(),
            });
            self.open.insert(index);
            self.open_count += 1;
            self.review(index, now, actions);
        }
    }

    pub fn handle(&mut self, event: Event, now: Instant, actions: &mut Vec<Action>) {
        // First, so that no event can start a call of a turn whose time is up.
        if now >= self.deadline {
            self.stop(Stop::TurnDeadline, actions);
        }
        match event {
            Event::Sealed => {
                self.sealed = true;
                let gated =
                    self.open.ones().rev().filter(|&call| self.calls[call].waits_for.is_none());
                self.to_review.extend(gated);
            }
            Event::Reported(call, report) => match (self.calls[call].state, report) {
                (State::Stopping(stop), Report::Withdrawn(reach)) => {
                    self.finish(call, End::Stopped(stop, reach), actions);
                }
                (State::Dispatched | State::Stopping(_), _) => {
                    self.finish(call, End::Reported(report), actions)
                }
                (State::Waiting | State::Ended, _) => {}
            },
            Event::Tick => self.expire(now, actions),
            Event::Stop(stop) => self.stop(stop, actions),
        }
        while let Some(call) = self.to_review.pop() {
            self.review(call, now, actions);
        }
    }

    /// When a [`Event::Tick`] is next due.
    pub fn next_deadline(&mut self) -> Option<Instant> {
        if self.stopped.is_some() || self.is_over() {
            return None;
        }
        while let Some(&Reverse((deadline, call))) = self.deadlines.peek() {
            if self.calls[call].state == State::Dispatched {
                return Some(deadline);
            }
            self.deadlines.pop();
        }
        Some(self.deadline)
    }

    fn expire(&mut self, now: Instant, actions: &mut Vec<Action>) {
        if now >= self.deadline {
            return self.stop(Stop::TurnDeadline, actions);
        }
        while let Some(&Reverse((_, call))) = self.deadlines.peek().filter(|next| next.0.0 <= now) {
            self.deadlines.pop();
            self.withdraw(call, Stop::CallDeadline, actions);
        }
    }

    fn stop(&mut self, stop: Stop, actions: &mut Vec<Action>) {
        if self.stopped.is_none() {
            self.stopped = Some(stop);
            // From the back, so that a freed slot cannot go to a call that is about to be withdrawn.
            for call in (0..self.calls.len()).rev() {
                self.withdraw(call, stop, actions);
                self.to_review.push(call);
            }
        }
    }

    fn withdraw(&mut self, call: usize, stop: Stop, actions: &mut Vec<Action>) {
        if self.calls[call].state == State::Dispatched {
            self.calls[call].state = State::Stopping(stop);
            actions.push(Action::Withdraw(call));
        }
    }

    /// Starts or ends a waiting call, or finds what it waits for next.
    fn review(&mut self, index: usize, now: Instant, actions: &mut Vec<Action>) {
        let call = &self.calls[index];
        if call.state != State::Waiting {
            return;
        }
        let preset = match call.fate {
            Fate::Runs => None,
            Fate::Fails(outcome) => Some(End::Preset { outcome, may_have_taken_effect: false }),
            Fate::Ended { outcome, may_have_taken_effect } => {
                Some(End::Preset { outcome, may_have_taken_effect })
            }
        };
        if let Some(stop) = self.stopped {
            return self.finish(index, preset.unwrap_or(End::Stopped(stop, Reach::Order)), actions);
        }
        if let Some(previous) = call.previous {
            if self.open.contains(previous) {
                return self.wait(index, previous);
            }
            let is_settled = matches!(call.fate, Fate::Ended { .. });
            if let Some(after) = self.calls[previous].breaks_sequence.filter(|_| !is_settled) {
                let end =
                    if call.in_toolset { End::SkippedInToolset } else { End::Skipped { after } };
                return self.finish(index, end, actions);
            }
        }
        let skip = || match call.write {
            true => last_common(&call.conflicts, &self.failed_writes)
                .map(|after| End::Skipped { after }),
            false => last_common(&call.conflicts, &self.writes_in_doubt)
                .map(|after| End::SkippedInDoubt { after }),
        };
        if let Some(end) = preset.or_else(skip) {
            return self.finish(index, end, actions);
        }
        if let Some(earlier) = last_common(&call.conflicts, &self.open) {
            return self.wait(index, earlier);
        }

        let call = &mut self.calls[index];
        let after = call.waits_for.take();
        if call.write && !self.sealed {
            return;
        }
        call.state = State::Dispatched;
        let deadline = self.deadline.min(now + call.timeout);
        if deadline < self.deadline {
            self.deadlines.push(Reverse((deadline, index)));
        }
        actions.push(Action::Dispatch { call: index, deadline, after });
    }

    fn wait(&mut self, call: usize, earlier: usize) {
        self.calls[call].waits_for = Some(earlier);
        self.calls[earlier].watchers.push(call as u32);
    }

    fn finish(&mut self, index: usize, end: End, actions: &mut Vec<Action>) {
        let failed = end.outcome() != Outcome::Succeeded;
        let inherited =
            self.calls[index].previous.and_then(|previous| self.calls[previous].breaks_sequence);
        let call = &mut self.calls[index];
        call.state = State::Ended;
        call.breaks_sequence = inherited.or(failed.then_some(index));
        if call.write && failed {
            self.failed_writes.grow_and_insert(index);
        }
        if end.may_have_taken_effect(call.write) {
            self.writes_in_doubt.grow_and_insert(index);
        }
        self.open.remove(index);
        self.open_count -= 1;
        self.to_review.extend(call.watchers.drain(..).rev().map(|watcher| watcher as usize));
        actions.push(Action::Finish(index, end));
    }
}
