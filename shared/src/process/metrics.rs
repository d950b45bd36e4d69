//! The metrics that every controller exposes, and constructors for its own. No label holds an object's name or an
//! error's text.

#![expect(clippy::expect_used, reason = "fixed names, each registered once")]

use std::sync::LazyLock;

use prometheus::{
    HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, register_histogram_vec, register_int_counter_vec,
    register_int_gauge, register_int_gauge_vec,
};

/// Registers a counter. It panics if `name` is invalid or taken.
pub fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register_int_counter_vec!(name, help, labels).expect("a valid counter")
}

/// Registers a gauge. It panics if `name` is invalid or taken.
pub fn gauge(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    register_int_gauge_vec!(name, help, labels).expect("a valid gauge")
}

fn seconds(name: &str, help: &str, labels: &[&str]) -> HistogramVec {
    let buckets = vec![0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];
    register_histogram_vec!(name, help, labels, buckets).expect("a valid histogram")
}

pub(crate) static RECONCILES: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("weir_reconciles_total", "Passes run.", &["queue"]));
pub(crate) static RECONCILE_ERRORS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("weir_reconcile_errors_total", "Passes that failed.", &["queue", "reason"]));
pub(crate) static RECONCILE_DURATION: LazyLock<HistogramVec> =
    LazyLock::new(|| seconds("weir_reconcile_duration_seconds", "Time that a pass took.", &["queue"]));
pub(crate) static QUEUE_DEPTH: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("weir_queue_depth", "Objects waiting for a pass.", &["queue"]));
pub(crate) static API_REQUESTS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("weir_api_requests_total", "Requests to the API server.", &["verb", "resource", "code"]));
pub(crate) static API_DURATION: LazyLock<HistogramVec> =
    LazyLock::new(|| seconds("weir_api_request_duration_seconds", "Time until the API server answered.", &["verb"]));
pub(crate) static WATCHES_FAILING: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("weir_watches_failing", "Watches that are down now.", &["resource"]));
pub(crate) static WATCH_ERRORS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("weir_watch_errors_total", "Lists and watches that failed.", &["resource"]));
pub(crate) static OBJECTS: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("weir_objects", "Objects by the status of their Ready condition.", &["kind", "ready"]));
pub(crate) static EVENTS_DROPPED: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("weir_events_dropped_total", "Kubernetes Events that were not published.", &["cause"]));
pub(crate) static LEADER: LazyLock<IntGauge> =
    LazyLock::new(|| register_int_gauge!("weir_leader", "1 while this replica leads.").expect("a valid gauge"));
