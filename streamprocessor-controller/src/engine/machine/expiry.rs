//! Events whose join partners have not arrived in time: they become dead letters, or the function gets them alone.

use anyhow::{Context, Result};

use super::{
    Machine, after,
    config::{Millis, OnTimeout, Task},
    dead_letter::DeadLetterRecord,
    format::{self, EXPIRY_PREFIX, WaitingKey},
    key_queue::{KeyQueueId, WaitingEvent},
    poison::Reason,
};

/// The most events that a task checks in one tick.
const CHECKS_PER_TICK: usize = 200;
const MAX_GRACE: Millis = 30_000;
/// How long window expiry is postponed. A duplicate may be in a partition that another replica has yet to forward.
pub(super) const WINDOW_GRACE: Millis = 600_000;

impl Machine<'_, '_> {
    /// Postpones expiry after a time without reading, so that partners and duplicates that arrived meanwhile are read
    /// first.
    pub(crate) fn postpone_expiry(&mut self, now: Millis) {
        self.expiry_from = now + self.rules.expiry().unwrap_or_default().min(MAX_GRACE);
        self.window_expiry_from = now + WINDOW_GRACE;
    }

    pub(super) fn expire(&mut self, now: Millis) -> Result<()> {
        let Some(timeout) = self.rules.expiry().filter(|_| !self.layout.is_draining()) else { return Ok(()) };
        // The function acts on a timeout, so that waits for the backlog as a timer does, unless it must make room.
        if self.rules.on_timeout == OnTimeout::Call && self.limit_reached().is_none() {
            let expired_to = self.timers.watermark.checked_sub(timeout);
            let from = expired_to.map_or(Vec::new(), |time| format::expiry_key(time, u64::MAX));
            let next = self.tasks.keys().map(|task| self.first_time(*task, &EXPIRY_PREFIX, &from));
            self.timers.next_timeout =
                next.collect::<Result<Vec<_>>>()?.into_iter().flatten().min().map(|it| it + timeout);
            let Some(expired_to) = expired_to else { return Ok(()) };
            self.expired_to = expired_to;
        } else if now >= self.expiry_from {
            self.expired_to = now.saturating_sub(timeout);
        } else {
            return Ok(());
        }
        let end = format::expiry_key(self.expired_to, u64::MAX);
        for (task, mut from) in self.tasks.clone() {
            for _ in 0..CHECKS_PER_TICK {
                if self.is_full() || (self.rules.on_timeout == OnTimeout::Call && !self.wants_due()) {
                    break;
                }
                let Some((key, waiting_key)) =
                    self.storage.store.first(task, &EXPIRY_PREFIX, &from)?.filter(|it| it.0 <= end)
                else {
                    from.clear();
                    break;
                };
                self.expire_one(task, &waiting_key)?;
                from = after(key);
            }
            self.tasks.insert(task, from);
        }
        Ok(())
    }

    fn expire_one(&mut self, task: Task, stored_at: &[u8]) -> Result<()> {
        let waiting_key = WaitingKey::decode(stored_at)?;
        let id = KeyQueueId { task, key: waiting_key.key.clone() };
        let mut key_queue = self.check_out(&id)?;
        // While the key has calls to make, the event may be part of one: it waits for the function, not a partner.
        let input = self.rules.input(waiting_key.stream).filter(|_| key_queue.calls() == 0);
        if self.rules.on_timeout == OnTimeout::Call {
            key_queue.timed_out |= input.is_some();
        } else if let Some(input) = input {
            let waiting = self.storage.store.get(task, stored_at, |value| WaitingEvent::decode(&waiting_key, value))?;
            let waiting = waiting.context("the store has lost an event")??;
            self.storage.remove_stored(&id, &mut key_queue, input, &waiting)?;
            let (stream, poison) =
                (&self.rules.bindings.inputs[input].stream, Reason::Expired.because("no partner came in time"));
            let time = self.withdraw(&id, input, &waiting.event)?;
            let letter = DeadLetterRecord::of_event(stream, &id, waiting.event, time);
            self.storage.batch.push_dead_letter(self.layout, letter, &poison);
        }
        self.check_in(id, key_queue)
    }
}
