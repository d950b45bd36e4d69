//! Gives up events whose partners have not come in time.

use anyhow::{Context, Result};

use super::{
    Machine, after,
    dead_letter::Letter,
    format::{self, EXPIRY_PREFIX, Place},
    lane::{LaneId, Waiting},
    plan::{Millis, Task},
    poison::Reason,
};

/// How many a task looks at in one tick.
const STEP: usize = 200;
const MAX_GRACE: Millis = 30_000;
/// A duplicate may be in a partition that another replica has yet to forward.
pub(super) const WINDOW_GRACE: Millis = 600_000;

impl Machine<'_, '_> {
    /// After a time without reading, partners and duplicates that came meanwhile get their chance first.
    pub(crate) fn put_off_expiry(&mut self, now: Millis) {
        self.expiry_from = now + self.rules.expiry().unwrap_or_default().min(MAX_GRACE);
        self.forgetting_from = now + WINDOW_GRACE;
    }

    pub(super) fn expire(&mut self, now: Millis) -> Result<()> {
        let Some(timeout) = self.rules.expiry().filter(|_| now >= self.expiry_from) else { return Ok(()) };
        let end = format::expiry_key(now.saturating_sub(timeout), u64::MAX);
        for (task, mut from) in self.tasks.clone() {
            for _ in 0..STEP {
                if self.is_full() {
                    break;
                }
                let Some((key, place)) = self.ledger.store.first(task, &EXPIRY_PREFIX, &from)?.filter(|it| it.0 <= end)
                else {
                    from.clear();
                    break;
                };
                self.expire_one(task, &place)?;
                from = after(key);
            }
            self.tasks.insert(task, from);
        }
        Ok(())
    }

    fn expire_one(&mut self, task: Task, stored_at: &[u8]) -> Result<()> {
        let place = Place::decode(stored_at)?;
        let id = LaneId { task, key: place.key.clone() };
        let mut lane = self.take(&id)?;
        // While the key has calls to make, the event may be part of one: it waits for the function, not a partner.
        if let Some(input) = self.rules.input(place.stream).filter(|_| lane.calls() == 0) {
            let waiting = self.ledger.store.get(task, stored_at, |value| Waiting::decode(&place, value))?;
            let waiting = waiting.context("the store has lost an event")??;
            self.ledger.remove_stored(&id, &mut lane, input, &waiting)?;
            let (stream, poison) =
                (&self.rules.bindings.inputs[input].stream, Reason::Expired.because("no partner came in time"));
            self.withdraw(&id, input, &waiting.event)?;
            let letter = Letter::of_event(stream, place.key, waiting.event);
            self.ledger.batch.discard(&self.layout.dead_letters, letter, &poison);
        }
        self.put(id, lane)
    }
}
