//! The metrics of the data path.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus::{
    IntCounter, IntGauge, IntGaugeVec, Opts, Registry,
    core::{Collector, Desc},
    proto::{self, Metric, MetricFamily, MetricType},
};
use shared::api::gap::Cause;

use super::{
    TriggerId,
    trigger_metrics::{BUCKETS, Count, DropReason, TriggerMetrics},
};

#[derive(Clone)]
pub(super) struct ConnectionMetrics {
    pub open: IntGaugeVec,
    pub disconnects: IntCounter,
}

pub(super) struct Metrics {
    pub connections: ConnectionMetrics,
    pub buffer_bytes: IntGauge,
    triggers: Triggers,
}

type Triggers = Arc<Mutex<HashMap<TriggerId, Weak<TriggerMetrics>>>>;

impl Metrics {
    pub(super) fn register(registry: &Registry) -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> prometheus::Result<C> {
            registry.register(Box::new(collector.clone())).map(|()| collector)
        }
        let full_name = |name: &str| format!("weir_nats_{name}");
        let opts = |name: &str, help: &str| Opts::new(full_name(name), help);
        let triggers = Triggers::default();
        for (name, help, kind) in FAMILIES {
            let desc = Desc::new(full_name(name), help.to_owned(), Vec::new(), HashMap::new())?;
            registry.register(Box::new(Family { desc, kind, triggers: triggers.clone() }))?;
        }
        let open = opts("connections", "Connections to NATS that triggers need");
        let disconnects = opts("disconnects_total", "Connections to NATS that were lost");
        let buffer_bytes = opts("buffer_bytes", "Memory taken by messages that wait or are in flight");
        Ok(Self {
            connections: ConnectionMetrics {
                open: add(registry, IntGaugeVec::new(open, &["state"])?)?,
                disconnects: add(registry, IntCounter::with_opts(disconnects)?)?,
            },
            buffer_bytes: add(registry, IntGauge::with_opts(buffer_bytes)?)?,
            triggers,
        })
    }

    /// A trigger's metrics, whose series disappear when they are dropped. A recreated trigger shares them with its
    /// predecessor while that still has calls in flight.
    pub(super) fn for_trigger(&self, id: &TriggerId) -> Arc<TriggerMetrics> {
        let mut triggers = self.triggers.lock();
        triggers.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Prune dead entries before the map would grow.
            if triggers.len() == triggers.capacity() {
                triggers.retain(|_, metrics| metrics.strong_count() > 0);
            }
            let metrics = Arc::default();
            triggers.insert(id.clone(), Arc::downgrade(&metrics));
            metrics
        })
    }
}

#[derive(Clone, Copy)]
enum FamilyKind {
    Counter(fn(&TriggerMetrics) -> &Count),
    Gauge(fn(&TriggerMetrics) -> &Count),
    Drops,
    /// A counter that is zero for most triggers.
    Rare(fn(&TriggerMetrics) -> &Count),
    ByCause(fn(&TriggerMetrics) -> &[Count]),
    Durations,
}

#[rustfmt::skip]
const FAMILIES: [(&str, &str, FamilyKind); 16] = [
    ("messages_received_total", "Messages received from NATS", FamilyKind::Counter(|m| &m.received)),
    ("messages_delivered_total", "Messages that their target accepted", FamilyKind::Counter(|m| &m.delivered)),
    ("messages_failed_total", "Messages that their target did not accept in any attempt", FamilyKind::Counter(|m| &m.failed)),
    ("retries_total", "Attempts after a message's first", FamilyKind::Counter(|m| &m.retried)),
    ("messages_dead_lettered_total", "Messages that the dead-letter sink or subject accepted", FamilyKind::Counter(|m| &m.dead_lettered)),
    ("messages_dropped_total", "Messages that were given up", FamilyKind::Drops),
    ("messages_malformed_total", "Messages whose subject or headers broke the rules of NATS", FamilyKind::Rare(|m| &m.malformed)),
    ("messages_filtered_total", "Messages that did not pass the filter", FamilyKind::Rare(|m| &m.filtered)),
    ("messages_unkeyed_total", "Messages that had no key to be ordered by", FamilyKind::Rare(|m| &m.unkeyed)),
    ("sink_outage", "Targets that fail for every message", FamilyKind::Gauge(|m| &m.outages)),
    ("concurrency_limit", "Calls at a time that the targets seem to take", FamilyKind::Gauge(|m| &m.concurrency_limit)),
    ("gaps_total", "Times that a stream was found to have lost unread messages", FamilyKind::ByCause(|m| &m.gaps)),
    ("messages_lost_total", "Messages in those gaps that certainly were for the trigger", FamilyKind::ByCause(|m| &m.lost)),
    ("messages_waiting", "Messages that wait for their turn", FamilyKind::Gauge(|m| &m.waiting)),
    ("messages_in_flight", "Messages that are being delivered or retried", FamilyKind::Gauge(|m| &m.in_flight)),
    ("delivery_duration_seconds", "Time from a message's first attempt to its outcome", FamilyKind::Durations),
];

/// One metric of every trigger.
struct Family {
    desc: Desc,
    kind: FamilyKind,
    triggers: Triggers,
}

impl Collector for Family {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.desc]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let mut family = MetricFamily::default();
        family.set_name(self.desc.fq_name.clone());
        family.set_help(self.desc.help.clone());
        family.set_field_type(match self.kind {
            FamilyKind::Counter(_) | FamilyKind::Drops | FamilyKind::Rare(_) | FamilyKind::ByCause(_) => {
                MetricType::COUNTER
            }
            FamilyKind::Gauge(_) => MetricType::GAUGE,
            FamilyKind::Durations => MetricType::HISTOGRAM,
        });
        let all = family.mut_metric();
        for (id, metrics) in &*self.triggers.lock() {
            let Some(metrics) = metrics.upgrade() else { continue };
            let (namespace, trigger) = (("namespace", &*id.namespace), ("trigger", &*id.name));
            match self.kind {
                FamilyKind::Counter(count) => all.push(counter(&[namespace, trigger], count(&metrics))),
                FamilyKind::Gauge(count) => all.push(gauge(&[namespace, trigger], count(&metrics))),
                FamilyKind::Durations => all.push(histogram(&[namespace, trigger], &metrics)),
                // These are zero for most triggers, so they are exported only when they are not.
                FamilyKind::Rare(count) => {
                    all.extend((count(&metrics).get() > 0).then(|| counter(&[namespace, trigger], count(&metrics))));
                }
                FamilyKind::ByCause(counts) => {
                    let counts = Cause::ALL.into_iter().zip(counts(&metrics)).filter(|(_, count)| count.get() > 0);
                    all.extend(counts.map(|(cause, n)| counter(&[("cause", cause.label()), namespace, trigger], n)));
                }
                FamilyKind::Drops => {
                    let drops = DropReason::LABELS.into_iter().zip(&metrics.dropped).filter(|(_, n)| n.get() > 0);
                    all.extend(drops.map(|(reason, count)| counter(&[namespace, ("reason", reason), trigger], count)));
                }
            }
        }
        vec![family]
    }
}

fn series(labels: &[(&str, &str)]) -> Metric {
    Metric::from_label(Vec::from_iter(labels.iter().map(|&(name, value)| {
        let mut pair = proto::LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_owned());
        pair
    })))
}

fn counter(labels: &[(&str, &str)], count: &Count) -> Metric {
    let mut series = series(labels);
    let mut counter = proto::Counter::default();
    counter.set_value(count.get() as f64);
    series.set_counter(counter);
    series
}

fn gauge(labels: &[(&str, &str)], count: &Count) -> Metric {
    let mut series = series(labels);
    let mut gauge = proto::Gauge::default();
    gauge.set_value(count.get() as f64);
    series.set_gauge(gauge);
    series
}

fn histogram(labels: &[(&str, &str)], metrics: &TriggerMetrics) -> Metric {
    let mut series = series(labels);
    let mut histogram = proto::Histogram::default();
    let mut total = 0;
    histogram.set_bucket(Vec::from_iter(BUCKETS.iter().zip(&metrics.durations).map(|(bound, count)| {
        let mut bucket = proto::Bucket::default();
        total += count.get();
        bucket.set_upper_bound(*bound);
        bucket.set_cumulative_count(total);
        bucket
    })));
    histogram.set_sample_count(total + metrics.durations[BUCKETS.len()].get());
    histogram.set_sample_sum(metrics.total_microseconds.get() as f64 / 1e6);
    series.set_histogram(histogram);
    series
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_triggers_numbers_become_series() {
        let registry = Registry::new();
        let metrics = Metrics::register(&registry).unwrap().for_trigger(&TriggerId::new("n", "t"));
        metrics.received.add(3);
        metrics.waiting.add(2);
        metrics.dropped[DropReason::Unsubscribed as usize].add(1);
        [1, 2, 61_000]
            .into_iter()
            .for_each(|milliseconds| metrics.observe_duration(Duration::from_millis(milliseconds)));

        let page = prometheus::TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
        for line in [
            r#"messages_received_total{namespace="n",trigger="t"} 3"#,
            r#"messages_failed_total{namespace="n",trigger="t"} 0"#,
            r#"messages_waiting{namespace="n",trigger="t"} 2"#,
            r#"messages_dropped_total{namespace="n",reason="unsubscribed",trigger="t"} 1"#,
            r#"delivery_duration_seconds_bucket{namespace="n",trigger="t",le="0.001"} 1"#,
            r#"delivery_duration_seconds_bucket{namespace="n",trigger="t",le="60"} 2"#,
            r#"delivery_duration_seconds_bucket{namespace="n",trigger="t",le="+Inf"} 3"#,
            r#"delivery_duration_seconds_sum{namespace="n",trigger="t"} 61.003"#,
        ] {
            assert!(page.contains(&format!("weir_nats_{line}\n")), "{line} is not in {page}");
        }
        assert!(!page.contains("buffer_full"));
    }
}
