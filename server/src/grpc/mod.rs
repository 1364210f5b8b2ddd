//! The gRPC services, under their layers: tracing, then authentication and admission.

mod executor;
mod gather;
mod guard;
mod metered;
mod method;
mod multiplex;
mod observe;
mod operator;
mod origins;
mod outflow;
mod packer;
mod preface;
mod rejections;
mod status;
mod tls;
mod unread;
mod work;

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt};
use tokio::net::TcpListener;
use tonic::transport::{Server, server::TcpIncoming};
use tonic_health::{ServingStatus, server::HealthReporter};
use toolfan_proto::encoded::{
    executor_service_server as executor_api, worker_service_server as worker_api,
};
use toolfan_proto::operator_service_server::OperatorServiceServer;
use tower::layer::layer_fn;

use self::preface::AwaitsPreface;
pub use self::tls::{Tls, cryptography};
pub use self::work::InProcess;
use crate::{access::Access, service::Service};

/// Callers cancel turns by the thousand, which h2 would otherwise take for an attack and answer by
/// closing a connection that has healthy turns too.
const MOST_RESETS: usize = 100_000;

/// Serves until the service is closing and its connections have ended.
pub async fn serve(
    service: Arc<Service>,
    access: Arc<Access>,
    tls: Option<Arc<Tls>>,
    listener: TcpListener,
) -> anyhow::Result<()> {
    let settings = &service.settings;
    let (reporter, health) = tonic_health::server::health_reporter();
    report_health(&reporter, service.is_ready()).await;
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(toolfan_proto::DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let executor = executor_api::ExecutorServiceServer::new(executor::Executor(service.clone()));
    let workers = worker_api::WorkerServiceServer::new(work::Workers);
    let (rpcs, guarded) = (observe::Rpcs::new(service.clone()), service.clone());
    let observed = rpcs.clone();
    // The guard holds each RPC to its own limit.
    let largest_request = settings.max_request_bytes.max(multiplex::BATCH_BYTES);

    let mut server = Server::builder()
        .http2_keepalive_interval(Some(settings.keepalive))
        .http2_keepalive_timeout(Some(settings.keepalive))
        // Streams that nobody reads must not use up the window of their whole connection.
        .initial_stream_window_size(1 << 20)
        // What is inside a window is held before it can be refused, so windows follow the limit.
        .initial_connection_window_size(
            (settings.max_held_bytes / 64).clamp(2 << 20, 16 << 20) as u32
        )
        .max_frame_size(256 << 10)
        .max_concurrent_streams(
            u32::try_from(2 * settings.max_turns).unwrap_or(u32::MAX).max(1 << 16),
        )
        .http2_max_pending_accept_reset_streams(Some(MOST_RESETS))
        .http2_max_local_error_reset_streams(Some(MOST_RESETS));
    if settings.nats.is_some() {
        // Without a grace period this only sends GOAWAY, and streams run on.
        server = server.max_connection_age(settings.connection_age);
    }
    let router = server
        .layer(layer_fn(move |inner| observe::Observe { inner, rpcs: observed.clone() }))
        .layer(layer_fn(move |inner| guard::Guard {
            inner,
            access: access.clone(),
            service: guarded.clone(),
        }))
        .add_service(executor.max_decoding_message_size(largest_request))
        .add_service(workers.max_decoding_message_size(settings.max_request_bytes))
        .add_service(OperatorServiceServer::new(operator::Operator))
        .add_service(health.max_decoding_message_size(1024))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);

    // The builder's own TCP settings do not reach a listener that it is given.
    let connections =
        TcpIncoming::from(listener).with_nodelay(Some(true)).filter_map(|accepted| async {
            if let Err(error) = &accepted {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            accepted.ok()
        });
    let closing = service.phase.closing.cancelled();
    let served = async {
        match tls {
            Some(tls) => {
                let connections = tls.accept(connections).map_ok(AwaitsPreface::new);
                router.serve_with_incoming_shutdown(connections, closing).await
            }
            None => {
                let connections = connections.map(AwaitsPreface::new).map(std::io::Result::Ok);
                router.serve_with_incoming_shutdown(connections, closing).await
            }
        }
    };
    tokio::select! {
        served = served => Ok(served?),
        never = keep_health(&reporter, &service) => never,
        never = rpcs.unread.keep_sweeping(&service) => never,
    }
}

async fn keep_health(reporter: &HealthReporter, service: &Service) -> ! {
    let mut reported = None;
    loop {
        let ready = service.is_ready();
        if reported.replace(ready) != Some(ready) {
            report_health(reporter, ready).await;
        }
        tokio::select! {
            () = service.phase.leaving.cancelled(), if ready => {}
            () = tokio::time::sleep(Duration::from_millis(100)) => {}
        }
    }
}

async fn report_health(reporter: &HealthReporter, ready: bool) {
    let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
    for name in ["", executor_api::SERVICE_NAME, worker_api::SERVICE_NAME] {
        reporter.set_service_status(name, status).await;
    }
}
