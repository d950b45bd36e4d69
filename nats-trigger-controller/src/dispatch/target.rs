//! The delivery of one message to one function or sink.

use std::{sync::Arc, time::Duration};

use delivery::{Failure, Outcome, Policy, RetryingSender, Route};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    TargetId,
    mapping::{self, EventIdentity},
    stats::TriggerStats,
};
use crate::client::Message;

/// The wait between the attempts for a held message. The buffer fills meanwhile, so it stays short.
const MIN_HOLD_WAIT: Duration = Duration::from_millis(50);
const MAX_HOLD_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Target {
    pub id: TargetId,
    sender: RetryingSender,
    stats: Arc<TriggerStats>,
    hold_state: watch::Sender<HoldState>,
}

/// The signals that interrupt a held message's backoff.
#[derive(Clone, Copy, Default, PartialEq)]
struct HoldState {
    paused: bool,
    stopped: bool,
    reroutes: u64,
    overflows: u64,
}

/// One message being delivered. Each attempt sends the same event.
struct Call<'a> {
    message: &'a Message,
    identity: EventIdentity,
}

impl Target {
    pub(super) fn new(id: TargetId, route: Route, stats: Arc<TriggerStats>) -> Self {
        Self { id, sender: RetryingSender::new(route), stats, hold_state: watch::Sender::default() }
    }

    pub(super) fn has_address(&self) -> bool {
        self.sender.route().sink.is_available()
    }

    pub(super) fn set_route(&self, route: Route) {
        let before = self.sender.route();
        if before.sink != route.sink {
            self.stats.reset_failures(&self.id);
        }
        if *before != route {
            self.sender.set_route(route);
            self.hold_state.send_modify(|hold_state| hold_state.reroutes += 1);
        }
    }

    /// Cancels all retries, current and future.
    pub(super) fn stop(&self) {
        self.sender.stop();
        self.hold_state.send_modify(|hold_state| hold_state.stopped = true);
    }

    pub(super) fn set_paused(&self, paused: bool) {
        self.hold_state.send_if_modified(|hold_state| std::mem::replace(&mut hold_state.paused, paused) != paused);
    }

    /// Signals that the buffer overflowed, which makes the held messages fail and free their space.
    pub(super) fn overflowed(&self) {
        self.hold_state.send_modify(|hold_state| hold_state.overflows += 1);
    }

    /// Delivers a message. With `holds`, one that provably was not processed is retried beyond the route's own retries.
    pub(super) async fn deliver(&self, message: &Message, holds: bool) -> Outcome {
        let metrics = &self.stats.metrics;
        let call = Call { message, identity: EventIdentity::of(message) };
        let start = Instant::now();
        metrics.in_flight.add(1);
        let mut outcome = self.send(&self.sender, &call, start, call.identity.is_redelivery).await;
        if holds && matches!(outcome, Outcome::Failed { .. }) {
            outcome = Box::pin(self.hold(&call, outcome)).await;
        }
        metrics.in_flight.sub(1);
        metrics.observe_duration(start.elapsed());
        match &outcome {
            Outcome::Delivered(_) => metrics.delivered.add(1),
            Outcome::DeadLettered(failure) => {
                metrics.dead_lettered.add(1);
                self.stats.failed(format!("{failure}, and the dead-letter sink took the message"));
            }
            Outcome::Failed { sink, dead_letter_sink: None } => self.stats.failed(sink.to_string()),
            Outcome::Failed { sink, dead_letter_sink: Some(dead) } => self.stats.failed(format!("{sink}, and {dead}")),
            Outcome::Interrupted(_) => {}
        }
        outcome
    }

    fn event(&self, call: &Call) -> delivery::Message {
        mapping::cloud_event(call.message, &call.identity, &self.stats.source)
    }

    async fn send(&self, sender: &RetryingSender, call: &Call<'_>, start: Instant, is_retry: bool) -> Outcome {
        let request = match self.id {
            TargetId::Function(_) => mapping::function_call(call.message, &call.identity),
            TargetId::Sink => self.event(call),
        };
        let refused = |failure: &Failure| {
            // A missing address has a condition of its own.
            if self.has_address() {
                self.stats.refused(&self.id, failure, start, is_retry);
            }
        };
        let on_retry = |failure: &Failure| {
            self.stats.metrics.retried.add(1);
            refused(failure);
        };
        let outcome = sender.deliver(request, || self.event(call), on_retry).await;
        match &outcome {
            Outcome::Delivered(_) => self.stats.accepted(&self.id),
            Outcome::DeadLettered(failure) | Outcome::Failed { sink: failure, .. } => refused(failure),
            Outcome::Interrupted(_) => {}
        }
        outcome
    }

    /// Retries the target and the dead-letter sink, each until it may have processed the message.
    async fn hold(&self, call: &Call<'_>, mut outcome: Outcome) -> Outcome {
        let mut hold_state = self.hold_state.subscribe();
        let overflows = hold_state.borrow().overflows;
        let (mut retry, mut may_dead_letter) = (0_u32, true);
        loop {
            let Outcome::Failed { sink, dead_letter_sink } = outcome else { return outcome };
            may_dead_letter &= dead_letter_sink.as_ref().is_none_or(Failure::is_unprocessed);
            let unprocessed =
                [Some(&sink), dead_letter_sink.as_ref()].into_iter().flatten().find(|it| it.is_unprocessed());
            let Some(retry_after) = unprocessed.map(Failure::retry_after) else {
                return Outcome::Failed { sink, dead_letter_sink };
            };

            retry = retry.saturating_add(1);
            let policy = self.sender.route().policy;
            let backoff = policy.wait(retry, None).clamp(MIN_HOLD_WAIT, MAX_HOLD_WAIT.max(policy.backoff_delay));
            let wait = backoff.max(retry_after.unwrap_or_default().min(policy.retry_after_max));
            let ends = |now: &HoldState| now.stopped || now.overflows != overflows;
            let before = *hold_state.borrow();
            _ = timeout(wait, hold_state.wait_for(|now| ends(now) || *now != before)).await;
            _ = hold_state.wait_for(|now| ends(now) || !now.paused).await;
            match *hold_state.borrow() {
                HoldState { stopped: true, .. } => return Outcome::Interrupted(sink),
                now if ends(&now) => return Outcome::Failed { sink, dead_letter_sink },
                _ => self.stats.metrics.retried.add(1),
            }

            let mut route = Route::clone(&self.sender.route());
            route.policy = Policy { retries: 0, ..route.policy };
            route.dead_letter_sink.take_if(|_| !may_dead_letter);
            let once = RetryingSender::new(route);
            outcome = if sink.is_unprocessed() {
                self.send(&once, call, Instant::now(), true).await
            } else {
                once.dead_letter(sink, || self.event(call), &|_| {}).await
            };
        }
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        self.stats.reset_failures(&self.id);
    }
}
