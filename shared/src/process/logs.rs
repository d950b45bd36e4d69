//! Logs, as text or JSON, on standard error.

use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use super::flags::LogFormat;

pub(super) fn init(controller: &str, level: Level, format: LogFormat) {
    // Libraries stay at warnings whatever the level: below that they print requests, URLs and payloads.
    // kube reports each failed request, which we report once with its context.
    let filter = Targets::new()
        .with_default(level.min(Level::WARN))
        .with_target("kube_client", tracing::level_filters::LevelFilter::OFF)
        .with_targets(
            ["shared".to_owned(), "delivery".to_owned(), controller.replace('-', "_")].map(|own| (own, level)),
        );
    let lines = fmt::layer().with_writer(std::io::stderr);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}
