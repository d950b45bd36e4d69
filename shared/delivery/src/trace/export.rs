//! Sends spans over OTLP/HTTP. The SDK queues them and calls us on a thread of its own, so no event waits.

use std::{
    env, fmt, fs,
    sync::{
        LazyLock, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use opentelemetry::{InstrumentationScope, Key, KeyValue, trace::TracerProvider};
use opentelemetry_proto::{
    tonic::collector::trace::v1::ExportTraceServiceRequest,
    transform::{common::tonic::ResourceAttributesWithSchema, trace::tonic::group_spans_by_resource_and_scope},
};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{Config, SdkTracer, SdkTracerProvider, SpanData, SpanExporter},
};
use prometheus::IntCounter;
use prost::Message as _;
use shared::process::metrics;
use tokio::runtime::{Builder, Runtime};

use super::{sampler::LinkBased, settings::Settings};
use crate::{Client, Endpoint, Failure, Message, SinkLogin};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The waits before the retries of an export. They are few, as the queue fills meanwhile.
const BACKOFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
/// How long the last spans may hold up the exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static TRACER: OnceLock<SdkTracer> = OnceLock::new();
pub(super) static ENDED: LazyLock<IntCounter> =
    LazyLock::new(|| counter("weir_spans_ended_total", "Sampled spans that have ended."));
static EXPORTED: LazyLock<IntCounter> =
    LazyLock::new(|| counter("weir_spans_exported_total", "Spans that the collector has accepted."));

fn counter(name: &str, help: &str) -> IntCounter {
    metrics::counter(name, help, &[]).with_label_values::<&str>(&[])
}

pub(super) fn tracer() -> Option<&'static SdkTracer> {
    TRACER.get()
}

/// Whether [`start`] has found an endpoint.
pub fn is_exporting() -> bool {
    tracer().is_some()
}

/// Exports spans from now until the process exits, if the environment names an endpoint. `program` is the default of
/// `service.name`. A faulty setting is logged and turns the export off: it must not stop events.
pub fn start(program: &'static str) {
    LazyLock::force(&ENDED);
    LazyLock::force(&EXPORTED);
    let settings = Settings::read(|name| env::var(name).ok());
    let exporter = match settings.and_then(|settings| settings.map(Exporter::new).transpose()) {
        Ok(Some(exporter)) => exporter,
        Ok(None) => return,
        Err(problem) => return tracing::error!("no spans are exported: {problem}"),
    };
    // The default configuration has the sampler that the environment names.
    let sampler = LinkBased(Config::default().sampler);
    let provider = SdkTracerProvider::builder()
        .with_sampler(sampler)
        .with_resource(resource(program))
        .with_batch_exporter(exporter)
        .build();
    _ = TRACER.set(provider.tracer_with_scope(InstrumentationScope::builder("weir").with_version(VERSION).build()));
    shared::process::at_exit(move || _ = provider.shutdown_with_timeout(FLUSH_TIMEOUT));
    tracing::info!("exporting spans");
}

/// What the environment says about this process, and our defaults for the rest.
fn resource(program: &'static str) -> Resource {
    let detected = Resource::builder().build();
    let defaults = [KeyValue::new("service.name", program), KeyValue::new("service.version", VERSION)];
    let pod = env::var("HOSTNAME").ok().map(|name| KeyValue::new("service.instance.id", name));
    let is_unset = |key: &Key| detected.get(key).is_none_or(|value| value.as_str().starts_with("unknown_service"));
    Resource::builder().with_attributes(defaults.into_iter().chain(pod).filter(|it| is_unset(&it.key))).build()
}

struct Exporter {
    endpoint: Endpoint,
    timeout: Duration,
    resource: ResourceAttributesWithSchema,
    /// The SDK's thread has none, and the program's own has ended by the last export.
    runtime: Runtime,
    is_failing: AtomicBool,
}

impl Exporter {
    fn new(Settings { url, headers, certificate, timeout }: Settings) -> Result<Self, String> {
        let authorities = certificate.map(fs::read_to_string).transpose();
        let authorities = authorities.map_err(|error| format!("OTEL_EXPORTER_OTLP_CERTIFICATE: {error}"))?;
        let login = SinkLogin { headers, ..SinkLogin::default() };
        let endpoint = Client::default().endpoint_with_login(&url, authorities.as_deref(), &login);
        Ok(Self {
            endpoint: endpoint.map_err(|error| format!("OTEL_EXPORTER_OTLP_ENDPOINT: {error}"))?,
            timeout,
            resource: ResourceAttributesWithSchema::default(),
            runtime: Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?,
            is_failing: AtomicBool::new(false),
        })
    }

    async fn post(&self, message: Message) -> Result<(), Failure> {
        // The statuses after which OTLP allows a retry.
        let may_retry = |it: &Failure| it.response().is_none_or(|it| matches!(it.status.as_u16(), 429 | 502..=504));
        let mut waits = BACKOFF.into_iter();
        loop {
            let Err(failure) = self.endpoint.post(message.clone(), self.timeout, 0).await else { return Ok(()) };
            let Some(wait) = waits.next().filter(|_| may_retry(&failure)) else { return Err(failure) };
            tokio::time::sleep(wait.max(failure.retry_after().unwrap_or_default().min(self.timeout))).await;
        }
    }
}

impl SpanExporter for Exporter {
    /// Always succeeds, as the SDK would log every failure, and we log only the first of a row.
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        let count = spans.len() as u64;
        let resource_spans = group_spans_by_resource_and_scope(spans, &self.resource);
        let mut message = Message::new(ExportTraceServiceRequest { resource_spans }.encode_to_vec().into());
        message.set_content_type("application/x-protobuf");
        let result = self.runtime.block_on(self.post(message));
        match (&result, self.is_failing.swap(result.is_err(), Ordering::Relaxed)) {
            (Err(failure), false) => tracing::warn!("spans are being dropped: {failure}"),
            (Ok(()), true) => tracing::info!("spans are exported again"),
            _ => {}
        }
        EXPORTED.inc_by(if result.is_ok() { count } else { 0 });
        Ok(())
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.resource = resource.into();
    }
}

impl fmt::Debug for Exporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exporter").finish_non_exhaustive()
    }
}
