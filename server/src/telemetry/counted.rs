//! Counts the spans that never reached the collector.

use std::time::Duration;

use opentelemetry::metrics::{Counter, Meter};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use opentelemetry_sdk::{Resource, error::OTelSdkResult};

#[derive(Debug)]
pub struct Counted<E> {
    exporter: E,
    dropped: Counter<u64>,
}

impl<E> Counted<E> {
    pub fn new(exporter: E, meter: &Meter) -> Self {
        let dropped = meter
            .u64_counter("toolfan.spans.dropped")
            .with_description("Spans whose export failed")
            .build();
        dropped.add(0, &[]);
        Self { exporter, dropped }
    }
}

impl<E: SpanExporter> SpanExporter for Counted<E> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len() as u64;
        self.exporter.export(batch).await.inspect_err(|_| self.dropped.add(count, &[]))
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
