//! The admin port: probes and metrics.

use std::sync::Arc;

use axum::{Router, extract::State, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::net::TcpListener;

use crate::{access::Access, service::Service};

pub async fn serve(service: Arc<Service>, _access: Arc<Access>, listener: TcpListener) {
    let router = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(service);
    if let Err(error) = axum::serve(listener, router).await {
        tracing::error!(%error, "the admin port failed");
    }
}

async fn ready(State(service): State<Arc<Service>>) -> (StatusCode, &'static str) {
    if service.is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}

async fn metrics(
    State(service): State<Arc<Service>>,
) -> Result<impl axum::response::IntoResponse, StatusCode> {
    let encode = move || {
        prometheus::TextEncoder::new().encode_to_string(&service.observer.registry.gather()).ok()
    };
    let text = tokio::task::spawn_blocking(encode)
        .await
        .ok()
        .flatten()
        .ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}
