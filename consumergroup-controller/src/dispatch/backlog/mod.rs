//! Accounts for the records that a member has taken and not finished: their memory, what may be committed, and when to
//! pause. It does no I/O.
//!
//! The records themselves are in the dispatcher. For each, only totals change here; positions come from a survey of
//! all entries, a few times a second.

mod backpressure;
#[cfg(test)]
mod tests;

use std::{
    cmp::Ordering,
    collections::{BTreeMap, HashMap, HashSet},
    time::Instant,
};

use delivery::{OrderKey, Reservation};

pub(super) use self::backpressure::Demand;
use super::{
    partition::PartitionId,
    progress::{Digest, Progress, Unfinished},
};
use crate::api::Tally;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Order {
    None,
    Partition,
    /// With a digest of how keys are found.
    Key(Digest),
}

impl Order {
    pub(super) fn key_rule(self) -> Option<Digest> {
        if let Self::Key(rule) = self { Some(rule) } else { None }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) order: Order,
    pub(super) in_flight: usize,
    /// The most records in a call.
    pub(super) batch: usize,
}

/// A record that is in the dispatcher.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) partition: PartitionId,
    pub(super) offset: i64,
    /// Only in key order.
    pub(super) key: Option<Digest>,
    pub(super) bytes: usize,
    pub(super) fetched: Instant,
    /// When its first attempt began.
    pub(super) started: Option<Instant>,
}

/// Why an entry leaves the dispatcher.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Removal {
    Finished,
    /// It is left to the partition's next owner.
    Abandoned,
    /// It will be read again.
    Evicted,
}

pub(super) struct Backlog {
    pub(super) limits: Limits,
    /// This member's part of the process's memory budget, for all entries.
    reservation: Reservation,
    partitions: BTreeMap<PartitionId, Partition>,
    last_scope: u16,
    /// The bytes that wait in partitions that are being fetched, and in paused ones.
    fetching_bytes: usize,
    paused_bytes: usize,
    started_bytes: usize,
    paused: usize,
    /// Whether failing records take all the room for records in flight, so that no more may be fetched.
    is_overrun: bool,
    /// Whether a record has been fetched since backpressure was last applied.
    has_fetched: bool,
}

#[derive(Default)]
struct Partition {
    /// Tells its keys from those of other partitions.
    scope: u16,
    /// The offset at which reading ends, in a redrive.
    end: Option<i64>,
    waiting: usize,
    waiting_bytes: usize,
    started: usize,
    last_taken: Option<i64>,
    /// The offsets after the highest record that has started here, and the highest that has finished.
    started_end: i64,
    finished_end: i64,
    /// The offset of the first record that was fetched and not kept. A later fetch, or the next owner, begins there.
    first_evicted: Option<i64>,
    abandoned: Vec<Unfinished>,
    /// How many records of each key were passed over, and have not been read again.
    passed_over: HashMap<Digest, u64>,
    /// What earlier owners have finished.
    inherited: Progress,
    draining: bool,
    /// While paused, the waiting bytes at which to resume.
    resume_at: Option<usize>,
}

impl Backlog {
    pub(super) fn new(limits: Limits, reservation: Reservation) -> Self {
        Self {
            limits,
            reservation,
            partitions: BTreeMap::new(),
            last_scope: 0,
            fetching_bytes: 0,
            paused_bytes: 0,
            started_bytes: 0,
            paused: 0,
            is_overrun: false,
            has_fetched: false,
        }
    }

    pub(super) fn assign(&mut self, id: PartitionId, inherited: Progress, end: Option<i64>) {
        let mut scopes = (1..=u16::MAX).map(|step| self.last_scope.wrapping_add(step));
        let scope = scopes.find(|scope| self.partitions.values().all(|other| other.scope != *scope)).unwrap_or(0);
        self.last_scope = scope;
        self.partitions.entry(id).or_insert_with(|| Partition { scope, end, inherited, ..Partition::default() });
    }

    pub(super) fn assigned(&self) -> impl Iterator<Item = PartitionId> {
        self.partitions.keys().copied()
    }

    pub(super) fn is_assigned(&self, id: &PartitionId) -> bool {
        self.partitions.contains_key(id)
    }

    /// Takes no more records of the partition, and leaves the keys that were `passed_over` to its next owner.
    pub(super) fn drain(&mut self, id: PartitionId, passed_over: Vec<Unfinished>) {
        self.update(id, |partition| {
            partition.draining = true;
            partition.abandoned.extend(passed_over);
        });
    }

    pub(super) fn is_idle(&self, id: &PartitionId) -> bool {
        self.partitions.get(id).is_none_or(|partition| partition.waiting + partition.started == 0)
    }

    /// Forgets a partition, which must be drained and idle.
    pub(super) fn release(&mut self, id: &PartitionId) {
        self.paused -= usize::from(self.partitions.remove(id).is_some_and(|partition| partition.resume_at.is_some()));
    }

    /// Notes that the group's client has fetched a record. Returns whether it is to be dealt with.
    pub(super) fn take(&mut self, id: PartitionId, offset: i64) -> bool {
        let Some(partition) = self.partitions.get_mut(&id) else { return false };
        self.has_fetched = true;
        match partition.last_taken.replace(offset).map(|last| offset.cmp(&last)) {
            // When the client pauses for a rebalance just as it hands a record over, it fetches that one again.
            Some(Ordering::Equal) => return false,
            // The topic was recreated or truncated, so its offsets name other records now.
            Some(Ordering::Less) => {
                (partition.inherited, partition.started_end, partition.finished_end) = (Progress::default(), 0, 0);
            }
            Some(Ordering::Greater) | None => {}
        }
        let is_kept = !partition.draining && partition.end.is_none_or(|end| offset < end);
        partition.first_evicted = if is_kept { None } else { partition.first_evicted.or(Some(offset)) };
        is_kept
    }

    /// The offset after the last record that [`Self::take`] has kept.
    pub(super) fn frontier(&self, id: &PartitionId) -> Option<i64> {
        let partition = self.partitions.get(id)?;
        partition.first_evicted.or(partition.last_taken.map(|last| last + 1))
    }

    /// Whether an earlier owner has finished the record.
    pub(super) fn is_inherited(&self, entry: &Entry) -> bool {
        self.partitions.get(&entry.partition).is_some_and(|it| it.inherited.contains(entry.offset, entry.key))
    }

    /// The key under which the dispatcher keeps records of partition `id` in order.
    pub(super) fn order_key(&self, id: &PartitionId, key: Option<Digest>) -> Option<OrderKey> {
        let scope = || Some(self.partitions.get(id)?.scope);
        match self.limits.order {
            Order::None => None,
            Order::Partition => Some(OrderKey(scope()?.into())),
            Order::Key(_) => Some(key?.within(scope()?)),
        }
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        self.reservation.take(entry.bytes);
        self.update(entry.partition, |partition| {
            partition.waiting += 1;
            partition.waiting_bytes += entry.bytes;
        });
    }

    /// Notes an entry's first attempt.
    pub(super) fn start(&mut self, entry: &Entry) {
        self.started_bytes += entry.bytes;
        self.update(entry.partition, |partition| {
            partition.waiting -= 1;
            partition.waiting_bytes -= entry.bytes;
            partition.started += 1;
            partition.started_end = partition.started_end.max(entry.offset + 1);
        });
    }

    pub(super) fn remove(&mut self, entry: &Entry, removal: Removal) {
        self.reservation.release(entry.bytes);
        self.started_bytes -= entry.started.map_or(0, |_| entry.bytes);
        self.update(entry.partition, |partition| {
            if entry.started.is_some() {
                partition.started -= 1;
            } else {
                partition.waiting -= 1;
                partition.waiting_bytes -= entry.bytes;
            }
            match removal {
                Removal::Finished => partition.finished_end = partition.finished_end.max(entry.offset + 1),
                Removal::Abandoned => partition.abandoned.push((entry.offset, entry.key)),
                Removal::Evicted => {}
            }
        });
    }

    /// The offset to commit, and the progress beyond it as metadata. `unfinished` are the partition's entries and the
    /// keys that were passed over. `fetched` is the client's position, which also steps over transaction markers.
    pub(super) fn position(
        &self,
        id: &PartitionId,
        mut unfinished: Vec<Unfinished>,
        fetched: Option<i64>,
        start: Option<i64>,
    ) -> Option<(i64, String)> {
        let partition = self.partitions.get(id)?;
        unfinished.extend(&partition.abandoned);
        let first = unfinished.iter().map(|(offset, _)| *offset).chain(partition.first_evicted).min();
        let position = first.or(fetched.max(partition.last_taken.map(|last| last + 1))).or(start)?;
        let progress = partition.inherited.with(position..partition.finished_end, &unfinished);
        Some((position, progress.encode(position, self.limits.order.key_rule())))
    }

    /// Counts a record that was passed over, or with -1 one that has been read again.
    pub(super) fn count_passed_over(&mut self, entry: &Entry, step: i64) {
        if let Some((partition, key)) = self.partitions.get_mut(&entry.partition).zip(entry.key) {
            let count = partition.passed_over.entry(key).or_default();
            *count = count.saturating_add_signed(step);
        }
    }

    /// Counts a partition's unfinished records. `passed_over` are the keys that still are, and `failing` the keys and
    /// the keyless offsets whose record fails.
    pub(super) fn tally(
        &mut self,
        id: &PartitionId,
        entries: &[Unfinished],
        passed_over: &[Unfinished],
        failing: &HashSet<Result<Digest, i64>>,
    ) -> Option<Tally> {
        let frontier = self.frontier(id)?;
        let partition = self.partitions.get_mut(id)?;
        if !partition.draining {
            partition.passed_over.retain(|key, _| passed_over.iter().any(|(_, other)| *other == Some(*key)));
        }
        let records = entries.iter().chain(&partition.abandoned).map(|(offset, key)| (key.ok_or(*offset), 1));
        let counts = records.chain(partition.passed_over.iter().map(|(key, count)| (Ok(*key), *count)));
        let (mut unfinished, mut firsts) = (0, HashSet::new());
        for (key, count) in counts {
            unfinished += count;
            firsts.insert(key);
        }
        // Each key that was passed over is among the abandoned too.
        let unfinished =
            unfinished.saturating_sub(if partition.draining { partition.passed_over.len() as u64 } else { 0 });
        Some(Tally {
            frontier,
            unfinished,
            stuck: unfinished.saturating_sub(firsts.difference(failing).count() as u64),
        })
    }

    /// The records that have had an attempt.
    pub(super) fn started(&self) -> usize {
        self.partitions.values().map(|partition| partition.started).sum()
    }

    pub(super) fn waiting(&self) -> usize {
        self.partitions.values().map(|partition| partition.waiting).sum()
    }

    /// The memory of all entries.
    pub(super) fn bytes(&self) -> usize {
        self.reservation.used()
    }

    /// Applies `change` to a partition. All changes to waiting bytes and pauses go through here, to keep the totals.
    fn update(&mut self, id: PartitionId, change: impl FnOnce(&mut Partition)) {
        let Some(partition) = self.partitions.get_mut(&id) else { return };
        let totals = [&mut self.fetching_bytes, &mut self.paused_bytes];
        let was_paused = usize::from(partition.resume_at.is_some());
        *totals[was_paused] -= partition.waiting_bytes;
        change(partition);
        let is_paused = usize::from(partition.resume_at.is_some());
        *totals[is_paused] += partition.waiting_bytes;
        self.paused = self.paused + is_paused - was_paused;
    }
}
