//! An attempt's part among the attempts at one keyed turn, and how that part changes.
//!
//! Only the first append at each place in a log succeeds. So whoever wrote the last entry owns the
//! turn, and an owner learns that it has been replaced when another's entry stands in its place.

use tokio::time::Instant;

use super::calls::State;
use super::clock::Clock;
use super::follower::{Follower, Move};
use super::owner::{Batch, Owner};
use super::{Action, LogAnswer, LogRequest, Start, Turn};
use crate::model::{CallId, Ending, Gate, Stop};

pub enum Role {
    /// The turn is not whole yet, so its key has not been looked at. Reads may start.
    Undecided,
    /// It has no write to run, and no other attempt can contradict it.
    Alone,
    Owner(Box<Owner>),
    /// It hears from an attempt in the same process.
    Joined,
    FollowsLog(Box<Follower>),
    /// It has stopped waiting for the log or for another attempt.
    Detached,
}

impl Role {
    pub fn runs_calls(&self) -> bool {
        matches!(self, Self::Undecided | Self::Alone | Self::Owner(_))
    }

    pub fn follows(&self) -> bool {
        matches!(self, Self::Joined | Self::FollowsLog(_))
    }

    pub fn owner(&mut self) -> Option<&mut Owner> {
        if let Self::Owner(owner) = self { Some(owner) } else { None }
    }

    pub fn has_log_to_close(&self) -> bool {
        matches!(self, Self::Owner(owner) if !owner.is_closed())
    }

    pub fn next_tick(&self, clock: &Clock) -> Option<Instant> {
        match self {
            Self::Owner(owner) => clock.closing_ends.into_iter().chain(owner.gathering_ends).min(),
            Self::FollowsLog(follower) => follower.next_read(),
            _ => None,
        }
    }
}

impl Turn {
    pub(super) fn seal(&mut self, start: Start) {
        (self.sealed, self.has_run_calls) = (true, start.runs_calls());
        self.order.allow_writes();
        self.role = match start {
            Start::Alone => Role::Alone,
            Start::Owner | Start::Unkeyed => {
                let mut owner = self.owner_of_early_calls();
                owner.is_sole = start == Start::Unkeyed;
                Role::Owner(Box::new(owner))
            }
            Start::Joined => Role::Joined,
            Start::FollowsLog { may_take_over } => {
                self.calls.act(Action::Log(LogRequest::Read));
                Role::FollowsLog(Box::new(Follower::new(may_take_over)))
            }
            Start::InDoubt => return self.give_up(),
        };
        if matches!(start, Start::Alone | Start::Unkeyed) {
            self.calls.ids().for_each(|call| self.calls.prove(call));
        }
        if let Some(stop) = self.stopped {
            self.stop_following(stop, true);
        }
    }

    /// Calls that ended while the model was still writing belong in the log too.
    fn owner_of_early_calls(&self) -> Owner {
        let mut owner = Owner::default();
        for call in self.calls.ids() {
            let (state, is_followed) = (self.calls.state(call), self.order.is_followed(call));
            if matches!(state, State::Composing(_) | State::Unproven(_) | State::Final) {
                owner.note_ended(is_followed);
            }
            if matches!(state, State::Unproven(_) | State::Final) {
                owner.note_composed(call, is_followed, state != State::Final);
            }
        }
        owner
    }

    /// The entry that is due, if one is. Ask when no other action is left and the dispatcher has been
    /// heard, so that the entry takes in all that happened together.
    pub fn due_entry(&mut self, now: Instant) -> Option<Action> {
        let (owner, all_composed) = (self.role.owner()?, self.calls.are_composed());
        if all_composed {
            self.clock.begin_closing(now);
        }
        owner.due_entry(all_composed).map(|entry| Action::Log(LogRequest::Append(entry)))
    }

    pub(super) fn hear_log(&mut self, answer: LogAnswer, now: Instant) {
        let next = match (&mut self.role, answer) {
            (Role::Owner(owner), LogAnswer::Stored) => {
                let batch = owner.stored();
                return self.open_record_gate(batch);
            }
            (Role::Owner(_), answer) => {
                self.step_down();
                return self.hear_log(answer, now);
            }
            (Role::FollowsLog(follower), answer) => match answer {
                LogAnswer::Stored => return self.take_over(now),
                LogAnswer::Found(entry) => {
                    entry.claims.iter().for_each(|&(call, _)| self.calls.mark_write(call));
                    let next = follower.on_entry(&entry, now);
                    entry.results.into_iter().for_each(|(call, ending)| self.adopt(call, ending));
                    next
                }
                LogAnswer::Settled(results) => {
                    let next = follower.on_settlements(&results, now);
                    results.into_iter().for_each(|(call, ending)| self.adopt(call, ending));
                    next
                }
                LogAnswer::Unreadable => Move::GiveUp,
                LogAnswer::Absent => Move::Ask(LogRequest::AskOwner),
                LogAnswer::Unreachable => follower.read_later(now),
                LogAnswer::OwnerIsWriting(is_writing) => follower.on_owner(is_writing, now),
            },
            _ => Move::Wait,
        };
        self.make(next);
    }

    fn open_record_gate(&mut self, Batch { entry, held }: Batch) {
        entry.claims.iter().for_each(|(call, claim)| self.calls.release(*call, claim));
        for call in entry.results {
            self.calls.prove(call);
            if self.calls.sending(call).is_some() {
                self.calls.act(Action::Confirm(call));
            }
        }
        for call in held {
            if self.calls.state(call) == State::Held(Gate::Record) {
                self.calls.dispatch(call);
            }
        }
    }

    /// Another attempt owns the turn now. This one keeps only the writes that it has released, whose
    /// results may still come here, and the endings that nobody can contradict.
    fn step_down(&mut self) {
        self.role = Role::FollowsLog(Box::new(Follower::new(false)));
        for call in self.calls.ids().rev() {
            let state = self.calls.state(call);
            let is_released = self.calls.sending(call).is_some_and(|it| it.is_released);
            let must_withdraw = state == State::Running && !is_released;
            if must_withdraw {
                self.calls.act(Action::Withdraw(call, Stop::Cancelled));
            }
            if must_withdraw
                || matches!(state, State::Held(_) | State::Unproven(_))
                || self.calls.lacks_proof(call)
            {
                self.calls.hand_over(call);
            }
        }
        if let Some(stop) = self.stopped {
            self.stop_following(stop, true);
        }
    }

    /// The owners before this one may have run any write that they claimed and gave no result for.
    fn take_over(&mut self, now: Instant) {
        let before = std::mem::replace(&mut self.role, Role::Owner(Box::default()));
        let Role::FollowsLog(follower) = before else { return };
        self.has_run_calls = true;
        self.calls.act(Action::TookOver);
        for (call, claim) in follower.open_claims {
            match claim.filter(|_| self.stopped.is_none()) {
                Some(claim) if self.calls.state(call) == State::Waiting => {
                    self.recall(call, claim, now);
                }
                _ => self.adopt(call, Ending::Unknown { shutting_down: false }),
            }
        }
    }

    /// Ends a call by what is known of other attempts, unless this one knows better.
    pub(super) fn adopt(&mut self, call: CallId, ending: Ending) {
        if self.calls.state(call) == State::Running && !ending.may_have_taken_effect(true) {
            self.calls.act(Action::Withdraw(call, Stop::Cancelled));
            self.calls.hand_over(call);
        }
        if self.calls.state(call) == State::Waiting {
            self.order.learn(call, ending);
            self.compose(call, ending);
        }
    }

    /// Stops waiting for proof or for another attempt, and answers what is left as unknown.
    pub(super) fn give_up(&mut self) {
        self.role = Role::Detached;
        for call in self.calls.ids() {
            if self.calls.lacks_proof(call) {
                self.calls.hand_over(call);
            } else if matches!(self.calls.state(call), State::Unproven(_)) {
                // A read's result is worth having, and the writes behind it are said to be unknown.
                self.calls.tell(call);
            }
            self.adopt(call, self.unknown());
        }
    }

    pub(super) fn unknown(&self) -> Ending {
        Ending::Unknown { shutting_down: self.stopped == Some(Stop::Shutdown) }
    }

    /// The record is still given the true endings, which a later repeat can then learn.
    pub(super) fn stop_waiting_for_record(&mut self) {
        if let Some(entry) = self.role.owner().and_then(Owner::last_entry) {
            self.calls.act(Action::Log(LogRequest::Append(entry)));
        }
        self.give_up();
    }

    /// `is_news` is false if the attempt had been stopped before.
    pub(super) fn stop_following(&mut self, stop: Stop, is_news: bool) {
        match (&self.role, stop) {
            (Role::Joined | Role::FollowsLog(_), Stop::Cancelled) if is_news => {
                self.calls.act(Action::PassCancelOn);
            }
            // A leader in this process is shut down too, and is about to tell how each call ended.
            (Role::Joined, Stop::TurnDeadline)
            | (Role::FollowsLog(_), Stop::TurnDeadline | Stop::Shutdown) => self.give_up(),
            _ => {}
        }
    }

    pub(super) fn tick_role(&mut self, now: Instant) {
        match &mut self.role {
            Role::FollowsLog(follower) => {
                let next = follower.on_tick(now);
                self.make(next);
            }
            Role::Owner(_) if self.clock.closing_ends.is_some_and(|end| end <= now) => {
                self.stop_waiting_for_record();
            }
            Role::Owner(owner) => owner.on_tick(now),
            _ => {}
        }
    }

    fn make(&mut self, next: Move) {
        match next {
            Move::Ask(request) if self.role.follows() => self.calls.act(Action::Log(request)),
            Move::GiveUp => self.give_up(),
            Move::Ask(_) | Move::Wait => {}
        }
    }
}
