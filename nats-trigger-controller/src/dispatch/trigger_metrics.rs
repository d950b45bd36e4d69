//! One trigger's metrics. A message counts once for each target that it is meant for.
//!
//! These are bare numbers, which get their names and labels only when they are scraped: as series of the
//! `prometheus` crate they would take 6 KiB for each trigger.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use shared::api::gap::Cause;

/// The upper bounds of the histogram, in seconds.
pub(super) const BUCKETS: [f64; 8] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0];

/// Why a message was given up. On JetStream, only the user can do that.
#[derive(Clone, Copy)]
pub(super) enum DropReason {
    BufferFull,
    Undeliverable,
    Unsubscribed,
    Skipped,
}

impl DropReason {
    pub(super) const LABELS: [&str; 4] = ["buffer_full", "undeliverable", "unsubscribed", "skipped"];
}

#[derive(Default)]
pub(super) struct TriggerMetrics {
    pub received: Count,
    pub delivered: Count,
    pub failed: Count,
    pub retried: Count,
    pub dead_lettered: Count,
    /// One for each [`DropReason`].
    pub dropped: [Count; DropReason::LABELS.len()],
    pub filtered: Count,
    pub unkeyed: Count,
    pub malformed: Count,
    /// One for each of [`Cause::ALL`]: how often messages left a stream unread, and how many certainly were ours.
    pub gaps: [Count; Cause::ALL.len()],
    pub lost: [Count; Cause::ALL.len()],
    pub waiting: Count,
    pub in_flight: Count,
    /// How many targets fail for everything.
    pub outages: Count,
    /// The sum of the targets' adaptive limits.
    pub concurrency_limit: Count,
    /// How many deliveries ended in each of the [`BUCKETS`], and beyond the last.
    pub durations: [Count; BUCKETS.len() + 1],
    pub total_microseconds: Count,
}

impl TriggerMetrics {
    pub(super) fn record_gap(&self, cause: Cause, lost: u64) {
        if let Some(index) = Cause::ALL.iter().position(|known| *known == cause) {
            self.gaps[index].add(1);
            self.lost[index].add(lost);
        }
    }

    pub(super) fn observe_duration(&self, duration: Duration) {
        self.durations[BUCKETS.partition_point(|bound| *bound < duration.as_secs_f64())].add(1);
        self.total_microseconds.add(duration.as_micros() as u64);
    }
}

#[derive(Default)]
pub(super) struct Count(AtomicU64);

impl Count {
    pub(super) fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub(super) fn sub(&self, count: u64) {
        self.0.fetch_sub(count, Relaxed);
    }

    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
