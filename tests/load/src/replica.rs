//! A running `toolfan serve`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;
use toolfan_kit::{Process, eventually};

/// A server that is ready.
pub struct Replica {
    /// Its process.
    pub process: Process,
    /// Its gRPC port.
    pub address: SocketAddr,
    admin: SocketAddr,
}

/// The binary that `TOOLFAN_BIN` names, or else the release build.
pub fn toolfan_command() -> Command {
    let built = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/release/toolfan");
    Command::new(std::env::var_os("TOOLFAN_BIN").map_or_else(built, PathBuf::from))
}

/// `toolfan serve` on free ports.
pub fn server_command() -> Command {
    let mut command = toolfan_command();
    command.args(["serve", "--exit-with-stdin"]);
    command.args(["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"]);
    command
}

impl Replica {
    /// Runs a [`server_command`] and waits for readiness.
    pub async fn start(name: &str, command: &mut Command, folder: &Path) -> Result<Self> {
        let mut process = Process::spawn_logged(name, command, folder)?;
        let address = process.announced("listening on ").await?.parse()?;
        let admin = process.announced("admin on ").await?.parse()?;
        eventually(&format!("{name} ready"), || get(admin, "readyz")).await?;
        Ok(Self { process, address, admin })
    }

    /// Scrapes `/metrics`.
    pub async fn metrics(&self) -> Result<Metrics> {
        get(self.admin, "metrics").await.map(Metrics)
    }

    /// Waits until the server holds no turn, call, slot or byte.
    pub async fn idle(&self) -> Result<()> {
        let gauges = [
            "toolfan_worker_slots_taken",
            "toolfan_calls_running",
            "toolfan_calls_queued",
            "toolfan_turns_running",
            "toolfan_held_bytes",
        ];
        for gauge in gauges {
            self.reaches(gauge, 0).await?;
        }
        Ok(())
    }

    /// Waits until a metric has this value.
    pub async fn reaches(&self, metric: &str, wanted: usize) -> Result<()> {
        eventually(&format!("{metric} at {wanted}"), || async {
            let value = self.metrics().await?.sum(metric)?;
            ensure!(value == wanted, "it is {value}");
            Ok(())
        })
        .await
    }
}

async fn get(admin: SocketAddr, path: &str) -> Result<String> {
    let request = minreq::get(format!("http://{admin}/{path}")).with_timeout(30);
    let response = tokio::task::spawn_blocking(|| request.send()).await??;
    ensure!(response.status_code == 200, "/{path} answered {}", response.status_code);
    Ok(response.as_str()?.into())
}

/// One scrape.
pub struct Metrics(String);

impl Metrics {
    /// The sum of a metric's series. It is an error if there are none.
    pub fn sum(&self, name: &str) -> Result<usize> {
        let series = self.0.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let values = series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        let sum = values.reduce(|sum, value| sum + value);
        Ok(sum.with_context(|| format!("/metrics has no {name}"))? as usize)
    }
}
