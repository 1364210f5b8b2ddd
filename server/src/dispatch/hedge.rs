//! Decides when a read has been slow enough to be sent to a second worker.

use std::{collections::VecDeque, time::Duration};

const WINDOW: usize = 512;
const REFRESH_EVERY: usize = 20;

/// Each call earns this much of a hedge, which keeps hedges under a tenth of all calls even when
/// every call turns slow.
const CREDIT_PER_CALL: f32 = 0.09;
const MOST_CREDIT: f32 = 16.0;

#[derive(Default)]
pub(super) struct Hedging {
    recent: VecDeque<Duration>,
    seen: usize,
    percentile_95: Option<Duration>,
    credit: f32,
}

impl Hedging {
    pub fn record(&mut self, latency: Duration) {
        if self.recent.len() == WINDOW {
            self.recent.pop_front();
        }
        self.recent.push_back(latency);
        self.credit = MOST_CREDIT.min(self.credit + CREDIT_PER_CALL);
        self.seen += 1;
        if self.seen.is_multiple_of(REFRESH_EVERY) {
            let mut latencies = Vec::from(self.recent.clone());
            let rank = (latencies.len() * 95).div_ceil(100) - 1;
            self.percentile_95 = Some(*latencies.select_nth_unstable(rank).1);
        }
    }

    pub fn delay(&self) -> Option<Duration> {
        self.percentile_95
    }

    pub fn spend(&mut self) -> bool {
        let affordable = self.credit >= 1.0;
        if affordable {
            self.credit -= 1.0;
        }
        affordable
    }
}
