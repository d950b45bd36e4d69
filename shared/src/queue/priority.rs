//! The waiting keys, ordered both by arrival and by the time of the edit that gave them priority.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{RecentEdits, WorkerPool};
use crate::Key;

/// A key's arrival number. Lower ones came earlier.
pub(super) type Sequence = u64;

#[derive(Default)]
pub(super) struct PriorityQueue {
    waiting: BTreeMap<Sequence, (Key, Option<Instant>)>,
    /// Those of `waiting` that have priority.
    by_edit: BTreeSet<(Instant, Sequence)>,
    edits: RecentEdits<Key>,
    last_sequence: Sequence,
}

impl PriorityQueue {
    pub(super) fn push(&mut self, key: &Key) -> Sequence {
        let edited = self.edits.get(key);
        self.last_sequence += 1;
        self.waiting.insert(self.last_sequence, (key.clone(), edited));
        self.by_edit.extend(edited.map(|edited| (edited, self.last_sequence)));
        self.last_sequence
    }

    /// Gives `key` priority for an edit at `edited`. `sequence` is its arrival number, if it is queued.
    pub(super) fn prioritize(&mut self, key: &Key, sequence: Option<Sequence>, edited: Instant) {
        let latest = self.edits.record(key.clone(), edited);
        if let Some(sequence) = sequence
            && let Some((_, served)) = self.waiting.get_mut(&sequence)
        {
            if let Some(earlier) = served.replace(latest) {
                self.by_edit.remove(&(earlier, sequence));
            }
            self.by_edit.insert((latest, sequence));
        }
    }

    /// Removes the next key for `pool`.
    pub(super) fn pop(&mut self, pool: WorkerPool) -> Option<Key> {
        let sequence = match pool {
            WorkerPool::Edits => self.by_edit.last()?.1,
            WorkerPool::General | WorkerPool::Singleton => *self.waiting.first_key_value()?.0,
        };
        let (key, edited) = self.waiting.remove(&sequence)?;
        if let Some(edited) = edited {
            self.by_edit.remove(&(edited, sequence));
        }
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{super::edits::PRIORITY_LIFETIME, *};

    fn key(number: u64) -> Key {
        Key::new("", number.to_string())
    }

    fn pop_many(queue: &mut PriorityQueue, pool: WorkerPool, count: usize) -> Vec<u64> {
        std::iter::from_fn(|| queue.pop(pool)).take(count).map(|key| key.name.parse().unwrap()).collect()
    }

    #[test]
    fn one_pool_takes_the_latest_edit_and_the_other_the_longest_wait() {
        let (mut queue, start) = (PriorityQueue::default(), Instant::now());
        let sequences = Vec::from_iter((0..5000).map(|number| queue.push(&key(number))));
        for (order, number) in (1000..4000).chain([2000]).enumerate() {
            queue.prioritize(
                &key(number),
                Some(sequences[number as usize]),
                start + Duration::from_micros(order as u64),
            );
        }
        assert_eq!(pop_many(&mut queue, WorkerPool::Edits, 3), [2000, 3999, 3998]);
        assert_eq!(
            pop_many(&mut queue, WorkerPool::General, usize::MAX),
            Vec::from_iter((0..2000).chain(2001..3998).chain(4000..5000))
        );
        assert!(queue.by_edit.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn priority_lasts_for_several_passes_and_is_then_forgotten() {
        let mut queue = PriorityQueue::default();
        queue.prioritize(&key(9), None, Instant::now());
        for (after, expected) in
            [(PRIORITY_LIFETIME / 4, &[9][..]), (PRIORITY_LIFETIME / 4, &[9]), (PRIORITY_LIFETIME, &[])]
        {
            tokio::time::advance(after).await;
            queue.push(&key(1));
            queue.push(&key(9));
            assert_eq!(pop_many(&mut queue, WorkerPool::Edits, 2), expected);
        }
    }
}
