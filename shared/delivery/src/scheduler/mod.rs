//! Decides what may be sent to one sink next, and what each answer means for its events. It does no I/O.
//!
//! The events of a key go one call at a time, in the order of arrival. An event keeps its key until it is removed, so
//! also while it waits for a retry or is being dead-lettered.

mod answers;
mod breaker;
mod history;
mod limit;
mod queues;
mod rate;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use smallvec::SmallVec;

pub use self::queues::KeyBacklog;
pub(crate) use self::{
    answers::{Answer, Attempt, Fault},
    queues::EventId,
};
use self::{
    breaker::{Breaker, CallNumber},
    history::{History, Tally},
    limit::AdaptiveLimit,
    queues::Queues,
    rate::RateLimiter,
};
use crate::{OrderKey, Policy, policy::jittered};

/// The most that users may set as a batch's size.
pub const MAX_BATCH_SIZE: usize = 1000;
/// A batch ends before its events exceed this. Encoded, it then stays below the 1 MiB that many proxies accept.
const MAX_BATCH_BYTES: usize = 640 * 1024;

/// How events are sent to one sink.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// The most calls at a time. The limit adapts below it.
    pub concurrency: usize,
    /// The most events in a call. With `None` each is sent by itself, and not as a batch of one.
    pub batch_size: Option<usize>,
    /// The most first attempts in a second.
    pub max_rate: Option<f64>,
    /// Whether failures during an outage spend no retries. Otherwise every failure does.
    pub waits_out_outages: bool,
    /// Whether an event that the sink may have processed is sent again only as the user's `retry` says.
    pub at_most_once: bool,
    /// Whether keys take turns, as partitions should. Otherwise the oldest event goes first.
    pub round_robin: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            concurrency: 1,
            batch_size: None,
            max_rate: None,
            waits_out_outages: true,
            at_most_once: false,
            round_robin: false,
        }
    }
}

/// What the scheduler needs to know of a new event.
#[derive(Clone, Copy, Default)]
pub struct Arrival {
    /// An event without a key waits for no other.
    pub key: Option<OrderKey>,
    pub bytes: usize,
    /// Whether it is known to have failed before, so that another failure is no sign of an outage.
    pub has_failed: bool,
}

/// One request, to be handed back to [`Scheduler::complete`] or [`Scheduler::cancel`].
pub(crate) struct Call {
    number: CallNumber,
    is_probe: bool,
    /// Whether its failure would say something new about the sink.
    is_trial: bool,
    pub(crate) events: SmallVec<[EventId; 2]>,
}

/// The end of an event's attempts. It stays until [`Scheduler::remove`] or [`Scheduler::hold`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Accepted,
    /// It is at fault, and has no retries left.
    Failed,
    SetAside,
    Withdrawn,
}

struct Event<T> {
    value: T,
    phase: Phase,
    /// What becomes of it in place of another attempt.
    ending: Option<Decision>,
    is_admitted: bool,
    history: Option<Box<History>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Queued,
    InFlight,
    Backoff(Instant),
    /// It has no retries left, and the next calls will show whether the sink is at fault.
    Undecided,
    Decided,
}

pub(crate) struct Scheduler<T> {
    settings: Settings,
    policy: Policy,
    events: Queues<Event<T>>,
    backoffs: BTreeSet<(Instant, EventId)>,
    undecided: VecDeque<EventId>,
    /// Until when the undecided events wait for others to arrive, and when such a wait last brought none.
    decide_at: Option<Instant>,
    waited_in_vain: Option<Instant>,
    decisions: VecDeque<(EventId, Decision)>,
    in_flight: usize,
    last_call: CallNumber,
    limit: AdaptiveLimit,
    rate: RateLimiter,
    breaker: Breaker,
    tally: Tally,
    /// When an event was last refused with 429 or 503 for the first time, and when the one before it was.
    first_refusals: [Option<Instant>; 2],
    /// When a limit that keeps a ready event back will allow it.
    blocked_until: Option<Instant>,
    random: fastrand::Rng,
}

impl<T> Scheduler<T> {
    pub(crate) fn new(settings: Settings, policy: Policy, random: fastrand::Rng) -> Self {
        Self {
            settings,
            policy,
            events: Queues::new(),
            backoffs: BTreeSet::new(),
            undecided: VecDeque::new(),
            decide_at: None,
            waited_in_vain: None,
            decisions: VecDeque::new(),
            in_flight: 0,
            last_call: 0,
            limit: AdaptiveLimit::new(),
            rate: RateLimiter::default(),
            breaker: Breaker::default(),
            tally: Tally::default(),
            first_refusals: [None; 2],
            blocked_until: None,
            random,
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn configure(&mut self, settings: Settings, policy: Policy) {
        (self.settings, self.policy) = (settings, policy);
        if !settings.waits_out_outages {
            self.breaker.reset(self.last_call);
        }
    }

    pub(crate) fn push(&mut self, arrival: Arrival, value: T) {
        let history = arrival.has_failed.then(|| {
            let mut history = Box::new(History::new(&self.breaker));
            history.is_suspect = true;
            history
        });
        let event = Event { value, phase: Phase::Queued, ending: None, is_admitted: false, history };
        self.events.push(arrival.key, arrival.bytes, event);
    }

    /// The next call, if one may start. If none may, [`Self::wake_at`] says when time alone changes that.
    pub(crate) fn start(&mut self, now: Instant) -> Option<Call> {
        self.expire(now);
        self.blocked_until = None;
        if self.in_flight >= self.settings.concurrency || self.events.ready().len() == 0 {
            return None;
        }
        let is_probe = self.breaker.open_since().is_some();
        let events = if is_probe { self.take_probe(now) } else { self.take_batch(now) };
        let events = events.map_err(|due| self.blocked_until = Some(due)).ok()?;
        self.in_flight += 1;
        self.last_call += 1;
        let history = &mut self.events[*events.first()?].history;
        let is_trial = self.settings.waits_out_outages
            && !is_probe
            && history.as_mut().is_none_or(|history| history.is_trial(&self.breaker));
        if is_trial {
            self.breaker.begin_trial(self.last_call);
        }
        Some(Call { number: self.last_call, is_probe, is_trial, events })
    }

    pub(crate) fn wake_at(&self) -> Option<Instant> {
        [self.blocked_until, self.backoffs.first().map(|(at, _)| *at), self.decide_at].into_iter().flatten().min()
    }

    /// Takes what is ready and, for a batch, what follows it under the same keys.
    fn take_batch(&mut self, now: Instant) -> Result<SmallVec<[EventId; 2]>, Instant> {
        self.limit.admit(self.in_flight, now)?;
        let (mut batch, mut most, mut bytes) = (SmallVec::new(), self.settings.batch_size.unwrap_or(1), 0);
        // The key of the last event that was taken, and the position of the next in its queue.
        let (mut key, mut position) = (None, 0);
        while batch.len() < most {
            let follower = self.events.nth(key, position).filter(|id| self.events[*id].can_follow());
            let Some(id) = follower.or_else(|| self.events.ready().next()) else { break };
            (key, position) = (self.events.key(id), if follower.is_some() { position + 1 } else { 1 });
            most = self.events[id].history.as_ref().map_or(most, |history| history.max_batch.min(most));
            bytes += self.events.bytes(id);
            if !batch.is_empty() && (batch.len() >= most || bytes > MAX_BATCH_BYTES) {
                break;
            }
            match self.take(id, now) {
                Ok(()) => batch.push(id),
                Err(due) if batch.is_empty() => return Err(due),
                Err(_) => break,
            }
        }
        Ok(batch)
    }

    /// Takes the newest event that has never failed, or else the one whose failure is longest ago. So a run of bad
    /// events cannot hide the good ones behind it.
    fn take_probe(&mut self, now: Instant) -> Result<SmallVec<[EventId; 2]>, Instant> {
        if let Some(due) = self.breaker.next_probe().filter(|due| now < *due) {
            return Err(due);
        }
        let failed_after = |id: &EventId| self.events[*id].history.as_ref().map(|history| history.failed_after());
        let id = self.events.ready().rev().min_by_key(failed_after).ok_or(now)?;
        self.take(id, now)?;
        self.breaker.on_probe_start(now);
        Ok(SmallVec::from_slice(&[id]))
    }

    fn take(&mut self, id: EventId, now: Instant) -> Result<(), Instant> {
        let event = &mut self.events[id];
        if let Some(rate) = self.settings.max_rate.filter(|_| !event.is_admitted) {
            self.rate.take(rate, now)?;
        }
        (event.phase, event.is_admitted) = (Phase::InFlight, true);
        self.events.take(id);
        Ok(())
    }

    fn expire(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.backoffs.first().filter(|(at, _)| *at <= now) {
            self.requeue(id);
        }
        self.decide_at.take_if(|at| *at <= now);
        // With nothing to compare with, the user's `retry` stands.
        if !self.undecided.is_empty()
            && self.decide_at.is_none()
            && self.events.ready().len() == 0
            && !self.breaker.awaits_trials()
        {
            if self.latest_trials_show_outage(self.undecided.len() + self.backoffs.len()) {
                return self.begin_outage(self.last_call, now);
            }
            self.waited_in_vain = Some(now);
            while let Some(&id) = self.undecided.front() {
                self.decide(id, Decision::Failed);
            }
        }
    }

    /// Ends a call that was dropped before its answer. Its events spend nothing.
    pub(crate) fn cancel(&mut self, call: &Call, now: Instant) {
        self.in_flight -= 1;
        self.breaker.void_trial(call.number);
        if call.is_probe {
            self.breaker.probe_at(now);
        }
        call.events.iter().for_each(|id| self.requeue(*id));
    }

    pub(crate) fn next_decision(&mut self) -> Option<(EventId, Decision)> {
        self.decisions.pop_front()
    }

    /// Removes an event that is not in flight, which frees its key.
    pub(crate) fn remove(&mut self, id: EventId) -> T {
        self.set_phase(id, Phase::Decided);
        let (event, next) = self.events.remove(id, self.settings.round_robin);
        if let Some(next) = next
            && let Some(ending) = self.events[next].ending
        {
            self.decide(next, ending);
        }
        event.value
    }

    /// Tries a decided event again after `wait`, with all its retries.
    pub(crate) fn hold(&mut self, id: EventId, wait: Duration, now: Instant) {
        if let Some(history) = &mut self.events[id].history {
            (history.spent, history.unconfirmed) = (0, 0);
        }
        if self.events[id].ending == Some(Decision::Withdrawn) {
            return self.decide(id, Decision::Withdrawn);
        }
        let at = now + jittered(wait, &mut self.random);
        self.set_phase(id, Phase::Backoff(at));
    }

    /// Starts afresh after a change of the sink's address or login: earlier failures say nothing of the new one.
    pub(crate) fn retry_now(&mut self) {
        self.refund();
        // A late trial is remembered under the number of the next call.
        self.last_call += 1;
        self.breaker.reset(self.last_call);
        self.limit.on_recovery();
        while let Some(&(_, id)) = self.backoffs.first() {
            self.requeue(id);
        }
    }

    /// Removes the chosen events that wait. The others get no further attempt: they are decided as withdrawn then.
    pub(crate) fn withdraw(&mut self, chosen: impl FnMut(&T) -> bool) -> Vec<T> {
        let mut ids = self.choose(chosen);
        // None is marked before it is sure to stay, as a mark decides an event that becomes the first of its key.
        let staying = Vec::from_iter(ids.extract_if(.., |id| self.events[*id].is_under_way()));
        ids.iter().for_each(|id| self.events[*id].ending = None);
        let removed = ids.into_iter().map(|id| self.remove(id)).collect();
        staying.into_iter().for_each(|id| self.events[id].ending = Some(Decision::Withdrawn));
        removed
    }

    /// Decides the chosen events as set aside, each in place of its next attempt.
    pub(crate) fn set_aside(&mut self, chosen: impl FnMut(&T) -> bool) {
        for id in self.choose(chosen) {
            let event = &mut self.events[id];
            let ending = *event.ending.get_or_insert(Decision::SetAside);
            if matches!(event.phase, Phase::Backoff(_) | Phase::Undecided) || self.events.is_ready(id) {
                self.decide(id, ending);
            }
        }
    }

    /// Removes the last events of a key that have never been tried, down to `keep`. Returns them in their order.
    pub(crate) fn truncate(&mut self, key: OrderKey, keep: usize) -> Vec<T> {
        let mut removed = Vec::new();
        for position in (keep..self.events.backlog(key).events).rev() {
            let untried = |id: &EventId| !self.events[*id].is_admitted && self.events[*id].phase == Phase::Queued;
            let Some(id) = self.events.nth(Some(key), position).filter(untried) else { break };
            removed.push(self.remove(id));
        }
        removed.reverse();
        removed
    }

    fn choose(&self, mut chosen: impl FnMut(&T) -> bool) -> Vec<EventId> {
        self.events.iter().filter(|(_, event)| chosen(&event.value)).map(|(id, _)| id).collect()
    }

    /// Queues an event for its next attempt, unless it is to get none.
    fn requeue(&mut self, id: EventId) {
        self.set_phase(id, Phase::Queued);
        self.events.put_back(id);
        if let Some(ending) = self.events[id].ending.filter(|it| *it == Decision::Withdrawn || self.events.is_ready(id))
        {
            self.decide(id, ending);
        }
    }

    fn decide(&mut self, id: EventId, decision: Decision) {
        self.set_phase(id, Phase::Decided);
        self.events.take(id);
        self.decisions.push_back((id, decision));
    }

    /// All changes of phase but a start go through here, to keep the lists of waiting events right.
    fn set_phase(&mut self, id: EventId, phase: Phase) {
        match std::mem::replace(&mut self.events[id].phase, phase) {
            Phase::Backoff(at) => _ = self.backoffs.remove(&(at, id)),
            Phase::Undecided if self.undecided.pop_front_if(|first| *first == id).is_none() => {
                self.undecided.retain(|other| *other != id);
            }
            _ => {}
        }
        match phase {
            Phase::Backoff(at) => _ = self.backoffs.insert((at, id)),
            Phase::Undecided => self.undecided.push_back(id),
            _ => {}
        }
    }

    pub(crate) fn get(&self, id: EventId) -> &T {
        &self.events[id].value
    }

    pub(crate) fn get_mut(&mut self, id: EventId) -> &mut T {
        &mut self.events[id].value
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.events.iter().map(|(_, event)| &event.value)
    }

    pub(crate) fn first(&self, key: OrderKey) -> Option<&T> {
        self.events.nth(Some(key), 0).map(|id| self.get(id))
    }

    pub(crate) fn backlog(&self, key: OrderKey) -> KeyBacklog {
        self.events.backlog(key)
    }

    /// The size of a call's events.
    pub(crate) fn bytes(&self, call: &Call) -> usize {
        call.events.iter().map(|id| self.events.bytes(*id)).sum()
    }

    pub(crate) fn len(&self) -> usize {
        self.events.len()
    }

    pub(crate) fn ready(&self) -> usize {
        self.events.ready().len()
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit.get(self.settings.concurrency)
    }

    pub(crate) fn outage_since(&self) -> Option<Instant> {
        self.breaker.open_since()
    }

    pub(crate) fn shrink(&mut self) {
        self.events.shrink();
    }
}

impl<T> Event<T> {
    /// Whether it may go in one batch with the event before it.
    fn can_follow(&self) -> bool {
        self.phase == Phase::Queued && self.ending.is_none()
    }

    /// Whether the caller is working on it, and will hand it back.
    fn is_under_way(&self) -> bool {
        matches!(self.phase, Phase::InFlight | Phase::Decided)
    }
}
