//! The circuit breaker: it opens when a sink fails for different events in a row, and then lets only probes through.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// The wait between probes doubles from the first to the second.
const MIN_PROBE_WAIT: Duration = Duration::from_millis(50);
const MAX_PROBE_WAIT: Duration = Duration::from_secs(2);
/// A probe that is unanswered for this long no longer keeps the next from starting.
const PROBE_OVERDUE: Duration = Duration::from_secs(5);

/// Counts calls in the order of their start, from 1.
pub(super) type CallNumber = u64;

#[derive(Default)]
pub(super) struct Breaker {
    /// The calls that say something about the sink, and started or failed after the newest success. Each is of another
    /// event.
    trials: VecDeque<Trial>,
    /// The call that started last, of those that succeeded.
    pub(super) newest_success: CallNumber,
    outage: Option<Outage>,
    /// The last call that started before the end of an outage.
    last_excused: CallNumber,
    /// How many outages have ended.
    pub(super) recoveries: u32,
}

struct Trial {
    call: CallNumber,
    failed: bool,
}

struct Outage {
    since: Instant,
    /// The success of an earlier call says nothing about the present.
    after: CallNumber,
    next_probe: Instant,
    wait: Duration,
}

impl Breaker {
    pub(super) fn open_since(&self) -> Option<Instant> {
        self.outage.as_ref().map(|outage| outage.since)
    }

    /// Whether the call's failure falls into an outage.
    pub(super) fn excuses(&self, call: CallNumber) -> bool {
        self.outage.is_some() || call <= self.last_excused
    }

    /// Whether a failed trial still counts: there has been no success since `call`, and no fresh start.
    pub(super) fn remembers(&self, call: CallNumber) -> bool {
        call > self.newest_success.max(self.last_excused)
    }

    pub(super) fn begin_trial(&mut self, call: CallNumber) {
        self.trials.push_back(Trial { call, failed: false });
    }

    /// Forgets a trial whose end says nothing about the sink.
    pub(super) fn void_trial(&mut self, call: CallNumber) {
        if let Ok(position) = self.trials.binary_search_by_key(&call, |trial| trial.call) {
            self.trials.remove(position);
        }
    }

    /// Returns how many trials in a row have failed with this one.
    pub(super) fn fail_trial(&mut self, call: CallNumber) -> usize {
        // A slow call that a success has overtaken still counts: it may be among the first of an outage.
        let position = self.trials.partition_point(|trial| trial.call < call);
        match self.trials.get_mut(position).filter(|trial| trial.call == call) {
            Some(trial) => trial.failed = true,
            None => self.trials.insert(position, Trial { call, failed: true }),
        }
        let failed = |trial: &&Trial| trial.failed;
        self.trials.range(..position).rev().take_while(failed).count()
            + self.trials.range(position..).take_while(failed).count()
    }

    /// How many of the latest trials have failed.
    pub(super) fn latest_failures(&self) -> usize {
        self.trials.iter().rev().take_while(|trial| trial.failed).count()
    }

    pub(super) fn awaits_trials(&self) -> bool {
        self.trials.iter().any(|trial| !trial.failed)
    }

    /// Returns whether this success ends an outage. `last_call` is the last that has started.
    pub(super) fn on_success(&mut self, call: CallNumber, last_call: CallNumber) -> bool {
        self.newest_success = self.newest_success.max(call);
        while self.trials.pop_front_if(|trial| trial.call <= call).is_some() {}
        let recovered = self.outage.take_if(|outage| call > outage.after).is_some();
        if recovered {
            self.last_excused = last_call;
            self.recoveries = self.recoveries.wrapping_add(1);
        }
        recovered
    }

    /// Opens at the failure of `call`.
    pub(super) fn open(&mut self, call: CallNumber, now: Instant) {
        self.trials.clear();
        self.outage = Some(Outage { since: now, after: call, next_probe: now, wait: MIN_PROBE_WAIT });
    }

    /// Forgets the failures of all calls up to `last_call`, and closes.
    pub(super) fn reset(&mut self, last_call: CallNumber) {
        self.trials.clear();
        (self.outage, self.last_excused) = (None, last_call);
    }

    /// When the next probe may start, while the breaker is open.
    pub(super) fn next_probe(&self) -> Option<Instant> {
        self.outage.as_ref().map(|outage| outage.next_probe)
    }

    pub(super) fn on_probe_start(&mut self, now: Instant) {
        self.probe_at(now + PROBE_OVERDUE);
    }

    /// Returns the wait before the next probe, and doubles it.
    pub(super) fn probe_wait(&mut self) -> Option<Duration> {
        let wait = &mut self.outage.as_mut()?.wait;
        Some(std::mem::replace(wait, (*wait * 2).min(MAX_PROBE_WAIT)))
    }

    pub(super) fn probe_at(&mut self, at: Instant) {
        if let Some(outage) = &mut self.outage {
            outage.next_probe = at;
        }
    }
}
