//! How a session recovers when a log was truncated, recreated or corrupted.

use std::{ops::Range, time::Instant};

use kafka::rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use shared::api::gap::Gap;

use super::{BlockingResult, DRAIN_TIMEOUT, Session};
use crate::{
    dispatch::{
        continuity::Discontinuity,
        partition::{PartitionId, PartitionOffsets},
    },
    event::Record,
};

const RECREATED: &str = "a topic was made again";

impl Session<'_> {
    /// Whether the record that has just been fetched continues the log that its partition was read from.
    pub(super) fn continues_log(&mut self, id: PartitionId, record: &Record) -> bool {
        if self.continuity.discontinuity.is_some() {
            return false;
        }
        if !self.is_same_topic(&id) {
            // The client's position has passed the record.
            let mut fetched = self.fetched();
            fetched.remove(&id);
            self.stop_fetching(fetched, RECREATED.into());
            return false;
        }
        self.continuity.observe_record(&id, record.offset, record.millis);
        true
    }

    /// Handles an error about an invalid position or a corrupt batch. Returns false for any other.
    pub(super) fn recovers_from(&mut self, error: &KafkaError) -> bool {
        match error.rdkafka_error_code() {
            // A corrupt batch can make the client jump out of range. If the reset has another cause, the batch's retry
            // finds it.
            Some(Code::AutoOffsetReset) if self.continuity.first_corrupt_batch().is_some() => {}
            Some(Code::AutoOffsetReset) => self.stop_fetching(self.fetched(), self.client.explain(error)),
            Some(code) if kafka::damage::is_damage(code) => self.search_corrupt_batch(self.client.explain(error)),
            _ => return false,
        }
        true
    }

    /// Detects a recreated topic that has no records yet, and retries a corrupt batch when that is due. After a
    /// discontinuity, it leaves only once the buffered records have started, because Kafka may no longer have them.
    pub(super) fn check_continuity(&mut self, now: Instant) {
        if let Some(discontinuity) = &self.continuity.discontinuity {
            if !self.has_deliverable() || now >= discontinuity.at + DRAIN_TIMEOUT {
                self.leave(DRAIN_TIMEOUT);
            }
            return;
        }
        // Until a partition is being fetched, the client may know its topic only from an earlier assignment.
        let fetched = self.fetched();
        if !fetched.keys().all(|id| !self.backlog.is_assigned(id) || self.is_same_topic(id)) {
            self.stop_fetching(fetched, RECREATED.into());
        } else if self.continuity.is_retry_due(now) {
            self.stop_fetching(fetched, self.stall_message(now).unwrap_or_default());
        }
    }

    /// Whether records wait for their first attempts, and not behind one that is held.
    fn has_deliverable(&self) -> bool {
        self.entries().filter(|entry| entry.started.is_none()).any(|entry| {
            let key = self.backlog.order_key(&entry.partition, entry.key);
            key.and_then(|key| self.dispatcher.first(key)).is_none_or(|first| first.job.holds == 0)
        })
    }

    fn is_same_topic(&mut self, id: &PartitionId) -> bool {
        self.continuity.is_same_topic(id, self.client.topic_id_changes(), || self.client.topic_id(id))
    }

    /// The fetch positions, up to the last records that were offered to the backlog.
    pub(super) fn fetched(&self) -> PartitionOffsets {
        self.continuity
            .discontinuity
            .as_ref()
            .map_or_else(|| self.client.fetched(), |discontinuity| discontinuity.fetched.clone())
    }

    /// Records a discontinuity and pauses all partitions. The member will leave with a commit that relocates the
    /// positions.
    fn stop_fetching(&mut self, fetched: PartitionOffsets, cause: String) {
        let (truncation, ends) = (self.client.truncation(), self.ends.clone());
        self.continuity.discontinuity.get_or_insert(Discontinuity {
            fetched,
            truncation,
            ends,
            cause,
            at: Instant::now(),
        });
        _ = self.client.pause(&Vec::from_iter(self.backlog.assigned()));
    }

    fn search_corrupt_batch(&mut self, cause: String) {
        if self.handovers.is_leaving() || self.continuity.discontinuity.is_some() {
            return self.stop_fetching(self.fetched(), cause);
        }
        let fetched = self.fetched();
        let intact = self.backlog.assigned().filter(|id| !self.continuity.is_corrupt(id));
        let next = intact.filter_map(|id| Some((id, fetched.get(&id).copied().or(self.continuity.start(&id))?)));
        let (client, plan, next) = (self.client.clone(), self.plan.clone(), next.collect());
        self.blocking_calls
            .spawn_blocking(move || BlockingResult::CorruptBatch(client.find_corrupt_batch(&plan, next)));
        self.continuity.is_searching = true;
    }

    pub(super) fn on_corrupt_batch(&mut self, result: Result<Option<(PartitionId, Range<i64>)>, String>) {
        self.continuity.is_searching = false;
        match result {
            Ok(Some((id, offsets))) => {
                tracing::warn!("a batch's checksum does not match: the Consumer's status has the details");
                self.continuity.add_corrupt_batch(id, offsets, Instant::now());
                // Pausing also discards what the client decoded from the rest of that fetch.
                self.check(self.client.pause(&[id]));
            }
            Ok(None) => self.stop_fetching(self.fetched(), "a batch was damaged on its way from the broker".into()),
            Err(cause) => self.stop_fetching(self.fetched(), format!("a batch's checksum does not match, and {cause}")),
        }
    }

    /// Reports the gaps that are new. A retried commit finds the same ones again.
    pub(super) fn on_relocated(&mut self, mut gaps: Vec<Gap>) {
        gaps.retain(|gap| !self.gaps.iter().any(|known| known.place == gap.place));
        self.report_gaps(&gaps);
        self.gaps.extend(gaps);
    }

    pub(super) fn report_gaps(&self, gaps: &[Gap]) {
        if gaps.is_empty() {
            return;
        }
        for gap in gaps {
            tracing::warn!(
                cause = gap.cause.label(),
                size = gap.size(),
                "a gap: the Consumer's status has the details"
            );
            self.context.metrics.gaps.inc();
            self.context.metrics.lost.inc_by(gap.size());
        }
        self.status.add_gaps(gaps);
    }
}
