use std::collections::HashSet;

use delivery::MemoryBudget;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::{backpressure::*, *};
use crate::dispatch::passed_over::{PassedOver, ScanStep};

const MIB: usize = 1 << 20;
const A: PartitionId = (0, 0);

fn by_key(rule: u8) -> Order {
    Order::Key(Digest::of(&[rule]))
}

/// A member, with a list of entries in place of its dispatcher.
struct Member {
    backlog: Backlog,
    entries: Vec<Entry>,
    passed_over: PassedOver,
}

impl Member {
    fn new(order: Order, budget: &std::sync::Arc<MemoryBudget>) -> Self {
        let backlog = Backlog::new(Limits { order, in_flight: 50, batch: 1 }, Reservation::new(budget.clone()));
        Self { backlog, entries: Vec::new(), passed_over: PassedOver::default() }
    }

    fn key(&self, entry: &Entry) -> Option<OrderKey> {
        self.backlog.order_key(&entry.partition, entry.key)
    }

    fn queued(&self, key: OrderKey) -> usize {
        self.entries.iter().filter(|entry| self.key(entry) == Some(key)).count()
    }

    fn demand(&self) -> Demand {
        Demand { in_flight: self.backlog.started(), ..Demand::default() }
    }

    fn add(&mut self, entry: Entry) {
        self.backlog.add(&entry);
        self.entries.push(entry);
    }

    /// Starts one of the entries that are first of their keys.
    fn start(&mut self, choice: usize) {
        let mut seen = HashSet::new();
        let firsts =
            (0..self.entries.len()).filter(|at| self.key(&self.entries[*at]).is_none_or(|key| seen.insert(key)));
        let ready = Vec::from_iter(firsts.filter(|at| self.entries[*at].started.is_none()));
        let in_flight = self.backlog.started();
        if !ready.is_empty() && in_flight < 50 && self.backlog.may_start(in_flight) {
            let entry = &mut self.entries[ready[choice % ready.len()]];
            entry.started = Some(Instant::now());
            self.backlog.start(entry);
        }
    }

    fn remove(&mut self, removal: Removal, chosen: impl FnMut(&mut Entry) -> bool) -> Vec<Entry> {
        let removed = Vec::from_iter(self.entries.extract_if(.., chosen));
        removed.iter().for_each(|entry| self.backlog.remove(entry, removal));
        removed
    }

    /// Returns the partitions that were paused, and those that were rewound.
    fn tick(&mut self) -> (Vec<PartitionId>, Vec<(PartitionId, i64)>) {
        let (demand, mut rewound) = (self.demand(), Vec::new());
        let paused = self.backlog.pause(self.entries.iter(), demand, Instant::now() + PAUSE_AFTER);
        for (id, from) in self.backlog.eviction_candidates() {
            let must_evict = self.backlog.must_evict();
            let evicted = self.remove(Removal::Evicted, |it| must_evict && it.partition == id && it.offset >= from);
            if let Some(first) = evicted.iter().map(|entry| entry.offset).min() {
                self.backlog.rewind(id, first);
                self.passed_over.rewind(id, first);
                rewound.push((id, first));
            }
        }
        (paused, rewound)
    }

    fn position(&self, id: PartitionId, fetched: Option<i64>) -> Option<(i64, String)> {
        let entries = self.entries.iter().map(|entry| (entry.partition, (entry.offset, entry.key)));
        let unfinished = entries.chain(self.passed_over.unfinished()).filter(|(other, _)| *other == id);
        self.backlog.position(&id, unfinished.map(|(_, it)| it).collect(), fetched, None)
    }
}

fn entry(partition: PartitionId, offset: i64, bytes: usize) -> Entry {
    Entry { partition, offset, key: None, bytes, fetched: Instant::now(), started: None }
}

#[test]
fn a_commit_steps_over_gaps_and_markers_but_not_over_an_unfinished_record_or_the_end() {
    for (end, last) in [(None, 22), (Some(15), 20)] {
        let mut member = Member::new(Order::None, &MemoryBudget::new(64 * MIB));
        member.backlog.assign(A, Progress::default(), end);
        assert_eq!(member.position(A, None), None);
        for offset in [3, 7, 7, 9, 20] {
            if member.backlog.take(A, offset) {
                member.add(entry(A, offset, 1));
            }
        }
        for (finished, expected) in [(9, 3), (20, 3), (3, 7), (7, last)] {
            assert!(member.remove(Removal::Finished, |entry| entry.offset == finished).len() <= 1);
            assert_eq!(member.position(A, Some(22)).unwrap().0, expected);
        }
    }
}

#[test]
fn progress_does_not_apply_to_a_recreated_topic() {
    let mut member = Member::new(Order::None, &MemoryBudget::new(64 * MIB));
    member.backlog.assign(A, Progress::read(0, "weir:0,1,2", None), None);
    let skips = |offset: &i64| member.backlog.take(A, *offset) && member.backlog.is_inherited(&entry(A, *offset, 1));
    assert_eq!(Vec::from_iter([0, 1, 0, 1, 2].into_iter().filter(skips)), [1]);
}

/// Offers records of `bytes` to each of 200 partitions, for a sink that never answers.
fn stalled(budget: &std::sync::Arc<MemoryBudget>, order: Order, bytes: usize) -> Member {
    let mut member = Member::new(order, budget);
    for id in (0..200).map(|partition| (0, partition)) {
        member.backlog.assign(id, Progress::default(), None);
        let mut offsets = 0..;
        while let Some(offset) = offsets.next().filter(|_| member.backlog.has_capacity(member.demand())) {
            member.backlog.take(id, offset);
            member.add(entry(id, offset, bytes));
            member.start(0);
        }
        // In key order, the first tick finds that records have been fetched.
        _ = (member.tick(), member.tick());
        assert!(member.backlog.has_capacity(member.demand()) && member.position(id, Some(99_999)).unwrap().0 == 0);
    }
    member
}

#[test]
fn a_stalled_member_keeps_polling_and_holds_no_more_for_having_more_partitions() {
    for (order, bytes) in
        [(Order::Partition, MIB), (by_key(0), MIB), (Order::Partition, 20_000), (Order::None, 20 * MIB)]
    {
        let member = stalled(&MemoryBudget::new(1024 * MIB), order, bytes);
        assert!(member.backlog.bytes() <= MAX_STARTED_BYTES + bytes + MAX_PAUSED_BYTES, "{order:?} {bytes}");
    }
}

#[test]
fn stalled_members_share_one_bound_and_leave_room_for_another() {
    let (budget, bytes) = (MemoryBudget::new(16 * MIB), 100_000);
    let members =
        Vec::from_iter((0..20).map(|index| stalled(&budget, [Order::None, Order::Partition][index % 2], bytes)));
    assert!(budget.used() <= 16 * MIB + 20 * bytes, "{}", budget.used());

    let mut other = Member::new(Order::None, &budget);
    other.backlog.assign(A, Progress::default(), None);
    for offset in 0..50 {
        assert!(other.backlog.has_capacity(other.demand()));
        other.add(entry(A, offset, MIN_BUFFER_BYTES / 16));
        other.start(0);
    }
    assert_eq!(other.backlog.started(), 50);
    drop((members, other));
    assert_eq!(budget.used(), 0);
}

#[test]
fn records_that_keep_failing_stop_the_fetching_at_the_bound() {
    let mut member = Member::new(Order::None, &MemoryBudget::new(1024 * MIB));
    member.backlog.assign(A, Progress::default(), None);
    let mut offsets = 0..100;
    // A record that waits for its retry is not in flight.
    while member.backlog.may_start(0) && member.backlog.has_capacity(Demand::default()) {
        member.add(entry(A, offsets.next().unwrap(), MIB));
        member.start(0);
    }
    assert_eq!((member.backlog.bytes(), member.tick().0), (MAX_STARTED_BYTES, vec![A]));
    assert!(member.backlog.has_capacity(Demand::default()) && member.backlog.resume(Demand::default()).is_empty());
    member.remove(Removal::Finished, |entry| entry.offset == 0);
    assert!(member.backlog.may_start(0) && member.backlog.resume(Demand::default()) == [A]);
}

/// A member and its two clients, over two partitions of [`Self::END`] records.
struct Simulation {
    member: Member,
    next: [i64; 2],
    paused: [bool; 2],
    scan_at: i64,
    finished: [Vec<i64>; 2],
}

impl Simulation {
    const END: i64 = 40;
    const SHARE: usize = 2;

    /// Half of the records have one key, and some have none.
    fn key(order: Order, offset: i64) -> Option<Digest> {
        let key = [0, 1, 0, 2, 0, 3, 0, 4][(offset % 8) as usize];
        let key = if order == by_key(0) { key } else { offset % 5 };
        order.key_rule().filter(|_| key < 4).map(|_| Digest::of(&key.to_be_bytes()))
    }

    fn read(&self, id: PartitionId, offset: i64, bytes: usize) -> Option<Entry> {
        let entry = Entry { key: Self::key(self.member.backlog.limits.order, offset), ..entry(id, offset, bytes) };
        Some(entry).filter(|entry| !self.member.backlog.is_inherited(entry))
    }

    fn fetch(&mut self, side: usize, bytes: usize) {
        let (id, offset) = ((0, side as i32), self.next[side]);
        if !self.member.backlog.has_capacity(self.member.demand()) || self.paused[side] || offset == Self::END {
            return;
        }
        self.next[side] += 1;
        assert!(self.member.backlog.take(id, offset));
        let Some(entry) = self.read(id, offset, bytes) else { return };
        match self.member.key(&entry).zip(entry.key) {
            Some((key, _)) if self.member.passed_over.contains(key) => {}
            Some((key, digest)) if self.member.queued(key) >= Self::SHARE => {
                self.member.passed_over.insert(key, id, digest, offset);
            }
            _ => self.member.add(entry),
        }
    }

    fn reread(&mut self) {
        let mut passed_over = std::mem::take(&mut self.member.passed_over);
        passed_over.keys().into_iter().for_each(|key| passed_over.mark_low(key));
        let step = passed_over.next_step(|key| self.member.queued(key) < Self::SHARE);
        if let Some(ScanStep::StartAt(_, offset)) = step {
            self.scan_at = offset;
        }
        if let Some(id) = step.and(passed_over.scanned_partition()) {
            let (entry, frontier) = (self.read(id, self.scan_at, 1000), self.member.backlog.frontier(&id).unwrap());
            let key = entry.and_then(|entry| self.member.key(&entry));
            let has_room = key.is_some_and(|key| self.member.queued(key) < Self::SHARE);
            if passed_over.on_record(self.scan_at, key, frontier, has_room) {
                self.member.add(entry.unwrap());
            }
            self.scan_at += 1;
        }
        self.member.passed_over = passed_over;
    }

    fn start(&mut self, choice: usize) {
        let resumed = self.member.backlog.resume(self.member.demand());
        resumed.into_iter().for_each(|id| self.paused[id.1 as usize] = false);
        self.member.start(choice);
    }

    fn finish(&mut self, choice: usize) {
        let (chosen, mut started) = (choice.checked_rem(self.member.backlog.started()), 0..);
        for entry in self.member.remove(Removal::Finished, |it| it.started.is_some() && started.next() == chosen) {
            self.finished[entry.partition.1 as usize].push(entry.offset);
        }
    }

    fn tick(&mut self) {
        let (paused, rewound) = self.member.tick();
        paused.into_iter().for_each(|id| self.paused[id.1 as usize] = true);
        rewound.into_iter().for_each(|(id, offset)| self.next[id.1 as usize] = offset);
    }

    /// Commits both partitions, and takes them on in `order` as their next owner. In a crash, nothing drains.
    fn hand_over(&mut self, order: Order, is_crash: bool) {
        let mut next = Member::new(order, &MemoryBudget::new(64 * MIB));
        for (side, id) in [A, (0, 1)].into_iter().enumerate() {
            if !is_crash {
                self.member.backlog.drain(id, self.member.passed_over.release(id));
                self.member.remove(Removal::Abandoned, |entry| entry.partition == id);
            }
            let (position, metadata) = self.member.position(id, Some(self.next[side])).unwrap();
            next.backlog.assign(id, Progress::read(position, &metadata, order.key_rule()), None);
            (self.next[side], self.paused[side]) = (position, false);
        }
        self.member = next;
    }

    fn run(orders: &[Order], steps: Vec<(u8, usize)>) -> [Vec<i64>; 2] {
        let mut member = Member::new(orders[0], &MemoryBudget::new(64 * MIB));
        [A, (0, 1)].into_iter().for_each(|id| member.backlog.assign(id, Progress::default(), None));
        let (next, paused, scan_at, finished) = Default::default();
        let mut this = Self { member, next, paused, scan_at, finished };
        for (step, choice) in steps {
            match step {
                0 => this.hand_over(orders[choice / 2 % orders.len()], choice % 2 == 0),
                1..5 => this.tick(),
                5..15 => this.fetch(choice % 2, [1000, 1000, 100_000, 5 * MIB][choice / 3]),
                15..19 => this.reread(),
                19..25 => this.start(choice),
                _ => this.finish(choice),
            }
        }
        for turn in 0..600 {
            this.fetch(turn % 2, 1000);
            this.reread();
            this.start(0);
            this.finish(0);
        }
        assert!(this.member.backlog.bytes() == 0 && this.member.passed_over.is_empty());
        this.finished
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_record_finishes_once_and_in_order(mode in 0..4usize, steps in vec((0..30u8, 0..12usize), 0..400)) {
        let order = [Order::None, Order::Partition, by_key(0), by_key(1)][mode];
        for mut finished in Simulation::run(&[order], steps) {
            prop_assert!(order != Order::Partition || finished.is_sorted());
            for key in (0..8).filter_map(|offset| Simulation::key(order, offset)) {
                prop_assert!(finished.iter().filter(|offset| Simulation::key(order, **offset) == Some(key)).is_sorted());
            }
            finished.sort_unstable();
            prop_assert_eq!(finished, Vec::from_iter(0..Simulation::END));
        }
    }

    #[test]
    fn a_change_of_the_order_skips_nothing(steps in vec((0..30u8, 0..12usize), 0..400)) {
        for mut finished in Simulation::run(&[by_key(0), by_key(1), Order::None, Order::Partition], steps) {
            finished.sort_unstable();
            finished.dedup();
            prop_assert_eq!(finished, Vec::from_iter(0..Simulation::END));
        }
    }
}
