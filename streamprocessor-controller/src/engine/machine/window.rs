//! The events that one task has taken from one input, to know their duplicates by.
//!
//! They are numbered, and stored in that order, many to a record. Memory has only an index of four bytes a slot. It
//! may point to the wrong events, but it is the stored digest that decides.

use std::ops::{ControlFlow, Range};

use anyhow::Result;

use super::{
    format::{self, IDENTITY_BYTES, Identity},
    ledger::Ledger,
    plan::{Millis, Task},
};
use crate::engine::store::Store;

const EVENTS_PER_RECORD: usize = 512;
/// The most records that one barrier removes, which is more than it adds.
const SWEEP: usize = 512;
const MIN_SLOTS: usize = 256;

pub(super) struct Window {
    task: Task,
    /// What its keys in the store begin with.
    prefix: Vec<u8>,
    pub(super) length: Millis,
    /// The numbers of the events that it remembers.
    numbers: Range<u64>,
    /// The last of them, which came since the last barrier.
    fresh: Vec<[u8; IDENTITY_BYTES]>,
    /// The latest time of a record, but never one in the future.
    newest: Millis,
    index: Index,
}

/// A hash table with linear probing. Nothing is removed from it: it is built anew when it is full.
#[derive(Default)]
struct Index {
    /// Zero, or 16 bits of a digest and then the page that the event is on.
    slots: Vec<u32>,
    /// The number at which page 0 begins.
    base: u64,
    events_per_page: u64,
}

impl Index {
    fn new(numbers: &Range<u64>) -> Self {
        let slots = ((numbers.end - numbers.start) * 7 / 4).max(MIN_SLOTS as u64);
        Self { slots: vec![0; slots as usize], base: numbers.start, events_per_page: slots.div_ceil(1 << 16) }
    }

    /// Whether the event with `number` would make searches long.
    fn is_full(&self, number: u64) -> bool {
        (number - self.base) * 20 >= self.slots.len() as u64 * 17
    }

    /// Where a search for `digest` looks, and what it looks for.
    fn probe(&self, digest: u128) -> (impl Iterator<Item = usize> + use<>, u32) {
        let start = (((digest >> 64) * self.slots.len() as u128) >> 64) as usize;
        ((start..self.slots.len()).chain(0..start), u32::from(digest as u16).max(1))
    }

    fn insert(&mut self, digest: u128, number: u64) {
        let (mut places, tag) = self.probe(digest);
        if let Some(free) = places.find(|place| self.slots[*place] == 0) {
            self.slots[free] = tag << 16 | ((number - self.base) / self.events_per_page) as u32;
        }
    }

    /// The numbers that an event with `digest` can have, in the order in which they were inserted.
    fn pages(&self, digest: u128) -> impl Iterator<Item = Range<u64>> {
        let (places, tag) = self.probe(digest);
        let slots = places.map(|place| self.slots[place]).take_while(|slot| *slot != 0);
        slots.filter(move |slot| slot >> 16 == tag).map(|slot| {
            let start = self.base + u64::from(slot as u16) * self.events_per_page;
            start..start + self.events_per_page
        })
    }
}

impl Window {
    pub(super) fn open(store: &Store, task: Task, stream: &str, length: Millis, now: Millis) -> Result<Self> {
        let prefix = format::window_prefix(stream);
        let (mut numbers, mut newest) = (0..0, 0);
        let ends = store.first(task, &prefix, &prefix)?.zip(store.last(task, &format::window_key(&prefix, u64::MAX))?);
        if let Some((first, last)) = ends {
            let (first, last) = (format::read_window(&first.0, &first.1)?, format::read_window(&last.0, &last.1)?);
            numbers = first.numbers.start..last.numbers.end;
            newest = last.events.iter().map(|it| Identity::decode(it).time).max().unwrap_or_default().min(now);
        }
        Ok(Self { task, prefix, length, numbers, fresh: Vec::new(), newest, index: Index::default() })
    }

    pub(super) fn len(&self) -> u64 {
        self.numbers.end - self.numbers.start
    }

    /// Whether a record of `time` is the first for longer than the window.
    pub(super) fn ends_silence(&self, time: Millis) -> bool {
        self.len() > 0 && time.saturating_sub(self.newest) > self.length
    }

    /// The time of the last event with `digest`, if that is remembered and not withdrawn.
    pub(super) fn find(&mut self, store: &Store, digest: u128) -> Result<Option<Millis>> {
        self.make_room(store)?;
        let mut last = None;
        for page in self.index.pages(digest) {
            self.read(store, page, |number, it| {
                last = last.max((it.digest == digest).then_some((number, it.time)));
            })?;
        }
        Ok(last.map(|(_, time)| time).filter(|time| *time != Identity::WITHDRAWN))
    }

    pub(super) fn add(&mut self, store: &Store, identity: Identity, now: Millis) -> Result<()> {
        self.make_room(store)?;
        self.index.insert(identity.digest, self.numbers.end);
        self.fresh.push(identity.encode());
        self.numbers.end += 1;
        self.newest = self.newest.max(identity.time.min(now));
        Ok(())
    }

    fn make_room(&mut self, store: &Store) -> Result<()> {
        if self.index.is_full(self.numbers.end) {
            // The old one goes first, so that there are never two.
            self.index = Index::default();
            let mut index = Index::new(&self.numbers);
            self.read(store, self.numbers.clone(), |number, it| index.insert(it.digest, number))?;
            self.index = index;
        }
        Ok(())
    }

    /// Visits those of `wanted` that are remembered.
    fn read(&self, store: &Store, wanted: Range<u64>, mut visit: impl FnMut(u64, Identity)) -> Result<()> {
        let wanted = wanted.start.max(self.numbers.start)..wanted.end;
        let mut visit_among = |numbers: Range<u64>, events: &[[u8; IDENTITY_BYTES]]| {
            for number in wanted.start.max(numbers.start)..wanted.end.min(numbers.end) {
                visit(number, Identity::decode(&events[(number - numbers.start) as usize]));
            }
        };
        let stored_to = self.numbers.end - self.fresh.len() as u64;
        if wanted.start < stored_to.min(wanted.end) {
            store.scan(
                self.task,
                &self.prefix,
                &format::window_key(&self.prefix, wanted.start + 1),
                |key, value| {
                    let record = format::read_window(key, value)?;
                    visit_among(record.numbers.clone(), record.events);
                    Ok(if record.numbers.end < wanted.end { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
                },
            )?;
        }
        visit_among(stored_to..self.numbers.end, &self.fresh);
        Ok(())
    }

    pub(super) fn store_fresh(&mut self, ledger: &mut Ledger, now: Millis) -> Result<()> {
        let mut end = self.numbers.end - self.fresh.len() as u64;
        for events in std::mem::take(&mut self.fresh).chunks(EVENTS_PER_RECORD) {
            end += events.len() as u64;
            ledger.write(self.task, format::window_key(&self.prefix, end), Some(format::window_value(now, events)))?;
        }
        Ok(())
    }

    /// Forgets the `count` oldest events. If their time was not up, it tells how far back it reaches now.
    pub(super) fn shorten(&mut self, store: &Store, count: u64) -> Result<Option<Millis>> {
        let (start, mut latest) = (self.numbers.start + count, Identity::WITHDRAWN);
        self.read(store, self.numbers.start..start, |_, it| latest = latest.max(it.time))?;
        self.numbers.start = start;
        Ok(Some(self.newest.saturating_sub(latest)).filter(|left| latest != Identity::WITHDRAWN && *left < self.length))
    }

    /// Removes the records of forgotten events and, if they `may_expire`, of those whose time is up.
    ///
    /// That is once the records' time is a window past the time at which they were read. Their own time would not do:
    /// in a backlog, one partition may be days ahead of another.
    pub(super) fn sweep(&mut self, ledger: &mut Ledger, may_expire: bool) -> Result<()> {
        let mut outdated = Vec::new();
        ledger.store.scan(self.task, &self.prefix, &self.prefix, |key, value| {
            let record = format::read_window(key, value)?;
            let has_expired = may_expire && record.written.saturating_add(self.length) < self.newest;
            if outdated.len() == SWEEP || !(has_expired || record.numbers.end <= self.numbers.start) {
                return Ok(ControlFlow::Break(()));
            }
            self.numbers.start = self.numbers.start.max(record.numbers.end);
            outdated.push(key.to_vec());
            Ok(ControlFlow::Continue(()))
        })?;
        if self.index.slots.len() > MIN_SLOTS.max(3 * self.len() as usize) {
            self.index = Index::default();
        }
        outdated.into_iter().try_for_each(|key| ledger.write(self.task, key, None))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::engine::machine::tests::{rules, scratch};

    /// Most digests agree in all that the index has of them.
    #[test]
    fn it_finds_what_a_map_finds_and_nothing_else() {
        for seed in 0..6 {
            let (rules, scratch, mut rng) = (rules("x", "", ""), scratch(), fastrand::Rng::with_seed(seed));
            let mut store = Store::new(&scratch);
            let (mut ledger, mut model) = (Ledger::new(&rules, &mut store), HashMap::new());
            let mut window = Window::open(ledger.store, 0, "x", 1, 0).unwrap();
            for time in 1..2000 {
                let digest = (u128::from(rng.u8(..)) << 120) | (u128::from(rng.u8(..4)) << 32);
                let known = model.get(&digest).filter(|(number, _)| *number >= window.numbers.start);
                assert_eq!(window.find(ledger.store, digest).unwrap(), known.map(|(_, time)| *time), "seed {seed}");
                model.insert(digest, (window.numbers.end, time));
                window.add(ledger.store, Identity { digest, time }, time).unwrap();
                if rng.u64(..5 + seed * 150) == 0 {
                    window.store_fresh(&mut ledger, time).unwrap();
                    window.shorten(ledger.store, window.len().saturating_sub(700)).unwrap();
                    window.sweep(&mut ledger, false).unwrap();
                    if rng.u8(..4) == 0 {
                        window = Window::open(ledger.store, 0, "x", 1, time).unwrap();
                        assert!((time.min(700)..700 + EVENTS_PER_RECORD as u64).contains(&window.len()));
                    }
                }
            }
        }
    }

    #[test]
    fn a_large_index_points_to_the_right_page() {
        let (mut index, mut rng) = (Index::new(&(7..100_007)), fastrand::Rng::with_seed(1));
        let events = Vec::from_iter((7..).take_while(|number| !index.is_full(*number)).map(|it| (rng.u128(..), it)));
        events.iter().for_each(|(digest, number)| index.insert(*digest, *number));
        assert!(events.iter().all(|(digest, number)| index.pages(*digest).any(|page| page.contains(number))));
    }
}
