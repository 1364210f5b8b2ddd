//! A running server: its ports, its background work and its shutdown.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::{FutureExt, TryFutureExt};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::{sleep, timeout};

use crate::access::{Access, PrivateTokens};
use crate::bridge::{Backends, Bridge, Tenure};
use crate::grpc::{self, InProcess, Tls};
use crate::service::{Scope, Service};
use crate::settings::{DEFAULT_NAMESPACE, IN_MEMORY};
use crate::store::sqlite::Sqlite;
use crate::{admin, background::Background, config::Config, telemetry::Observer};

/// How long results and goodbyes may take to leave, on connections that may never close.
const CLOSING_WAIT: Duration = Duration::from_secs(2);

/// How long callers get to learn of a shutdown and close their multiplexed streams.
const CALLERS_WAIT: Duration = Duration::from_millis(500);

/// How long turns that could move to the next process get to end in this one. There may be no next.
const MOVING_DELAY: Duration = Duration::from_secs(1);

/// How long such turns get to store what they have, when the other turns have run out of time.
const MOVING_WAIT: Duration = Duration::from_millis(500);

/// Each connection takes a file, and the usual soft limit is 1,024.
const WANTED_FILES: u64 = 1 << 17;

pub struct Server {
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    pub service: Arc<Service>,
    pub bridge: Bridge,
    /// None with NATS, and for a store in memory.
    pub data_folder: Option<PathBuf>,
    store: Option<Sqlite>,
    /// Apart from the others, since it ends by itself when the server is closing.
    grpc: Background,
    background: Background,
}

impl Server {
    /// Returns once both ports take connections.
    pub async fn start(config: Config, observer: Observer) -> anyhow::Result<Self> {
        config.check_exposure()?;
        if let Err(error) = rlimit::increase_nofile_limit(WANTED_FILES) {
            tracing::warn!(%error, "cannot raise the limit on open files");
        }
        let service = Service::new(&config, observer)?;
        Self::serve(Access::new(&config, &service)?, service, &config.backends, Tenure::Service)
            .await
    }

    /// A server for one command, on a free port that only these tokens open. The tools in `config`
    /// are all that it will ever have.
    pub async fn embedded(
        mut config: Config,
        observer: Observer,
    ) -> anyhow::Result<(Self, PrivateTokens)> {
        let settings = &mut config.settings;
        let anywhere = SocketAddr::from((std::net::Ipv4Addr::LOCALHOST, 0));
        (settings.listen, settings.admin_listen) = (anywhere, anywhere);
        (settings.nats, settings.tls_cert_file) = (None, None);
        settings.data_dir = Some(IN_MEMORY.into());
        config.credentials.clear();
        let service = Service::embedded(&config, observer)?;
        let (access, tokens) = Access::private(&service);
        Ok((Self::serve(access, service, &config.backends, Tenure::OneCommand).await?, tokens))
    }

    async fn serve(
        access: Arc<Access>,
        service: Arc<Service>,
        backends: &Backends,
        tenure: Tenure,
    ) -> anyhow::Result<Self> {
        let settings = &service.settings;
        let tls = Tls::new(settings)?;
        let (listener, admin_listener) = (listen(settings.listen)?, listen(settings.admin_listen)?);
        let (address, admin_address) = (listener.local_addr()?, admin_listener.local_addr()?);

        let mut background = Background::default();
        let (store, data_folder) = match settings.nats {
            Some(_) => (None, None),
            None => {
                service.open_store(&mut background).map(|(store, folder)| (Some(store), folder))?
            }
        };
        for namespace in service.namespaces.values() {
            let settling = namespace.engine.clone();
            background.keep("stores late results", async move { settling.keep_settling().await });
            let (dispatcher, engine) = (namespace.dispatcher.clone(), namespace.engine.clone());
            background.keep("ends waits for workers", async move { dispatcher.keep_time().await });
            background.keep("lets turns in", async move { engine.pace.keep().await });
        }
        if let Some(servers) = &settings.nats {
            crate::cluster::join(&service, servers, &mut background).await?;
        }
        background
            .keep("rereads secrets", reread_secrets(service.clone(), access.clone(), tls.clone()));
        background.keep(
            "serves the admin port",
            admin::serve(service.clone(), access.clone(), admin_listener),
        );
        if settings.demo {
            let transport = InProcess(Scope::new(&service, DEFAULT_NAMESPACE, &[]));
            let worker = crate::demo_tools::worker().start(transport).await?;
            background.keep("serves the demo tools", async move {
                let _serving = worker;
                std::future::pending().await
            });
        }
        let bridge = Bridge::start(backends, tenure, |namespace| {
            Some(Arc::new(InProcess(Scope::new(&service, namespace, &[]))))
        });
        let started = service.phase.started.clone();
        let mut starting = Box::pin(bridge.settled().map(move |()| started.cancel()));
        // A server without backends is ready before its first request can arrive.
        if (&mut starting).now_or_never().is_none() {
            background.keep("waits for backends", starting.then(|()| std::future::pending()));
        }
        let (mut grpc, served) =
            (Background::default(), grpc::serve(service.clone(), access, tls, listener));
        grpc.keep(
            "serves the gRPC port",
            served.unwrap_or_else(|error| tracing::error!(%error, "the gRPC port failed")),
        );
        Ok(Self { address, admin_address, service, bridge, data_folder, store, grpc, background })
    }

    /// Waits until a task that the server needs has died.
    pub async fn failure(&mut self) -> anyhow::Error {
        tokio::select! {
            error = self.grpc.failure() => error,
            error = self.background.failure() => error,
        }
    }

    /// Stops admitting, lets running turns finish or move to the next process, and ends every stream.
    /// When `hurry` is ready,
    /// what still runs is cancelled at once.
    pub async fn shut_down(mut self, hurry: impl Future<Output = ()>) {
        let Service { settings, phase, namespaces, quota, peers, tasks, callers, .. } =
            &*self.service;
        let tell_peers = async || {
            if let Some(peers) = peers.get() {
                peers.share_workers().await;
            }
        };
        let (running, has_successor) = (|| self.service.is_busy(), self.data_folder.is_some());
        phase.leaving.cancel();
        let drained = async {
            sleep(settings.shutdown_delay).await;
            phase.draining.cancel();
            tracing::info!(turns = quota.turns.used(), "draining");
            tell_peers().await;
            // A turn that is on its way must be refused, which proves that it did not run. Had the
            // port closed, a proxy would answer 502, which proves nothing.
            let callers_left = timeout(CALLERS_WAIT, wait_while(|| !callers.is_empty()));
            let turns_gone = async {
                if timeout(settings.drain_timeout, drain(&self.service, has_successor))
                    .await
                    .is_err()
                    && has_successor
                {
                    namespaces.values().for_each(|namespace| namespace.engine.running.hand_over());
                    let _ = timeout(MOVING_WAIT, wait_while(running)).await;
                }
            };
            let _ = tokio::join!(turns_gone, callers_left);
        };
        tokio::select! {
            () = drained => {}
            () = hurry => phase.draining.cancel(),
        }
        namespaces.values().for_each(|namespace| namespace.engine.running.stop_all());
        // A turn keeps its permit until its caller has read the result.
        let _ = timeout(CLOSING_WAIT, wait_while(|| running() || quota.turns.used() > 0)).await;
        phase.closing.cancel();
        tasks.close();
        // Among the tasks are turns that have answered and are still closing their logs.
        let closed = async { tokio::join!(self.grpc.failure(), tasks.wait()) };
        let _ = tokio::join!(timeout(CLOSING_WAIT, closed), self.bridge.stop(async {}));
        self.grpc.stop().await;
        tell_peers().await;
        self.background.stop().await;
        if let Some(store) = self.store {
            store.close().await;
        }
    }
}

/// Returns when no turn is left. With a store on disk, turns are left to the next process as soon as
/// they all can be.
async fn drain(service: &Service, has_successor: bool) {
    let _ = timeout(MOVING_DELAY, wait_while(|| service.is_busy())).await;
    if has_successor {
        let namespaces = || service.namespaces.values();
        wait_while(|| {
            namespaces().any(|namespace| {
                !namespace.engine.running.can_all_move()
                    || namespace.dispatcher.has_calls_that_cannot_move()
            })
        })
        .await;
        namespaces().for_each(|namespace| namespace.engine.running.hand_over());
    }
    wait_while(|| service.is_busy()).await;
}

async fn wait_while(condition: impl Fn() -> bool) {
    while condition() {
        sleep(Duration::from_millis(5)).await;
    }
}

fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}

/// Picks up rotated secrets.
async fn reread_secrets(service: Arc<Service>, access: Arc<Access>, tls: Option<Arc<Tls>>) {
    let mut last_problem = None;
    loop {
        sleep(Duration::from_secs(1)).await;
        let (service, access, tls) = (service.clone(), access.clone(), tls.clone());
        let chores = tokio::task::spawn_blocking(move || {
            access.read_tokens().and(tls.map_or(Ok(()), |tls| tls.read_again(&service.settings)))
        });
        let problem = chores.await.ok().and_then(Result::err).map(|error| format!("{error:#}"));
        if let Some(error) = problem.as_ref().filter(|_| problem != last_problem) {
            tracing::warn!(error, "keeping the secrets that were read before");
        }
        last_problem = problem;
    }
}
