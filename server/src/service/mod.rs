//! What one server process holds: its namespaces, and whether it still takes work.

mod gauges;
mod store;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::admission::{Backlog, Quota, Quotas};
use crate::dispatch::Dispatcher;
use crate::engine::{Engine, Peers, Process};
use crate::settings::{Settings, StoreLimits};
use crate::{config::Config, patterns::Grant, telemetry::Observer};

pub struct Service {
    /// See [`Process::replica`].
    pub replica: Arc<str>,
    pub settings: Arc<Settings>,
    pub namespaces: BTreeMap<Arc<str>, Arc<Namespace>>,
    pub quota: Quota,
    pub observer: Arc<Observer>,
    pub phase: Phase,
    pub peers: Arc<OnceLock<Arc<dyn Peers>>>,
    /// Owns the tasks of single turns and streams. A shutdown waits for them.
    pub tasks: TaskTracker,
    /// Counts the multiplexed streams whose callers may still send turns.
    pub callers: TaskTracker,
}

/// The steps of a server's life, in order.
#[derive(Default)]
pub struct Phase {
    /// Each of its own backends has started or failed, so that its list of tools is complete.
    pub started: CancellationToken,
    /// Readiness fails, and all else goes on.
    pub leaving: CancellationToken,
    /// New turns and workers are refused, and running turns finish.
    pub draining: CancellationToken,
    /// Streams end.
    pub closing: CancellationToken,
}

/// Tools, turns and keys never cross namespaces.
pub struct Namespace {
    pub name: Arc<str>,
    pub dispatcher: Arc<Dispatcher>,
    pub engine: Arc<Engine>,
    pub quotas: Arc<Quotas>,
    /// Its share of a store in JetStream.
    pub limits: StoreLimits,
}

/// What a credential lets a request do.
pub struct Scope {
    pub service: Arc<Service>,
    pub namespace: Arc<Namespace>,
    pub grant: Arc<Grant>,
}

impl Service {
    pub fn new(config: &Config, observer: Observer) -> anyhow::Result<Arc<Self>> {
        Self::starting_for(config.settings.worker_wait, config, observer)
    }

    /// A service that no earlier process had workers for.
    pub fn embedded(config: &Config, observer: Observer) -> anyhow::Result<Arc<Self>> {
        Self::starting_for(Duration::ZERO, config, observer)
    }

    fn starting_for(
        startup: Duration,
        config: &Config,
        observer: Observer,
    ) -> anyhow::Result<Arc<Self>> {
        let mut service = Self {
            replica: format!("{:016x}", rand::random::<u64>()).into(),
            settings: Arc::new(config.settings.clone()),
            namespaces: BTreeMap::new(),
            quota: Quota::new(&config.settings, 100),
            observer: Arc::new(observer.with_namespaces(config.namespaces())),
            phase: Phase::default(),
            peers: Arc::default(),
            tasks: TaskTracker::new(),
            callers: TaskTracker::new(),
        };
        for name in config.namespaces() {
            let namespace = service.new_namespace(name.into(), Instant::now() + startup, config)?;
            service.namespaces.insert(namespace.name.clone(), Arc::new(namespace));
        }
        let service = Arc::new(service);
        gauges::register(&service);
        Ok(service)
    }

    fn new_namespace(
        &self,
        name: Arc<str>,
        startup_end: Instant,
        config: &Config,
    ) -> anyhow::Result<Namespace> {
        let settings = &self.settings;
        let share = if config.tenants() > 1 { usize::from(settings.namespace_share) } else { 100 };
        let own = Quota::new(settings, share);
        let tools = config.tools_of(&name)?;
        let dispatcher =
            Arc::new(Dispatcher::new(settings.worker_wait, settings.tool_linger, tools));
        let process = Process {
            replica: self.replica.clone(),
            settings: settings.clone(),
            observer: self.observer.clone(),
            peers: self.peers.clone(),
            draining: self.phase.draining.clone(),
            tasks: Arc::new(self.tasks.clone()),
        };
        let backlog = Backlog::new(own.bytes.limit());
        let engine = Engine::new(name.clone(), dispatcher.clone(), backlog, startup_end, process);
        Ok(Namespace {
            name,
            dispatcher,
            engine,
            quotas: Arc::new(Quotas([own, self.quota.clone()])),
            limits: settings.store_limits(share),
        })
    }

    pub fn is_ready(&self) -> bool {
        self.phase.started.is_cancelled()
            && !self.phase.leaving.is_cancelled()
            && self.peers.get().is_none_or(|peers| peers.is_ready())
    }

    /// Whether a turn is running, or a call of another replica.
    pub fn is_busy(&self) -> bool {
        let mut namespaces = self.namespaces.values();
        namespaces.any(|it| it.engine.running.count() + it.dispatcher.open_calls() > 0)
    }

    /// Whether the server, or any namespace, has used half of its turns or of its held bytes.
    pub fn is_crowded(&self) -> bool {
        let quotas = self.namespaces.values().flat_map(|namespace| &namespace.quotas.0);
        let mut gauges = quotas.flat_map(|quota| [&quota.turns, &quota.bytes]);
        gauges.any(|gauge| 2 * gauge.used() >= gauge.limit())
    }
}

impl Scope {
    pub fn new(service: &Arc<Service>, namespace: &str, tools: &[String]) -> Arc<Self> {
        Arc::new(Self {
            service: service.clone(),
            namespace: service.namespaces[namespace].clone(),
            grant: Arc::new(Grant::new(tools)),
        })
    }
}
