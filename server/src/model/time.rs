//! Times that are stored, and so must mean the same to another process.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

/// Milliseconds since 1970.
pub type UnixMillis = u64;

pub fn unix_millis() -> UnixMillis {
    millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// When a deadline will come. One that has passed counts as now.
pub fn unix_millis_at(deadline: Instant) -> UnixMillis {
    unix_millis() + millis(deadline.saturating_duration_since(Instant::now()))
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
