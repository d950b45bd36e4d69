//! The metrics of an Inbound's server.

#![expect(clippy::expect_used, reason = "fixed names, each registered once")]

use std::sync::LazyLock;

use prometheus::{Histogram, IntCounter, IntCounterVec, register_histogram, register_int_counter};
use shared::process::metrics::counter;

pub(super) static REQUESTS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("weir_inbound_requests_total", "Requests answered.", &["code"]));
pub(super) static EVENTS: LazyLock<IntCounter> = LazyLock::new(|| {
    register_int_counter!("weir_inbound_events_total", "Events that Kafka has acknowledged.").expect("a valid counter")
});
pub(super) static DURATION: LazyLock<Histogram> = LazyLock::new(|| {
    register_histogram!("weir_inbound_request_duration_seconds", "Time until a request was answered.")
        .expect("a valid histogram")
});
