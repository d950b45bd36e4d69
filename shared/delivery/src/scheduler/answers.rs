//! What the answer to a call means for its events, for the limit and for the breaker.
//!
//! A failure spends a retry only if it is the event's fault: the answer says so, or a later call succeeds. With nothing
//! to compare with, it spends one too.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use super::{Call, Decision, EventId, Phase, Scheduler, breaker::CallNumber, history::History};
use crate::policy::jittered;

/// So many different events that fail in a row are an outage, even while others wait for their first attempt.
const OUTAGE_FAILURES: usize = 10;
/// The backoff after failures that spend no retry doubles from the first to the second.
const MIN_EXCUSED_WAIT: Duration = Duration::from_millis(25);
const MAX_EXCUSED_WAIT: Duration = Duration::from_secs(5);
/// How long an event without retries waits for others to be compared with.
const COMPARISON_WAIT: Duration = Duration::from_secs(1);
/// After such a wait was in vain there is none for this long, or each bad event of a lone key would cost one.
const COMPARISON_PAUSE: Duration = Duration::from_secs(10);
/// How long one event's 429 or 503 shows that another's is not its own fault.
const REFUSAL_MEMORY: Duration = Duration::from_secs(60);

/// The kinds of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The sink got nothing.
    Unreached,
    /// 429 or 503.
    Overloaded,
    TimedOut,
    /// The sink or the event may be at fault.
    Unclear {
        is_retryable: bool,
    },
    /// The sink does not accept the login, or not for this event.
    Unauthorized,
    /// The answer blames the event.
    Rejected,
}

/// A failed attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attempt {
    pub(crate) fault: Fault,
    pub(crate) retry_after: Option<Duration>,
}

pub(crate) enum Answer {
    Accepted,
    Failed(Attempt),
    /// For each event of a batch, its failure if it has one.
    Partial(Vec<Option<Attempt>>),
}

impl Fault {
    fn may_be_processed(self) -> bool {
        matches!(self, Self::TimedOut | Self::Unclear { .. })
    }
}

impl<T> Scheduler<T> {
    pub(crate) fn complete(&mut self, call: &Call, answer: Answer, now: Instant) {
        self.in_flight -= 1;
        match answer {
            Answer::Accepted => {
                call.events.iter().for_each(|id| self.decide(*id, Decision::Accepted));
                self.on_success(call, now);
            }
            Answer::Failed(attempt) => self.on_failure(call, attempt, now),
            Answer::Partial(attempts) => match attempts[..] {
                [Some(only)] => self.on_failure(call, only, now),
                [Some(first), ..] if attempts.iter().all(|it| it.is_some_and(|it| it.fault != Fault::Rejected)) => {
                    self.on_failure(call, first, now);
                }
                _ => self.on_partial_success(call, &attempts, now),
            },
        }
    }

    fn on_success(&mut self, call: &Call, now: Instant) {
        self.tally.successes += 1;
        if self.breaker.on_success(call.number, self.last_call) {
            self.limit.on_recovery();
        }
        self.limit.on_success(self.settings.concurrency, now);
        while let Some(&id) = self.undecided.front()
            && self.events[id].history.as_mut().is_none_or(|history| history.confirm(&self.breaker))
        {
            self.decide(id, Decision::Failed);
        }
    }

    /// A failed event holds the later ones of its key, whatever the sink says of those.
    fn on_partial_success(&mut self, call: &Call, attempts: &[Option<Attempt>], now: Instant) {
        let mut failed_keys = HashSet::new();
        for (&id, attempt) in call.events.iter().zip(attempts) {
            let key = self.events.key(id);
            let is_behind = key.is_some_and(|key| failed_keys.contains(&key));
            failed_keys.extend(key.filter(|_| attempt.is_some()));
            match *attempt {
                None if !is_behind || self.settings.at_most_once => self.decide(id, Decision::Accepted),
                Some(attempt) if self.is_final_for_batch(attempt) => self.spend(id, attempt, false, now),
                Some(attempt) if attempt.fault == Fault::Rejected && !is_behind => self.spend(id, attempt, false, now),
                // A sink may name all that it did not get to, so only an attempt of its own can show a fault.
                Some(_) if !is_behind => {
                    self.history(id).max_batch = 1;
                    self.requeue(id);
                }
                _ => self.requeue(id),
            }
        }
        self.on_success(call, now);
    }

    /// Whether a batch's failure must count for each event, since sending them again might repeat some.
    fn is_final_for_batch(&self, attempt: Attempt) -> bool {
        self.settings.at_most_once && attempt.fault.may_be_processed()
    }

    fn on_failure(&mut self, call: &Call, attempt: Attempt, now: Instant) {
        let (Some(&first), fault, is_batch) = (call.events.first(), attempt.fault, call.events.len() > 1) else {
            return;
        };
        for &id in &call.events {
            let history = self.events[id].history.get_or_insert_with(|| Box::new(History::new(&self.breaker)));
            history.on_failure(&self.breaker, self.last_call);
        }
        self.adapt_limit(first, fault, now);

        // One bad event fails a whole batch.
        let is_halved = is_batch && !self.is_final_for_batch(attempt);
        if fault == Fault::Rejected || (is_halved && matches!(fault, Fault::Unclear { .. })) {
            self.breaker.void_trial(call.number);
        } else if call.is_trial && !self.breaker.excuses(call.number) && self.shows_outage(call, first, fault, now) {
            self.begin_outage(call.number, now);
        }
        // A sink that judges events is back.
        if call.is_probe && fault == Fault::Rejected {
            self.breaker.reset(self.last_call);
        }
        let asked = attempt.retry_after.unwrap_or_default().min(self.policy.retry_after_max);
        if call.is_probe
            && let Some(wait) = self.breaker.probe_wait()
        {
            self.breaker.probe_at(now + jittered(wait, &mut self.random).max(asked));
        } else if !asked.is_zero() {
            self.breaker.probe_at(now + asked);
        }

        if self.is_final_for_batch(attempt) {
            call.events.iter().for_each(|id| self.spend(*id, attempt, false, now));
        } else if is_batch {
            self.retry_batch(call, first, attempt, now);
        } else if self.is_at_fault(call, first, fault, now) {
            let may_be_outage = self.settings.waits_out_outages && self.breaker.open_since().is_none();
            self.spend(first, attempt, may_be_outage && fault != Fault::Rejected, now);
        } else {
            self.excuse(first, attempt, now);
        }
    }

    fn adapt_limit(&mut self, id: EventId, fault: Fault, now: Instant) {
        let Some(history) = &mut self.events[id].history else { return };
        if fault == Fault::Overloaded {
            if !history.was_refused() {
                self.first_refusals = [Some(now), self.first_refusals[0]];
            }
            history.on_refusal(&mut self.tally);
        }
        if (fault == Fault::Overloaded && !history.is_unusual()) || (fault == Fault::TimedOut && !history.is_suspect) {
            self.limit.on_refusal(self.settings.concurrency, now);
        }
    }

    /// Records a failed trial, and tells whether the sink fails for everything.
    fn shows_outage(&mut self, call: &Call, id: EventId, fault: Fault, now: Instant) -> bool {
        let in_a_row = self.breaker.fail_trial(call.number);
        self.history(id).trial = call.number.max(self.breaker.newest_success + 1);
        let has_tried_all = self.events.ready().len() == 0;
        let latest = if has_tried_all { self.breaker.latest_failures() } else { 0 };
        match fault {
            Fault::Unreached | Fault::Unauthorized => in_a_row >= OUTAGE_FAILURES || latest >= 1,
            // A sink that works on other calls is only full.
            Fault::Overloaded if self.in_flight > 0 => false,
            Fault::Overloaded => in_a_row >= OUTAGE_FAILURES || latest >= if self.is_only_refusal(now) { 2 } else { 1 },
            _ => {
                let failing = self.backoffs.len() + self.undecided.len() + 1;
                in_a_row >= OUTAGE_FAILURES || (has_tried_all && self.latest_trials_show_outage(failing))
            }
        }
    }

    /// Events that have left count too, but there must be more of them than of those that are still `failing`.
    pub(super) fn latest_trials_show_outage(&self, failing: usize) -> bool {
        self.breaker.latest_failures() >= if failing >= 2 { 2 } else { 3 }
    }

    /// Whether the one event that is here is also the only one that has been refused lately.
    fn is_only_refusal(&self, now: Instant) -> bool {
        self.events.len() == 1 && self.first_refusals[1].is_none_or(|at| now >= at + REFUSAL_MEMORY)
    }

    pub(super) fn begin_outage(&mut self, call: CallNumber, now: Instant) {
        self.breaker.open(call, now);
        self.refund();
    }

    /// Takes back what was spent since the last success.
    pub(super) fn refund(&mut self) {
        let failed = self.events.iter().filter(|(_, event)| event.history.is_some()).map(|(id, _)| id);
        for id in Vec::from_iter(failed) {
            let event = &mut self.events[id];
            let Some(history) = &mut event.history else { continue };
            let is_confirmed = history.confirm(&self.breaker);
            history.spent -= std::mem::take(&mut history.unconfirmed);
            if event.phase == Phase::Undecided || (matches!(event.phase, Phase::Backoff(_)) && !is_confirmed) {
                self.requeue(id);
            }
        }
    }

    fn is_at_fault(&mut self, call: &Call, id: EventId, fault: Fault, now: Instant) -> bool {
        let is_excused = self.breaker.excuses(call.number);
        match fault {
            _ if !self.settings.waits_out_outages => true,
            Fault::Rejected => true,
            Fault::Unreached => false,
            Fault::Overloaded => !is_excused && (self.is_only_refusal(now) || self.history(id).is_singled_out()),
            Fault::Unauthorized => !is_excused,
            Fault::TimedOut | Fault::Unclear { .. } => !is_excused || (call.is_probe && self.blocks_all_others(id)),
        }
    }

    /// Whether every other event waits behind this one, so that no probe could ever show the sink to be well.
    fn blocks_all_others(&self, id: EventId) -> bool {
        let behind = self.events.key(id).map_or(0, |key| self.events.backlog(key).events);
        behind > 1 && behind == self.events.len()
    }

    /// Halves a batch that may hold a bad event. No event spends a retry before it has failed alone.
    fn retry_batch(&mut self, call: &Call, first: EventId, attempt: Attempt, now: Instant) {
        let is_the_sinks = match attempt.fault {
            Fault::Unreached => self.settings.waits_out_outages,
            Fault::Overloaded => self.history(first).excused < 2,
            _ => false,
        };
        if !is_the_sinks && self.breaker.open_since().is_none() {
            call.events.iter().for_each(|id| self.history(*id).max_batch = call.events.len().div_ceil(2));
        }
        let wait = self.excused_wait(first, attempt);
        let mut keys = HashSet::new();
        for &id in &call.events {
            let is_first_of_key = self.events.key(id).is_none_or(|key| keys.insert(key));
            if is_first_of_key && matches!(attempt.fault, Fault::Unreached | Fault::Overloaded) {
                self.back_off(id, wait, now);
            } else {
                self.requeue(id);
            }
        }
    }

    fn excuse(&mut self, id: EventId, attempt: Attempt, now: Instant) {
        let wait = self.excused_wait(id, attempt);
        self.back_off(id, wait, now);
    }

    /// During an outage it is zero, as the probes have their own waits.
    fn excused_wait(&mut self, id: EventId, attempt: Attempt) -> Duration {
        if self.breaker.open_since().is_some() {
            return Duration::ZERO;
        }
        let history = self.history(id);
        let backoff = MIN_EXCUSED_WAIT.saturating_mul(2u32.saturating_pow(history.excused)).min(MAX_EXCUSED_WAIT);
        history.excused = history.excused.saturating_add(1);
        jittered(backoff, &mut self.random)
            .max(attempt.retry_after.unwrap_or_default().min(self.policy.retry_after_max))
    }

    /// Counts a failure against the user's `retry`. With `may_be_outage`, the next calls must confirm it.
    fn spend(&mut self, id: EventId, attempt: Attempt, may_be_outage: bool, now: Instant) {
        let history = self.history(id);
        history.spent = history.spent.saturating_add(1);
        history.unconfirmed = if may_be_outage { history.unconfirmed.saturating_add(1) } else { 0 };
        history.is_suspect |= attempt.fault == Fault::Rejected;
        let spent = history.spent;
        let is_retryable =
            !matches!(attempt.fault, Fault::Rejected | Fault::Unauthorized | Fault::Unclear { is_retryable: false });
        if is_retryable && spent <= self.policy.retries {
            let wait = jittered(self.policy.wait(spent, attempt.retry_after), &mut self.random);
            self.back_off(id, wait, now);
        } else if self.events[id].ending == Some(Decision::SetAside) {
            self.decide(id, Decision::SetAside);
        } else if !may_be_outage {
            self.decide(id, Decision::Failed);
        } else if self.events[id].ending.is_some() {
            self.requeue(id);
        } else {
            if self.undecided.is_empty() && self.waited_in_vain.is_none_or(|at| now >= at + COMPARISON_PAUSE) {
                self.decide_at = Some(now + COMPARISON_WAIT);
            }
            self.set_phase(id, Phase::Undecided);
        }
    }

    fn back_off(&mut self, id: EventId, wait: Duration, now: Instant) {
        if wait.is_zero() || self.events[id].ending.is_some() {
            self.requeue(id);
        } else {
            self.set_phase(id, Phase::Backoff(now + wait));
        }
    }

    fn history(&mut self, id: EventId) -> &mut History {
        self.events[id].history.get_or_insert_with(|| Box::new(History::new(&self.breaker)))
    }
}
