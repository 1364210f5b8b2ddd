//! Runs replicas, callers and workers in virtual time, under faults that one seed decides, and
//! checks the whole promise against a ledger.
//!
//! The engines, their dispatchers and the record are the real ones. Only what lies between
//! processes is made up: the network, the workers' tools and the callers.

mod caller;
mod ledger;
mod network;
mod replica;
mod worker;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::ledger::{Ledger, Summary};
use self::replica::Replica;
use crate::admission::Quota;
use crate::store::sqlite::{Database, Namespace};
use crate::store::{Filter, Row};

const WORKERS: usize = 2;
const TURNS_A_SEED: usize = 100;

/// Long enough for every pause to end and every log to be closed or given up.
const SETTLING: Duration = Duration::from_secs(150);

#[derive(Clone, Copy)]
struct Setup {
    /// One is a lone server, which has no peers and is replaced only once it is gone.
    replicas: usize,
    /// How often each message meets a fault. With 0, workers and the record have none either, and no
    /// process is paused.
    fault_rate: f64,
    /// Replicas are killed, and stopped.
    kills: bool,
}

const CALM: Setup = Setup { replicas: 3, fault_rate: 0.0, kills: false };

struct World {
    setup: Setup,
    record: Mutex<Database>,
    namespace: Namespace,
    record_is_down: AtomicBool,
    replicas: Mutex<Vec<Arc<Replica>>>,
    ledger: Mutex<Ledger>,
}

impl World {
    fn meets_fault(&self) -> bool {
        chance(self.setup.fault_rate)
    }

    fn has_faults(&self) -> bool {
        self.setup.fault_rate > 0.0
    }

    fn rows(&self) -> Vec<Row> {
        let (mut rows, mut next) = (Vec::new(), Some(i64::MAX));
        while let Some(below) = next {
            let page;
            (page, next) =
                self.record.lock().search(self.namespace, &Filter::default(), below).unwrap();
            rows.extend(page.rows);
        }
        rows
    }

    fn any_replica(&self) -> Arc<Replica> {
        self.replicas.lock()[fastrand::usize(..self.setup.replicas)].clone()
    }

    /// Lets one large fault after another happen, each while others may still last.
    async fn make_trouble(self: Arc<Self>) {
        loop {
            sleep(millis(100..3000)).await;
            let world = self.clone();
            match fastrand::u8(if self.has_faults() { 0..10 } else { 6..10 }) {
                0 => tokio::spawn(async move {
                    world.record_is_down.store(true, Relaxed);
                    sleep(millis(10..6000)).await;
                    world.record_is_down.store(false, Relaxed);
                }),
                1..=5 => tokio::spawn(world.any_replica().pause(millis(10..8000))),
                kind => tokio::spawn(world.replace_a_replica(kind == 6)),
            };
        }
    }

    async fn replace_a_replica(self: Arc<Self>, is_graceful: bool) {
        let (index, is_lone) = (fastrand::usize(..self.setup.replicas), self.setup.replicas == 1);
        let old = self.replicas.lock()[index].clone();
        if !is_lone {
            self.replicas.lock()[index] = Replica::start(&self);
        }
        if is_graceful && is_lone {
            old.engine.running.hand_over();
            sleep(millis(0..2000)).await;
        } else if is_graceful && self.has_faults() {
            old.engine.running.stop_all();
            sleep(millis(0..2000)).await;
        }
        old.kill();
        sleep(millis(0..500)).await;
        if self.replicas.lock()[index].life.killed.is_cancelled() {
            self.replicas.lock()[index] = Replica::start(&self);
        }
    }
}

fn chance(probability: f64) -> bool {
    fastrand::f64() < probability
}

fn millis(range: Range<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

/// Everything random in a run, down to the jitter of retries, comes from this thread's generator.
fn simulate(seed: u64, setup: Setup) -> Result<Summary, String> {
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let size = Quota::new(&replica::SETTINGS, 100).record;
        let mut record = Database::open(None, replica::SETTINGS.store_limits(100)).unwrap();
        let world = Arc::new(World {
            setup,
            namespace: record.namespace(replica::NAMESPACE, [size.clone(), size]).unwrap(),
            record: Mutex::new(record),
            record_is_down: false.into(),
            replicas: Mutex::default(),
            ledger: Mutex::new(Ledger::new()),
        });
        *world.replicas.lock() = (0..setup.replicas).map(|_| Replica::start(&world)).collect();
        (0..WORKERS).for_each(|_| drop(tokio::spawn(worker::serve(world.clone()))));
        let trouble = setup.kills.then(|| tokio::spawn(world.clone().make_trouble()));
        let mut callers = JoinSet::new();
        for _ in 0..TURNS_A_SEED {
            sleep(millis(1..200)).await;
            callers.spawn(caller::send_a_turn(world.clone()));
        }
        callers.join_all().await;
        trouble.into_iter().for_each(|trouble| trouble.abort());
        sleep(SETTLING).await;

        // Replicas and the world refer to each other, and would otherwise never be freed.
        let replicas = std::mem::take(&mut *world.replicas.lock());
        replicas.iter().try_for_each(|replica| replica.check_holds_nothing())?;
        world.ledger.lock().check(&world.rows())
    })
}

/// `TOOLFAN_SEEDS=FIRST..END` names other seeds than these.
fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("TOOLFAN_SEEDS") else { return 0..60 };
    let (first, end) = text.split_once("..").expect("TOOLFAN_SEEDS must be FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn replicas_for(seed: u64) -> usize {
    if seed % 4 == 3 { 1 } else { 3 }
}

fn run(seed: u64, setup: Setup) -> Summary {
    let run = std::panic::catch_unwind(|| simulate(seed, setup));
    let run = run.unwrap_or_else(|_| Err("the simulation panicked".into()));
    run.unwrap_or_else(|problem| {
        panic!("{problem}\nreplay with TOOLFAN_SEEDS={seed}..{}", seed + 1)
    })
}

#[test]
fn servers_that_are_killed_or_stopped_fail_no_turn_and_leave_no_write_in_doubt() {
    let mut total = Summary::default();
    for seed in seeds().step_by(3) {
        let summary =
            run(seed, Setup { replicas: replicas_for(seed), fault_rate: 0.0, kills: true });
        let Summary { turns, answered, in_doubt, open_rows, .. } = summary;
        assert_eq!((answered, in_doubt, open_rows), (turns, 0, 0), "seed {seed}");
        total.add(summary);
    }
    println!("{total:#?}");
    assert!(seeds().count() < 10 || total.attempts > total.turns, "no kill met a turn");
}

#[test]
fn the_promise_holds_under_faults() {
    let mut total = Summary::default();
    for seed in seeds() {
        let fault_rate = [0.002, 0.02, 0.1][seed as usize % 3];
        total.add(run(seed, Setup { replicas: replicas_for(seed), fault_rate, kills: true }));
    }
    println!("{total:#?}");
    let Summary { writes_run, not_executed, in_doubt, refined, refusals, settled_rows, .. } = total;
    let counts = [writes_run, not_executed, in_doubt, refined, refusals, settled_rows];
    assert!(seeds().count() < 10 || !counts.contains(&0), "a kind of answer never came");
}

#[test]
fn without_faults_no_write_is_in_doubt_and_no_turn_is_refused() {
    for seed in 0..5 {
        let summary = run(seed, CALM);
        assert_eq!((summary.in_doubt, summary.refusals), (0, 0), "seed {seed}");
        assert!(summary.writes_run > TURNS_A_SEED, "seed {seed}");
    }
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    let setup = Setup { fault_rate: 0.05, kills: true, ..CALM };
    for seed in 0..3 {
        assert_eq!(run(seed, setup), run(seed, setup));
    }
    assert_ne!(run(0, setup).digest, run(1, setup).digest);
}
