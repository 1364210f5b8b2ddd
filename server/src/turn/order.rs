//! Decides which calls of a turn wait for which, and which are skipped because of an earlier one.

use std::collections::BTreeMap;

use smallvec::SmallVec;
use toolfan_proto::{Outcome, Policy};

use super::Plan;
use super::conflicts::{CallSet, Conflicts, last_common};
use crate::model::{CallId, Ending, Reach, Stop};

#[derive(Debug, Clone, Copy)]
pub enum Decision {
    /// Nothing in the turn holds the call back. `after` is the call that it last waited for.
    Start { after: Option<CallId> },
    /// It will not run.
    End(Ending),
}

struct Call {
    write: bool,
    /// Its ending, if that was known before its place in the order came.
    known: Option<Ending>,
    decided: bool,
    /// Earlier calls that must have ended before this one starts.
    conflicts: CallSet,
    /// The call before it in its toolset, or in a sequential turn.
    previous: Option<CallId>,
    in_toolset: bool,
    /// This call or one before it in its sequence did not succeed.
    breaks_sequence: Option<CallId>,
    /// A waiting call watches only one earlier call at a time.
    waits_for: Option<CallId>,
    watchers: SmallVec<[CallId; 2]>,
}

#[derive(Default)]
pub struct Order {
    policy: Policy,
    calls: Vec<Call>,
    conflicts: Conflicts,
    last_in_toolset: BTreeMap<String, CallId>,
    open: CallSet,
    /// Calls that a later one must follow.
    followed: CallSet,
    failed_writes: CallSet,
    writes_in_doubt: CallSet,
    writes_may_start: bool,
    /// Calls whose wait may be over. A list, since recursion could be as deep as the turn is long.
    to_review: Vec<CallId>,
    /// The calls from here on have not been looked at yet.
    unseen: usize,
}

impl Order {
    pub fn new(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }

    pub fn reserve(&mut self, more: usize) {
        self.calls.reserve(more);
        self.conflicts.reserve(more);
        self.open.grow(self.calls.len() + more);
    }

    /// Appends the model's next call.
    pub fn add(&mut self, Plan { write, footprint, toolset, ending, .. }: Plan) {
        let id = CallId::at(self.calls.len());
        let in_toolset = !toolset.is_empty();
        let in_set = in_toolset.then(|| self.last_in_toolset.insert(toolset, id)).flatten();
        let (conflicts, previous) = match self.policy {
            Policy::Sequential => (CallSet::new(), id.0.checked_sub(1).map(CallId)),
            Policy::Parallel => (CallSet::new(), in_set),
            Policy::Auto | Policy::Unspecified => {
                (self.conflicts.add(id.index(), write, footprint), in_set)
            }
        };
        self.followed.union_with(&conflicts);
        self.followed.extend(previous.map(CallId::index));
        self.calls.push(Call {
            write,
            known: ending,
            decided: false,
            conflicts,
            previous,
            in_toolset,
            breaks_sequence: None,
            waits_for: None,
            watchers: SmallVec::new(),
        });
        self.open.grow_and_insert(id.index());
    }

    /// The turn is whole, so its writes may start too.
    pub fn allow_writes(&mut self) {
        self.writes_may_start = true;
        let seen = CallId::all(self.unseen).rev();
        self.to_review.extend(seen.filter(|&call| self.calls[call].waits_for.is_none()));
    }

    /// Notes how another attempt ended a call that this one has not decided on.
    pub fn learn(&mut self, call: CallId, ending: Ending) {
        self.calls[call].known = Some(ending);
    }

    /// An earlier attempt has started the call, so it needs no decision.
    pub fn take_out(&mut self, call: CallId) {
        self.calls[call].decided = true;
    }

    /// A call that was taken out has not started after all.
    pub fn put_back(&mut self, call: CallId) {
        self.calls[call].decided = false;
        self.to_review.push(call);
    }

    pub fn is_followed(&self, call: CallId) -> bool {
        self.followed.contains(call.index())
    }

    /// To be called when the turn is stopped, which ends every wait.
    pub fn review_all(&mut self) {
        self.to_review.extend(CallId::all(self.unseen).rev());
    }

    /// The next call on which there is a decision. Each call gets one, and its ending must then be
    /// given to [`Order::ended`] when it is known.
    pub fn next(&mut self, stopped: Option<Stop>) -> Option<(CallId, Decision)> {
        loop {
            let call = self.to_review.pop().or_else(|| {
                let next = (self.unseen < self.calls.len()).then_some(CallId::at(self.unseen))?;
                self.unseen += 1;
                Some(next)
            })?;
            if !self.calls[call].decided
                && let Some(decision) = self.review(call, stopped)
            {
                self.calls[call].decided = true;
                return Some((call, decision));
            }
        }
    }

    pub fn ended(&mut self, id: CallId, ending: Ending) {
        let failed = ending.outcome() != Outcome::Succeeded;
        let previous = self.calls[id].previous;
        let inherited = previous.and_then(|previous| self.calls[previous].breaks_sequence);
        let call = &mut self.calls[id];
        call.breaks_sequence = inherited.or(failed.then_some(id));
        if call.write && failed {
            self.failed_writes.grow_and_insert(id.index());
        }
        if ending.may_have_taken_effect(call.write) {
            self.writes_in_doubt.grow_and_insert(id.index());
        }
        self.open.remove(id.index());
        self.to_review.extend(call.watchers.drain(..).rev());
    }

    /// Decides on a waiting call, or finds what it waits for next.
    fn review(&mut self, id: CallId, stopped: Option<Stop>) -> Option<Decision> {
        let call = &self.calls[id];
        if let Some(stop) = stopped {
            return Some(Decision::End(call.known.unwrap_or(Ending::Stopped(stop, Reach::Order))));
        }
        if let Some(previous) = call.previous {
            if self.open.contains(previous.index()) {
                return self.wait(id, previous);
            }
            // In a sequence even an unfit call is skipped, as it would be if they ran one by one.
            let may_be_skipped = matches!(call.known, None | Some(Ending::Unfit(_)));
            if let Some(after) = self.calls[previous].breaks_sequence.filter(|_| may_be_skipped) {
                return Some(Decision::End(match call.in_toolset {
                    true => Ending::SkippedInToolset,
                    false => Ending::Skipped { after },
                }));
            }
        }
        let last_conflict = |among| last_common(&call.conflicts, among).map(CallId::at);
        let skip = || match call.write {
            true => last_conflict(&self.failed_writes).map(|after| Ending::Skipped { after }),
            false => {
                last_conflict(&self.writes_in_doubt).map(|after| Ending::SkippedInDoubt { after })
            }
        };
        if let Some(ending) = call.known.or_else(skip) {
            return Some(Decision::End(ending));
        }
        if let Some(earlier) = last_conflict(&self.open) {
            return self.wait(id, earlier);
        }
        let call = &mut self.calls[id];
        let after = call.waits_for.take();
        (self.writes_may_start || !call.write).then_some(Decision::Start { after })
    }

    fn wait(&mut self, call: CallId, earlier: CallId) -> Option<Decision> {
        self.calls[call].waits_for = Some(earlier);
        self.calls[earlier].watchers.push(call);
        None
    }
}
