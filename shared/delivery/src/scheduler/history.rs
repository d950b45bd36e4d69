//! What an event's failed attempts say about it.

use super::breaker::{Breaker, CallNumber};

/// An event's refusals count against it once a good event's chance of as many is below this.
const IMPLAUSIBLE: f64 = 1e-10;
/// Below this chance, they say nothing of how a good event fares.
const RARE: f64 = 1e-3;
/// Below this one, they are no sign that the sink is full.
const UNUSUAL: f64 = 0.1;

/// The running totals of a sink's successes, and of its answers 429 and 503.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) successes: u64,
    pub(super) refusals: u64,
}

pub(super) struct History {
    /// The failed attempts that count against the user's `retry`.
    pub(super) spent: u32,
    /// Those of them that no later success has confirmed. An outage takes them back.
    pub(super) unconfirmed: u32,
    /// The failed attempts that did not count.
    pub(super) excused: u32,
    /// The last call that had started when it last failed.
    failed_after: CallNumber,
    /// Its failure counts as a trial of the sink until this call, or a later one, succeeds.
    pub(super) trial: CallNumber,
    /// Whether it seems to be at fault itself, so that its failures are no sign of an outage.
    pub(super) is_suspect: bool,
    /// [`Breaker::recoveries`] at its first failure.
    recoveries: u32,
    /// The chance that a good event is refused as often as this one was, by how the others fared meanwhile.
    chance: f64,
    tally: Option<Tally>,
    /// The most events in a call with this one. Each failed batch halves it.
    pub(super) max_batch: usize,
}

impl History {
    pub(super) fn new(breaker: &Breaker) -> Self {
        Self {
            spent: 0,
            unconfirmed: 0,
            excused: 0,
            failed_after: 0,
            trial: 0,
            is_suspect: false,
            recoveries: breaker.recoveries,
            chance: 1.0,
            tally: None,
            max_batch: usize::MAX,
        }
    }

    pub(super) fn failed_after(&self) -> CallNumber {
        self.failed_after
    }

    /// Confirms its failures if a call that started after the last of them has succeeded. Returns whether all are.
    pub(super) fn confirm(&mut self, breaker: &Breaker) -> bool {
        if self.unconfirmed > 0 && breaker.newest_success > self.failed_after {
            (self.unconfirmed, self.is_suspect) = (0, true);
        }
        self.unconfirmed == 0
    }

    /// Whether its next call would say something new about the sink.
    pub(super) fn is_trial(&mut self, breaker: &Breaker) -> bool {
        self.confirm(breaker);
        !self.is_suspect && !breaker.remembers(self.trial)
    }

    pub(super) fn on_failure(&mut self, breaker: &Breaker, last_call: CallNumber) {
        self.confirm(breaker);
        self.failed_after = last_call;
        // A few bad events look like an outage while nothing else is sent, but they fail after each end of it.
        self.is_suspect |= breaker.recoveries.wrapping_sub(self.recoveries) >= 2;
    }

    /// Records an answer 429 or 503 in `tally`, and what it says of this event.
    pub(super) fn on_refusal(&mut self, tally: &mut Tally) {
        if let Some(before) = self.tally {
            let refusals = (tally.refusals - before.refusals + 1) as f64;
            self.chance *= refusals / (refusals + (tally.successes - before.successes) as f64);
        }
        tally.refusals += u64::from(self.chance >= RARE);
        self.tally = Some(*tally);
    }

    pub(super) fn was_refused(&self) -> bool {
        self.tally.is_some()
    }

    /// Whether the sink refuses this event while it takes the others.
    pub(super) fn is_singled_out(&self) -> bool {
        self.chance < IMPLAUSIBLE
    }

    pub(super) fn is_unusual(&self) -> bool {
        self.chance < UNUSUAL
    }
}
