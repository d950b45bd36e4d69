//! Tracks whether the logs that a member reads were truncated, recreated or corrupted. It does no I/O.
//!
//! The client never resets an offset by itself. When a position is no longer in its log, the member stops fetching,
//! delivers the records that it has, and leaves with a commit that moves the position. A corrupt batch only pauses its
//! own partition.

use std::{
    collections::BTreeMap,
    ops::Range,
    time::{Duration, Instant},
};

use super::{
    checkpoint::{Checkpoint, RecordStamp},
    partition::{PartitionId, PartitionOffsets},
};

/// How long a corrupt batch blocks its partition before a new client tries again, perhaps from another replica.
const CORRUPT_RETRY_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Continuity {
    /// Includes revoked partitions, because deleting a topic revokes them.
    partitions: BTreeMap<PartitionId, Partition>,
    /// Set once a position may no longer be in its log.
    pub(super) discontinuity: Option<Discontinuity>,
    /// Whether a search for a corrupt batch is running. The client must not be polled meanwhile.
    pub(super) is_searching: bool,
    corrupt: BTreeMap<PartitionId, (Range<i64>, Instant)>,
}

#[derive(Default)]
struct Partition {
    /// Where this assignment began.
    start: Option<i64>,
    checkpoint: Checkpoint,
    /// The client's count of changed topic ids when the checkpoint's was last compared.
    compared_at: Option<usize>,
}

/// A snapshot from the moment when a position was first suspected to be invalid.
#[derive(Clone)]
pub(super) struct Discontinuity {
    /// The client's positions at that moment. Later ones pass records that were discarded.
    pub(super) fetched: PartitionOffsets,
    pub(super) truncation: Option<Range<i64>>,
    pub(super) ends: PartitionOffsets,
    pub(super) cause: String,
    pub(super) at: Instant,
}

impl Continuity {
    /// Starts tracking a partition. Without a commit it keeps the previous topic id for comparison, because Kafka
    /// deletes a topic's commits with the topic.
    pub(super) fn assign(&mut self, id: PartitionId, start: Option<i64>, committed: Option<Checkpoint>) {
        let former = || Checkpoint { last: None, ..self.partitions.remove(&id).unwrap_or_default().checkpoint };
        let checkpoint = committed.unwrap_or_else(former);
        self.partitions.insert(id, Partition { start, checkpoint, compared_at: None });
    }

    pub(super) fn release(&mut self, id: &PartitionId) {
        self.corrupt.remove(id);
    }

    /// Tells whether the partition's topic is still the one that was read. `topic_id` is asked only after a change.
    pub(super) fn is_same_topic(
        &mut self,
        id: &PartitionId,
        id_changes: usize,
        topic_id: impl FnOnce() -> Option<String>,
    ) -> bool {
        let Some(partition) = self.partitions.get_mut(id).filter(|it| it.compared_at != Some(id_changes)) else {
            return true;
        };
        let topic_id = topic_id();
        if partition.checkpoint.is_outdated_by(topic_id.as_deref()) {
            return false;
        }
        partition.checkpoint.topic_id = topic_id.or(partition.checkpoint.topic_id.take());
        partition.compared_at = Some(id_changes);
        true
    }

    pub(super) fn observe_record(&mut self, id: &PartitionId, offset: i64, millis: Option<i64>) {
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.checkpoint.millis = partition.checkpoint.millis.max(millis);
            partition.checkpoint.last = Some(RecordStamp::new(offset, millis));
        }
    }

    pub(super) fn start(&self, id: &PartitionId) -> Option<i64> {
        self.partitions.get(id)?.start
    }

    pub(super) fn checkpoint(&self, id: &PartitionId) -> Checkpoint {
        self.partitions.get(id).map(|partition| partition.checkpoint.clone()).unwrap_or_default()
    }

    pub(super) fn add_corrupt_batch(&mut self, id: PartitionId, offsets: Range<i64>, now: Instant) {
        self.corrupt.insert(id, (offsets, now));
    }

    pub(super) fn is_corrupt(&self, id: &PartitionId) -> bool {
        self.corrupt.contains_key(id)
    }

    pub(super) fn first_corrupt_batch(&self) -> Option<(PartitionId, Range<i64>)> {
        self.corrupt.first_key_value().map(|(id, (offsets, _))| (*id, offsets.clone()))
    }

    pub(super) fn is_retry_due(&self, now: Instant) -> bool {
        self.corrupt.values().any(|(_, since)| now >= *since + CORRUPT_RETRY_INTERVAL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: PartitionId = (0, 0);

    #[test]
    fn a_topic_is_another_if_its_id_differs_from_the_commits_or_from_the_first_seen() {
        let of = |id: &str| Checkpoint { topic_id: Some(id.into()), ..Checkpoint::default() };
        for (committed, seen, expected) in [
            (Some(of("a")), [Some("a"), None, Some("a")], [true, true, true]),
            (Some(of("a")), [Some("b"), Some("b"), Some("b")], [false, false, false]),
            (Some(Checkpoint::default()), [None, Some("a"), Some("b")], [true, true, false]),
            (None, [Some("former"), Some("former"), Some("b")], [true, true, false]),
            (None, [None, Some("b"), Some("b")], [true, false, false]),
        ] {
            let mut continuity = Continuity::default();
            continuity.assign(A, None, Some(of("former")));
            continuity.assign(A, None, committed);
            let same = [0, 1, 2].map(|at| continuity.is_same_topic(&A, at, || seen[at].map(str::to_owned)));
            assert_eq!(same, expected, "{seen:?}");
        }
    }
}
