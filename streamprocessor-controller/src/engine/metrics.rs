//! The engine's metrics. A pod runs one processor, so none has a label for it.

#![expect(clippy::expect_used, reason = "fixed names, each registered once")]

use std::sync::LazyLock;

use prometheus::{
    Histogram, IntCounter, IntCounterVec, IntGauge, register_histogram, register_int_counter, register_int_gauge,
};
use shared::{
    api::gap::{Cause, Gap},
    process::metrics,
};

use super::machine::BatchStats;

fn counter(name: &str, help: &str) -> IntCounter {
    register_int_counter!(name, help).expect("a valid counter")
}

fn gauge(name: &str, help: &str) -> IntGauge {
    register_int_gauge!(name, help).expect("a valid gauge")
}

fn seconds(name: &str, help: &str) -> Histogram {
    let buckets = vec![0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 600.0];
    register_histogram!(name, help, buckets).expect("a valid histogram")
}

pub(super) static PROCESSED: LazyLock<IntCounter> =
    LazyLock::new(|| counter("weir_stream_processed_total", "Input events whose results are committed."));
pub(super) static FORWARDED: LazyLock<IntCounter> =
    LazyLock::new(|| counter("weir_stream_forwarded_total", "Events and states sent to the owner of their key."));
pub(super) static DISCARDED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    metrics::counter("weir_stream_discarded_total", "Input events that were dead-lettered.", &["reason", "outcome"])
});
pub(super) static DUPLICATES: LazyLock<IntCounter> =
    LazyLock::new(|| counter("weir_stream_duplicates_total", "Input events that were removed as duplicates."));
pub(super) static FIRED: LazyLock<IntCounter> =
    LazyLock::new(|| counter("weir_stream_timers_fired_total", "Timers whose call is committed."));
pub(super) static TIMERS: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("weir_stream_timers", "Timers that are set and have not fired."));
pub(super) static EXPIRED: LazyLock<IntCounter> =
    LazyLock::new(|| counter("weir_stream_expired_states_total", "States that were deleted for their age."));
pub(super) static REDRIVEN: LazyLock<IntCounter> =
    LazyLock::new(|| counter("weir_stream_redriven_total", "Dead letters that went back to the processor."));
pub(super) static HALVED: LazyLock<IntCounter> = LazyLock::new(|| {
    counter("weir_stream_batch_splits_total", "Batches, or keys in one, that were sent again in parts.")
});
pub(super) static UNBOUND: LazyLock<IntCounter> =
    LazyLock::new(|| counter("weir_stream_unbound_members_total", "Members of answers that nothing is bound to."));
pub(super) static GAPS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    metrics::counter(
        "weir_stream_gaps_total",
        "Times that Kafka no longer had, or had damaged, what was to be read.",
        &["cause"],
    )
});
pub(super) static GAP_RECORDS: LazyLock<IntCounterVec> =
    LazyLock::new(|| metrics::counter("weir_stream_gap_records_total", "Offsets in those gaps.", &["cause"]));
pub(super) static REMEMBERED: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("weir_stream_remembered_events", "Events that are remembered to know their duplicates."));
pub(super) static RETRIES: LazyLock<IntCounter> =
    LazyLock::new(|| counter("weir_stream_retries_total", "Calls that failed and will be repeated."));
pub(super) static RESETS: LazyLock<IntCounter> =
    LazyLock::new(|| counter("weir_stream_resets_total", "Times that the engine started over from the changelog."));
pub(super) static RESTORED: LazyLock<IntCounter> =
    LazyLock::new(|| counter("weir_stream_restored_records_total", "Records read from the changelog."));
pub(super) static CALL_DURATION: LazyLock<Histogram> =
    LazyLock::new(|| seconds("weir_stream_call_duration_seconds", "Time that a call took."));
pub(super) static COMMIT_DURATION: LazyLock<Histogram> =
    LazyLock::new(|| seconds("weir_stream_commit_duration_seconds", "Time that a committed transaction took."));
pub(super) static RESTORE_DURATION: LazyLock<Histogram> = LazyLock::new(|| {
    seconds("weir_stream_restore_duration_seconds", "Time from an assignment until its changelog was read.")
});
pub(super) static TASKS: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("weir_stream_tasks", "Tasks that this replica works on."));
pub(super) static LAG: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("weir_stream_lag_records", "Offsets still to be read in this replica's partitions."));
pub(super) static WAITING_EVENTS: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("weir_stream_waiting_events", "Events that are read and not finished."));
pub(super) static WAITING_BYTES: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("weir_stream_waiting_bytes", "What those events count towards their limit."));
pub(super) static STALLED_KEYS: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("weir_stream_stalled_keys", "Keys whose call has failed or is taking long."));

/// Registers the counters of rare events at startup, or Prometheus would miss their first increase.
pub(super) fn register() {
    for counter in
        [&FORWARDED, &RETRIES, &RESETS, &RESTORED, &DUPLICATES, &UNBOUND, &FIRED, &EXPIRED, &REDRIVEN, &HALVED]
    {
        LazyLock::force(counter);
    }
    for cause in Cause::ALL {
        [&GAPS, &GAP_RECORDS].into_iter().for_each(|counter| _ = counter.with_label_values(&[cause.label()]));
    }
}

/// Adds a committed batch to the metrics.
pub(super) fn count(stats: &BatchStats, gaps: &[Gap]) {
    PROCESSED.inc_by(stats.processed);
    FORWARDED.inc_by(stats.forwarded);
    DUPLICATES.inc_by(stats.duplicates);
    FIRED.inc_by(stats.timers);
    EXPIRED.inc_by(stats.expired_states);
    REDRIVEN.inc_by(stats.redriven);
    HALVED.inc_by(stats.halved);
    UNBOUND.inc_by(stats.unbound.0);
    for (reason, (events, example)) in &stats.discarded {
        let (reason, counter) = (reason.name(), DISCARDED.with_label_values(&[reason.name(), "dead_lettered"]));
        // Log only when the count has doubled, so that a flood of bad events does not flood the log.
        if (counter.get() + events).checked_ilog2() > counter.get().checked_ilog2() {
            tracing::warn!(reason, total = counter.get() + events, "dead-lettered events: {example}");
        }
        counter.inc_by(*events);
    }
    for gap in gaps {
        tracing::warn!("{gap}");
        GAPS.with_label_values(&[gap.cause.label()]).inc();
        GAP_RECORDS.with_label_values(&[gap.cause.label()]).inc_by(gap.size());
    }
}

/// Resets the gauges of a replica that has no partitions.
pub(super) fn clear_gauges() {
    [&TASKS, &LAG, &WAITING_EVENTS, &WAITING_BYTES, &STALLED_KEYS, &REMEMBERED, &TIMERS]
        .into_iter()
        .for_each(|gauge| gauge.set(0));
}
