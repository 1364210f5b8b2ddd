//! What follows from the settings for the store: where it is, and how much it keeps.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use etcetera::base_strategy::{BaseStrategy, Xdg};

use super::Settings;

/// The `data_dir` of a server that keeps nothing.
pub const IN_MEMORY: &str = ":memory:";

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy)]
pub struct StoreLimits {
    pub key_retention: Duration,
    pub ledger_retention: Duration,
    pub record_bytes: usize,
    pub output_bytes: usize,
    pub ledger_bytes: usize,
}

impl Settings {
    /// Whether the store outlives the process.
    pub fn is_durable(&self) -> bool {
        let is_on_disk = |folder: &PathBuf| folder != IN_MEMORY;
        self.nats.is_some() || self.data_dir.as_ref().map_or(self.listen.port() != 0, is_on_disk)
    }

    /// The folder of a lone server's store. None if it is to keep nothing.
    pub fn data_folder(&self) -> anyhow::Result<Option<PathBuf>> {
        let default = || {
            let state = Xdg::new().ok().and_then(|folders| folders.state_dir());
            let state = state.context("there is no home folder for the store: set data_dir")?;
            Ok(state.join("toolfan").join(self.listen.port().to_string()))
        };
        self.is_durable().then(|| self.data_dir.clone().map_or_else(default, Ok)).transpose()
    }

    /// With this percent of each size. Memory is scarcer than disk, so the defaults are lower there.
    pub fn store_limits(&self, percent: usize) -> StoreLimits {
        let (retention, [record, outputs, ledger]) = match self.is_durable() {
            true => (24 * HOUR, [8 << 30, 1 << 30, 4 << 30]),
            false => (HOUR, [1 << 30, 64 << 20, 64 << 20]),
        };
        let share = |set: Option<usize>, default| (set.unwrap_or(default) * percent).div_ceil(100);
        StoreLimits {
            key_retention: self.key_retention.unwrap_or(retention),
            ledger_retention: self.ledger_retention,
            record_bytes: share(self.max_record_bytes, record),
            output_bytes: share(self.max_output_bytes, outputs),
            ledger_bytes: share(self.max_ledger_bytes, ledger),
        }
    }
}
