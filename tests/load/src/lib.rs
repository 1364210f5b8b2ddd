//! What the load checks and the benchmark share.

mod replica;
mod role;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};

pub use self::replica::{Metrics, Replica, server_command, toolfan_command};
pub use self::role::{exit_with_stdin, myself};

/// The value below which `share` of the samples lie, by nearest rank. Zero if there are none.
pub fn percentile(samples: &mut [Duration], share: f64) -> Duration {
    samples.sort_unstable();
    let rank = (samples.len() as f64 * share).ceil() as usize;
    samples.get(rank.saturating_sub(1)).copied().unwrap_or_default()
}

/// Gives `run` a folder for logs, which is kept only if it fails.
pub async fn with_logs<O>(options: O, run: impl AsyncFnOnce(O, &Path) -> Result<()>) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("toolfan-load-").tempdir()?;
    let outcome = run(options, folder.path()).await;
    outcome.with_context(|| format!("the run failed; its logs are in {}", folder.keep().display()))
}
