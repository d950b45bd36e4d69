//! The metrics of the data path. A message counts once for each target that it is meant for.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
};

use parking_lot::Mutex;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    core::Collector,
};

use super::TriggerId;

const LABELS: [&str; 2] = ["namespace", "trigger"];
const BUCKETS: [f64; 8] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0];

/// Why a message of core NATS was given up.
#[derive(Clone, Copy)]
pub(super) enum DropReason {
    BufferFull,
    Undeliverable,
    Unsubscribed,
}

impl DropReason {
    const LABELS: [&str; 3] = ["buffer_full", "undeliverable", "unsubscribed"];
}

#[derive(Clone)]
pub(super) struct ConnectionMeters {
    pub open: IntGaugeVec,
    pub disconnects: IntCounter,
}

pub(super) struct Metrics {
    pub connections: ConnectionMeters,
    pub buffer_bytes: IntGauge,
    received: IntCounterVec,
    delivered: IntCounterVec,
    failed: IntCounterVec,
    retried: IntCounterVec,
    dead_lettered: IntCounterVec,
    dropped: IntCounterVec,
    waiting: IntGaugeVec,
    in_flight: IntGaugeVec,
    duration: HistogramVec,
    triggers: Mutex<HashMap<TriggerId, Weak<Meters>>>,
}

impl Metrics {
    pub(super) fn register(registry: &Registry) -> prometheus::Result<Arc<Self>> {
        fn add<C: Collector + Clone + 'static>(
            registry: &Registry,
            new: prometheus::Result<C>,
        ) -> prometheus::Result<C> {
            let collector = new?;
            registry.register(Box::new(collector.clone()))?;
            Ok(collector)
        }
        let opts = |name: &str, help: &str| Opts::new(format!("weir_nats_{name}"), help);
        let counter = |name, help| add(registry, IntCounterVec::new(opts(name, help), &LABELS));
        let gauge = |name, help| add(registry, IntGaugeVec::new(opts(name, help), &LABELS));
        let dropped = opts("messages_dropped_total", "Messages of core NATS that were given up");
        let duration = opts("delivery_duration_seconds", "Time from a message's first attempt to its outcome");
        let open = opts("connections", "Connections to NATS that triggers need");
        let disconnects = opts("disconnects_total", "Connections to NATS that were lost");
        let buffer_bytes = opts("buffer_bytes", "Memory taken by messages that wait or are in flight");
        Ok(Arc::new(Self {
            connections: ConnectionMeters {
                open: add(registry, IntGaugeVec::new(open, &["state"]))?,
                disconnects: add(registry, IntCounter::with_opts(disconnects))?,
            },
            buffer_bytes: add(registry, IntGauge::with_opts(buffer_bytes))?,
            received: counter("messages_received_total", "Messages received from NATS")?,
            delivered: counter("messages_delivered_total", "Messages that their target accepted")?,
            failed: counter("messages_failed_total", "Messages that their target did not accept in any attempt")?,
            retried: counter("retries_total", "Attempts after a message's first")?,
            dead_lettered: counter("messages_dead_lettered_total", "Messages that the dead-letter sink accepted")?,
            dropped: add(registry, IntCounterVec::new(dropped, &["namespace", "trigger", "reason"]))?,
            waiting: gauge("messages_waiting", "Messages that wait for their turn")?,
            in_flight: gauge("messages_in_flight", "Messages that are being delivered or retried")?,
            duration: add(registry, HistogramVec::new(HistogramOpts::from(duration).buckets(BUCKETS.into()), &LABELS))?,
            triggers: Mutex::default(),
        }))
    }

    /// A trigger that is made again while its namesake still finishes calls shares that one's series.
    pub(super) fn meters(self: &Arc<Self>, id: &TriggerId) -> Arc<Meters> {
        let mut triggers = self.triggers.lock();
        if let Some(meters) = triggers.get(id).and_then(Weak::upgrade) {
            return meters;
        }
        let labels = [&*id.namespace, &*id.name];
        let meters = Arc::new(Meters {
            received: self.received.with_label_values(&labels),
            delivered: self.delivered.with_label_values(&labels),
            failed: self.failed.with_label_values(&labels),
            retried: self.retried.with_label_values(&labels),
            dead_lettered: self.dead_lettered.with_label_values(&labels),
            dropped: Default::default(),
            waiting: self.waiting.with_label_values(&labels),
            in_flight: self.in_flight.with_label_values(&labels),
            duration: self.duration.with_label_values(&labels),
            id: id.clone(),
            metrics: self.clone(),
        });
        triggers.insert(id.clone(), Arc::downgrade(&meters));
        meters
    }
}

/// One trigger's series, which go when this does.
pub(super) struct Meters {
    pub received: IntCounter,
    pub delivered: IntCounter,
    pub failed: IntCounter,
    pub retried: IntCounter,
    pub dead_lettered: IntCounter,
    /// Made at the first drop: most triggers never have one.
    dropped: [OnceLock<IntCounter>; 3],
    pub waiting: IntGauge,
    pub in_flight: IntGauge,
    pub duration: Histogram,
    id: TriggerId,
    metrics: Arc<Metrics>,
}

impl Meters {
    pub(super) fn dropped(&self, reason: DropReason) -> &IntCounter {
        let labels = [&*self.id.namespace, &self.id.name, DropReason::LABELS[reason as usize]];
        self.dropped[reason as usize].get_or_init(|| self.metrics.dropped.with_label_values(&labels))
    }
}

impl Drop for Meters {
    fn drop(&mut self) {
        let all = &self.metrics;
        let mut triggers = all.triggers.lock();
        if triggers.get(&self.id).is_some_and(|successor| successor.strong_count() > 0) {
            return;
        }
        triggers.remove(&self.id);
        let labels = [&*self.id.namespace, &*self.id.name];
        for counter in [&all.received, &all.delivered, &all.failed, &all.retried, &all.dead_lettered] {
            _ = counter.remove_label_values(&labels);
        }
        for reason in DropReason::LABELS {
            _ = all.dropped.remove_label_values(&[labels[0], labels[1], reason]);
        }
        _ = all.waiting.remove_label_values(&labels);
        _ = all.in_flight.remove_label_values(&labels);
        _ = all.duration.remove_label_values(&labels);
    }
}
