//! Deduplication: an event counts once, however often it was sent.

use anyhow::Result;

use super::{
    Machine,
    config::{Millis, Task},
    event::Event,
    expiry::WINDOW_GRACE,
    format,
    identity::{IDENTITY_BYTES, Identity},
    key_queue::KeyQueueId,
    window::DedupWindow,
};

/// A window of at least this length, the default, has to survive an outage. With a shorter one, the user has asked that
/// equal events further apart both count.
const LONG_WINDOW: Millis = 24 * 3_600_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Seen {
    Never,
    AsDeadLetter,
    Counted,
}

/// Whether equal events with these timestamps are duplicates, in a window of `length`.
fn is_within(length: Millis, one: Millis, other: Millis) -> bool {
    length >= LONG_WINDOW || one.abs_diff(other) <= length
}

impl Machine<'_, '_> {
    pub(super) fn open_windows(&mut self, task: Task, now: Millis) -> Result<()> {
        for (input, binding) in self.rules.bindings.inputs.iter().enumerate() {
            if let Some(length) = self.rules.windows[input] {
                let window = DedupWindow::open(self.storage.store, task, &binding.stream, length, now)?;
                self.windows.insert((task, input), window);
            }
        }
        Ok(())
    }

    pub(super) fn look_up(&mut self, task: Task, input: usize, identity: Identity) -> Result<Seen> {
        let Some(window) = self.windows.get_mut(&(task, input)) else { return Ok(Seen::Never) };
        Ok(match window.find(self.storage.store, identity.digest)? {
            Some(Identity::WITHDRAWN) => Seen::AsDeadLetter,
            Some(time) if is_within(window.length, time, identity.time) => Seen::Counted,
            _ => Seen::Never,
        })
    }

    /// Marks a dead letter's event as sent again. The window will forget it, and the letter can be redriven for ever.
    pub(super) fn mark_resent(&mut self, id: &KeyQueueId, input: usize, identity: Identity) -> Result<()> {
        self.write(id.task, &self.resent_key(id, input, identity.digest), &identity.time.to_be_bytes())
    }

    fn resent_key(&self, id: &KeyQueueId, input: usize, digest: u128) -> Vec<u8> {
        format::resent_key(&id.key, &self.rules.bindings.inputs[input].stream, digest)
    }

    /// Whether a redriven event has counted since it became a dead letter.
    pub(super) fn has_counted(&mut self, id: &KeyQueueId, input: usize, identity: Identity) -> Result<bool> {
        let read = |value: &[u8]| format::split_time(value).map(|(time, _)| time);
        let resent =
            self.storage.store.get(id.task, &self.resent_key(id, input, identity.digest), read)?.transpose()?;
        Ok(resent.zip(self.rules.windows[input]).is_some_and(|(time, length)| is_within(length, time, identity.time))
            || self.look_up(id.task, input, identity)? == Seen::Counted)
    }

    pub(super) fn remember(&mut self, task: Task, input: usize, identity: Identity, now: Millis) -> Result<()> {
        let Some(window) = self.windows.get_mut(&(task, input)) else { return Ok(()) };
        // Otherwise the first event after an outage would expire the window just before the retries arrive.
        if window.length >= LONG_WINDOW && window.follows_idle_period(identity.time.min(now)) {
            self.window_expiry_from = now + WINDOW_GRACE;
        }
        self.storage.batch.change_bytes += IDENTITY_BYTES;
        window.add(self.storage.store, identity, now)
    }

    /// Removes a dead-lettered event from its window, and returns its record's timestamp if it was there. It has not
    /// counted, so it must when it is sent again.
    pub(super) fn withdraw(&mut self, id: &KeyQueueId, input: usize, event: &[u8]) -> Result<Option<Millis>> {
        let (Some(window), Ok(event)) = (self.windows.get_mut(&(id.task, input)), Event::parse(event)) else {
            return Ok(None);
        };
        let digest = event.digest(&id.key, &mut self.buffer);
        let time = window.find(self.storage.store, digest)?.filter(|time| *time != Identity::WITHDRAWN);
        if time.is_some() {
            self.remember(id.task, input, Identity { digest, time: Identity::WITHDRAWN }, 0)?;
        }
        let mark = self.resent_key(id, input, digest);
        if self.storage.store.replace(id.task, &mark, None)? {
            self.storage.batch.change(id.task, mark, None);
        }
        Ok(time)
    }

    pub(super) fn flush_windows(&mut self, now: Millis) -> Result<()> {
        self.windows.values_mut().try_for_each(|window| window.flush(&mut self.storage, now))?;
        self.bound_windows()?;
        let may_expire = now >= self.window_expiry_from;
        self.windows.values_mut().try_for_each(|window| window.sweep(&mut self.storage, may_expire))
    }

    /// Enforces the limit on remembered events. The largest windows shrink first, so that a busy input does not shorten
    /// the window of a quiet one.
    pub(super) fn bound_windows(&mut self) -> Result<()> {
        let mut excess = self.remembered().saturating_sub(self.rules.remembered_events.into());
        while excess > 0
            && let Some(((_, input), window)) = self.windows.iter_mut().max_by_key(|(_, window)| window.len())
        {
            let count = excess.min(window.len().div_ceil(16));
            excess -= count;
            if let Some(left) = window.shorten(self.storage.store, count)? {
                let shortest = self.storage.batch.stats.shortened.get_or_insert((left, *input));
                *shortest = (left, *input).min(*shortest);
            }
        }
        Ok(())
    }

    pub(super) fn remembered(&self) -> u64 {
        self.windows.values().map(DedupWindow::len).sum()
    }
}
