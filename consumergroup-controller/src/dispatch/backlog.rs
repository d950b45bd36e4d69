//! The records that a member has taken and not finished: which may start, what may be committed, and when to pause.
//!
//! It does no I/O. Only unfinished records take memory, so one that never ends does not make it grow.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

/// How much may wait in partitions that are being fetched. With paused ones it is twice that at most.
const BUFFER_BYTES: usize = 768 * 1024;
/// What is left for the other partitions, however much the paused ones hold.
const LEAST_BUFFER_BYTES: usize = 16 * 1024;
const IN_FLIGHT_BYTES: usize = 8 * 1024 * 1024;
/// How far a partition runs ahead of an unfinished record, and so how much a crash repeats at worst.
const WINDOW: u64 = 100_000;
/// A pause throws away what was prefetched, so it is not worth it for a shorter wait.
const PAUSE_AFTER: Duration = Duration::from_millis(250);

/// The index of a topic in the subscription, and a partition.
pub(super) type PartitionId = (usize, i32);

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) ordered: bool,
    pub(super) in_flight: usize,
}

/// Names a record that has started. Offsets will not do, because they go back when a topic is recreated.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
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

pub(super) struct Backlog<R> {
    pub(super) limits: Limits,
    partitions: BTreeMap<PartitionId, Partition<R>>,
    /// Those that can start a record, taking turns.
    turns: VecDeque<PartitionId>,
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
    /// The first record that was let go unstarted, for the next owner.
    left_at: Option<i64>,
    draining: bool,
    /// While paused, the waiting bytes at which to resume.
    resume_at: Option<usize>,
    has_turn: bool,
}

impl<R> Partition<R> {
    fn can_start(&self, ordered: bool) -> bool {
        let oldest = self.started.keys().next();
        !self.waiting.is_empty()
            && self.held == 0
            && oldest.is_none_or(|oldest| !ordered && self.next_number - oldest < WINDOW)
    }
}

impl<R> Backlog<R> {
    pub(super) fn new(limits: Limits) -> Self {
        let (partitions, turns) = Default::default();
        Self { limits, partitions, turns, in_flight: 0, in_flight_bytes: 0, fetching_bytes: 0, paused_bytes: 0 }
    }

    pub(super) fn assign(&mut self, id: PartitionId) {
        self.partitions.entry(id).or_insert_with(|| Partition {
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            started: BTreeMap::new(),
            next_number: 0,
            in_flight: 0,
            held: 0,
            last_taken: None,
            left_at: None,
            draining: false,
            resume_at: None,
            has_turn: false,
        });
    }

    /// Starts nothing more in the partition.
    pub(super) fn drain(&mut self, id: PartitionId) {
        self.update(id, |partition| {
            partition.left_at = partition.left_at.or(partition.waiting.front().map(|(first, _)| first.offset));
            (partition.draining, partition.waiting, partition.waiting_bytes) = (true, VecDeque::new(), 0);
        });
    }

    pub(super) fn is_idle(&self, id: &PartitionId) -> bool {
        self.partitions.get(id).is_none_or(|partition| partition.in_flight == 0)
    }

    /// The partition must be drained and idle.
    pub(super) fn remove(&mut self, id: &PartitionId) {
        self.partitions.remove(id);
        self.turns.retain(|other| other != id);
    }

    pub(super) fn has_room(&self) -> bool {
        self.fetching_bytes < BUFFER_BYTES.saturating_sub(self.paused_bytes / 2).max(LEAST_BUFFER_BYTES)
    }

    pub(super) fn push(&mut self, id: PartitionId, offset: i64, bytes: usize, record: R, now: Instant) {
        self.update(id, |partition| {
            // When the client pauses for a rebalance just as it hands a record over, it fetches that one again.
            if partition.last_taken.replace(offset) == Some(offset) {
                return;
            }
            if partition.draining {
                partition.left_at.get_or_insert(offset);
            } else {
                partition.waiting.push_back((Unfinished { offset, since: now, held: false, bytes }, record));
                partition.waiting_bytes += bytes;
            }
        });
    }

    pub(super) fn can_start(&self) -> bool {
        !self.turns.is_empty() && self.in_flight < self.limits.in_flight && self.in_flight_bytes < IN_FLIGHT_BYTES
    }

    pub(super) fn start(&mut self, now: Instant) -> Option<(Ticket, R)> {
        while self.can_start() {
            let (id, ordered) = (self.turns.pop_front()?, self.limits.ordered);
            let started = self.update(id, |partition| {
                partition.has_turn = false;
                let (unfinished, record) = partition.can_start(ordered).then(|| partition.waiting.pop_front())??;
                let number = partition.next_number;
                partition.started.insert(number, Unfinished { since: now, ..unfinished });
                partition.waiting_bytes -= unfinished.bytes;
                (partition.next_number, partition.in_flight) = (number + 1, partition.in_flight + 1);
                Some((Ticket { partition: id, number }, record, unfinished.bytes))
            });
            if let Some((ticket, record, bytes)) = started.flatten() {
                (self.in_flight, self.in_flight_bytes) = (self.in_flight + 1, self.in_flight_bytes + bytes);
                return Some((ticket, record));
            }
        }
        None
    }

    /// Its partition starts nothing more until this record is finished.
    pub(super) fn hold(&mut self, ticket: Ticket) {
        self.update(ticket.partition, |partition| {
            if let Some(record) = partition.started.get_mut(&ticket.number).filter(|record| !record.held) {
                (record.held, partition.held) = (true, partition.held + 1);
            }
        });
    }

    /// The record is no longer in flight. Unless it is `finished`, no commit will pass it.
    pub(super) fn land(&mut self, ticket: Ticket, finished: bool) {
        let bytes = self.update(ticket.partition, |partition| {
            let record = *partition.started.get(&ticket.number)?;
            partition.in_flight -= 1;
            if finished {
                partition.started.remove(&ticket.number);
                partition.held -= usize::from(record.held);
            }
            Some(record.bytes)
        });
        if let Some(bytes) = bytes.flatten() {
            (self.in_flight, self.in_flight_bytes) = (self.in_flight - 1, self.in_flight_bytes - bytes);
        }
    }

    /// The offset to commit. `fetched` is the client's position, which also steps over transaction markers.
    pub(super) fn position(&self, id: &PartitionId, fetched: Option<i64>) -> Option<i64> {
        let partition = self.partitions.get(id)?;
        let first = partition.started.values().next().or(partition.waiting.front().map(|(first, _)| first));
        first.map(|first| first.offset).or(partition.left_at).or(fetched.max(partition.last_taken.map(|last| last + 1)))
    }

    /// The partitions that keep the buffer full. Pausing them lets the member poll on, for the others and the group.
    pub(super) fn take_to_pause(&mut self, now: Instant) -> Vec<PartitionId> {
        let is_full = !self.has_room();
        let is_slow = |partition: &Partition<R>| {
            let waited = partition.waiting.front().map(|(first, _)| now.saturating_duration_since(first.since));
            is_full && partition.resume_at.is_none() && waited >= Some(PAUSE_AFTER)
        };
        self.change_all(is_slow, |partition| partition.resume_at = Some(partition.waiting_bytes / 4))
    }

    pub(super) fn take_to_resume(&mut self) -> Vec<PartitionId> {
        let is_low =
            |partition: &Partition<R>| !partition.draining && partition.resume_at >= Some(partition.waiting_bytes);
        self.change_all(is_low, |partition| partition.resume_at = None)
    }

    /// Whether [`Self::take_to_resume`] would have this partition.
    pub(super) fn wants_resume(&self, id: &PartitionId) -> bool {
        self.partitions.get(id).is_some_and(|it| !it.draining && it.resume_at >= Some(it.waiting_bytes))
    }

    /// A record that holds its partition or else, of those that have started, the oldest.
    pub(super) fn worst(&self) -> Option<(PartitionId, Unfinished)> {
        let started = self.partitions.iter().flat_map(|(id, it)| it.started.values().map(|record| (*id, *record)));
        started.min_by_key(|(_, record)| (!record.held, record.since))
    }

    /// Since when the oldest unfinished record has been waiting or in flight.
    pub(super) fn oldest(&self) -> Option<Instant> {
        let first =
            |it: &Partition<R>| Some(it.started.values().next().or(it.waiting.front().map(|(first, _)| first))?.since);
        self.partitions.values().filter_map(first).min()
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(super) fn waiting(&self) -> usize {
        self.partitions.values().map(|partition| partition.waiting.len()).sum()
    }

    fn change_all(
        &mut self,
        wanted: impl Fn(&Partition<R>) -> bool,
        change: fn(&mut Partition<R>),
    ) -> Vec<PartitionId> {
        let ids: Vec<_> =
            self.partitions.iter().filter(|(_, partition)| wanted(partition)).map(|(id, _)| *id).collect();
        ids.iter().for_each(|id| _ = self.update(*id, change));
        ids
    }

    /// Every change to a partition goes through here, which keeps the totals and the turns right.
    fn update<T>(&mut self, id: PartitionId, change: impl FnOnce(&mut Partition<R>) -> T) -> Option<T> {
        let partition = self.partitions.get_mut(&id)?;
        let totals = [&mut self.fetching_bytes, &mut self.paused_bytes];
        *totals[usize::from(partition.resume_at.is_some())] -= partition.waiting_bytes;
        let result = change(partition);
        *totals[usize::from(partition.resume_at.is_some())] += partition.waiting_bytes;
        if !partition.has_turn && partition.can_start(self.limits.ordered) {
            partition.has_turn = true;
            self.turns.push_back(id);
        }
        Some(result)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    const A: PartitionId = (0, 0);
    const B: PartitionId = (0, 1);

    fn backlog(ordered: bool, in_flight: usize) -> Backlog<i64> {
        let mut backlog = Backlog::new(Limits { ordered, in_flight });
        [A, B].into_iter().for_each(|id| backlog.assign(id));
        backlog
    }

    fn push(backlog: &mut Backlog<i64>, id: PartitionId, offset: i64) {
        backlog.push(id, offset, 1024, offset, Instant::now());
    }

    fn start(backlog: &mut Backlog<i64>) -> Option<(Ticket, i64)> {
        backlog.start(Instant::now())
    }

    #[test]
    fn a_commit_steps_over_gaps_and_markers_but_not_over_an_unfinished_record() {
        let mut backlog = backlog(false, 9);
        [3, 7, 7, 20].into_iter().for_each(|offset| push(&mut backlog, A, offset));
        let tickets: Vec<_> = std::iter::from_fn(|| start(&mut backlog)).map(|(ticket, _)| ticket).collect();
        assert_eq!((tickets.len(), backlog.position(&B, None)), (3, None));
        for (ticket, expected) in [(2, 3), (0, 7), (1, 22)] {
            backlog.land(tickets[ticket], true);
            assert_eq!(backlog.position(&A, Some(22)), Some(expected));
        }
    }

    #[test]
    fn a_record_that_never_finishes_takes_no_more_memory_and_bounds_what_is_uncommitted() {
        let mut backlog = backlog(false, 9);
        let mut finished = 0;
        for offset in 0..WINDOW as i64 + 10 {
            push(&mut backlog, A, offset);
            if let Some((ticket, 1..)) = start(&mut backlog) {
                backlog.land(ticket, true);
                finished += 1;
            }
        }
        assert_eq!((finished, backlog.partitions[&A].started.len(), backlog.waiting()), (WINDOW - 1, 1, 10));
        assert_eq!(backlog.position(&A, None), Some(0));
    }

    #[test]
    fn a_held_record_stops_its_own_partition_alone() {
        let mut backlog = backlog(false, 9);
        push(&mut backlog, A, 0);
        let (held, _) = start(&mut backlog).unwrap();
        push(&mut backlog, A, 1);
        backlog.hold(held);
        push(&mut backlog, B, 5);
        assert_eq!([start(&mut backlog), start(&mut backlog)].map(|it| it.map(|it| it.1)), [Some(5), None]);
        backlog.land(held, true);
        assert_eq!(start(&mut backlog).unwrap().1, 1);
    }

    #[test]
    fn slow_partitions_are_paused_so_that_polling_goes_on_within_a_bound() {
        let mut backlog = backlog(true, 1);
        for id in (0..50).map(|partition| (0, partition)) {
            backlog.assign(id);
            let mut offsets = 0..;
            while backlog.has_room() {
                push(&mut backlog, id, offsets.next().unwrap());
            }
            assert_eq!(backlog.take_to_pause(Instant::now() + PAUSE_AFTER), [id]);
            assert!(backlog.has_room());
        }
        assert!(backlog.paused_bytes <= 2 * BUFFER_BYTES + 50 * LEAST_BUFFER_BYTES);
        assert_eq!(backlog.take_to_resume(), []);
        while let Some((ticket, _)) = start(&mut backlog) {
            backlog.land(ticket, true);
        }
        assert_eq!(backlog.take_to_resume().len(), 50);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_position_is_always_the_first_unfinished_record(ordered: bool, steps in vec((0..40u8, 0..6usize), 0..200)) {
            let (mut backlog, mut next, mut flying) = (backlog(ordered, 4), [0, 0], Vec::new());
            let mut unfinished = [BTreeSet::new(), BTreeSet::new()];
            for (step, choice) in steps {
                let (side, id) = (choice % 2, [A, B][choice % 2]);
                match step {
                    0 => backlog.drain(id),
                    1..15 => {
                        next[side] += choice as i64 + 1;
                        unfinished[side].insert(next[side] - 1);
                        push(&mut backlog, id, next[side] - 1);
                    }
                    15..28 => flying.extend(start(&mut backlog).inspect(|(ticket, offset)| {
                        assert!(!ordered || unfinished[ticket.partition.1 as usize].first() == Some(offset));
                    })),
                    _ if flying.is_empty() => {}
                    _ => {
                        let (ticket, offset): (Ticket, i64) = flying.swap_remove(choice % flying.len());
                        backlog.land(ticket, step != 28);
                        unfinished[ticket.partition.1 as usize].retain(|other| step == 28 || *other != offset);
                    }
                }
                prop_assert!(flying.len() <= 4 && backlog.in_flight() == flying.len());
                for (side, id) in [A, B].iter().enumerate() {
                    prop_assert_eq!(backlog.position(id, None).unwrap_or(0), *unfinished[side].first().unwrap_or(&next[side]));
                }
            }
        }
    }
}
