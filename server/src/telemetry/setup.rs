//! Sets up logs and exporters as the standard `OTEL_*` variables say.

use std::io::IsTerminal;
use std::{env, time::Duration};

use anyhow::Context;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{KeyValue, metrics::MeterProvider};
use opentelemetry_otlp::{MetricExporter, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::{Instrument, SdkMeterProvider, Stream};
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider};
use tracing_subscriber::filter::{EnvFilter, FilterExt, filter_fn};
use tracing_subscriber::{Layer, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use super::Observer;

const FLUSH_WAIT: Duration = Duration::from_secs(3);

/// Labels hold registered tools only, so this need only be above their number.
const MOST_SERIES: usize = 100_000;

/// The process's exporters.
pub struct Telemetry {
    tracer: Option<SdkTracerProvider>,
    meter: SdkMeterProvider,
    registry: prometheus::Registry,
}

impl Telemetry {
    /// `log_level` applies unless `RUST_LOG` is set. Must be called inside the runtime.
    pub fn start(log_level: &str) -> anyhow::Result<Self> {
        let registry = prometheus::Registry::new();
        let scraped = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .scope_info_enabled(false);
        let resource = resource();
        let mut meter = SdkMeterProvider::builder()
            .with_resource(resource.clone())
            .with_reader(scraped.build()?)
            .with_view(|_: &Instrument| {
                Stream::builder().with_cardinality_limit(MOST_SERIES).build().ok()
            });
        if is_exported("METRICS") {
            meter = meter.with_periodic_exporter(
                MetricExporter::builder().build().context("cannot export metrics")?,
            );
        }
        let meter = meter.build();
        // The span processor counts what it drops there.
        opentelemetry::global::set_meter_provider(meter.clone());

        let tracer = is_exported("TRACES").then(|| {
            let exporter = SpanExporter::builder().build().context("cannot export spans")?;
            // The standard queue of 2,048 would drop spans of a single large turn.
            let mut batches = BatchConfigBuilder::default();
            if env::var_os("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
                batches = batches.with_max_queue_size(16_384);
            }
            let exporter = super::counted::Counted::new(exporter, &meter.meter("toolfan"));
            let processor =
                BatchSpanProcessor::builder(exporter).with_batch_config(batches.build()).build();
            anyhow::Ok(
                SdkTracerProvider::builder()
                    .with_resource(resource)
                    .with_span_processor(processor)
                    .build(),
            )
        });
        let tracer = tracer.transpose()?;

        // Each layer has its own filter, so that the log level has no bearing on spans.
        let spans = tracer.as_ref().map(|provider| {
            let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("toolfan"));
            layer
                .with_location(false)
                .with_threads(false)
                .with_target(false)
                .with_tracked_inactivity(false)
        });
        // Outside the option, since an absent layer without a filter would enable every span.
        let exporting = tracer.is_some();
        let spans = spans.with_filter(filter_fn(move |site| {
            exporting && site.is_span() && site.target().starts_with("toolfan")
        }));
        let level = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(log_level));
        // Libraries log whole messages below this level, and with them inputs and outputs.
        let safe = filter_fn(|site| {
            site.is_event()
                && (site.target().starts_with("toolfan") || *site.level() <= tracing::Level::WARN)
        });
        let logs = fmt::layer().with_writer(std::io::stderr);
        let logs = match std::io::stderr().is_terminal() {
            true => logs.with_target(false).boxed(),
            false => logs
                .json()
                .flatten_event(true)
                .with_current_span(false)
                .with_span_list(false)
                .boxed(),
        };
        tracing_subscriber::registry()
            .with(spans)
            .with(logs.with_filter(safe.and(level)))
            .try_init()?;
        Ok(Self { tracer, meter, registry })
    }

    pub fn observer(&self) -> Observer {
        let tracer = self.tracer.as_ref().map(|provider| provider.tracer("toolfan"));
        Observer::new(
            self.meter.meter("toolfan"),
            self.registry.clone(),
            tracer,
            captures_content(),
        )
    }

    /// Sends what is left, unless the collector takes too long.
    pub async fn flush(self) {
        let Self { tracer, meter, .. } = self;
        // These block, and the exporters need the runtime to go on meanwhile.
        let spans = tokio::task::spawn_blocking(move || {
            tracer.map(|tracer| tracer.shutdown_with_timeout(FLUSH_WAIT))
        });
        let metrics = tokio::task::spawn_blocking(move || meter.shutdown());
        let _ = tokio::time::timeout(FLUSH_WAIT, futures_util::future::join(spans, metrics)).await;
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}

/// Nothing is sent anywhere until an endpoint or an exporter is named.
fn is_exported(signal: &str) -> bool {
    let has_endpoint = || {
        variable("OTEL_EXPORTER_OTLP_ENDPOINT")
            .or(variable(&format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")))
            .is_some()
    };
    variable("OTEL_SDK_DISABLED").is_none_or(|disabled| disabled != "true")
        && variable(&format!("OTEL_{signal}_EXPORTER"))
            .map_or_else(has_endpoint, |list| list.split(',').any(|name| name.trim() == "otlp"))
}

pub fn captures_content() -> bool {
    let switch = variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT")
        .or(variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"));
    matches!(switch.as_deref(), Some("true" | "span_only" | "span_and_event"))
}

/// The variables win over these defaults. Replicas need their own instance ids, or their pushed
/// metrics would overwrite each other.
fn resource() -> Resource {
    let given = Resource::builder().build();
    let is_given = |key: &opentelemetry::Key| {
        given.get(key).is_some_and(|value| !value.as_str().starts_with("unknown_service"))
    };
    let defaults = [
        KeyValue::new("service.name", "toolfan"),
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("service.instance.id", format!("{:032x}", rand::random::<u128>())),
    ];
    Resource::builder()
        .with_attributes(defaults.into_iter().filter(|default| !is_given(&default.key)))
        .build()
}
