//! What follows a record's last attempt: the sink's reply is forwarded, or the record becomes a dead letter.

use std::sync::Arc;

use delivery::{Failure, Message, Outcome, RetryingSender, Route, trace::TraceContext};
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use shared::client::events::Events;

use super::{
    dead_letter,
    metrics::Metrics,
    plan::{Plan, Replies},
    producer::Producers,
};
use crate::event::{Event, Record};

const PREFER: HeaderName = HeaderName::from_static("prefer");
pub(super) const NAMESPACE: HeaderName = HeaderName::from_static("kn-namespace");

/// State that all follow-ups of a session share.
pub(super) struct SessionContext {
    pub(super) metrics: Metrics,
    pub(super) events: Events,
    pub(super) producers: Producers,
}

/// The senders of one partition. Each partition has its own, so a revocation stops no other.
pub(super) struct Senders {
    dead_letters: RetryingSender,
    replies: RetryingSender,
}

impl Senders {
    pub(super) fn new(plan: &Plan) -> Arc<Self> {
        let [dead_letters, replies] = [(); 2].map(|()| RetryingSender::new(plan.route.clone()));
        let senders = Self { dead_letters, replies };
        senders.apply_plan(plan);
        Arc::new(senders)
    }

    pub(super) fn apply_plan(&self, plan: &Plan) {
        self.dead_letters.set_route(Route::clone(&plan.route));
        if let Replies::ToUrl(route) = &plan.replies {
            self.replies.set_route(Route::clone(route));
        }
    }

    /// Stops retries. Requests in flight finish.
    pub(super) fn stop(&self) {
        self.dead_letters.stop();
        self.replies.stop();
    }
}

/// A record's last failure: its cause, and the text for status. That has the start of the first response with this
/// cause. Later responses may all differ, as by a request id, and each would cost a status write.
#[derive(Default)]
pub(super) struct LastFailure(Mutex<Option<(String, String)>>);

impl LastFailure {
    /// Records the sink's failure, and that of the place for dead letters if there is one.
    pub(super) fn set(&self, failures: &[&Failure]) {
        let text = |of: fn(&Failure) -> String| Vec::from_iter(failures.iter().copied().map(of)).join(", and ");
        let (cause, mut last) = (text(Failure::to_string), self.0.lock());
        // While a held record retries the sink, keep the message that says that dead-lettering fails too.
        if last.as_ref().is_none_or(|(known, _)| !known.contains(&cause)) {
            *last = Some((cause, text(Failure::with_answer)));
        }
    }

    pub(super) fn message(&self) -> Option<String> {
        self.0.lock().as_ref().map(|(_, message)| message.clone())
    }
}

pub(super) enum FollowUpResult {
    Replied,
    DeadLettered,
    /// There is no place for dead letters.
    Undeliverable(Failure),
    /// The dead letter was not accepted, or the partition is being handed over.
    Unfinished,
}

/// The request that carries a record of `topic` alone.
pub(super) fn request(plan: &Plan, topic: &str, record: &Record) -> Message {
    let mut message = plan.mapping.message(topic, record);
    message.headers.insert(PREFER, const { HeaderValue::from_static("reply") });
    message.headers.insert(NAMESPACE, plan.namespace.clone());
    message
}

pub(super) struct FollowUp {
    pub(super) plan: Arc<Plan>,
    pub(super) session: Arc<SessionContext>,
    pub(super) senders: Arc<Senders>,
    pub(super) topic: String,
    pub(super) record: Record,
    pub(super) last_failure: Arc<LastFailure>,
}

impl FollowUp {
    /// Forwards the sink's reply, which is `None` if the answer was no event. If that fails, so has the record.
    pub(super) async fn reply(self, reply: Option<Event>, trace: Option<TraceContext>) -> FollowUpResult {
        let failure = match (reply, &self.plan.replies) {
            (None, _) => Failure::other("the sink's answer is not a CloudEvent of at most 1 MiB"),
            (Some(event), Replies::ToUrl(_)) => {
                let mut reply = event.to_message();
                reply.headers.insert(NAMESPACE, self.plan.namespace.clone());
                trace.inspect(|trace| trace.inject(&mut reply.headers));
                match self.senders.replies.deliver(reply, Message::default, |it| self.on_retry(&[it])).await {
                    Outcome::Delivered(_) => return FollowUpResult::Replied,
                    Outcome::Interrupted(_) => return FollowUpResult::Unfinished,
                    Outcome::DeadLettered(failure) | Outcome::Failed { sink: failure, .. } => failure,
                }
            }
            (Some(event), _) => match self.session.producers.send_reply(&self.plan, &event, trace.as_ref()).await {
                Ok(()) => return FollowUpResult::Replied,
                Err(cause) => Failure::other(&format!("Kafka did not take the sink's reply: {cause}")),
            },
        };
        self.last_failure.set(&[&failure]);
        self.dead_letter(failure, 1).await
    }

    pub(super) async fn dead_letter(mut self, failure: Failure, attempts: u32) -> FollowUpResult {
        if self.plan.dead_letter_topic.is_some() {
            let cause = delivery::dead_letter::headers(&self.plan.owner, &failure, attempts);
            let letter = dead_letter::from_record(std::mem::take(&mut self.record), &self.topic, cause);
            return self.write(&letter, Some(&failure)).await;
        }
        let as_event = || {
            let mut event = request(&self.plan, &self.topic, &self.record);
            self.record.trace().inspect(|trace| trace.inject(&mut event.headers));
            event
        };
        let on_retry = |other: &Failure| self.on_retry(&[&failure, other]);
        match self.senders.dead_letters.dead_letter(failure.clone(), as_event, &on_retry).await {
            Outcome::Delivered(_) | Outcome::DeadLettered(_) => FollowUpResult::DeadLettered,
            Outcome::Interrupted(_) => FollowUpResult::Unfinished,
            Outcome::Failed { sink, dead_letter_sink: None } => FollowUpResult::Undeliverable(sink),
            Outcome::Failed { sink, dead_letter_sink: Some(other) } => {
                self.last_failure.set(&[&sink, &other]);
                FollowUpResult::Unfinished
            }
        }
    }

    /// Writes a dead letter to its topic again, as it is.
    pub(super) async fn keep(self, letter: Record) -> FollowUpResult {
        self.write(&letter, None).await
    }

    async fn write(&self, letter: &Record, failure: Option<&Failure>) -> FollowUpResult {
        let Some(topic) = &self.plan.dead_letter_topic else { return FollowUpResult::Unfinished };
        let written = self.session.producers.send_dead_letter(&self.plan.connection, topic, &self.topic, letter).await;
        let Err(cause) = written else { return FollowUpResult::DeadLettered };
        let refusal = Failure::other(&format!("Kafka did not take the dead letter: {cause}"));
        self.last_failure.set(&Vec::from_iter(failure.into_iter().chain([&refusal])));
        FollowUpResult::Unfinished
    }

    fn on_retry(&self, failures: &[&Failure]) {
        self.session.metrics.retries.inc();
        self.last_failure.set(failures);
    }
}
