//! The records that a member has taken and not finished: which may start, what may be committed, and when to pause.
//!
//! It does no I/O. Only unfinished records take memory, so one that never ends does not make it grow.

#[cfg(test)]
mod tests;

use std::{
    cmp::Ordering,
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use delivery::Reservation;

use super::{completed::CompletedRanges, partition::PartitionId};

/// The buffer limit for partitions that are being fetched. Ordered delivery needs records of many partitions.
const ORDERED_BUFFER_BYTES: usize = 768 * 1024;
const UNORDERED_BUFFER_BYTES: usize = 128 * 1024;
/// The buffer that those partitions always get, however much the paused ones and the other members hold.
const MIN_BUFFER_BYTES: usize = 16 * 1024;
/// The buffer limit for paused partitions. Records beyond it are evicted, and fetched again on resuming.
const MAX_PAUSED_BYTES: usize = 4 * 1024 * 1024;
const MAX_IN_FLIGHT_BYTES: usize = 8 * 1024 * 1024;
/// How far a partition may run ahead of an unfinished record. It bounds what a crash repeats.
const MAX_UNCOMMITTED_RECORDS: u64 = 100_000;
/// How long a record waits before its partition may be paused. A pause discards prefetched records, so it does not pay
/// for a shorter wait.
const PAUSE_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) ordered: bool,
    pub(super) in_flight: usize,
}

/// Identifies a record that has started. Its offset cannot, because offsets go back when a topic is recreated.
#[derive(Clone, Copy, Debug)]
pub(super) struct RecordId {
    pub(super) partition: PartitionId,
    number: u64,
}

/// A record that has started and not finished.
#[derive(Clone, Copy)]
pub(super) struct Unfinished {
    pub(super) offset: i64,
    pub(super) since: Instant,
    pub(super) held: bool,
    bytes: usize,
}

/// The pauses and seeks that let the member keep polling, for its other partitions and to stay in the group.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Backpressure {
    pub(super) pause: Vec<PartitionId>,
    /// Paused partitions that must be fetched again from these offsets.
    pub(super) rewind: Vec<(PartitionId, i64)>,
    /// How many records were evicted, and so will be fetched again.
    pub(super) evicted: usize,
}

pub(super) struct Backlog<R> {
    pub(super) limits: Limits,
    /// This member's part of the process's memory budget, for the records that wait or are in flight.
    reservation: Reservation,
    partitions: BTreeMap<PartitionId, Partition<R>>,
    /// The partitions that can start a record, served round-robin.
    ready_queue: VecDeque<PartitionId>,
    to_resume: Vec<PartitionId>,
    in_flight: usize,
    in_flight_bytes: usize,
    fetching_bytes: usize,
    paused_bytes: usize,
}

struct Partition<R> {
    waiting: VecDeque<(Unfinished, R)>,
    waiting_bytes: usize,
    started: BTreeMap<u64, Unfinished>,
    next_number: u64,
    in_flight: usize,
    held: usize,
    last_taken: Option<i64>,
    /// The offset of the first record that was evicted unstarted. A later fetch, or the next owner, begins there.
    first_evicted: Option<i64>,
    completed: CompletedRanges,
    draining: bool,
    /// While paused, the waiting bytes at which to resume.
    resume_at: Option<usize>,
    is_queued: bool,
}

impl<R> Partition<R> {
    /// Whether it belongs in the ready queue. A paused partition whose records were evicted does too, so that it is
    /// resumed.
    fn is_ready(&self, ordered: bool) -> bool {
        let oldest = self.started.keys().next();
        (!self.waiting.is_empty() || (self.resume_at.is_some() && !self.draining))
            && self.held == 0
            && oldest.is_none_or(|oldest| !ordered && self.next_number - oldest < MAX_UNCOMMITTED_RECORDS)
    }

    fn start(&mut self, now: Instant) -> Option<(u64, usize, R)> {
        let (unfinished, record) = self.waiting.pop_front()?;
        let number = self.next_number;
        self.started.insert(number, Unfinished { since: now, ..unfinished });
        self.completed.start(unfinished.offset);
        self.waiting_bytes -= unfinished.bytes;
        self.next_number += 1;
        self.in_flight += 1;
        Some((number, unfinished.bytes, record))
    }

    fn first_unfinished(&self) -> Option<&Unfinished> {
        self.started.values().next().or(self.waiting.front().map(|(first, _)| first))
    }

    fn evict_waiting(&mut self) {
        self.first_evicted = self.first_evicted.or(self.waiting.front().map(|(first, _)| first.offset));
        self.waiting = VecDeque::new();
        self.waiting_bytes = 0;
    }
}

impl<R> Backlog<R> {
    pub(super) fn new(limits: Limits, reservation: Reservation) -> Self {
        Self {
            limits,
            reservation,
            partitions: BTreeMap::new(),
            ready_queue: VecDeque::new(),
            to_resume: Vec::new(),
            in_flight: 0,
            in_flight_bytes: 0,
            fetching_bytes: 0,
            paused_bytes: 0,
        }
    }

    pub(super) fn assign(&mut self, id: PartitionId, completed: CompletedRanges) {
        self.partitions.entry(id).or_insert_with(|| Partition {
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            started: BTreeMap::new(),
            next_number: 0,
            in_flight: 0,
            held: 0,
            last_taken: None,
            first_evicted: None,
            completed,
            draining: false,
            resume_at: None,
            is_queued: false,
        });
    }

    /// Starts nothing more in the partition.
    pub(super) fn drain(&mut self, id: PartitionId) {
        self.update(id, |partition| {
            partition.evict_waiting();
            partition.draining = true;
        });
    }

    pub(super) fn is_idle(&self, id: &PartitionId) -> bool {
        self.partitions.get(id).is_none_or(|partition| partition.in_flight == 0)
    }

    /// Forgets a partition, which must be drained and idle.
    pub(super) fn remove(&mut self, id: &PartitionId) {
        self.partitions.remove(id);
        self.ready_queue.retain(|other| other != id);
    }

    pub(super) fn has_capacity(&self) -> bool {
        let most = if self.limits.ordered { ORDERED_BUFFER_BYTES } else { UNORDERED_BUFFER_BYTES };
        self.fetching_bytes < MIN_BUFFER_BYTES
            || (self.fetching_bytes + self.paused_bytes / 2 < most && self.reservation.room() > 0)
    }

    pub(super) fn push(&mut self, id: PartitionId, offset: i64, bytes: usize, record: R, now: Instant) {
        self.update(id, |partition| {
            // When the client pauses for a rebalance just as it hands a record over, it fetches that one again.
            if partition.last_taken.replace(offset) == Some(offset) {
                return;
            }
            if partition.draining {
                partition.first_evicted.get_or_insert(offset);
                return;
            }
            partition.first_evicted = None;
            if !partition.completed.skips(offset) {
                partition.waiting.push_back((Unfinished { offset, since: now, held: false, bytes }, record));
                partition.waiting_bytes += bytes;
            }
        });
    }

    pub(super) fn can_start(&self) -> bool {
        let fits =
            || self.in_flight_bytes < MAX_IN_FLIGHT_BYTES && self.retained_bytes() < self.reservation.allowance();
        !self.ready_queue.is_empty() && self.in_flight < self.limits.in_flight && (self.in_flight == 0 || fits())
    }

    /// Starts the next record. It may add to [`Self::take_to_resume`], also when no record starts.
    pub(super) fn start(&mut self, now: Instant) -> Option<(RecordId, R)> {
        while self.can_start() {
            let (id, ordered) = (self.ready_queue.pop_front()?, self.limits.ordered);
            let next = self.update(id, |partition| {
                partition.is_queued = false;
                partition.is_ready(ordered).then(|| {
                    let started = partition.start(now);
                    (started, partition.resume_at.take_if(|low| partition.waiting_bytes <= *low).is_some())
                })
            });
            let Some((started, resumes)) = next.flatten() else { continue };
            self.to_resume.extend(resumes.then_some(id));
            if let Some((number, bytes, record)) = started {
                self.in_flight += 1;
                self.in_flight_bytes += bytes;
                self.reservation.take(bytes);
                return Some((RecordId { partition: id, number }, record));
            }
        }
        None
    }

    /// Marks a record as held: its partition starts nothing more until it is finished.
    pub(super) fn hold(&mut self, record_id: RecordId) {
        self.update(record_id.partition, |partition| {
            if let Some(record) = partition.started.get_mut(&record_id.number).filter(|record| !record.held) {
                record.held = true;
                partition.held += 1;
            }
        });
    }

    pub(super) fn finish(&mut self, record_id: RecordId) {
        self.end_delivery(record_id, true);
    }

    /// Takes a record out of flight unfinished, so that no commit passes it.
    pub(super) fn abandon(&mut self, record_id: RecordId) {
        self.end_delivery(record_id, false);
    }

    fn end_delivery(&mut self, record_id: RecordId, finished: bool) {
        let bytes = self.update(record_id.partition, |partition| {
            let record = *partition.started.get(&record_id.number)?;
            partition.in_flight -= 1;
            if finished {
                partition.started.remove(&record_id.number);
                partition.held -= usize::from(record.held);
            }
            Some(record.bytes)
        });
        if let Some(bytes) = bytes.flatten() {
            self.in_flight -= 1;
            self.in_flight_bytes -= bytes;
            self.reservation.release(bytes);
        }
    }

    /// The offset to commit. `fetched` is the client's position, which also steps over transaction markers.
    pub(super) fn position(&self, id: &PartitionId, fetched: Option<i64>) -> Option<i64> {
        let partition = self.partitions.get(id)?;
        let taken = fetched.max(partition.last_taken.map(|last| last + 1));
        partition.first_unfinished().map(|first| first.offset).or(partition.first_evicted).or(taken)
    }

    /// Whether a replay from `offset` on would skip no unfinished record.
    pub(super) fn is_finished_before(&self, id: &PartitionId, offset: i64) -> bool {
        let first = |it: &Partition<R>| it.first_unfinished().map(|first| first.offset).or(it.first_evicted);
        self.partitions.get(id).and_then(first).is_none_or(|first| first >= offset)
    }

    /// Whether records wait in a partition that is not held.
    pub(super) fn has_deliverable(&self) -> bool {
        self.partitions.values().any(|partition| partition.held == 0 && !partition.waiting.is_empty())
    }

    /// The completed ranges beyond `position`, as commit metadata. It is empty unless the partition is draining.
    pub(super) fn encoded_ranges(&self, id: &PartitionId, position: i64) -> String {
        let encode = |it: &Partition<R>| it.completed.encode(position, it.started.values().map(|record| record.offset));
        self.partitions.get(id).filter(|partition| partition.draining).map(encode).unwrap_or_default()
    }

    /// Pauses the partitions that keep the buffer full. If the paused ones hold too much, evicts the fullest.
    pub(super) fn apply_backpressure(&mut self, now: Instant) -> Backpressure {
        let is_full = !self.has_capacity();
        let is_slow = |partition: &Partition<R>| {
            let waited = partition.waiting.front().map(|(first, _)| now.saturating_duration_since(first.since));
            is_full && partition.resume_at.is_none() && waited >= Some(PAUSE_AFTER)
        };
        let pause = self.partitions.iter().filter(|(_, partition)| is_slow(partition)).map(|(id, _)| *id).collect();
        let mut backpressure = Backpressure { pause, ..Backpressure::default() };
        for id in &backpressure.pause {
            self.update(*id, |partition| partition.resume_at = Some(partition.waiting_bytes / 4));
        }

        let paused = self.partitions.iter().filter(|(_, partition)| partition.resume_at.is_some());
        let mut paused: Vec<_> =
            paused.filter_map(|(id, it)| Some((it.waiting_bytes, *id, it.waiting.front()?.0.offset))).collect();
        paused.sort_unstable();
        while (self.paused_bytes > MAX_PAUSED_BYTES || self.retained_bytes() >= self.reservation.allowance())
            && let Some((_, id, offset)) = paused.pop()
        {
            backpressure.rewind.push((id, offset));
            self.update(id, |partition| {
                backpressure.evicted += partition.waiting.len();
                partition.evict_waiting();
                partition.completed.rewind(offset);
                partition.last_taken = None;
            });
        }
        backpressure
    }

    /// The paused partitions that have run low.
    pub(super) fn take_to_resume(&mut self) -> Vec<PartitionId> {
        std::mem::take(&mut self.to_resume)
    }

    /// A record that holds its partition or else, of those that have started, the oldest.
    pub(super) fn most_stalled(&self) -> Option<(PartitionId, Unfinished)> {
        let started = self.partitions.iter().flat_map(|(id, it)| it.started.values().map(|record| (*id, *record)));
        started.min_by_key(|(_, record)| (!record.held, record.since))
    }

    /// Since when the oldest unfinished record has been waiting or in flight.
    pub(super) fn oldest(&self) -> Option<Instant> {
        self.partitions.values().filter_map(Partition::first_unfinished).map(|first| first.since).min()
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(super) fn waiting(&self) -> usize {
        self.partitions.values().map(|partition| partition.waiting.len()).sum()
    }

    /// The memory of the records that wait or are in flight.
    pub(super) fn bytes(&self) -> usize {
        self.reservation.used()
    }

    /// The memory that stays in use while the sink is slow: records in flight and in paused partitions.
    fn retained_bytes(&self) -> usize {
        self.in_flight_bytes + self.paused_bytes
    }

    /// Applies `change` to a partition. All changes go through here, to keep the byte totals and the ready queue right.
    fn update<T>(&mut self, id: PartitionId, change: impl FnOnce(&mut Partition<R>) -> T) -> Option<T> {
        let partition = self.partitions.get_mut(&id)?;
        let totals = [&mut self.fetching_bytes, &mut self.paused_bytes];
        *totals[usize::from(partition.resume_at.is_some())] -= partition.waiting_bytes;
        let before = partition.waiting_bytes;
        let result = change(partition);
        match partition.waiting_bytes.cmp(&before) {
            Ordering::Greater => self.reservation.take(partition.waiting_bytes - before),
            Ordering::Less => self.reservation.release(before - partition.waiting_bytes),
            Ordering::Equal => {}
        }
        *totals[usize::from(partition.resume_at.is_some())] += partition.waiting_bytes;
        if !partition.is_queued && partition.is_ready(self.limits.ordered) {
            partition.is_queued = true;
            self.ready_queue.push_back(id);
        }
        Some(result)
    }
}
