//! Every metric, defined once for OTLP and `/metrics`.
//!
//! Instruments on the path of a call are bound to their labels ahead of time.

use std::sync::{Arc, OnceLock, Weak};

use opentelemetry::KeyValue;
use opentelemetry::metrics::{BoundCounter, BoundHistogram, Counter, Histogram, Meter};
use toolfan_proto::Outcome;

use super::{CallReport, outcome_name, trace};
use crate::catalog::Listing;
use crate::dispatch::Load;
use crate::service::{Namespace, Service};

/// The buckets of every histogram of time.
pub const SECONDS: [f64; 19] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0,
    120.0, 300.0, 600.0,
];

/// Stands for every name that no worker has registered.
pub const OTHER_TOOL: &str = "_OTHER";

const ALERTED_OUTCOMES: [Outcome; 5] = [
    Outcome::Succeeded,
    Outcome::Failed,
    Outcome::TimedOut,
    Outcome::WorkerLost,
    Outcome::Unavailable,
];

const REFUSALS: [&str; 9] = [
    "malformed",
    "over_limit",
    "key_reused",
    "other_record",
    "overloaded",
    "record_full",
    "record_unreachable",
    "shutting_down",
    "denied",
];

pub struct Metrics {
    meter: Meter,
    rpc_time: Histogram<f64>,
    call_time: Histogram<f64>,
    run_time: Histogram<f64>,
    wait_time: Histogram<f64>,
    calls: Counter<u64>,
    writes_in_doubt: Counter<u64>,
    cut_results: Counter<u64>,
    extra_attempts: Counter<u64>,
    turn_time: Histogram<f64>,
    turn_calls: Histogram<f64>,
    time_saved: Counter<f64>,
    refusals: Counter<u64>,
}

pub struct ToolInstruments {
    labels: [KeyValue; 2],
    by_outcome: [OnceLock<(BoundCounter<u64>, BoundHistogram<f64>)>; 10],
    run_time: BoundHistogram<f64>,
    /// By cause.
    waits: [OnceLock<BoundHistogram<f64>>; 4],
}

pub struct TurnInstruments {
    pub time: BoundHistogram<f64>,
    pub calls: BoundHistogram<f64>,
    pub time_saved: BoundCounter<f64>,
    pub other_tool: ToolInstruments,
}

fn namespace_label(namespace: &Arc<str>) -> KeyValue {
    KeyValue::new("toolfan.namespace", namespace.clone())
}

fn tool_labels(namespace: &Arc<str>, tool: &Arc<str>) -> [KeyValue; 2] {
    [namespace_label(namespace), KeyValue::new("gen_ai.tool.name", tool.clone())]
}

impl Metrics {
    pub fn new(meter: Meter) -> Self {
        let time = |name, about| {
            meter
                .f64_histogram(name)
                .with_unit("s")
                .with_description(about)
                .with_boundaries(SECONDS.into())
                .build()
        };
        let count = |name, about| meter.u64_counter(name).with_description(about).build();
        let sizes = [0, 1, 2, 3, 4, 8, 16, 64, 256, 1024].map(f64::from);
        let metrics = Self {
            rpc_time: time("rpc.server.call.duration", "Time of an RPC"),
            call_time: time("gen_ai.execute_tool.duration", "Time of a call, waiting and running"),
            run_time: time("toolfan.call.run.duration", "Time from when a call reached a worker"),
            wait_time: time("toolfan.call.wait.duration", "Time that a call waited, by cause"),
            calls: count("toolfan.calls", "Calls, by outcome"),
            writes_in_doubt: count(
                "toolfan.writes.in_doubt",
                "Writes that may or may not have taken effect",
            ),
            cut_results: count(
                "toolfan.results.cut",
                "Results that were cut or replaced to fit a limit",
            ),
            extra_attempts: count(
                "toolfan.attempts.extra",
                "Attempts after a call's first, by cause",
            ),
            turn_time: time("toolfan.turn.duration", "Time of a turn"),
            turn_calls: meter
                .f64_histogram("toolfan.turn.calls")
                .with_description("Calls in a turn that has any")
                .with_boundaries(sizes[1..].into())
                .build(),
            time_saved: meter
                .f64_counter("toolfan.turn.saved")
                .with_unit("s")
                .with_description("Time saved against running calls one by one")
                .build(),
            refusals: count("toolfan.turns.refused", "Turns that were refused, by reason"),
            meter,
        };
        // A series that first appears at 1 shows no increase, so those that alerts watch start at 0.
        REFUSALS
            .into_iter()
            .for_each(|reason| metrics.refusals.add(0, &[KeyValue::new("reason", reason)]));
        metrics
    }

    pub fn of_namespace(&self, namespace: &Arc<str>) -> TurnInstruments {
        let labels = [namespace_label(namespace)];
        TurnInstruments {
            time: self.turn_time.bind(&labels),
            calls: self.turn_calls.bind(&labels),
            time_saved: self.time_saved.bind(&labels),
            other_tool: self.bind_tool(namespace, &OTHER_TOOL.into(), false),
        }
    }

    pub fn of_tool<'a>(&self, namespace: &Arc<str>, tool: &'a Listing) -> &'a ToolInstruments {
        tool.instruments.get_or_init(|| self.bind_tool(namespace, &tool.key, tool.write))
    }

    fn bind_tool(&self, namespace: &Arc<str>, tool: &Arc<str>, write: bool) -> ToolInstruments {
        let labels = tool_labels(namespace, tool);
        self.cut_results.add(0, &labels);
        for outcome in ALERTED_OUTCOMES {
            let outcome = KeyValue::new("outcome", outcome_name(outcome));
            self.calls.add(0, &[&labels[..], &[outcome]].concat());
        }
        if write {
            self.writes_in_doubt.add(0, &labels);
        }
        ToolInstruments {
            run_time: self.run_time.bind(&labels),
            labels,
            by_outcome: Default::default(),
            waits: Default::default(),
        }
    }

    pub fn call_ended(&self, tool: &ToolInstruments, call: &CallReport, seconds: f64) {
        let with = |key, value| [&tool.labels[..], &[KeyValue::new(key, value)]].concat();
        let outcome = call.ending.outcome;
        let (count, time) = tool.by_outcome[outcome as usize].get_or_init(|| {
            let timed = match outcome {
                Outcome::Succeeded => tool.labels.to_vec(),
                _ => with("error.type", super::error_type(outcome)),
            };
            (self.calls.bind(&with("outcome", outcome_name(outcome))), self.call_time.bind(&timed))
        });
        count.add(1);
        time.record(seconds);
        for ((cause, wait), bound) in call.waits().by_cause().into_iter().zip(&tool.waits) {
            if !wait.is_zero() {
                bound
                    .get_or_init(|| self.wait_time.bind(&with("cause", cause)))
                    .record(wait.as_secs_f64());
            }
        }
        if call.ending.attempts > 0 {
            tool.run_time.record(call.ending.ran.as_secs_f64());
        }
        if call.ending.attempts > 1 {
            let cause = if call.trail.hedged { "hedge" } else { "worker_lost" };
            self.extra_attempts.add(u64::from(call.ending.attempts - 1), &with("cause", cause));
        }
        if call.ending.may_have_taken_effect {
            self.writes_in_doubt.add(1, &tool.labels);
        }
    }

    pub fn result_cut(&self, tool: &ToolInstruments) {
        self.cut_results.add(1, &tool.labels);
    }

    pub fn refused(&self, reason: &'static str) {
        self.refusals.add(1, &[KeyValue::new("reason", reason)]);
    }

    pub fn rpc(&self, method: &'static str, code: tonic::Code) -> BoundHistogram<f64> {
        let (name, error) = (trace::code_name(code), trace::is_server_error(code));
        let labels = [
            ("rpc.system.name", "grpc"),
            ("rpc.method", method),
            ("rpc.status_code", name),
            ("error.type", name),
        ];
        self.rpc_time
            .bind(&labels.map(|(key, value)| KeyValue::new(key, value))[..3 + usize::from(error)])
    }

    /// Registers what is read off the service at each collection.
    pub fn observe(&self, service: &Arc<Service>) {
        type Samples = Vec<(usize, Vec<KeyValue>)>;
        let gauge = |name, about, read: Box<dyn Fn(&Service) -> Samples + Send + Sync>| {
            let service: Weak<Service> = Arc::downgrade(service);
            let report = move |observer: &dyn opentelemetry::metrics::AsyncInstrument<u64>| {
                let samples = service.upgrade().map(|service| read(&service)).unwrap_or_default();
                samples
                    .into_iter()
                    .for_each(|(value, labels)| observer.observe(value as u64, &labels));
            };
            self.meter
                .u64_observable_gauge(name)
                .with_description(about)
                .with_callback(report)
                .build();
        };
        let by_tool = |name, about, pick: fn(Load) -> usize| {
            let of = move |namespace: &Arc<Namespace>| {
                let name = namespace.name.clone();
                namespace
                    .dispatcher
                    .loads()
                    .into_iter()
                    .map(move |(tool, load)| (pick(load), tool_labels(&name, &tool).into()))
            };
            gauge(
                name,
                about,
                Box::new(move |service| service.namespaces.values().flat_map(of).collect()),
            );
        };
        let by_namespace = |name, about, read: fn(&Service, &Namespace) -> usize| {
            let of = move |service: &Service, namespace: &Namespace| {
                (read(service, namespace), vec![namespace_label(&namespace.name)])
            };
            gauge(
                name,
                about,
                Box::new(move |service| {
                    service.namespaces.values().map(|namespace| of(service, namespace)).collect()
                }),
            );
        };
        let whole = |name, about, read: fn(&Service) -> usize| {
            gauge(name, about, Box::new(move |service| vec![(read(service), Vec::new())]))
        };
        fn local(namespace: &Namespace) -> impl Iterator<Item = crate::dispatch::WorkerView> {
            namespace.dispatcher.workers().into_iter().filter(|view| !view.worker.remote)
        }

        by_tool("toolfan.calls.queued", "Calls that wait for a slot or a worker", |load| {
            load.queued
        });
        by_tool("toolfan.calls.running", "Calls that a worker has", |load| load.running);
        by_tool("toolfan.slots", "Slots of the workers that offer a tool", |load| load.slots);
        by_namespace("toolfan.workers", "Connected workers", |_, namespace| {
            local(namespace).count()
        });
        by_namespace("toolfan.worker.slots", "Slots of all workers", |_, namespace| {
            local(namespace).map(|view| view.worker.slots).sum()
        });
        by_namespace("toolfan.worker.slots.taken", "Slots that are taken", |_, namespace| {
            local(namespace).map(|view| view.taken).sum()
        });
        by_namespace("toolfan.turns.running", "Turns that are running", |_, namespace| {
            namespace.running.count()
        });
        by_namespace("toolfan.tools", "Listed tools", |service, namespace| {
            let catalog = namespace.dispatcher.catalog();
            // Binding starts a tool's counters at 0 before its first call.
            catalog
                .tools
                .values()
                .map(|tool| service.observer.metrics.of_tool(&namespace.name, tool))
                .fold(0, |count, _| count + 1)
        });
        by_namespace(
            "toolfan.record.bytes",
            "Size of the record of idempotency keys",
            |_, namespace| namespace.quotas.0[0].record.used(),
        );
        by_namespace("toolfan.record.limit.bytes", "Its limit", |_, namespace| {
            namespace.quotas.0[0].record.limit()
        });
        whole("toolfan.turns.limit", "The setting max_turns", |service| {
            service.quota.turns.limit()
        });
        whole("toolfan.held.bytes", "Bytes that running turns hold", |service| {
            service.quota.bytes.used()
        });
        whole("toolfan.held.limit.bytes", "The setting max_held_bytes", |service| {
            service.quota.bytes.limit()
        });
        if service.settings.nats.is_some() {
            whole("toolfan.nats.connected", "1 while NATS is reachable", |service| {
                service.peers.get().is_some_and(|peers| peers.is_connected()).into()
            });
        }

        let service = Arc::downgrade(service);
        let ignored = self.meter.u64_observable_counter("toolfan.results.ignored");
        let ignored = ignored
            .with_description("Results that came late, twice or for no call")
            .with_callback(move |observer| {
                for namespace in
                    service.upgrade().iter().flat_map(|service| service.namespaces.values())
                {
                    observer.observe(
                        namespace.dispatcher.ignored_results(),
                        &[namespace_label(&namespace.name)],
                    );
                }
            });
        ignored.build();
    }
}
