//! What a turn costs the server in memory while its calls run.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::json;
use tokio::task::JoinSet;
use toolfan_client::{Client, Server};
use toolfan_load::{Replica, server_command};

use crate::setups::start_role;
use crate::work::{Shape, Turn};

const CONNECTIONS: usize = 8;

#[derive(clap::Args)]
pub struct Options {
    /// Turns of three calls that wait at once
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u16).range(1..=20_000))]
    turns: u16,
    /// Send them on streams, instead of an RPC each
    #[arg(long)]
    multiplexed: bool,
}

pub async fn run(Options { turns, multiplexed }: Options, folder: &Path) -> Result<()> {
    let (turns, load) = (usize::from(turns), "3x1".parse()?);
    let mut command = server_command();
    let server = Replica::start("server", command.arg("--call-timeout=10m"), folder).await?;
    let address = server.address.to_string();
    let (_worker, _) = start_role(&["toolfan-worker", &address], folder).await?;
    let connect = |_| {
        let client = Client::new(Server::new(&address));
        if multiplexed { client.multiplexed() } else { client }
    };
    let clients: Vec<_> = (0..CONNECTIONS).map(connect).collect();

    let (before, mut waiting) = (server.process.heap_bytes()?, JoinSet::new());
    for (number, client) in (0..turns).zip(clients.iter().cycle()) {
        waiting.spawn(client.turn(Turn::new(number, &load, Shape::Held).json).into_future());
    }
    tokio::select! {
        running = server.reaches("toolfan_worker_slots_taken", turns * load.calls) => running?,
        ended = waiting.join_next() => bail!("a turn did not wait: {ended:?}"),
    }
    let each = server.process.heap_bytes()?.saturating_sub(before) as f64 / turns as f64;
    println!("{}", json!({"load": "waiting", "kib_per_turn": each / 1024.0}));
    Ok(())
}
