//! The page's figures: what the metrics have gained over the last minutes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::proto::Metric;

use crate::telemetry::SECONDS;

/// The sums of a tool, or of a namespace's turns.
#[derive(Default, Clone)]
pub struct Sums {
    pub outcomes: HashMap<String, f64>,
    pub writes_in_doubt: f64,
    /// Seconds, by cause.
    pub waited: HashMap<String, f64>,
    pub ran: f64,
    pub runs: f64,
    /// How many runs took no longer than each of [`SECONDS`].
    runs_within: [f64; SECONDS.len()],
    pub turns: f64,
    pub turn_calls: f64,
    pub saved: f64,
}

impl Sums {
    pub fn calls(&self) -> f64 {
        self.outcomes.values().sum()
    }

    pub fn errors(&self) -> f64 {
        self.calls() - self.outcomes.get("succeeded").unwrap_or(&0.0)
    }

    pub fn time(&self) -> f64 {
        self.ran + self.waited.values().sum::<f64>()
    }

    /// The seconds within which this share of the runs ended. None if beyond the last bucket.
    pub fn percentile(&self, share: f64) -> Option<f64> {
        let bucket = self.runs_within.iter().position(|runs| *runs >= share * self.runs);
        bucket.map(|bucket| SECONDS[bucket])
    }

    fn take(&mut self, name: &str, metric: &Metric) {
        let (count, histogram) = (|| metric.get_counter().get_value(), metric.get_histogram());
        match name {
            "toolfan_calls_total" => {
                self.outcomes.insert(label(metric, "outcome"), count());
            }
            "toolfan_call_wait_duration_seconds" => {
                self.waited.insert(label(metric, "cause"), histogram.get_sample_sum());
            }
            "toolfan_call_run_duration_seconds" => {
                self.ran = histogram.get_sample_sum();
                self.runs = histogram.get_sample_count() as f64;
                for (runs, bucket) in self.runs_within.iter_mut().zip(histogram.get_bucket()) {
                    *runs = bucket.cumulative_count() as f64;
                }
            }
            "toolfan_turn_calls" => {
                self.turns = histogram.get_sample_count() as f64;
                self.turn_calls = histogram.get_sample_sum();
            }
            "toolfan_writes_in_doubt_total" => self.writes_in_doubt = count(),
            "toolfan_turn_saved_seconds_total" => self.saved = count(),
            _ => {}
        }
    }

    fn subtract(&mut self, earlier: &Self) {
        for (now, before) in
            [(&mut self.outcomes, &earlier.outcomes), (&mut self.waited, &earlier.waited)]
        {
            now.iter_mut().for_each(|(key, sum)| *sum -= before.get(key).unwrap_or(&0.0));
        }
        self.runs_within.iter_mut().zip(earlier.runs_within).for_each(|(now, then)| *now -= then);
        self.writes_in_doubt -= earlier.writes_in_doubt;
        self.ran -= earlier.ran;
        self.runs -= earlier.runs;
        self.turns -= earlier.turns;
        self.turn_calls -= earlier.turn_calls;
        self.saved -= earlier.saved;
    }
}

fn label(metric: &Metric, name: &str) -> String {
    let pair = metric.get_label().iter().find(|pair| pair.name() == name);
    pair.map(|pair| pair.value().into()).unwrap_or_default()
}

/// Sums since the server started, by namespace and tool. Those of turns have no tool.
pub struct Totals {
    at: Instant,
    sums: HashMap<String, HashMap<String, Sums>>,
}

impl Totals {
    pub fn read(registry: &prometheus::Registry) -> Self {
        let mut totals = Self::none();
        for family in registry.gather() {
            for metric in family.get_metric() {
                let tools = totals.sums.entry(label(metric, "toolfan_namespace")).or_default();
                let sums = tools.entry(label(metric, "gen_ai_tool_name")).or_default();
                sums.take(family.name(), metric);
            }
        }
        totals
    }

    fn none() -> Self {
        Self { at: Instant::now(), sums: HashMap::new() }
    }
}

/// What one namespace did over `period`.
pub struct Figures {
    pub period: Duration,
    pub turns: Sums,
    pub tools: HashMap<String, Sums>,
}

/// The totals at the last two steps, the older first.
pub struct Window(Mutex<[Totals; 2]>);

impl Window {
    pub fn new() -> Self {
        Self(Mutex::new([Totals::none(), Totals::none()]))
    }

    pub fn step(&self, now: Totals) {
        let [older, newer] = &mut *self.0.lock();
        *older = std::mem::replace(newer, now);
    }

    pub fn figures(&self, mut now: Totals, namespace: &str) -> Figures {
        let [start, _] = &*self.0.lock();
        let mut tools = now.sums.remove(namespace).unwrap_or_default();
        for (tool, earlier) in start.sums.get(namespace).into_iter().flatten() {
            tools.get_mut(tool).into_iter().for_each(|sums| sums.subtract(earlier));
        }
        Figures { period: now.at - start.at, turns: tools.remove("").unwrap_or_default(), tools }
    }
}

#[cfg(test)]
mod tests {
    use prometheus::{HistogramVec, Registry, histogram_opts};

    use super::*;

    #[test]
    fn figures_forget_what_is_two_steps_old() {
        let options = histogram_opts!("toolfan_call_run_duration_seconds", "-", SECONDS.into());
        let runs = HistogramVec::new(options, &["toolfan_namespace", "gen_ai_tool_name"]).unwrap();
        let (registry, window) = (Registry::new(), Window::new());
        registry.register(Box::new(runs.clone())).unwrap();
        let run_and_look = |seconds| {
            runs.with_label_values(&["shop", "find"]).observe(seconds);
            let find = &window.figures(Totals::read(&registry), "shop").tools["find"];
            window.step(Totals::read(&registry));
            (find.runs, find.ran, find.percentile(0.5), find.percentile(0.99))
        };

        assert_eq!(run_and_look(700.0), (1.0, 700.0, None, None));
        assert_eq!(run_and_look(2.0), (2.0, 702.0, Some(2.5), None));
        assert_eq!(run_and_look(0.5), (2.0, 2.5, Some(0.5), Some(2.5)));
    }
}
