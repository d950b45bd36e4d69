//! Rewrites one task's changelog while no task runs: to split it among more tasks, or to empty it for a replay.
//!
//! Each step removes what it has moved, so after a crash the same migration goes on from the changelog.

use std::ops::ControlFlow;

use anyhow::Result;

use super::{
    after,
    batch::{Batch, Headers, Record},
    config::{Key, Layout, Rules, Task},
    format::{self, Entry},
};
use crate::engine::store::Store;

const BYTES_PER_STEP: usize = 4 << 20;

pub(crate) struct Migration<'a> {
    /// The layout afterwards.
    layout: &'a Layout,
    task: Task,
    /// The number of tasks before, which divides that of the layout. So a task's keys go only to new tasks, each of
    /// which gets keys from no other.
    before: Task,
    forgets_events: bool,
    discards_state: bool,
    from: Vec<u8>,
}

impl<'a> Migration<'a> {
    pub(crate) fn new(rules: &Rules, layout: &'a Layout, task: Task, before: Task, replays: bool) -> Self {
        let discards_state = replays && rules.is_keyed();
        Self { layout, task, before, forgets_events: replays, discards_state, from: vec![format::VERSION] }
    }

    /// Adds the next writes to `batch`, until that is full. Returns whether the task is complete.
    pub(crate) fn step(&mut self, store: &Store, batch: &mut Batch) -> Result<bool> {
        let mut last = None;
        store.scan(self.task, &[], &self.from, |key, value| {
            self.migrate(key, value, batch)?;
            last = (batch.record_bytes + batch.change_bytes >= BYTES_PER_STEP).then(|| key.to_vec());
            Ok(if last.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(last.map(|key| self.from = after(key)).is_none())
    }

    fn migrate(&self, key: &[u8], value: &[u8], batch: &mut Batch) -> Result<()> {
        let copy = |task: Task, value: &[u8], time| Record {
            partition: Some(task),
            headers: Headers::None,
            time,
            ..Record::new(&self.layout.changelog, Some(key.into()), Some(value.into()))
        };
        let is_heir = |task: &Task| *task != self.task && task % self.before == self.task;
        let heir = |key: &Key| Some(self.layout.owner(key)).filter(is_heir);
        let moved = match Entry::of(key)? {
            Entry::State(key) if self.discards_state => {
                self.layout.state.iter().for_each(|target| batch.push(Record::new(target, key.clone(), None)));
                None
            }
            Entry::OfKey(_) | Entry::RepartitionOffsets if self.discards_state => None,
            Entry::Window if self.forgets_events => None,
            // A digest does not tell its key, so every heir gets the whole window.
            Entry::Window => {
                (0..self.layout.tasks).filter(is_heir).for_each(|task| batch.push(copy(task, value, None)));
                return Ok(());
            }
            Entry::State(key) => {
                let (Some(task), (written, state)) = (heir(&key), format::split_time(value)?) else { return Ok(()) };
                Some(copy(task, state, Some(written)))
            }
            Entry::OfKey(key) => {
                let Some(task) = heir(&key) else { return Ok(()) };
                Some(copy(task, value, None))
            }
            Entry::Position(partition) if is_heir(&(partition % self.layout.tasks)) => {
                Some(copy(partition % self.layout.tasks, value, None))
            }
            Entry::Position(_) | Entry::RepartitionOffsets | Entry::Other => return Ok(()),
        };
        moved.into_iter().for_each(|record| batch.push(record));
        batch.change(self.task, key.to_vec(), None);
        Ok(())
    }
}
