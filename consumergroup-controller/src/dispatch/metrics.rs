//! The metrics of each source. The pod's capacity bounds their number, and they are removed with the member.

#![expect(clippy::expect_used, reason = "fixed names, each registered once")]

use std::{collections::HashMap, sync::LazyLock};

use parking_lot::Mutex;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec, register_gauge_vec, register_histogram_vec,
    register_int_counter_vec,
};
use shared::{Kind, Object};

const LABELS: [&str; 3] = ["namespace", "kind", "name"];
const OUTCOMES: [&str; 5] = ["delivered", "dead_lettered", "filtered", "dropped", "redriven"];

struct Families {
    records: IntCounterVec,
    retries: IntCounterVec,
    refetched: IntCounterVec,
    unkeyed: IntCounterVec,
    gaps: IntCounterVec,
    lost: IntCounterVec,
    duration: HistogramVec,
    gauges: [GaugeVec; 9],
    /// The number of users of each label set, since a member may still be draining when its successor starts.
    ref_counts: Mutex<HashMap<[String; 3], usize>>,
}

static FAMILIES: LazyLock<Families> = LazyLock::new(|| {
    let counter = |name, help, labels: &[&str]| register_int_counter_vec!(name, help, labels).expect("a valid counter");
    let buckets = vec![0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 600.0];
    let (name, help) = ("weir_kafka_delivery_duration_seconds", "Time until a record was finished, with retries.");
    Families {
        records: counter("weir_kafka_records_total", "Records finished.", &[&LABELS[..], &["outcome"]].concat()),
        retries: counter("weir_kafka_retries_total", "Attempts that failed and were repeated.", &LABELS),
        refetched: counter("weir_kafka_refetched_records_total", "Records let go to save memory.", &LABELS),
        unkeyed: counter("weir_kafka_unkeyed_total", "Records without a key, in key order.", &LABELS),
        gaps: counter("weir_kafka_gaps_total", "Ranges of offsets that Kafka no longer had.", &LABELS),
        lost: counter("weir_kafka_lost_records_total", "Offsets in those ranges.", &LABELS),
        duration: register_histogram_vec!(name, help, &LABELS, buckets).expect("a valid histogram"),
        gauges: [
            ("weir_kafka_lag_records", "Offsets from the first unfinished record to the end of its partition."),
            ("weir_kafka_oldest_unfinished_seconds", "How long the oldest unfinished record has been in work."),
            ("weir_kafka_in_flight_records", "Records being delivered."),
            ("weir_kafka_waiting_records", "Records fetched and not yet started."),
            ("weir_kafka_buffer_bytes", "Memory taken by records that wait or are in flight."),
            ("weir_kafka_sink_outage", "1 while the sink fails for every record."),
            ("weir_kafka_concurrency_limit", "The most requests at a time that the sink seems to take."),
            ("weir_kafka_passed_over_keys", "Keys whose records are passed over, to be read again."),
            ("weir_kafka_dead_letters", "Records in the dead-letter topic that no redrive has dealt with."),
        ]
        .map(|(name, help)| register_gauge_vec!(name, help, &LABELS).expect("a valid gauge")),
        ref_counts: Mutex::default(),
    }
});

/// How a record was finished, in the order of [`OUTCOMES`].
#[derive(Clone, Copy)]
pub(super) enum Finished {
    Delivered,
    DeadLettered,
    Filtered,
    Dropped,
    Redriven,
}

pub(super) struct Metrics {
    labels: [String; 3],
    records: [IntCounter; 5],
    pub(super) retries: IntCounter,
    pub(super) refetched: IntCounter,
    pub(super) unkeyed: IntCounter,
    pub(super) gaps: IntCounter,
    pub(super) lost: IntCounter,
    pub(super) duration: Histogram,
    pub(super) lag: Gauge,
    pub(super) oldest: Gauge,
    pub(super) in_flight: Gauge,
    pub(super) waiting: Gauge,
    pub(super) buffered: Gauge,
    pub(super) outage: Gauge,
    pub(super) limit: Gauge,
    pub(super) passed_over: Gauge,
    pub(super) dead_letters: Gauge,
}

impl Metrics {
    pub(super) fn new((kind, subject): &(Kind, Object)) -> Self {
        let labels = [subject.key.namespace.clone(), kind.name.to_string(), subject.key.name.clone()];
        let [namespace, kind, name] = labels.each_ref().map(String::as_str);
        let mut ref_counts = FAMILIES.ref_counts.lock();
        *ref_counts.entry(labels.clone()).or_default() += 1;
        let [lag, oldest, in_flight, waiting, buffered, outage, limit, passed_over, dead_letters] =
            FAMILIES.gauges.each_ref().map(|it| it.with_label_values(&labels));
        Self {
            records: OUTCOMES.map(|outcome| FAMILIES.records.with_label_values(&[namespace, kind, name, outcome])),
            retries: FAMILIES.retries.with_label_values(&labels),
            refetched: FAMILIES.refetched.with_label_values(&labels),
            unkeyed: FAMILIES.unkeyed.with_label_values(&labels),
            gaps: FAMILIES.gaps.with_label_values(&labels),
            lost: FAMILIES.lost.with_label_values(&labels),
            duration: FAMILIES.duration.with_label_values(&labels),
            lag,
            oldest,
            in_flight,
            waiting,
            buffered,
            outage,
            limit,
            passed_over,
            dead_letters,
            labels,
        }
    }

    pub(super) fn count(&self, finished: Finished) {
        self.records[finished as usize].inc();
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        let (mut ref_counts, labels) = (FAMILIES.ref_counts.lock(), &self.labels);
        if let Some(count @ 2..) = ref_counts.get_mut(labels) {
            *count -= 1;
            return;
        }
        ref_counts.remove(labels);
        let [namespace, kind, name] = labels.each_ref().map(String::as_str);
        OUTCOMES.iter().for_each(|outcome| _ = FAMILIES.records.remove_label_values(&[namespace, kind, name, outcome]));
        FAMILIES.gauges.iter().for_each(|gauge| _ = gauge.remove_label_values(labels));
        let counters = [&FAMILIES.retries, &FAMILIES.refetched, &FAMILIES.unkeyed, &FAMILIES.gaps, &FAMILIES.lost];
        counters.iter().for_each(|counter| _ = counter.remove_label_values(labels));
        _ = FAMILIES.duration.remove_label_values(labels);
    }
}
