//! How far each input has been taken from a task's repartition partition.
//!
//! That partition carries all inputs, so to pause it for one that is at its limit would shut out the very partners
//! that make room. Instead that input's events are left in Kafka while reading goes on, and read again later.

use std::{collections::BTreeMap, ops::Range};

use super::{
    format::Identity,
    plan::{Blob, Key, Millis},
};

/// Longer than a fetch may wait, as going back discards the fetch that would bring the partners.
const REST: Millis = 500;

#[derive(Default)]
pub(super) struct Bookmarks {
    /// Every record below this offset is taken, unless its Stream is behind.
    pub(super) front: i64,
    /// For each Stream whose events were left, the offset from which they were.
    pub(super) behind: BTreeMap<Blob, i64>,
    /// The first event of each Stream that is being left. The others that are behind are catching up.
    refused: BTreeMap<Blob, Refused>,
    rests_until: Millis,
    /// They are restored, and no record has been read since.
    untried: bool,
    /// Whether the changelog has an outdated copy.
    pub(super) unsaved: bool,
}

pub(super) struct Refused {
    pub(super) key: Key,
    pub(super) event: Blob,
    pub(super) identity: Option<Identity>,
}

impl Bookmarks {
    pub(super) fn restored(front: i64, behind: BTreeMap<Blob, i64>) -> Self {
        Self { front, behind, untried: true, ..Self::default() }
    }

    /// Makes restored ones fit a partition that has only the offsets in `log` left.
    pub(super) fn confine(&mut self, log: &Range<i64>) {
        for offset in self.behind.values_mut().chain([&mut self.front]) {
            let within = (*offset).max(log.start).min(log.end);
            self.unsaved |= std::mem::replace(offset, within) != within;
        }
        self.behind.retain(|_, from| *from < self.front);
    }

    /// Where a new owner has to begin. The records below are no longer needed.
    pub(super) fn oldest(&self) -> i64 {
        self.behind.values().copied().min().unwrap_or(self.front)
    }

    /// Where reading has to go on, so that no record is read again without a need.
    pub(super) fn position(&self) -> i64 {
        let catching_up = self.behind.iter().filter(|(stream, _)| !self.refused.contains_key(*stream));
        catching_up.map(|(_, offset)| *offset).min().unwrap_or(self.front)
    }

    /// Where to go back to if reading has begun too late, as after the group's offsets were set by hand.
    pub(super) fn missed(&mut self, offset: i64) -> Option<i64> {
        std::mem::take(&mut self.untried).then(|| self.position()).filter(|position| *position < offset)
    }

    /// Whether the record is the next one to take of its Stream. A state has no Stream, and is never left.
    pub(super) fn is_due(&self, stream: Option<&[u8]>, offset: i64) -> bool {
        match stream.and_then(|stream| self.behind.get_key_value(stream)) {
            Some((stream, from)) => offset >= *from && !self.refused.contains_key(stream),
            None => offset >= self.front,
        }
    }

    pub(super) fn leave(&mut self, stream: &[u8], offset: i64, first: Refused, now: Millis) {
        self.rests_until = now + REST;
        self.behind.insert(stream.into(), offset);
        self.refused.insert(stream.into(), first);
    }

    /// Notes that the record at `offset` has been read, whatever became of it.
    pub(super) fn pass(&mut self, offset: i64) {
        self.unsaved |= !self.behind.is_empty();
        self.front = self.front.max(offset + 1);
        self.behind.retain(|stream, from| {
            if !self.refused.contains_key(stream) {
                *from = (offset + 1).max(*from);
            }
            *from < self.front
        });
    }

    /// Offers each Stream's first event again. A Stream whose event is taken begins to catch up.
    pub(super) fn retry<E>(
        &mut self,
        now: Millis,
        mut take: impl FnMut(&[u8], &Refused) -> Result<bool, E>,
    ) -> Result<(), E> {
        if now < self.rests_until {
            return Ok(());
        }
        for (stream, first) in std::mem::take(&mut self.refused) {
            if take(&stream, &first)? {
                self.behind.entry(stream).and_modify(|from| *from += 1);
                self.unsaved = true;
            } else {
                self.refused.insert(stream, first);
            }
        }
        self.behind.retain(|_, from| *from < self.front);
        Ok(())
    }
}
