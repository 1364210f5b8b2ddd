//! Receives spans: over OTLP from the server, and directly from the SDK in this process.

use std::sync::{Arc, Mutex, Once};

use axum::{body::Bytes, routing::post};
use opentelemetry::trace::TracerProvider;
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    trace::v1::Span,
};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use prost::Message;
use tokio::net::TcpListener;
use tonic::{Request, Response, Status, transport::server::TcpIncoming};
use toolfan_blackbox::{Setup, setup, until};
use tracing_subscriber::{filter::filter_fn, prelude::*};

#[derive(Clone, Default)]
pub struct Collector(Arc<Mutex<Vec<Span>>>);

impl Collector {
    /// A collector, and the setup of a server that exports to it.
    pub async fn start(protocol: &str) -> (Self, Setup) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let setup = exporting_to(listener.local_addr().unwrap(), protocol);
        let collector = Self::default();
        let receiver = collector.clone();
        if protocol == "grpc" {
            let server =
                tonic::transport::Server::builder().add_service(TraceServiceServer::new(receiver));
            tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
        } else {
            let receive = move |body: Bytes| {
                receiver.keep(Message::decode(body).unwrap());
                std::future::ready(())
            };
            let routes = axum::Router::new().route("/v1/traces", post(receive));
            tokio::spawn(axum::serve(listener, routes).into_future());
        }
        (collector, setup)
    }

    fn keep(&self, request: ExportTraceServiceRequest) {
        let scopes = request.resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        self.0.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
    }

    /// The spans whose names begin so, in the order of their names.
    pub fn named(&self, prefix: &str) -> Vec<Span> {
        let mut spans = self.0.lock().unwrap().clone();
        spans.retain(|span| span.name.starts_with(prefix));
        spans.sort_by(|a, b| a.name.cmp(&b.name));
        spans
    }

    pub async fn wait_for<const COUNT: usize>(&self, prefix: &str) -> [Span; COUNT] {
        until(async || self.named(prefix).len() >= COUNT).await;
        self.named(prefix).try_into().unwrap()
    }
}

pub fn exporting_to(address: std::net::SocketAddr, protocol: &str) -> Setup {
    setup("")
        .variable("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{address}"))
        .variable("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        .variable("OTEL_METRICS_EXPORTER", "none")
        .variable("OTEL_BSP_SCHEDULE_DELAY", "20")
        .variable("RUST_LOG", "warn")
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.keep(request.into_inner());
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

static OWN_SPANS: Mutex<Vec<Span>> = Mutex::new(Vec::new());

#[derive(Debug)]
struct OwnSpans;

impl SpanExporter for OwnSpans {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        OWN_SPANS.lock().unwrap().extend(batch.into_iter().map(Span::from));
        Ok(())
    }
}

/// For the whole process, since `tracing` caches its interest in a span across threads.
pub fn record_own_spans() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let provider = SdkTracerProvider::builder().with_simple_exporter(OwnSpans).build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("tests"));
        let ours = filter_fn(|site| site.is_span() && site.target().starts_with("toolfan"));
        tracing_subscriber::registry().with(layer.with_filter(ours)).init();
    });
}

pub fn own_spans(trace_id: &[u8]) -> Vec<Span> {
    OWN_SPANS.lock().unwrap().iter().filter(|span| span.trace_id == trace_id).cloned().collect()
}
