//! The deduplication window: the events that one task has recently consumed from one input.
//!
//! Events are numbered and stored in that order, many to a record. Memory holds only an index of four bytes a slot. The
//! index can give false positives, so each hit is checked against the stored digest.

use std::ops::{ControlFlow, Range};

use anyhow::Result;

use super::{
    changelogged_store::ChangeloggedStore,
    config::{Millis, Task},
    format,
    identity::{IDENTITY_BYTES, Identity},
};
use crate::engine::store::Store;

const EVENTS_PER_RECORD: usize = 512;
/// The most records that one barrier removes. It is more than a barrier adds.
const MAX_SWEPT_RECORDS: usize = 512;
const MIN_SLOTS: usize = 256;

pub(super) struct DedupWindow {
    task: Task,
    /// The prefix of its keys in the store.
    prefix: Vec<u8>,
    pub(super) length: Millis,
    /// The numbers of the events that it remembers.
    numbers: Range<u64>,
    /// The newest events, added since the last barrier.
    unflushed: Vec<[u8; IDENTITY_BYTES]>,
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
        let slots = ((numbers.end - numbers.start) * 3 / 2).max(MIN_SLOTS as u64);
        Self { slots: vec![0; slots as usize], base: numbers.start, events_per_page: slots.div_ceil(1 << 16) }
    }

    /// Whether inserting the event with `number` would exceed the load factor.
    fn is_full(&self, number: u64) -> bool {
        (number - self.base) * 20 >= self.slots.len() as u64 * 17
    }

    /// The slots to probe for `digest`, and the tag to look for.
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

impl DedupWindow {
    pub(super) fn open(store: &Store, task: Task, stream: &str, length: Millis, now: Millis) -> Result<Self> {
        let prefix = format::window_prefix(stream);
        let (mut numbers, mut newest) = (0..0, 0);
        let ends = store.first(task, &prefix, &prefix)?.zip(store.last(task, &format::window_key(&prefix, u64::MAX))?);
        if let Some((first, last)) = ends {
            let (first, last) = (format::read_window(&first.0, &first.1)?, format::read_window(&last.0, &last.1)?);
            numbers = first.numbers.start..last.numbers.end;
            newest = last.events.iter().map(|it| Identity::decode(it).time).max().unwrap_or_default().min(now);
        }
        Ok(Self { task, prefix, length, numbers, unflushed: Vec::new(), newest, index: Index::default() })
    }

    pub(super) fn len(&self) -> u64 {
        self.numbers.end - self.numbers.start
    }

    /// Whether a record of `time` is the first for longer than the window.
    pub(super) fn follows_idle_period(&self, time: Millis) -> bool {
        self.len() > 0 && time.saturating_sub(self.newest) > self.length
    }

    /// The time of the last event with `digest`, if that is remembered. It may be [`Identity::WITHDRAWN`].
    pub(super) fn find(&mut self, store: &Store, digest: u128) -> Result<Option<Millis>> {
        self.rebuild_full_index(store)?;
        let mut last = None;
        for page in self.index.pages(digest) {
            self.read(store, page, |number, it| {
                last = last.max((it.digest == digest).then_some((number, it.time)));
            })?;
        }
        Ok(last.map(|(_, time)| time))
    }

    pub(super) fn add(&mut self, store: &Store, identity: Identity, now: Millis) -> Result<()> {
        self.rebuild_full_index(store)?;
        self.index.insert(identity.digest, self.numbers.end);
        self.unflushed.push(identity.encode());
        self.numbers.end += 1;
        self.newest = self.newest.max(identity.time.min(now));
        Ok(())
    }

    fn rebuild_full_index(&mut self, store: &Store) -> Result<()> {
        if self.index.is_full(self.numbers.end) {
            // Free the old index first, so that two are never in memory.
            self.index = Index::default();
            let mut index = Index::new(&self.numbers);
            self.read(store, self.numbers.clone(), |number, it| index.insert(it.digest, number))?;
            self.index = index;
        }
        Ok(())
    }

    /// Visits the remembered events whose numbers are in `wanted`.
    fn read(&self, store: &Store, wanted: Range<u64>, mut visit: impl FnMut(u64, Identity)) -> Result<()> {
        let wanted = wanted.start.max(self.numbers.start)..wanted.end;
        let mut visit_among = |numbers: Range<u64>, events: &[[u8; IDENTITY_BYTES]]| {
            for number in wanted.start.max(numbers.start)..wanted.end.min(numbers.end) {
                visit(number, Identity::decode(&events[(number - numbers.start) as usize]));
            }
        };
        let stored_to = self.numbers.end - self.unflushed.len() as u64;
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
        visit_among(stored_to..self.numbers.end, &self.unflushed);
        Ok(())
    }

    pub(super) fn flush(&mut self, storage: &mut ChangeloggedStore, now: Millis) -> Result<()> {
        let mut end = self.numbers.end - self.unflushed.len() as u64;
        for events in std::mem::take(&mut self.unflushed).chunks(EVENTS_PER_RECORD) {
            end += events.len() as u64;
            storage.write(self.task, format::window_key(&self.prefix, end), Some(format::window_value(now, events)))?;
        }
        Ok(())
    }

    /// Forgets the `count` oldest events. If they had not expired, returns how far back the window now reaches.
    pub(super) fn shorten(&mut self, store: &Store, count: u64) -> Result<Option<Millis>> {
        let (start, mut latest) = (self.numbers.start + count, Identity::WITHDRAWN);
        self.read(store, self.numbers.start..start, |_, it| latest = latest.max(it.time))?;
        self.numbers.start = start;
        Ok(Some(self.newest.saturating_sub(latest)).filter(|left| latest != Identity::WITHDRAWN && *left < self.length))
    }

    /// Removes the records of forgotten events and, if `may_expire`, of expired ones.
    ///
    /// An event expires once the newest record timestamp is a window past the time at which the event was read. Its own
    /// timestamp would not do: in a backlog, one partition may be days ahead of another.
    pub(super) fn sweep(&mut self, storage: &mut ChangeloggedStore, may_expire: bool) -> Result<()> {
        let mut outdated = Vec::new();
        storage.store.scan(self.task, &self.prefix, &self.prefix, |key, value| {
            let record = format::read_window(key, value)?;
            let has_expired = may_expire && record.written.saturating_add(self.length) < self.newest;
            if outdated.len() == MAX_SWEPT_RECORDS || !(has_expired || record.numbers.end <= self.numbers.start) {
                return Ok(ControlFlow::Break(()));
            }
            self.numbers.start = self.numbers.start.max(record.numbers.end);
            outdated.push(key.to_vec());
            Ok(ControlFlow::Continue(()))
        })?;
        if self.index.slots.len() > MIN_SLOTS.max(3 * self.len() as usize) {
            self.index = Index::default();
        }
        outdated.into_iter().try_for_each(|key| storage.write(self.task, key, None))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::engine::machine::tests::{rules, scratch};

    /// Most digests here collide in the index.
    #[test]
    fn it_finds_what_a_map_finds_and_nothing_else() {
        for seed in 0..6 {
            let (rules, scratch, mut rng) = (rules("x", "", ""), scratch(), fastrand::Rng::with_seed(seed));
            let mut store = Store::new(&scratch);
            let (mut storage, mut model) = (ChangeloggedStore::new(&rules, &mut store), HashMap::new());
            let mut window = DedupWindow::open(storage.store, 0, "x", 1, 0).unwrap();
            for time in 1..2000 {
                let digest = (u128::from(rng.u8(..)) << 120) | (u128::from(rng.u8(..4)) << 32);
                let known = model.get(&digest).filter(|(number, _)| *number >= window.numbers.start);
                assert_eq!(window.find(storage.store, digest).unwrap(), known.map(|(_, time)| *time), "seed {seed}");
                model.insert(digest, (window.numbers.end, time));
                window.add(storage.store, Identity { digest, time }, time).unwrap();
                if rng.u64(..5 + seed * 150) == 0 {
                    window.flush(&mut storage, time).unwrap();
                    window.shorten(storage.store, window.len().saturating_sub(700)).unwrap();
                    window.sweep(&mut storage, false).unwrap();
                    if rng.u8(..4) == 0 {
                        window = DedupWindow::open(storage.store, 0, "x", 1, time).unwrap();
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
