use std::collections::BTreeSet;

use delivery::MemoryBudget;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

const MIB: usize = 1 << 20;
const A: PartitionId = (0, 0);
const B: PartitionId = (0, 1);

fn backlog(ordered: bool, in_flight: usize) -> Backlog<i64> {
    let mut backlog = Backlog::new(Limits { ordered, in_flight }, Reservation::new(MemoryBudget::new(64 * MIB)));
    [A, B].into_iter().for_each(|id| backlog.assign(id, CompletedRanges::default()));
    backlog
}

fn push(backlog: &mut Backlog<i64>, id: PartitionId, offset: i64) {
    backlog.push(id, offset, 1024, offset, Instant::now());
}

fn start(backlog: &mut Backlog<i64>) -> Option<(RecordId, i64)> {
    backlog.start(Instant::now())
}

#[test]
fn a_commit_steps_over_gaps_and_markers_but_not_over_an_unfinished_record() {
    let mut backlog = backlog(false, 9);
    [3, 7, 7, 20].into_iter().for_each(|offset| push(&mut backlog, A, offset));
    let record_ids: Vec<_> = std::iter::from_fn(|| start(&mut backlog)).map(|(record_id, _)| record_id).collect();
    assert_eq!((record_ids.len(), backlog.position(&B, None)), (3, None));
    for (record_id, expected) in [(2, 3), (0, 7), (1, 22)] {
        backlog.finish(record_ids[record_id]);
        assert_eq!(backlog.position(&A, Some(22)), Some(expected));
    }
}

#[test]
fn a_held_record_can_be_passed_over_only_when_those_before_it_are_finished() {
    let mut backlog = backlog(false, 9);
    [3, 7].into_iter().for_each(|offset| push(&mut backlog, A, offset));
    let [retried, held] = [(); 2].map(|()| start(&mut backlog).unwrap().0);
    backlog.hold(held);
    assert_eq!(backlog.most_stalled().map(|(_, record)| record.offset), Some(7));
    assert_eq!([3, 7].map(|offset| backlog.is_finished_before(&A, offset)), [true, false]);
    backlog.finish(retried);
    assert!(backlog.is_finished_before(&A, 7));
}

#[test]
fn a_record_that_never_finishes_takes_no_more_memory_and_bounds_what_is_uncommitted() {
    let mut backlog = backlog(false, 9);
    let mut finished = 0;
    for offset in 0..MAX_UNCOMMITTED_RECORDS as i64 + 10 {
        push(&mut backlog, A, offset);
        if let Some((record_id, 1..)) = start(&mut backlog) {
            backlog.finish(record_id);
            finished += 1;
        }
    }
    assert_eq!(
        (finished, backlog.partitions[&A].started.len(), backlog.waiting()),
        (MAX_UNCOMMITTED_RECORDS - 1, 1, 10)
    );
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
    backlog.finish(held);
    assert_eq!(start(&mut backlog).unwrap().1, 1);
}

#[test]
fn slow_partitions_are_paused_so_that_polling_goes_on_within_a_bound() {
    let mut backlog = backlog(true, 1);
    for id in (0..50).map(|partition| (0, partition)) {
        backlog.assign(id, CompletedRanges::default());
        let mut offsets = 0..;
        while backlog.has_capacity() {
            push(&mut backlog, id, offsets.next().unwrap());
        }
        assert_eq!(
            backlog.apply_backpressure(Instant::now() + PAUSE_AFTER),
            Backpressure { pause: vec![id], ..Backpressure::default() }
        );
        assert!(backlog.has_capacity());
    }
    assert!(backlog.paused_bytes <= 2 * ORDERED_BUFFER_BYTES + 50 * MIN_BUFFER_BYTES);
    assert_eq!(backlog.take_to_resume(), []);
    while let Some((record_id, _)) = start(&mut backlog) {
        backlog.finish(record_id);
    }
    assert_eq!(backlog.take_to_resume().len(), 50);
}

/// Offers records of `bytes` to each of 200 partitions, for a sink that never answers.
fn stalled(budget: &std::sync::Arc<MemoryBudget>, ordered: bool, bytes: usize) -> Backlog<i64> {
    let mut backlog = Backlog::new(Limits { ordered, in_flight: 50 }, Reservation::new(budget.clone()));
    for id in (0..200).map(|partition| (0, partition)) {
        backlog.assign(id, CompletedRanges::default());
        let mut offsets = 0..;
        while let Some(offset) = offsets.next().filter(|_| backlog.has_capacity()) {
            backlog.push(id, offset, bytes, offset, Instant::now());
            start(&mut backlog);
        }
        backlog.apply_backpressure(Instant::now() + PAUSE_AFTER);
        assert!(backlog.has_capacity() && backlog.position(&id, Some(99_999)) == Some(0));
    }
    backlog
}

#[test]
fn a_stalled_member_holds_no_more_for_having_more_partitions() {
    for (ordered, bytes) in [(true, MIB), (false, MIB), (true, 2000), (false, 20 * MIB)] {
        let backlog = stalled(&MemoryBudget::new(1024 * MIB), ordered, bytes);
        assert!(backlog.bytes() <= MAX_IN_FLIGHT_BYTES + bytes + MAX_PAUSED_BYTES, "{ordered} {bytes}");
    }
}

#[test]
fn stalled_members_share_one_bound_and_leave_room_for_another() {
    let (budget, bytes) = (MemoryBudget::new(16 * MIB), 100_000);
    let members: Vec<_> = (0..20).map(|index| stalled(&budget, index % 2 == 0, bytes)).collect();
    assert!(budget.used() <= 16 * MIB + 20 * bytes, "{}", budget.used());

    let mut other = Backlog::new(Limits { ordered: false, in_flight: 50 }, Reservation::new(budget.clone()));
    other.assign(A, CompletedRanges::default());
    for offset in 0..50 {
        assert!(other.has_capacity());
        push(&mut other, A, offset);
        assert!(start(&mut other).is_some());
    }
    drop((members, other));
    assert_eq!(budget.used(), 0);
}

/// A member and its client, over two partitions of [`Self::END`] records.
struct Simulation {
    backlog: Backlog<i64>,
    next: [i64; 2],
    paused: [bool; 2],
    in_flight: Vec<(RecordId, i64)>,
    finished: [Vec<i64>; 2],
}

impl Simulation {
    const END: i64 = 30;

    fn fetch(&mut self, side: usize, bytes: usize) {
        if self.backlog.has_capacity() && !self.paused[side] && self.next[side] < Self::END {
            self.backlog.push([A, B][side], self.next[side], bytes, self.next[side], Instant::now());
            self.next[side] += 1;
        }
    }

    fn start(&mut self) {
        self.in_flight.extend(start(&mut self.backlog));
        self.backlog.take_to_resume().into_iter().for_each(|id| self.paused[id.1 as usize] = false);
    }

    fn finish(&mut self, choice: usize) {
        if !self.in_flight.is_empty() {
            let (record_id, offset) = self.in_flight.swap_remove(choice % self.in_flight.len());
            self.backlog.finish(record_id);
            self.finished[record_id.partition.1 as usize].push(offset);
        }
    }

    fn tick(&mut self) {
        let Backpressure { pause, rewind, .. } = self.backlog.apply_backpressure(Instant::now() + PAUSE_AFTER);
        pause.into_iter().for_each(|id| self.paused[id.1 as usize] = true);
        rewind.into_iter().for_each(|(id, offset)| self.next[id.1 as usize] = offset);
    }

    /// Gives a partition up, with all that is in flight waiting for a retry, and takes it on as its next owner.
    fn hand_over(&mut self, side: usize) {
        let id = [A, B][side];
        self.backlog.drain(id);
        for (record_id, _) in self.in_flight.extract_if(.., |(record_id, _)| record_id.partition == id) {
            self.backlog.abandon(record_id);
        }
        let position = self.backlog.position(&id, Some(self.next[side])).unwrap();
        let encoded_ranges = self.backlog.encoded_ranges(&id, position);
        self.backlog.remove(&id);
        self.backlog.assign(id, CompletedRanges::read(position, &encoded_ranges));
        (self.next[side], self.paused[side]) = (position, false);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_record_finishes_once_through_pauses_rewinds_and_moves(ordered: bool, steps in vec((0..20u8, 0..12usize), 0..300)) {
        let (next, paused, in_flight, finished) = Default::default();
        let mut member = Simulation { backlog: backlog(ordered, 4), next, paused, in_flight, finished };
        for (step, choice) in steps {
            match step {
                0 => member.hand_over(choice % 2),
                1..3 => member.tick(),
                3..10 => member.fetch(choice % 2, [1000, 1000, 100_000, 5 * MIB][choice / 3]),
                10..16 => member.start(),
                _ => member.finish(choice),
            }
        }
        for turn in 0..200 {
            member.fetch(turn % 2, 1000);
            member.start();
            member.finish(0);
        }
        prop_assert_eq!(member.backlog.bytes(), 0);
        for mut finished in member.finished {
            prop_assert!(!ordered || finished.is_sorted());
            finished.sort_unstable();
            prop_assert_eq!(finished, Vec::from_iter(0..Simulation::END));
        }
    }

    #[test]
    fn the_position_is_always_the_first_unfinished_record(ordered: bool, steps in vec((0..40u8, 0..6usize), 0..200)) {
        let (mut backlog, mut next, mut in_flight) = (backlog(ordered, 4), [0, 0], Vec::new());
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
                15..28 => in_flight.extend(start(&mut backlog).inspect(|(record_id, offset)| {
                    assert!(!ordered || unfinished[record_id.partition.1 as usize].first() == Some(offset));
                })),
                _ if in_flight.is_empty() => {}
                _ => {
                    let (record_id, offset): (RecordId, i64) = in_flight.swap_remove(choice % in_flight.len());
                    backlog.end_delivery(record_id, step != 28);
                    unfinished[record_id.partition.1 as usize].retain(|other| step == 28 || *other != offset);
                }
            }
            prop_assert!(in_flight.len() <= 4 && backlog.in_flight() == in_flight.len());
            for (side, id) in [A, B].iter().enumerate() {
                prop_assert_eq!(backlog.position(id, None).unwrap_or(0), *unfinished[side].first().unwrap_or(&next[side]));
            }
        }
    }
}
