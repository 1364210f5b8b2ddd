//! The seeded fault run. The seed fixes the turns and the faults, though not their timing.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use toolfan_client::proto::{ToolResult, turn_event::Event};
use toolfan_client::{Client, Error, Turn};
use toolfan_kit::{NatsVersion, PATIENCE, Relay, eventually};

use crate::fleet::{Fleet, Shape};
use crate::ledger::{Reply, audit, audit_rows};
use crate::mebibytes;
use crate::plan::{self, Step};

const TURNS_AT_ONCE: usize = 96;
const FAULTS_AT_ONCE: usize = 2;
const HEARTBEAT: Duration = Duration::from_millis(300);
/// The silence after which its peers count a replica as dead.
const REPLICA_DEAD_AFTER: Duration = Duration::from_secs(4);
/// Half of the attempts on a cluster have it. It leaves another replica time to take a turn over.
const TURN_TIMEOUT: Duration = Duration::from_secs(6);
/// Longer than any retry takes on one server, and short enough to wait for.
const KEY_RETENTION: &str = "15s";
/// What the allocator and the bounded history may keep.
const MEMORY_SLACK: u64 = 32 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// Turns to send
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(200..))]
    turns: u32,
    /// Fixes the turns and the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Turns between two faults. Each kind of fault comes at least once
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(20..))]
    fault_every: u32,
    /// Use three replicas on a NATS cluster, and let those fail too
    #[arg(long)]
    cluster: bool,
    /// Run the NATS that CURRENT_NATS_BIN names, instead of the nats-server on the PATH
    #[arg(long, requires = "cluster")]
    current_nats: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillWorker,
    FreezeWorker,
    DrainWorker,
    SilenceWorker,
    DisconnectCallers,
    KillReplica,
    PauseReplicaBriefly,
    PauseReplicaUntilDead,
    PauseReplicaPastDeadlines,
    KillNatsNode,
    NatsOutage,
}

const ONE_SERVER_FAULTS: [Fault; 6] = [
    Fault::KillWorker,
    Fault::FreezeWorker,
    Fault::DrainWorker,
    Fault::SilenceWorker,
    Fault::DisconnectCallers,
    Fault::KillReplica,
];
const CLUSTER_FAULTS: [Fault; 5] = [
    Fault::PauseReplicaBriefly,
    Fault::PauseReplicaUntilDead,
    Fault::PauseReplicaPastDeadlines,
    Fault::KillNatsNode,
    Fault::NatsOutage,
];

struct Run {
    options: Options,
    fleet: Fleet,
    callers: Vec<(Client, Relay)>,
    /// Faults let turns go in batches, so that each fault meets traffic on a machine of any speed.
    allowed: watch::Sender<usize>,
    started: watch::Sender<usize>,
    replies: RefCell<Vec<Reply>>,
}

/// One sending of a turn.
struct Attempt {
    turn: Turn<'static>,
    /// The caller listens to the turn's events.
    has_timeout: bool,
    watched: bool,
}

pub async fn run(options: Options, folder: &Path) -> Result<()> {
    let nats = if options.current_nats { NatsVersion::Current } else { NatsVersion::Debian };
    let mut shape =
        Shape { heartbeat: HEARTBEAT, ..Shape::spread(options.cluster.then_some(nats)) };
    // On a cluster, keys must outlast an outage.
    if !options.cluster {
        shape.settings.push(format!("--key-retention={KEY_RETENTION}"));
        // A log that a killed server left open is held from its turn's deadline.
        shape.settings.push("--turn-timeout=40s".into());
    }
    let fleet = Fleet::start(shape, folder).await?;
    let heap_before = largest_heap(&fleet).await?;
    let run = Run {
        options,
        callers: fleet.callers(8).await,
        fleet,
        allowed: watch::Sender::new(0),
        started: watch::Sender::new(0),
        replies: RefCell::default(),
    };

    let (began, turns) = (Instant::now(), run.options.turns as usize);
    let sending = stream::iter(0..turns).map(Ok);
    let sending = sending.try_for_each_concurrent(TURNS_AT_ONCE, |turn| run.send(turn));
    let ((), faults) = tokio::try_join!(sending, run.inject_faults())?;
    println!("{turns} turns in {:.1?} with seed {}", began.elapsed(), run.options.seed);
    println!("faults: {faults:?}");

    // The ledger is whole only once nothing runs, and is worth reading even if something does.
    let settled = run.fleet.settle().await;
    let replies = run.replies.take();
    let succeeded = audit(&replies, &run.fleet.ledger()?)?;
    settled?;
    audit_rows(&run.fleet.writes().await?, &replies, &run.fleet.ledger()?)?;
    // A server that ran nothing would have a clean ledger too.
    ensure!(succeeded > 0.5, "only {:.0}% of the calls succeeded", succeeded * 100.0);

    if !run.options.cluster {
        run.fleet.replicas[0].lock().await.reaches("toolfan_record_bytes", 0).await?;
    }
    let heap_after = eventually("memory back near its start", || async {
        let heap = largest_heap(&run.fleet).await?;
        let (before, after) = (mebibytes(heap_before), mebibytes(heap));
        ensure!(heap <= heap_before + MEMORY_SLACK, "it went from {before} to {after}");
        Ok(after)
    });
    println!("memory of a server: {} before, {} after", mebibytes(heap_before), heap_after.await?);
    Ok(())
}

async fn largest_heap(fleet: &Fleet) -> Result<u64> {
    let mut largest = 0;
    for replica in &fleet.replicas {
        largest = largest.max(replica.lock().await.process.heap_bytes()?);
    }
    Ok(largest)
}

impl Attempt {
    /// All that the caller hears before its `patience` ends, if it has so little.
    async fn send(self, steps: &[Step], patience: Option<Duration>) -> Reply {
        let (mut streamed, began) = (Vec::new(), Instant::now());
        let longest = patience.unwrap_or(PATIENCE * 2);
        let note = |event: &Event| {
            if let Event::Finished(result) = event {
                streamed.push(result.clone());
            }
        };
        let result = match self.watched {
            true => timeout(longest, self.turn.on_event(note)).await,
            false => timeout(longest, self.turn).await,
        };
        let is_late = self.has_timeout && began.elapsed() >= TURN_TIMEOUT;
        let result = match result {
            // An outage may outlast the turn's timeout. The SDK's fallback reply must then be true.
            Ok(Err(error)) if is_late && error.messages_json().is_some() => {
                if matches!(error, Error::Unreachable { .. }) {
                    let not_executed = |step: &Step| ToolResult {
                        tool_use_id: step.id.to_string(),
                        ..ToolResult::default()
                    };
                    streamed.extend(steps.iter().map(not_executed));
                }
                None
            }
            Ok(result) => Some(result.map_err(|error| error.to_string())),
            Err(_) => patience.is_none().then(|| Err("it never ended".into())),
        };
        Reply { steps: steps.into(), streamed, result }
    }
}

impl Run {
    async fn send(&self, number: usize) -> Result<()> {
        self.allowed.subscribe().wait_for(|allowed| number < *allowed).await?;
        self.started.send_modify(|started| *started += 1);
        let random = &mut plan::random(self.options.seed, number);
        let mut steps = plan::mixed_turn(random, number);
        let mut call_timeout = Duration::from_secs(20);
        if random.random_bool(0.02) {
            call_timeout = Duration::from_millis(40);
            steps[0].millis = random.random_range(30..80);
        }
        steps.iter_mut().for_each(|step| step.fails = random.random_bool(0.02));

        let attempt = |key: &str, random: &mut StdRng| {
            let (client, _) = &self.callers[random.random_range(0..self.callers.len())];
            let mut turn =
                client.turn(plan::to_json(&steps)).call_timeout(call_timeout).idempotency_key(key);
            let has_timeout = self.options.cluster && random.random_bool(0.5);
            if has_timeout {
                turn = turn.timeout(TURN_TIMEOUT);
            }
            Attempt { turn, has_timeout, watched: random.random_bool(0.4) }
        };
        let keyed = |random: &mut StdRng| attempt(&format!("turn-{number}"), random);
        let finish = async |attempt| {
            let reply = Attempt::send(attempt, &steps, None).await;
            self.replies.borrow_mut().push(reply);
        };
        let pause = Duration::from_millis(random.random_range(0..15));
        match random.random_range(0..10) {
            // The SDK makes up a key.
            0..3 => finish(attempt("", random)).await,
            // The caller gives up, which cancels the turn, and then asks what became of it.
            3 => {
                let reply = keyed(random).send(&steps, Some(pause)).await;
                self.replies.borrow_mut().push(reply);
                finish(keyed(random)).await;
            }
            // A repeat arrives while the turn runs or soon after.
            4 | 5 => {
                let (first, repeat) = (keyed(random), keyed(random));
                tokio::join!(finish(first), async {
                    sleep(pause).await;
                    finish(repeat).await;
                });
            }
            _ => finish(keyed(random)).await,
        }
        Ok(())
    }

    async fn inject_faults(&self) -> Result<BTreeMap<Fault, usize>> {
        let Options { turns, seed, fault_every, cluster, .. } = self.options;
        let mut deck = ONE_SERVER_FAULTS.to_vec();
        deck.extend(CLUSTER_FAULTS.iter().filter(|_| cluster));
        let count = deck.len().max((turns / fault_every) as usize);
        let (mut random, mut faults) = (plan::random(seed, usize::MAX), Vec::new());
        while faults.len() < count {
            deck.shuffle(&mut random);
            faults.extend(deck.iter().map(|fault| (*fault, random.fork())));
        }
        faults.truncate(count);
        let mut tally = BTreeMap::new();
        faults.iter().for_each(|(fault, _)| *tally.entry(*fault).or_default() += 1);

        let batch = (turns as usize).div_ceil(count);
        let inject = |(fault, random)| self.inject(fault, random, batch);
        stream::iter(faults).map(Ok).try_for_each_concurrent(FAULTS_AT_ONCE, inject).await?;
        Ok(tally)
    }

    /// Lets another batch of turns go, and returns when half of them have started.
    async fn cue(&self, batch: usize) -> Result<()> {
        let middle = (*self.allowed.borrow() + batch / 2).min(self.options.turns as usize);
        self.allowed.send_modify(|allowed| *allowed += batch);
        self.started.subscribe().wait_for(|started| *started >= middle).await?;
        // Lets the first of them reach a worker.
        sleep(Duration::from_millis(10)).await;
        Ok(())
    }

    async fn inject(&self, fault: Fault, mut random: StdRng, batch: usize) -> Result<()> {
        let fleet = &self.fleet;
        // Some pauses end before the heartbeats are missed, and some after.
        let pause = HEARTBEAT.mul_f64(random.random_range(0.2..6.0));
        match fault {
            Fault::KillWorker | Fault::FreezeWorker | Fault::DrainWorker | Fault::SilenceWorker => {
                let index = random.random_range(0..fleet.workers.len());
                let mut worker = fleet.workers[index].lock().await;
                self.cue(batch).await?;
                match fault {
                    Fault::KillWorker => worker.kill().await?,
                    Fault::DrainWorker => worker.drain().await?,
                    Fault::FreezeWorker => {
                        worker.pause()?;
                        sleep(pause).await;
                        return worker.resume();
                    }
                    _ => {
                        fleet.relays[index].freeze();
                        sleep(pause).await;
                        return Ok(());
                    }
                }
                *worker = fleet.start_worker(index).await?;
            }
            Fault::DisconnectCallers => {
                self.cue(batch).await?;
                self.callers.iter().for_each(|(_, relay)| relay.cut());
            }
            Fault::KillReplica => {
                let index = random.random_range(0..fleet.replicas.len());
                let mut replica = fleet.replicas[index].lock().await;
                self.cue(batch).await?;
                replica.process.kill().await?;
                sleep(pause).await;
                *replica = fleet.start_replica(index).await?;
            }
            Fault::PauseReplicaBriefly
            | Fault::PauseReplicaUntilDead
            | Fault::PauseReplicaPastDeadlines => {
                let at_least = match fault {
                    Fault::PauseReplicaUntilDead => REPLICA_DEAD_AFTER,
                    Fault::PauseReplicaPastDeadlines => TURN_TIMEOUT,
                    _ => Duration::ZERO,
                };
                let index = random.random_range(0..fleet.replicas.len());
                let mut replica = fleet.replicas[index].lock().await;
                self.cue(batch).await?;
                replica.process.pause()?;
                sleep(at_least + pause).await;
                replica.process.resume()?;
            }
            Fault::KillNatsNode | Fault::NatsOutage => {
                let mut nats = fleet.nats.as_ref().context("there is no NATS")?.lock().await;
                let (all, one) =
                    (0..nats.nodes().len(), random.random_range(0..nats.nodes().len()));
                let nodes = if fault == Fault::NatsOutage { all } else { one..one + 1 };
                self.cue(batch).await?;
                for node in nodes.clone() {
                    nats.nodes()[node].kill().await?;
                }
                sleep(pause * 3).await;
                for node in nodes {
                    nats.revive(node).await?;
                }
            }
        }
        Ok(())
    }
}
