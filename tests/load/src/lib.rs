//! Real processes on loopback, shared by the load checks and the benchmark.

mod rig {
    pub mod nats;
    pub mod process;
    pub mod relay;
    pub mod replica;
}

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

pub use self::rig::nats::Nats;
pub use self::rig::process::{Process, Signal, exit_with_stdin, free_port, myself};
pub use self::rig::relay::{Backends, Relay};
pub use self::rig::replica::{Metrics, Replica, server_command};

/// How long anything that must happen may take on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until `check` passes, and fails with its last complaint if it never does.
pub async fn eventually<T, F>(what: &str, mut check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let began = Instant::now();
    loop {
        match check().await {
            Ok(value) => return Ok(value),
            Err(error) if began.elapsed() > PATIENCE => bail!("never saw {what}: {error:#}"),
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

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
