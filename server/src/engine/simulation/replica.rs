//! A simulated server process, which can be paused and killed.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::{Poll, Waker};
use std::{future::poll_fn, pin::pin, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{World, network::Network, worker};
use crate::admission::{Backlog, Quota, Quotas};
use crate::engine::{Engine, Process, Spawn};
use crate::{config::Config, dispatch::Dispatcher, settings::Settings, telemetry::Observer};

pub const NAMESPACE: &str = "simulated";
const WORKER_WAIT: Duration = Duration::from_millis(500);
const TOOL_LINGER: Duration = Duration::from_secs(1);

pub static SETTINGS: LazyLock<Arc<Settings>> =
    LazyLock::new(|| Arc::new(Config::load(None, None).unwrap().settings));

pub struct Replica {
    pub name: String,
    pub engine: Arc<Engine>,
    pub quotas: Arc<Quotas>,
    pub life: Arc<Life>,
}

/// Decides whether the tasks of one process run.
pub struct Life {
    world: Arc<World>,
    pauses: Mutex<Pauses>,
    pub killed: CancellationToken,
}

#[derive(Default)]
struct Pauses {
    lasting: usize,
    last_ended: Option<Instant>,
    held_tasks: Vec<Waker>,
}

impl Replica {
    pub fn start(world: &Arc<World>) -> Arc<Self> {
        let (name, killed) = (format!("{:016x}", fastrand::u64(..)), CancellationToken::new());
        let life = Arc::new(Life { world: world.clone(), pauses: Mutex::default(), killed });
        let meter = SdkMeterProvider::default().meter("simulated");
        let observer = Observer::new(meter, Default::default(), None, false);
        let network = Arc::new(Network::new(world.clone(), name.clone()));
        let peers = match world.setup.replicas {
            1 => OnceLock::new(),
            _ => OnceLock::from(network.clone() as Arc<_>),
        };
        let process = Process {
            replica: name.as_str().into(),
            settings: SETTINGS.clone(),
            observer: Arc::new(observer.with_namespaces([NAMESPACE])),
            peers: Arc::new(peers),
            draining: CancellationToken::new(),
            tasks: Arc::new(life.clone()),
        };
        let dispatcher =
            Arc::new(Dispatcher::new(WORKER_WAIT, TOOL_LINGER, worker::always_listed()));
        let backlog = Backlog::new(SETTINGS.max_held_bytes);
        let engine = Engine::new(NAMESPACE.into(), dispatcher, backlog, Instant::now(), process);
        engine.record.get_or_init(|| network);

        let (timed, paced, settling) = (engine.dispatcher.clone(), engine.clone(), engine.clone());
        engine.spawn(async move { timed.keep_time().await });
        engine.spawn(async move { paced.pace.keep().await });
        engine.spawn(async move { settling.keep_settling().await });
        let quotas = Arc::new(Quotas([(); 2].map(|()| Quota::new(&SETTINGS, 100))));
        Arc::new(Self { name, engine, quotas, life })
    }

    /// Its clock runs on meanwhile, as under SIGSTOP.
    pub async fn pause(self: Arc<Self>, time: Duration) {
        self.life.pauses.lock().lasting += 1;
        tokio::time::sleep(time).await;
        let mut pauses = self.life.pauses.lock();
        (pauses.lasting, pauses.last_ended) = (pauses.lasting - 1, Some(Instant::now()));
        fastrand::shuffle(&mut pauses.held_tasks);
        pauses.held_tasks.drain(..).for_each(Waker::wake);
    }

    pub fn was_paused_since(&self, time: Instant) -> bool {
        let pauses = self.life.pauses.lock();
        pauses.lasting > 0 || pauses.last_ended.is_some_and(|end| end >= time)
    }

    pub fn kill(&self) {
        self.life.killed.cancel();
    }

    pub fn check_holds_nothing(&self) -> Result<(), String> {
        let Quota { turns, bytes, .. } = &self.quotas.0[0];
        let (attempts, calls) = (self.engine.running.count(), self.engine.dispatcher.open_calls());
        match [turns.used(), bytes.used(), attempts, calls] {
            [0, 0, 0, 0] => Ok(()),
            held => Err(format!("an idle replica holds turns, bytes, attempts or calls: {held:?}")),
        }
    }
}

impl Life {
    /// Does the work as a task of this process. None if the process is killed first.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut killed) = (pin!(work), pin!(self.killed.cancelled()));
        poll_fn(|task| {
            if killed.as_mut().poll(task).is_ready() {
                return Poll::Ready(None);
            }
            let mut pauses = self.pauses.lock();
            if pauses.lasting > 0 {
                pauses.held_tasks.push(task.waker().clone());
                return Poll::Pending;
            }
            drop(pauses);
            work.as_mut().poll(task).map(Some)
        })
        .await
    }
}

impl Spawn for Arc<Life> {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        let life = self.clone();
        tokio::spawn(async move {
            if let Some(Err(_)) = life.run(AssertUnwindSafe(task).catch_unwind()).await {
                life.world.ledger.lock().note_panic();
            }
        });
    }
}
