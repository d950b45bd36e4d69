//! Takes an event once, however often its sender has sent it.

use anyhow::Result;

use super::{
    Machine,
    event::Event,
    expiry::WINDOW_GRACE,
    format::{IDENTITY_BYTES, Identity},
    lane::LaneId,
    plan::{Millis, Task},
    window::Window,
};

/// A window of at least this length, the default, has to outlast an outage. A shorter one is the user's word that
/// equal events which are further apart both count.
const LONG_WINDOW: Millis = 24 * 3_600_000;

impl Machine<'_, '_> {
    pub(super) fn open_windows(&mut self, task: Task, now: Millis) -> Result<()> {
        for (input, binding) in self.rules.bindings.inputs.iter().enumerate() {
            if let Some(length) = self.rules.windows[input] {
                let window = Window::open(self.ledger.store, task, &binding.stream, length, now)?;
                self.windows.insert((task, input), window);
            }
        }
        Ok(())
    }

    pub(super) fn is_duplicate(&mut self, task: Task, input: usize, identity: Identity) -> Result<bool> {
        let Some(window) = self.windows.get_mut(&(task, input)) else { return Ok(false) };
        let original = window.find(self.ledger.store, identity.digest)?;
        Ok(original.is_some_and(|time| window.length >= LONG_WINDOW || time.abs_diff(identity.time) <= window.length))
    }

    pub(super) fn remember(&mut self, task: Task, input: usize, identity: Identity, now: Millis) -> Result<()> {
        let Some(window) = self.windows.get_mut(&(task, input)) else { return Ok(()) };
        // The first event after an outage would end the window just before the retries come.
        if window.length >= LONG_WINDOW && window.ends_silence(identity.time.min(now)) {
            self.forgetting_from = now + WINDOW_GRACE;
        }
        self.ledger.batch.bytes += IDENTITY_BYTES;
        window.add(self.ledger.store, identity, now)
    }

    /// An event that is given up has not counted, so it has to when its dead letter is sent again.
    pub(super) fn withdraw(&mut self, &LaneId { task, ref key }: &LaneId, input: usize, event: &[u8]) -> Result<()> {
        let (Some(window), Ok(event)) = (self.windows.get_mut(&(task, input)), Event::parse(event)) else {
            return Ok(());
        };
        let digest = event.digest(key, &mut self.buffer);
        match window.find(self.ledger.store, digest)? {
            Some(_) => self.remember(task, input, Identity { digest, time: Identity::WITHDRAWN }, 0),
            None => Ok(()),
        }
    }

    pub(super) fn store_windows(&mut self, now: Millis) -> Result<()> {
        self.windows.values_mut().try_for_each(|window| window.store_fresh(&mut self.ledger, now))?;
        self.bound_windows()?;
        let may_expire = now >= self.forgetting_from;
        self.windows.values_mut().try_for_each(|window| window.sweep(&mut self.ledger, may_expire))
    }

    /// The largest give way, so that a busy input does not shorten the window of a quiet one.
    pub(super) fn bound_windows(&mut self) -> Result<()> {
        let mut excess = self.remembered().saturating_sub(self.rules.remembered_events.into());
        while excess > 0
            && let Some(((_, input), window)) = self.windows.iter_mut().max_by_key(|(_, window)| window.len())
        {
            let count = excess.min(window.len().div_ceil(16));
            excess -= count;
            if let Some(left) = window.shorten(self.ledger.store, count)? {
                let shortest = self.ledger.batch.tally.shortened.get_or_insert((left, *input));
                *shortest = (left, *input).min(*shortest);
            }
        }
        Ok(())
    }

    pub(super) fn remembered(&self) -> u64 {
        self.windows.values().map(Window::len).sum()
    }
}
