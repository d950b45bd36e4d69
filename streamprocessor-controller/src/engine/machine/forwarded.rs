//! Takes events and states from the repartition topic.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::{
    Machine,
    bookmarks::{Bookmarks, Refused},
    event::MAX_KEY_BYTES,
    format::{self, BOOKMARKS_KEY, Forwarded, Identity, Place},
    incoming::Incoming,
    lane::LaneId,
    plan::{Blob, Millis, Task},
};

impl Machine<'_, '_> {
    /// Never holds its partition up. If it returns an offset, reading has to go on there.
    pub(crate) fn receive(&mut self, record: &Incoming, now: Millis) -> Result<Option<i64>> {
        let Incoming { partition: task, offset, key, value, .. } = *record;
        ensure!(key.is_none_or(|key| key.len() <= MAX_KEY_BYTES), "the repartition topic has a foreign key");
        if let Some(position) = self.bookmarks(task).missed(offset) {
            return Ok(Some(position));
        }
        let id = LaneId { task, key: key.map(Blob::from) };
        match Forwarded::decode(value.unwrap_or_default())? {
            Forwarded::State(state) if self.bookmarks(task).is_due(None, offset) => {
                self.overtake(id, Some(state.into()))?;
            }
            Forwarded::Event { stream, event } if self.bookmarks(task).is_due(Some(stream), offset) => {
                let identity = record.header(Identity::HEADER).and_then(|it| it.try_into().ok()).map(Identity::decode);
                let first = Refused { key: id.key, event: event.into(), identity };
                if !self.take_forwarded(task, stream, &first, now)? {
                    self.bookmarks(task).leave(stream, offset, first, now);
                }
            }
            _ => {}
        }
        let bookmarks = self.bookmarks(task);
        bookmarks.pass(offset);
        Ok(Some(bookmarks.position()).filter(|position| *position != offset + 1))
    }

    /// Tries again the events that had no room. It returns the tasks whose reading has to go back, and where to.
    pub(crate) fn retry_left(&mut self, now: Millis) -> Result<Vec<(Task, i64)>> {
        let (mut all, mut moved) = (std::mem::take(&mut self.bookmarks), Vec::new());
        for (task, bookmarks) in &mut all {
            let before = bookmarks.position();
            bookmarks.retry(now, |stream, first| self.take_forwarded(*task, stream, first, now))?;
            moved.extend(Some((*task, bookmarks.position())).filter(|(_, position)| *position != before));
        }
        self.bookmarks = all;
        Ok(moved)
    }

    /// Tells it, before the first record, which offsets of a task's repartition partition can be read.
    pub(crate) fn confine(&mut self, task: Task, log: &Range<i64>) {
        self.bookmarks.get_mut(&task).into_iter().for_each(|bookmarks| bookmarks.confine(log));
    }

    /// The offset to commit for a task's repartition partition, if it is known to have moved.
    pub(crate) fn forwarded_offset(&self, task: Task) -> Option<i64> {
        self.bookmarks.get(&task).map(Bookmarks::oldest)
    }

    /// The offset of the first event that is left in a task's repartition partition.
    pub(crate) fn left_from(&self, task: Task) -> Option<i64> {
        self.bookmarks.get(&task).filter(|it| !it.behind.is_empty()).map(Bookmarks::oldest)
    }

    fn take_forwarded(&mut self, task: Task, stream: &[u8], it: &Refused, now: Millis) -> Result<bool> {
        let Refused { key, event, identity } = it;
        if let Some(input) = self.rules.input(stream) {
            return self.admit(LaneId { task, key: key.clone() }, input, event.clone(), *identity, now);
        }
        // During a rollout, another replica has other inputs. The event waits for an engine that has its own.
        let place = Place { key: key.clone(), stream, sequence: self.sequence() };
        self.ledger.write(task, place.encode(), Some(format::waiting_value(now, event))).map(|()| true)
    }

    fn bookmarks(&mut self, task: Task) -> &mut Bookmarks {
        self.bookmarks.entry(task).or_default()
    }

    pub(super) fn restore_bookmarks(&mut self, task: Task) -> Result<()> {
        let stored = self.ledger.store.get(task, &BOOKMARKS_KEY, format::read_bookmarks)?.transpose()?;
        self.bookmarks.extend(stored.map(|bookmarks| (task, bookmarks)));
        Ok(())
    }

    pub(super) fn store_bookmarks(&mut self) -> Result<()> {
        for (task, bookmarks) in &mut self.bookmarks {
            if std::mem::take(&mut bookmarks.unsaved) {
                self.ledger.write(*task, BOOKMARKS_KEY.into(), format::bookmarks_value(bookmarks))?;
            }
        }
        Ok(())
    }
}
