//! Fault runs and load checks. Each prints its figures, and fails if an invariant is broken.
//! Times are printed beside their targets and never fail.

mod backlog;
mod deadlines;
mod faults;
mod fleet;
mod kills;
mod ledger;
mod overload;
mod plan;
mod restarts;
mod volume;
mod worker;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use toolfan_load::with_logs;

/// Fault runs and load checks against the server binary that TOOLFAN_BIN names
#[derive(Parser)]
enum Check {
    /// Send mixed turns while processes and connections fail, and check the tools' ledger
    Faults(faults::Options),
    /// Restart every worker and replica in turn under load
    Restarts(restarts::Options),
    /// Kill servers under load, and check that no turn fails and no write is in doubt
    Kills(kills::Options),
    /// Fill the ledger and the outputs, and time searches of the ledger
    Volume(volume::Options),
    /// Let many calls time out at the same moment
    Deadlines(deadlines::Options),
    /// Offer ten times the admission limit, in turns and in bytes
    Overload(overload::Options),
    /// Work off a backlog on two replicas
    Backlog(backlog::Options),
    #[command(hide = true)]
    Worker(worker::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Check::parse() {
        Check::Faults(options) => with_logs(options, faults::run).await,
        Check::Restarts(options) => with_logs(options, restarts::run).await,
        Check::Kills(options) => with_logs(options, kills::run).await,
        Check::Volume(options) => with_logs(options, volume::run).await,
        Check::Deadlines(options) => with_logs(options, deadlines::run).await,
        Check::Overload(options) => with_logs(options, overload::run).await,
        Check::Backlog(options) => with_logs(options, backlog::run).await,
        Check::Worker(options) => worker::run(options).await,
    }
}

fn against_target(measured: Duration, target: Duration) -> String {
    let verdict = if measured <= target { "met" } else { "not met" };
    format!("{measured:.1?} (target {target:.1?}: {verdict})")
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
