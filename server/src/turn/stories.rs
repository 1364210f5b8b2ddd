//! Takes the machine through single keyed turns, step by step.

use std::time::Duration;

use toolfan_proto::Outcome;

use super::*;
use crate::model::Claim;

const FIRST: CallId = CallId(0);
const SECOND: CallId = CallId(1);
const ANSWERED: Ending = Ending::Answered { is_error: false };
const STORED: Event = Event::Log(LogAnswer::Stored);
const TIMEOUT: Duration = Duration::from_secs(1);

struct Story {
    turn: Turn,
    now: Instant,
}

impl Story {
    /// A sealed turn whose calls all conflict, with what it asked for first left out.
    fn new(writes: impl ExactSizeIterator<Item = bool>, start: Start) -> Self {
        let now = Instant::now();
        let mut turn = Turn::new(Policy::Auto, Deadline::new(now, 60 * TIMEOUT, None));
        turn.add(writes.map(|write| Plan { write, timeout: TIMEOUT, ..Plan::default() }));
        let mut story = Self { turn, now };
        story.step(Event::Sealed(start));
        story
    }

    fn of_writes(count: usize, start: Start) -> Self {
        Self::new(std::iter::repeat_n(true, count), start)
    }

    /// An attempt that has just taken over a log with this claim for its first write.
    fn taking_over(count: usize, claim: Option<Claim>) -> (Self, Vec<Action>) {
        let mut story = Self::of_writes(count, Start::FollowsLog { may_take_over: true });
        let entry = Found { claims: vec![(FIRST, claim)], ..Found::default() };
        story.step(Event::Log(LogAnswer::Found(entry)));
        let asked = story.step(Event::Log(LogAnswer::OwnerIsWriting(false)));
        assert_eq!(asked, [Action::Log(LogRequest::Settlements(vec![FIRST]))]);
        story.step(Event::Log(LogAnswer::Settled(Vec::new())));
        let actions = story.step(STORED);
        (story, actions)
    }

    /// Handles the event, composes every reply at once, and returns all that the turn asked for, apart
    /// from what only telemetry needs.
    fn step(&mut self, event: Event) -> Vec<Action> {
        let Self { turn, now } = self;
        turn.handle(event, *now);
        let next = || {
            let action = turn.next_action().or_else(|| turn.due_entry(*now))?;
            if let Action::Compose { call, .. } = action {
                turn.handle(Event::Composed(call), *now);
            }
            Some(action)
        };
        let is_shown = |action: &Action| !matches!(action, Action::Ready { .. } | Action::TookOver);
        std::iter::from_fn(next).filter(is_shown).collect()
    }

    fn dispatch(&self, call: CallId) -> Action {
        Action::Dispatch { call, deadline: self.now + TIMEOUT }
    }
}

fn claim(write_id: u64, stream_number: u64) -> Claim {
    Claim { write_id, instance: "process".into(), stream_number, worker: "worker".into() }
}

fn append(claims: &[(CallId, u64)], results: &[CallId], closes: bool) -> Action {
    let claims = claims.iter().map(|&(call, write_id)| (call, claim(write_id, 1))).collect();
    Action::Log(LogRequest::Append(Draft { claims, results: results.into(), closes }))
}

fn compose(ending: Ending) -> Action {
    Action::Compose { call: FIRST, ending, write: true }
}

#[test]
fn a_failed_write_skips_the_longest_turn_without_recursion() {
    let mut story = Story::of_writes(16_384, Start::Unkeyed);
    let actions = story.step(Event::Ended(FIRST, Ending::Answered { is_error: true }));
    let is_skip =
        |it: &&Action| matches!(it, Action::Compose { ending: Ending::Skipped { .. }, .. });
    assert_eq!(actions.iter().filter(is_skip).count(), 16_383);
    story.step(STORED);
    assert!(story.turn.is_over());
}

#[test]
fn a_write_is_placed_then_claimed_then_sent_then_recorded_then_confirmed() {
    for start in [Start::Owner, Start::Unkeyed] {
        let mut story = Story::of_writes(1, start);
        assert_eq!(
            story.step(Event::Placed(FIRST, claim(7, 1))),
            [append(&[(FIRST, 7)], &[], false)]
        );
        assert_eq!(story.step(STORED), [Action::Release { call: FIRST, write_id: 7 }]);
        let ended = story.step(Event::Ended(FIRST, ANSWERED));
        assert_eq!(ended, [compose(ANSWERED), Action::Tell(FIRST), append(&[], &[FIRST], true)]);
        assert!(!story.turn.is_over());
        assert_eq!(story.step(STORED), [Action::Confirm(FIRST)]);
        assert!(story.turn.is_over());
    }
}

#[test]
fn a_write_that_changes_its_worker_is_stored_and_released_under_its_last_claim_alone() {
    let mut story = Story::of_writes(1, Start::Owner);
    for write_id in [7, 8, 9] {
        story.step(Event::Placed(FIRST, claim(write_id, 1)));
    }
    assert_eq!(story.step(STORED), [append(&[(FIRST, 9)], &[], false)]);
    assert_eq!(story.step(STORED), [Action::Release { call: FIRST, write_id: 9 }]);
}

#[test]
fn a_result_shares_its_entry_with_the_claim_of_the_write_behind_it() {
    let mut story = Story::of_writes(2, Start::Owner);
    story.step(Event::Placed(FIRST, claim(7, 1)));
    story.step(STORED);
    let ended = story.step(Event::Ended(FIRST, ANSWERED));
    assert_eq!(ended, [compose(ANSWERED), story.dispatch(SECOND), Action::Tell(FIRST)]);
    let placed = story.step(Event::Placed(SECOND, claim(8, 1)));
    assert_eq!(placed, [append(&[(SECOND, 8)], &[FIRST], false)]);
}

#[test]
fn a_write_that_timed_out_unsent_is_told_only_with_its_result_stored_or_as_unknown() {
    let held = Ending::Stopped(Stop::CallDeadline, Reach::Held(Gate::Record));
    let timed_out = || {
        let mut story = Story::of_writes(1, Start::Owner);
        story.step(Event::Placed(FIRST, claim(7, 1)));
        story.now += TIMEOUT;
        assert_eq!(story.step(Event::Tick), [Action::Withdraw(FIRST, Stop::CallDeadline)]);
        assert_eq!(story.step(Event::Ended(FIRST, held)), [compose(held)]);
        story
    };
    // Its claim is no proof, since another attempt could recall the write and send it again.
    let (mut story, closing) = (timed_out(), append(&[], &[FIRST], true));
    assert_eq!(story.step(STORED), std::slice::from_ref(&closing));
    assert_eq!(story.step(STORED)[0], Action::Tell(FIRST));

    let (mut story, unknown) = (timed_out(), Ending::Unknown { shutting_down: false });
    story.now += 2 * TIMEOUT;
    assert_eq!(story.step(Event::Tick), [closing, compose(unknown), Action::Tell(FIRST)]);
    assert!(story.turn.is_over());

    let mut story = timed_out();
    let takeover = Event::Log(LogAnswer::Found(Found::default()));
    assert_eq!(story.step(takeover), [Action::Log(LogRequest::Read)]);
    let theirs = Ending::Adopted { outcome: Outcome::Succeeded, may_have_taken_effect: false };
    let close = Found { claims: vec![(FIRST, None)], results: vec![(FIRST, theirs)], closes: true };
    assert_eq!(
        story.step(Event::Log(LogAnswer::Found(close))),
        [compose(theirs), Action::Tell(FIRST)]
    );
}

#[test]
fn a_write_is_not_claimed_while_the_reply_of_a_read_before_it_is_being_composed() {
    let mut story = Story::new([false, true].into_iter(), Start::Owner);
    story.turn.handle(Event::Ended(FIRST, ANSWERED), story.now);
    story.turn.handle(Event::Placed(SECOND, claim(7, 1)), story.now);
    assert_eq!(story.turn.due_entry(story.now), None);
    while story.turn.next_action().is_some() {}
    assert_eq!(story.step(Event::Composed(FIRST)), [append(&[(SECOND, 7)], &[FIRST], false)]);
    assert!(story.step(STORED).contains(&Action::Tell(FIRST)));
}

#[test]
fn a_takeover_recalls_an_open_claim_and_sends_the_write_only_if_it_never_arrived() {
    let (mut story, first) = Story::taking_over(2, Some(claim(7, 1)));
    let recall = Action::Recall { call: FIRST, claim: claim(7, 1), deadline: story.now + TIMEOUT };
    assert_eq!(first, [recall]);
    assert!(story.step(Event::Ended(FIRST, ANSWERED)).contains(&story.dispatch(SECOND)));

    let (mut story, _) = Story::taking_over(2, Some(claim(7, 1)));
    assert_eq!(story.step(Event::NeverArrived(FIRST)), [story.dispatch(FIRST)]);
    assert_eq!(story.step(Event::Placed(FIRST, claim(8, 1))), [append(&[(FIRST, 8)], &[], false)]);

    let (_, first) = Story::taking_over(1, None);
    assert_eq!(first[0], compose(Ending::Unknown { shutting_down: false }));
}

#[test]
fn a_turn_moves_to_the_next_process_only_with_its_claims_stored_and_its_writes_recallable() {
    for stream_number in [0, 1] {
        let mut story = Story::of_writes(1, Start::Owner);
        story.step(Event::Placed(FIRST, claim(7, stream_number)));
        story.step(Event::Leave);
        assert!(!story.turn.can_leave());
        story.step(STORED);
        assert_eq!(story.turn.can_leave(), stream_number > 0);
    }
}
