//! Drives the state machine through random turns, and checks it against the rules as the manual
//! states them, pair by pair.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use std::time::Duration;
use toolfan_proto::Outcome;

use super::*;

const KEYS: [&str; 9] = ["a", "./A", "a/b", "a//b/", "a/c", "b", "/a", "/b/c", "../b"];

#[derive(Debug, Clone)]
struct Spec {
    write: bool,
    resources: Vec<(&'static str, Option<&'static str>)>,
    toolset: &'static str,
    timeout: u64,
    ending: Option<Ending>,
}

fn spec() -> impl Strategy<Value = Spec> {
    let resource = (
        prop::sample::select(&["files", "rows"][..]),
        prop::option::weighted(0.9, prop::sample::select(&KEYS[..])),
    );
    let ending = prop_oneof![
        20 => Just(None),
        1 => Just(Some(Ending::Unfit(Outcome::InvalidInput))),
        1 => Just(Some(Ending::Given(Outcome::Succeeded))),
        1 => Just(Some(Ending::Adopted { outcome: Outcome::WorkerLost, may_have_taken_effect: true })),
    ];
    let toolset = prop_oneof![8 => Just(""), 1 => Just("browser"), 1 => Just("computer")];
    (any::<bool>(), prop::collection::vec(resource, 0..3), toolset, 5..400u64, ending).prop_map(
        |(write, resources, toolset, timeout, ending)| {
            let write = write || matches!(ending, Some(Ending::Adopted { .. }));
            Spec { write, resources, toolset, timeout, ending }
        },
    )
}

impl Spec {
    fn plan(&self) -> Plan {
        let mut footprint = Footprint::default();
        self.resources.iter().for_each(|(scope, key)| footprint.add(scope, *key));
        Plan {
            write: self.write,
            footprint,
            toolset: self.toolset.into(),
            timeout: Duration::from_millis(self.timeout),
            ending: self.ending,
        }
    }

    fn conflicts(&self, other: &Self) -> bool {
        let shared = |(scope, key): &(_, _)| {
            other.resources.iter().any(|theirs| theirs.0 == *scope && overlap(*key, theirs.1))
        };
        (self.write || other.write)
            && (self.resources.is_empty()
                || other.resources.is_empty()
                || self.resources.iter().any(shared))
    }
}

fn overlap(one: Option<&str>, other: Option<&str>) -> bool {
    let (Some(one), Some(other)) = (one, other) else { return true };
    let parts = |key: &str| {
        key.to_lowercase()
            .split('/')
            .filter(|part| !matches!(*part, "" | "."))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    one.contains("..")
        || other.contains("..")
        || one.starts_with('/') != other.starts_with('/')
        || parts(one).iter().zip(parts(other)).all(|(one, other)| *one == other)
}

/// Stands for the dispatcher and the clock, and checks each action as it comes.
struct World {
    turn: Turn,
    specs: Vec<Spec>,
    policy: Policy,
    now: Instant,
    sealed: bool,
    running: Vec<(usize, Instant)>,
    dispatched: Vec<bool>,
    ends: Vec<Option<Ending>>,
}

impl World {
    /// The earlier calls that `call` must wait for, each with whether its failure skips the call.
    fn blockers(&self, call: usize) -> impl Iterator<Item = (Option<Ending>, bool)> {
        let spec = &self.specs[call];
        self.specs[..call].iter().zip(&self.ends).filter_map(move |(earlier, end)| {
            let in_sequence = self.policy == Policy::Sequential
                || (!spec.toolset.is_empty() && spec.toolset == earlier.toolset);
            let conflicts = self.policy == Policy::Auto && spec.conflicts(earlier);
            let skips = end.is_some_and(|end| {
                let failed = end.outcome() != Outcome::Succeeded;
                let harmful = if spec.write {
                    earlier.write && failed
                } else {
                    end.may_have_taken_effect(earlier.write)
                };
                (in_sequence && failed) || (conflicts && harmful)
            });
            (in_sequence || conflicts).then_some((*end, skips))
        })
    }

    fn handle(&mut self, event: Event) {
        self.turn.handle(event, self.now);
        while let Some(action) = self.turn.next_action() {
            self.perform(action);
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Dispatch { call, deadline } => {
                let call = call.index();
                assert!(
                    !std::mem::replace(&mut self.dispatched[call], true),
                    "{call} was dispatched twice"
                );
                assert!(self.specs[call].ending.is_none() && deadline > self.now);
                assert!(
                    self.sealed || !self.specs[call].write,
                    "the write {call} started before the seal"
                );
                assert!(
                    self.blockers(call).all(|(end, skips)| end.is_some() && !skips),
                    "{call} started too early"
                );
                self.running.push((call, deadline));
            }
            Action::Withdraw(call, stop) => {
                let reach = if call.0 % 3 == 0 { Reach::NoSlot } else { Reach::Delivered };
                self.turn.handle(Event::Ended(call, Ending::Stopped(stop, reach)), self.now);
            }
            Action::Compose { call, ending, .. } => {
                let has_cause = self.blockers(call.index()).any(|(_, skips)| skips);
                assert!(
                    ending.outcome() != Outcome::Skipped || has_cause,
                    "{call:?} was skipped without cause"
                );
                assert!(self.ends[call].replace(ending).is_none(), "{call:?} ended twice");
                self.running.retain(|(running, _)| *running != call.index());
                self.turn.handle(Event::Composed(call), self.now);
            }
            Action::Ready { .. } | Action::Tell(_) | Action::Hurry => {}
            other => panic!("a turn without a key asked for {other:?}"),
        }
    }

    fn add_next(&mut self) {
        let next = self.turn.added();
        if next < self.specs.len() {
            self.turn.add(std::iter::once(self.specs[next].plan()));
            self.handle(Event::Tick);
        } else if !std::mem::replace(&mut self.sealed, true) {
            self.handle(Event::Sealed(Start::Alone));
        }
    }

    fn check_nothing_is_late(&mut self) {
        self.handle(Event::Tick);
        assert!(
            self.running.iter().all(|(_, deadline)| *deadline > self.now),
            "a call outlived its deadline"
        );
        for call in (0..self.turn.added())
            .filter(|&call| self.ends[call].is_none() && !self.dispatched[call])
        {
            let gated = self.specs[call].write && !self.sealed;
            assert!(
                gated || self.blockers(call).any(|(end, _)| end.is_none()),
                "{call} waits for nothing"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(2027), ..ProptestConfig::default() })]

    #[test]
    fn every_call_ends_once_and_conflicting_calls_never_overlap(
        specs in prop::collection::vec(spec(), 0..80),
        policy in prop_oneof![4 => Just(Policy::Auto), 1 => Just(Policy::Parallel), 1 => Just(Policy::Sequential)],
        whole in any::<bool>(),
        moves in prop::collection::vec((0..200u32, any::<prop::sample::Index>()), 0..200),
    ) {
        let (now, count) = (Instant::now(), specs.len());
        let deadline = now + Duration::from_millis(500);
        let (turn, dispatched, ends) = (Turn::new(policy, Deadline::new(now, deadline - now, None)), vec![false; count], vec![None; count]);
        let mut world = World { turn, specs, policy, now, sealed: false, running: Vec::new(), dispatched, ends };
        while whole && !world.sealed {
            world.add_next();
        }
        for (kind, pick) in moves {
            let running = (!world.running.is_empty()).then(|| CallId::at(pick.get(&world.running).0));
            match (kind, running) {
                (0, _) => world.handle(Event::Stop(Stop::Cancelled)),
                (1..=4, Some(call)) => world.handle(Event::Ended(call, Ending::Lost { stateful: false })),
                (5..=10, Some(call)) => world.handle(Event::Ended(call, Ending::Answered { is_error: true })),
                (11..=110, Some(call)) => world.handle(Event::Ended(call, Ending::Answered { is_error: false })),
                (111..=130, _) => world.now += Duration::from_millis(pick.index(20) as u64),
                // A late or repeated result.
                (131..=140, _) if count > 0 && world.ends[pick.index(count)].is_some() => {
                    world.handle(Event::Ended(CallId::at(pick.index(count)), Ending::Answered { is_error: false }));
                }
                _ => world.add_next(),
            }
            world.check_nothing_is_late();
        }
        while !world.sealed {
            world.add_next();
        }
        while !world.turn.is_over() {
            world.now = world.now.max(world.turn.next_tick().expect("an open turn has a deadline"));
            world.check_nothing_is_late();
            prop_assert!(world.turn.is_over() || world.now < deadline);
        }
        prop_assert!(world.ends.iter().all(Option::is_some));
    }
}
