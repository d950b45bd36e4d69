//! The keys whose records are passed over, because too many of them wait, and the scan that reads those again.
//!
//! Only a key's first passed offset is kept. One scan runs at a time, for the key that has been low for longest, and
//! serves the other keys of its partition on the way. It does no I/O.

use std::collections::{HashMap, VecDeque};

use delivery::OrderKey;

use super::{
    partition::PartitionId,
    progress::{Digest, Unfinished},
};

/// How many records a scan reads for one key before the next has its turn.
const RECORDS_PER_TURN: usize = 10_000;

#[derive(Default)]
pub(super) struct PassedOver {
    keys: HashMap<OrderKey, Key>,
    /// The keys that want more records, in the order of their turns.
    low: VecDeque<OrderKey>,
    scan: Option<Scan>,
}

struct Key {
    partition: PartitionId,
    digest: Digest,
    /// Its records before this offset are queued or finished, and none of the later ones is.
    from: i64,
    /// Whether the scan has missed none of its records since `from`.
    is_in_scan: bool,
    is_low: bool,
}

struct Scan {
    partition: PartitionId,
    /// The lowest offset that it may read next.
    next: i64,
    read: usize,
}

/// What the second consumer is to do.
#[derive(Debug, PartialEq)]
pub(super) enum ScanStep {
    Continue,
    StartAt(PartitionId, i64),
}

impl PassedOver {
    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(super) fn contains(&self, key: OrderKey) -> bool {
        self.keys.contains_key(&key)
    }

    pub(super) fn keys(&self) -> Vec<OrderKey> {
        self.keys.keys().copied().collect()
    }

    /// Passes the key's records over, from `from` on.
    pub(super) fn insert(&mut self, key: OrderKey, partition: PartitionId, digest: Digest, from: i64) {
        let is_in_scan = self.scan.as_ref().is_some_and(|scan| scan.partition == partition && scan.next <= from);
        let is_low = self.keys.get(&key).is_some_and(|known| known.is_low);
        self.keys.insert(key, Key { partition, digest, from, is_in_scan, is_low });
    }

    /// Gives the key a turn, if it is passed over.
    pub(super) fn mark_low(&mut self, key: OrderKey) {
        if self.keys.get_mut(&key).is_some_and(|known| !std::mem::replace(&mut known.is_low, true)) {
            self.low.push_back(key);
        }
    }

    /// What to read next, if a key that is low `has_room`.
    pub(super) fn next_step(&mut self, has_room: impl Fn(OrderKey) -> bool) -> Option<ScanStep> {
        while let Some(key) = self.low.pop_front_if(|key| !has_room(*key)) {
            self.keys.entry(key).and_modify(|known| known.is_low = false);
        }
        let first = *self.low.front()?;
        if self.keys.get(&first)?.is_in_scan {
            return Some(ScanStep::Continue);
        }
        self.end_scan();
        let Key { partition, from, .. } = *self.keys.get(&first)?;
        self.keys.values_mut().for_each(|key| key.is_in_scan = key.partition == partition && key.from >= from);
        self.scan = Some(Scan { partition, next: from, read: 0 });
        Some(ScanStep::StartAt(partition, from))
    }

    pub(super) fn scanned_partition(&self) -> Option<PartitionId> {
        self.scan.as_ref().map(|scan| scan.partition)
    }

    /// Takes the scan's next record, and tells whether to queue it. The group's client has read up to `frontier`.
    pub(super) fn on_record(&mut self, offset: i64, key: Option<OrderKey>, frontier: i64, has_room: bool) -> bool {
        let Some(scan) = self.scan.as_mut().filter(|scan| offset >= scan.next) else { return false };
        (scan.next, scan.read) = (offset + 1, scan.read + 1);
        let has_had_turn = scan.read.is_multiple_of(RECORDS_PER_TURN);
        let mut is_wanted = false;
        if let Some(key) = key.filter(|_| offset < frontier)
            && let Some(known) = self.keys.get_mut(&key).filter(|known| known.is_in_scan && offset >= known.from)
        {
            is_wanted = has_room;
            (known.from, known.is_in_scan) = (offset + i64::from(is_wanted), is_wanted);
        }
        if offset + 1 >= frontier {
            // These have caught up, so the group's client brings their next records.
            self.retain(|key| !key.is_in_scan);
            self.scan = None;
        } else if has_had_turn {
            self.next_turn();
        }
        is_wanted
    }

    pub(super) fn next_turn(&mut self) {
        self.low.rotate_left(self.low.len().min(1));
    }

    pub(super) fn end_scan(&mut self) {
        let Some(scan) = self.scan.take() else { return };
        for key in self.keys.values_mut().filter(|key| key.is_in_scan) {
            (key.from, key.is_in_scan) = (key.from.max(scan.next), false);
        }
    }

    /// Forgets the keys that the group's client will read, as it goes back to `offset`.
    pub(super) fn rewind(&mut self, id: PartitionId, offset: i64) {
        self.end_scan();
        self.retain(|key| key.partition != id || key.from < offset);
    }

    /// Forgets a partition's keys, and returns them.
    pub(super) fn release(&mut self, id: PartitionId) -> Vec<Unfinished> {
        self.end_scan();
        let released = self.unfinished().filter(|(partition, _)| *partition == id).map(|(_, key)| key).collect();
        self.retain(|key| key.partition != id);
        released
    }

    /// Moves keys up to the log's `start`. Returns the lowest offset that one was at, if any has moved.
    pub(super) fn skip_to(&mut self, id: PartitionId, start: i64, frontier: i64) -> Option<i64> {
        self.end_scan();
        let behind = self.keys.values_mut().filter(|key| key.partition == id && key.from < start);
        let first = behind.map(|key| std::mem::replace(&mut key.from, start)).min();
        self.retain(|key| key.partition != id || key.from < frontier);
        first
    }

    /// Each key's first record that is not queued.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = (PartitionId, Unfinished)> {
        self.keys.values().map(|key| (key.partition, (key.from, Some(key.digest))))
    }

    fn retain(&mut self, keep: impl Fn(&Key) -> bool) {
        self.keys.retain(|_, key| keep(key));
        self.low.retain(|key| self.keys.contains_key(key));
    }
}
