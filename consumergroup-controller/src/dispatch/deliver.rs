//! The delivery of one record: filter, sink, reply and dead-letter sink, then hold or drop if all fail.

use std::{
    collections::HashMap,
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use delivery::{Endpoint, Failure, Message, Outcome, Policy, Response, RetryingSender, Route};
use futures::FutureExt;
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use shared::client::events::Events;
use tokio_util::sync::CancellationToken;

use super::{
    backlog::RecordId,
    metrics::{Finished, Metrics},
    plan::{Plan, Replies},
    reply::TopicReplies,
};
use crate::event::{Event, Record};

const MAX_HOLD_BACKOFF: Duration = Duration::from_secs(30);
const PREFER: HeaderName = HeaderName::from_static("prefer");
const NAMESPACE: HeaderName = HeaderName::from_static("kn-namespace");

/// State that all partitions of a session share.
pub(super) struct SessionContext {
    pub(super) metrics: Metrics,
    pub(super) events: Events,
    pub(super) replies: TopicReplies,
}

/// State that the deliveries of one partition share. Each partition has its own, so a revocation stops no other.
pub(super) struct PartitionContext {
    session: Arc<SessionContext>,
    pub(super) topic: String,
    sink: RetryingSender,
    replies: RetryingSender,
    /// Follows the newest plan, so that a change to `hold` also applies to a record that is already being retried.
    holds_undeliverable: AtomicBool,
    stopped: CancellationToken,
    aborted: AtomicBool,
    /// The last failure of each unfinished record, by offset.
    last_failures: Mutex<HashMap<i64, LastFailure>>,
}

struct LastFailure {
    cause: String,
    /// The text for status: the cause, and the start of the first response that had it. Later responses may all differ,
    /// as by a request id, and each would cost a status write.
    message: String,
}

pub(super) struct Delivery {
    pub(super) record_id: RecordId,
    pub(super) partition: Arc<PartitionContext>,
    record: Record,
    started: Instant,
    /// How many times it has been held.
    holds: u32,
}

pub(super) enum DeliveryResult {
    Finished,
    /// No sink accepted it, and it may not be dropped: run the delivery again.
    Held,
    /// Left for the partition's next owner.
    Abandoned,
}

impl PartitionContext {
    pub(super) fn new(session: Arc<SessionContext>, topic: String, plan: &Plan) -> Self {
        let context = Self {
            session,
            topic,
            sink: RetryingSender::new(plan.route.clone()),
            replies: RetryingSender::new(plan.route.clone()),
            holds_undeliverable: AtomicBool::default(),
            stopped: CancellationToken::new(),
            aborted: AtomicBool::default(),
            last_failures: Mutex::default(),
        };
        context.apply_plan(plan);
        context
    }

    pub(super) fn apply_plan(&self, plan: &Plan) {
        self.holds_undeliverable.store(plan.hold, Ordering::Relaxed);
        self.sink.set_route(plan.route.clone());
        if let Replies::ToUrl(route) = &plan.replies {
            self.replies.set_route((**route).clone());
        }
    }

    /// Stops retries. Requests in flight finish.
    pub(super) fn stop(&self) {
        self.sink.stop();
        self.replies.stop();
        self.stopped.cancel();
    }

    /// Makes its deliveries end when they are next polled. It does not wake them, because registering for that would
    /// cost each record several locks.
    pub(super) fn abort(&self) {
        self.aborted.store(true, Ordering::Relaxed);
    }

    pub(super) fn last_failure(&self, offset: i64) -> Option<String> {
        self.last_failures.lock().get(&offset).map(|last_failure| last_failure.message.clone())
    }
}

impl Delivery {
    pub(super) fn new(record_id: RecordId, partition: Arc<PartitionContext>, record: Record, started: Instant) -> Self {
        Self { record_id, partition, record, started, holds: 0 }
    }

    pub(super) async fn run(mut self, plan: Arc<Plan>) -> (Self, DeliveryResult) {
        let result = {
            let (mut attempt, aborted) = (pin!(self.attempt(&plan)), &self.partition.aborted);
            poll_fn(|cx| {
                if aborted.load(Ordering::Relaxed) { DeliveryResult::Abandoned.into() } else { attempt.poll_unpin(cx) }
            })
            .await
        };
        self.holds += 1;
        (self, result)
    }

    async fn attempt(&self, plan: &Plan) -> DeliveryResult {
        let Self { partition, record, .. } = self;
        if self.holds > 0 {
            let wait = tokio::time::sleep(Duration::from_secs(self.holds.into()).min(MAX_HOLD_BACKOFF));
            if partition.stopped.run_until_cancelled(wait).await.is_none() {
                return DeliveryResult::Abandoned;
            }
        }
        let Some(message) = self.message(plan) else { return self.finish(Finished::Filtered) };
        let mut outcome =
            partition.sink.deliver_event(message, || self.unfiltered(plan), |failure| self.retry(&[failure])).await;
        if let (Outcome::Delivered(response), Replies::ToTopic | Replies::ToUrl(_)) = (&outcome, &plan.replies)
            // Boxed, so that the many records without a reply do not carry its size.
            && let Some(of_reply) = Box::pin(self.reply(plan, response)).await
        {
            outcome = of_reply;
        }
        match outcome {
            Outcome::Delivered(_) => self.finish(Finished::Delivered),
            Outcome::DeadLettered(_) => self.finish(Finished::DeadLettered),
            Outcome::Interrupted(_) => DeliveryResult::Abandoned,
            Outcome::Failed { sink, dead_letter_sink: Some(other) } => self.hold(&[&sink, &other]),
            Outcome::Failed { sink, .. } if partition.holds_undeliverable.load(Ordering::Relaxed) => {
                self.hold(&[&sink])
            }
            Outcome::Failed { sink, .. } => {
                let (kind, subject) = &plan.subject;
                let what = format!(
                    "dropped offset {} of {} partition {}: {sink}",
                    record.offset, partition.topic, record.partition
                );
                let remedy =
                    "to keep such records, set a dead-letter sink or remove the annotation weir.dev/undeliverable";
                if partition.session.events.warning(kind, subject, "RecordDropped", &format!("{what}; {remedy}")) {
                    tracing::warn!("{what}");
                }
                self.finish(Finished::Dropped)
            }
        }
    }

    /// The request for the sink, or `None` if the filter rejects the record.
    fn message(&self, plan: &Plan) -> Option<Message> {
        if plan.filter.is_empty() {
            return Some(self.unfiltered(plan));
        }
        let event = plan.mapping.event(&self.partition.topic, &self.record);
        plan.filter.passes(&event).then(|| self.request(plan, event.to_message()))
    }

    /// The request without filtering, as also needed for a retry or a dead letter.
    fn unfiltered(&self, plan: &Plan) -> Message {
        self.request(plan, plan.mapping.message(&self.partition.topic, &self.record))
    }

    fn request(&self, plan: &Plan, mut message: Message) -> Message {
        message.headers.insert(PREFER, const { HeaderValue::from_static("reply") });
        message.headers.insert(NAMESPACE, plan.namespace.clone());
        if let Some(parent) = self.record.header("traceparent") {
            message.set_trace(&parent, self.record.header("tracestate").as_deref());
        }
        message
    }

    /// Forwards the sink's reply. Returns the record's new outcome, or `None` if the sink's outcome stands.
    async fn reply(&self, plan: &Plan, response: &Response) -> Option<Outcome> {
        let event = Event::from_http(&response.headers, &response.body).ok().filter(|_| response.complete);
        let problem = match (event, &plan.replies) {
            (None, _) if response.body.is_empty() && response.complete => return None,
            (None, _) => "the sink's answer is not a CloudEvent of at most 1 MiB".to_owned(),
            (Some(event), Replies::ToUrl(_)) => {
                let mut reply = event.to_message();
                reply.headers.insert(NAMESPACE, plan.namespace.clone());
                return Some(
                    self.partition.replies.deliver(reply, || self.unfiltered(plan), |it| self.retry(&[it])).await,
                );
            }
            (Some(event), _) => {
                let cause = self.partition.session.replies.send(plan, &event).await.err()?;
                format!("Kafka did not take the sink's reply: {cause}")
            }
        };
        // A route whose sink fails at once leads straight to the dead-letter sink.
        let policy = Policy { retries: 0, ..plan.route.policy };
        let sender = RetryingSender::new(Route { sink: Endpoint::unavailable(&problem), policy, ..plan.route.clone() });
        Some(sender.deliver_event(self.unfiltered(plan), || self.unfiltered(plan), |_| {}).await)
    }

    /// Counts a retry, and records its `failures`: the sink's and the dead-letter sink's.
    fn retry(&self, failures: &[&Failure]) {
        self.partition.session.metrics.retries.inc();
        let text = |of: fn(&Failure) -> String| Vec::from_iter(failures.iter().copied().map(of)).join(", and ");
        let (cause, mut last_failures) = (text(Failure::to_string), self.partition.last_failures.lock());
        // While a held record retries the sink, keep the message that says that the dead-letter sink fails too.
        if last_failures.get(&self.record.offset).is_none_or(|known| !known.cause.contains(&cause)) {
            last_failures.insert(self.record.offset, LastFailure { cause, message: text(Failure::with_answer) });
        }
    }

    fn hold(&self, failures: &[&Failure]) -> DeliveryResult {
        self.retry(failures);
        DeliveryResult::Held
    }

    fn finish(&self, finished: Finished) -> DeliveryResult {
        let metrics = &self.partition.session.metrics;
        metrics.count(finished);
        if !matches!(finished, Finished::Filtered) {
            metrics.duration.observe(self.started.elapsed().as_secs_f64());
        }
        self.partition.last_failures.lock().remove(&self.record.offset);
        DeliveryResult::Finished
    }
}
