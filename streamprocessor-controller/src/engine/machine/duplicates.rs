//! Deduplication: an event counts once, however often it was sent.

use anyhow::Result;

use super::{
    Machine,
    config::{Millis, Task},
    event::Event,
    expiry::WINDOW_GRACE,
    identity::{IDENTITY_BYTES, Identity},
    key_queue::KeyQueueId,
    window::DedupWindow,
};

/// A window of at least this length, the default, has to survive an outage. With a shorter one, the user has asked that
/// equal events further apart both count.
const LONG_WINDOW: Millis = 24 * 3_600_000;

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

    pub(super) fn is_duplicate(&mut self, task: Task, input: usize, identity: Identity) -> Result<bool> {
        let Some(window) = self.windows.get_mut(&(task, input)) else { return Ok(false) };
        let original = window.find(self.storage.store, identity.digest)?;
        Ok(original.is_some_and(|time| window.length >= LONG_WINDOW || time.abs_diff(identity.time) <= window.length))
    }

    pub(super) fn remember(&mut self, task: Task, input: usize, identity: Identity, now: Millis) -> Result<()> {
        let Some(window) = self.windows.get_mut(&(task, input)) else { return Ok(()) };
        // Otherwise the first event after an outage would expire the window just before the retries arrive.
        if window.length >= LONG_WINDOW && window.follows_idle_period(identity.time.min(now)) {
            self.window_expiry_from = now + WINDOW_GRACE;
        }
        self.storage.batch.bytes += IDENTITY_BYTES;
        window.add(self.storage.store, identity, now)
    }

    /// Removes a dead-lettered event from its window, and returns whether it was there. It has not counted, so it must
    /// when it is sent again.
    pub(super) fn withdraw(
        &mut self,
        &KeyQueueId { task, ref key }: &KeyQueueId,
        input: usize,
        event: &[u8],
    ) -> Result<bool> {
        let (Some(window), Ok(event)) = (self.windows.get_mut(&(task, input)), Event::parse(event)) else {
            return Ok(false);
        };
        let digest = event.digest(key, &mut self.buffer);
        match window.find(self.storage.store, digest)? {
            Some(_) => self.remember(task, input, Identity { digest, time: Identity::WITHDRAWN }, 0).map(|()| true),
            None => Ok(false),
        }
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
