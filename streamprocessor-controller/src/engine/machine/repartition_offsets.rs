//! The read offset of each input within a task's repartition partition.
//!
//! That partition carries all inputs, so pausing it for an input at its limit would also block the join partners that
//! free space. Instead that input's events are deferred: they stay in Kafka while reading continues, and are read again
//! later.

use std::{collections::BTreeMap, ops::Range};

use super::{
    config::{Blob, Key, Millis},
    identity::Identity,
};

/// The delay before deferred events are retried. It exceeds `fetch.wait.max.ms`, as seeking back discards the fetch
/// that would bring their partners.
const RETRY_DELAY: Millis = 500;

#[derive(Default)]
pub(super) struct RepartitionOffsets {
    /// Every record below this offset is consumed, unless its Stream is in `behind`.
    pub(super) read_offset: i64,
    /// For each Stream with deferred events, the offset of the first.
    pub(super) behind: BTreeMap<Blob, i64>,
    /// The first event of each Stream that is still being deferred. The other Streams in `behind` are catching up.
    deferred: BTreeMap<Blob, DeferredEvent>,
    retry_at: Millis,
    /// Whether no record has been read since the offsets were restored.
    just_restored: bool,
    /// Whether the changelog has an outdated copy.
    pub(super) dirty: bool,
}

pub(super) struct DeferredEvent {
    pub(super) key: Key,
    pub(super) event: Blob,
    pub(super) identity: Option<Identity>,
}

impl RepartitionOffsets {
    pub(super) fn restored(read_offset: i64, behind: BTreeMap<Blob, i64>) -> Self {
        Self { read_offset, behind, just_restored: true, ..Self::default() }
    }

    /// Clamps restored offsets to `log`, the range that the partition still has.
    pub(super) fn clamp_offsets(&mut self, log: &Range<i64>) {
        for offset in self.behind.values_mut().chain([&mut self.read_offset]) {
            let within = (*offset).max(log.start).min(log.end);
            self.dirty |= std::mem::replace(offset, within) != within;
        }
        self.behind.retain(|_, from| *from < self.read_offset);
    }

    /// Where a new owner has to begin. The records below are no longer needed.
    pub(super) fn oldest(&self) -> i64 {
        self.behind.values().copied().min().unwrap_or(self.read_offset)
    }

    /// The offset to read next, so that no record is read again needlessly.
    pub(super) fn position(&self) -> i64 {
        let catching_up = self.behind.iter().filter(|(stream, _)| !self.deferred.contains_key(*stream));
        catching_up.map(|(_, offset)| *offset).min().unwrap_or(self.read_offset)
    }

    /// Where to seek back to if the first record after a restore is too late, as when the group's offsets were set by
    /// hand.
    pub(super) fn rewind_to(&mut self, offset: i64) -> Option<i64> {
        std::mem::take(&mut self.just_restored).then(|| self.position()).filter(|position| *position < offset)
    }

    /// Whether the record is the next one to consume for its Stream. A state has no Stream, and is never deferred.
    pub(super) fn is_due(&self, stream: Option<&[u8]>, offset: i64) -> bool {
        match stream.and_then(|stream| self.behind.get_key_value(stream)) {
            Some((stream, from)) => offset >= *from && !self.deferred.contains_key(stream),
            None => offset >= self.read_offset,
        }
    }

    pub(super) fn defer(&mut self, stream: &[u8], offset: i64, first: DeferredEvent, now: Millis) {
        self.retry_at = now + RETRY_DELAY;
        self.behind.insert(stream.into(), offset);
        self.deferred.insert(stream.into(), first);
    }

    /// Advances past the record at `offset`, whether it was consumed, deferred or skipped.
    pub(super) fn advance(&mut self, offset: i64) {
        self.dirty |= !self.behind.is_empty();
        self.read_offset = self.read_offset.max(offset + 1);
        self.behind.retain(|stream, from| {
            if !self.deferred.contains_key(stream) {
                *from = (offset + 1).max(*from);
            }
            *from < self.read_offset
        });
    }

    /// Offers each Stream's first deferred event again. A Stream whose event is accepted begins to catch up.
    pub(super) fn retry<E>(
        &mut self,
        now: Millis,
        mut take: impl FnMut(&[u8], &DeferredEvent) -> Result<bool, E>,
    ) -> Result<(), E> {
        if now < self.retry_at {
            return Ok(());
        }
        for (stream, first) in std::mem::take(&mut self.deferred) {
            if take(&stream, &first)? {
                self.behind.entry(stream).and_modify(|from| *from += 1);
                self.dirty = true;
            } else {
                self.deferred.insert(stream, first);
            }
        }
        self.behind.retain(|_, from| *from < self.read_offset);
        Ok(())
    }
}
