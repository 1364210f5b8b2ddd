//! What a store holds at its default settings, and how fast its ledger can be searched.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use toolfan_client::proto::{ToolResult, TurnResult};
use toolfan_client::{Client, Turn};
use toolfan_kit::NatsVersion;
use toolfan_load::toolfan_command;

use crate::fleet::{Fleet, Shape};
use crate::plan::{self, CallId, Step};
use crate::{against_target, mebibytes};

const MEGABYTE: usize = 1_000_000;
const WRITES_A_TURN: usize = 3;
const SECONDS_A_DAY: usize = 24 * 3600;

#[derive(clap::Args)]
pub struct Options {
    /// Turns of one write with a result of 1 MB
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    large: u32,
    /// Rows to add to the ledger, in turns of three writes
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(3..))]
    rows: u32,
    /// Use a NATS cluster, instead of SQLite
    #[arg(long)]
    cluster: bool,
}

pub async fn run(Options { large, rows, cluster }: Options, folder: &Path) -> Result<()> {
    let spread = Shape::spread(cluster.then_some(NatsVersion::Debian));
    let fleet =
        Fleet::start(Shape { replicas: 1, workers: 1, slots: 1024, ..spread }, folder).await?;
    let client = fleet.direct_caller().await?.multiplexed();

    let (turns, began) = (rows as usize / WRITES_A_TURN, Instant::now());
    send_all(0..turns, 256, |number| turn(&client, number, WRITES_A_TURN, 0)).await?;
    println!("{turns} turns of {WRITES_A_TURN} writes in {:.1?}", began.elapsed());
    let replica = fleet.replicas[0].lock().await;
    // A replica counts the size of JetStream's streams only every two seconds.
    tokio::time::sleep(Duration::from_secs(if cluster { 3 } else { 0 })).await;
    let metrics = replica.metrics().await?;
    let each = metrics.sum("toolfan_record_bytes")? / turns;
    let rate = metrics.sum("toolfan_record_limit_bytes")? / each / SECONDS_A_DAY;
    println!(
        "each takes {each} bytes of the record, which so holds a day of {rate} turns a second"
    );
    print_file_sizes(folder)?;

    let server = format!("--server={}", replica.address);
    for flags in ["", "--in-doubt", "--tool=other", "--conversation=chat-0", "--json"] {
        let (mut command, began) = (toolfan_command(), Instant::now());
        let output =
            command.args(["writes", &server]).args(flags.split_whitespace()).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let lines = output.stdout.iter().filter(|byte| **byte == b'\n').count();
        ensure!(flags != "--json" || lines == turns * WRITES_A_TURN, "it listed {lines} rows");
        let time = match cluster || flags == "--json" {
            true => format!("{:.1?}", began.elapsed()),
            false => against_target(began.elapsed(), Duration::from_secs(1)),
        };
        println!("toolfan writes {flags}: {lines} lines in {time}");
    }

    let (numbers, began) = (turns..turns + large as usize, Instant::now());
    send_all(numbers.clone(), 8, |number| turn(&client, number, 1, MEGABYTE)).await?;
    println!("{large} turns with results of 1 MB in {:.1?}, and none refused", began.elapsed());
    for (age, number) in [("oldest", numbers.start), ("newest", numbers.end - 1)] {
        let repeat = succeeded(turn(&client, number, 1, MEGABYTE).await?)?;
        println!("a repeat of the {age} gets {} bytes", repeat.text().len());
        ensure!(age == "oldest" || repeat.text().len() >= MEGABYTE, "the newest output is gone");
    }
    print_file_sizes(folder)?;
    let runs: usize = fleet.ledger()?.runs_by_worker().values().sum();
    ensure!(runs == turns * WRITES_A_TURN + large as usize, "the tools ran {runs} writes");
    Ok(())
}

fn turn(client: &Client, number: usize, writes: usize, padding: usize) -> Turn<'static> {
    let step = |position: usize| Step {
        id: CallId { turn: number, position },
        write: true,
        key: Some(position.to_string()),
        padding,
        ..Step::default()
    };
    let turn = client.turn(plan::to_json(&Vec::from_iter((0..writes).map(step))));
    turn.idempotency_key(number.to_string()).with(|options| {
        options.conversation = format!("chat-{number}");
        options.max_text_bytes = 2 * MEGABYTE as u32;
    })
}

async fn send_all(
    numbers: std::ops::Range<usize>,
    at_once: usize,
    turn: impl Fn(usize) -> Turn<'static>,
) -> Result<()> {
    let send = async |number| succeeded(turn(number).await?).map(drop);
    stream::iter(numbers).map(Ok).try_for_each_concurrent(at_once, send).await
}

/// The turn's first result, if all its calls succeeded.
fn succeeded(mut turn: TurnResult) -> Result<ToolResult> {
    let failed = turn.results.iter().find(|result| result.is_error);
    ensure!(failed.is_none(), "a write failed: {:?}", failed.map(ToolResult::text));
    Ok(turn.results.swap_remove(0))
}

fn print_file_sizes(folder: &Path) -> Result<()> {
    for file in std::fs::read_dir(folder.join("data")).into_iter().flatten() {
        let file = file?;
        println!("{}: {}", file.file_name().display(), mebibytes(file.metadata()?.len()));
    }
    Ok(())
}
