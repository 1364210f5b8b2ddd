//! Servers that are killed under load must fail no turn, and leave no write in doubt.

use std::cell::RefCell;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use rand::RngExt;
use tokio::sync::watch;
use tokio::time::sleep;
use toolfan_client::{Client, Server};
use toolfan_kit::NatsVersion;

use crate::fleet::{Fleet, Shape};
use crate::ledger::{Reply, audit, audit_rows};
use crate::plan;

const TURNS_AT_ONCE: usize = 96;
const CALLERS: usize = 6;

/// One turn in so many has a write that outlasts the next kill.
const SLOW_EVERY: usize = 250;

#[derive(clap::Args)]
pub struct Options {
    /// Turns to send
    #[arg(long, default_value_t = 100_000)]
    turns: usize,
    /// How often to kill a server with SIGKILL, and start another
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    kills: u32,
    /// Use three replicas on a NATS cluster, instead of a lone server
    #[arg(long)]
    cluster: bool,
    /// Fixes the turns
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub async fn run(Options { turns, kills, cluster, seed }: Options, folder: &Path) -> Result<()> {
    let fleet = Fleet::start(Shape::spread(cluster.then_some(NatsVersion::Debian)), folder).await?;
    let mut callers = Vec::new();
    for index in 0..CALLERS {
        let relay = fleet.relay(index).await;
        let client = Client::new(Server::new(&relay.address));
        callers.push((if index % 2 == 0 { client } else { client.multiplexed() }, relay));
    }
    // Turns go in batches, so that each kill meets traffic on a machine of any speed.
    let (allowed, started) = (watch::Sender::new(0), watch::Sender::new(0));
    let (replies, began) = (RefCell::new(Vec::new()), Instant::now());

    let send = async |number: usize| {
        let _ = allowed.subscribe().wait_for(|allowed| number < *allowed).await;
        started.send_modify(|started| *started += 1);
        let mut steps = plan::mixed_turn(&mut plan::random(seed, number), number);
        if number.is_multiple_of(SLOW_EVERY) {
            (steps[0].write, steps[0].millis) = (true, 3000);
        }
        let result = callers[number % CALLERS].0.turn(plan::to_json(&steps)).await;
        let result = Some(result.map_err(|error| error.to_string()));
        replies.borrow_mut().push(Reply { steps, streamed: Vec::new(), result });
    };
    let sending = async {
        stream::iter(0..turns).for_each_concurrent(TURNS_AT_ONCE, send).await;
        Ok(())
    };
    let killing = async {
        let (batch, mut random) = (turns.div_ceil(kills as usize), plan::random(seed, usize::MAX));
        for _ in 0..kills {
            let moment = turns.min(*allowed.borrow() + random.random_range(batch / 4..=batch));
            allowed.send_modify(|allowed| *allowed += batch);
            started.subscribe().wait_for(|started| *started >= moment).await?;
            let index = random.random_range(0..fleet.replicas.len());
            let mut replica = fleet.replicas[index].lock().await;
            replica.process.kill().await?;
            sleep(Duration::from_millis(random.random_range(0..200))).await;
            *replica = fleet.start_replica(index).await?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(sending, killing)?;
    println!("{turns} turns through {kills} kills in {:.1?}", began.elapsed());

    fleet.settle().await?;
    let (replies, ledger) = (replies.take(), fleet.ledger()?);
    audit(&replies, &ledger)?;
    let failed: Vec<_> = replies.iter().flat_map(Reply::results).filter(|it| it.is_error).collect();
    println!("failed calls: {}", failed.len());
    ensure!(failed.is_empty(), "{} failed: {}", failed[0].tool_use_id, failed[0].text());
    let in_doubt = audit_rows(&fleet.writes().await?, &replies, &ledger)?;
    ensure!(in_doubt == 0, "the server's ledger has {in_doubt} writes in doubt");
    Ok(())
}
