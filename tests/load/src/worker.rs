//! The worker process, whose tools keep the ledger.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use serde::Deserialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use toolfan_client::{Server, Tool, ToolError, Worker, shutdown_signal};

use crate::{ledger::Pen, plan::Step};

#[derive(clap::Args)]
pub struct Options {
    server: String,
    ledger: PathBuf,
    slots: u32,
    heartbeat_millis: u64,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Held {
    text: String,
}

pub async fn run(options: Options) -> Result<()> {
    toolfan_load::exit_with_stdin();
    let (stop, mut release) = (shutdown_signal(), signal(SignalKind::user_defined1())?);
    let pen = Arc::new(Pen::open(&options.ledger)?);
    let keep_ledger = move |step, _| perform(pen.clone(), step);
    let (releasing, released) = watch::channel(false);
    let hold = move |held: Held, _| {
        let mut released = released.clone();
        async move {
            released.wait_for(|released| *released).await?;
            Ok(held.text.len().to_string())
        }
    };
    let worker = Worker::new(format!("worker-{}", std::process::id()))
        .tool(Tool::read("read", "Reads a key.", keep_ledger.clone()).resource("files", "/key"))
        .tool(Tool::write("write", "Writes a key.", keep_ledger).resource("files", "/key"))
        .tool(Tool::read("hold", "Measures a text, once the worker has had SIGUSR1.", hold))
        .slots(options.slots)
        .heartbeat(Duration::from_millis(options.heartbeat_millis))
        .start(Server::new(&options.server))
        .await?;
    println!("serving");
    tokio::spawn(async move {
        release.recv().await;
        releasing.send_replace(true);
    });
    stop.await;
    worker.drain().await;
    Ok(())
}

async fn perform(pen: Arc<Pen>, step: Step) -> Result<String, ToolError> {
    let running = pen.begin(step.id);
    if step.millis > 0 {
        tokio::time::sleep(Duration::from_millis(step.millis)).await;
    }
    let receipt = serde_json::to_string(&running.receipt)? + &" ".repeat(step.padding);
    if step.fails { Err(receipt.into()) } else { Ok(receipt) }
}
