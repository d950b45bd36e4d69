//! The delivery of one message to one target, as a job of the shared dispatcher.

use std::{borrow::Cow, cell::Cell, sync::Arc, time::Duration};

use delivery::{
    Event, Failure, Filter, GivenUp, InvalidEvent, Job, OrderBy, OrderKey, Outcome, Response,
    trace::{Span, TraceContext},
};
use futures::{FutureExt, future::BoxFuture};
use tokio::time::Instant;

use super::{
    TargetId, buffer,
    dead_letters::{self, DeadLetter},
    mapping::{self, EventIdentity},
    metadata::MessageMetadata,
    reply,
    stats::TriggerStats,
    subscription::Config,
    target::Target,
};
use crate::{api::Order, client::Message};

/// The one key of all messages that are delivered sequentially.
const SEQUENTIAL: OrderKey = OrderKey(1);
const MAX_HOLD_WAIT: Duration = Duration::from_secs(30);

/// A message, which the jobs for all its targets share.
pub(super) struct Received {
    pub message: Message,
    pub identity: EventIdentity,
    /// Its sequence in the stream, if it has come from a durable.
    pub sequence: Option<u64>,
}

impl Received {
    pub(super) fn new(message: Message) -> Self {
        let metadata = MessageMetadata::of(&message);
        Self { identity: EventIdentity::new(metadata.as_ref()), sequence: metadata.map(|it| it.sequence), message }
    }

    pub(super) fn cost(&self) -> usize {
        buffer::cost(&self.message)
    }

    fn event(&self, stats: &TriggerStats) -> Event {
        mapping::event_or_data(&self.message, &self.identity, &stats.source)
    }

    pub(super) fn passes(&self, filter: &Filter, stats: &TriggerStats) -> bool {
        filter.is_empty() || filter.passes(&self.event(stats))
    }

    pub(super) fn key_text(&self, order_by: &OrderBy, stats: &TriggerStats) -> Option<Cow<'_, [u8]>> {
        order_by.key(self.message.subject.as_bytes(), || self.event(stats))
    }

    pub(super) fn key(&self, order: &Order, stats: &TriggerStats) -> Option<OrderKey> {
        match order {
            Order::None => None,
            Order::Sequential => Some(SEQUENTIAL),
            Order::Key(order_by) => self.key_text(order_by, stats).map(|key| OrderKey::new(0, &key)),
        }
    }
}

/// Where a subscription's messages come from, which decides what becomes of one that nobody accepts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Core,
    Durable,
    Redrive,
}

/// What the jobs of one target share.
pub(super) struct JobContext {
    pub origin: Origin,
    pub config: Arc<Config>,
    pub target: Arc<Target>,
    pub stats: Arc<TriggerStats>,
    pub has_address: bool,
    /// How many jobs have had an attempt, and how many of those have had a failed one.
    pub started: Cell<usize>,
    pub failed: Cell<usize>,
    /// A job has failed that may have to be set aside: on core NATS if the buffer overflows, else as the user asks.
    pub may_set_aside: Cell<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum JobResult {
    Delivered,
    /// It is in the dead-letter sink or subject, or the user has skipped it.
    SetAside,
    /// Nobody has accepted it.
    Failed,
    /// Its attempts were stopped.
    Unfinished,
}

pub(super) struct MessageJob {
    pub received: Arc<Received>,
    pub key: Option<OrderKey>,
    /// A number of its subscription's choice, which no earlier job's exceeds.
    pub position: u64,
    pub started: Option<Instant>,
    /// Boxed, as most jobs never fail.
    pub failures: Option<Box<Failures>>,
    pub result: JobResult,
}

#[derive(Default)]
pub(super) struct Failures {
    /// Whether the target provably has not processed the last attempt.
    pub is_unprocessed: bool,
    /// How often the message has been given up and held.
    pub holds: u32,
    is_set_aside: bool,
    /// Whether the dead-letter sink may have processed the message.
    may_be_dead_lettered: bool,
}

impl MessageJob {
    pub(super) fn new(received: Arc<Received>, key: Option<OrderKey>, position: u64) -> Self {
        Self { received, key, position, started: None, failures: None, result: JobResult::Unfinished }
    }

    pub(super) fn is_skipped(&self, config: &Config) -> bool {
        self.started.is_some() && self.received.sequence.is_some_and(|sequence| config.skipped.contains(&sequence))
    }

    fn failures(&mut self, context: &JobContext) -> &mut Failures {
        self.failures.get_or_insert_with(|| {
            context.failed.update(|count| count + 1);
            Box::default()
        })
    }

    fn reply_subject(&self, context: &JobContext) -> Option<String> {
        self.received.message.reply.as_ref().filter(|_| context.config.reply).cloned()
    }

    /// Whether it is held on core NATS. A request is not: the requester gets the error, and would have timed out long
    /// before a late retry.
    fn is_held_on_core(&self, context: &JobContext) -> bool {
        context.origin == Origin::Core && context.config.options.holds && self.reply_subject(context).is_none()
    }

    /// The follow-up that waits for `outcome`, and then answers the request, if the message is one.
    fn replying(
        &self,
        context: &JobContext,
        outcome: impl Future<Output = Outcome> + Send + 'static,
    ) -> BoxFuture<'static, Outcome> {
        let (subject, config, stats) = (self.reply_subject(context), context.config.clone(), context.stats.clone());
        Box::pin(async move {
            let outcome = outcome.await;
            if let Some(subject) = subject
                && let Err(cause) = reply::send(&config, &subject, &outcome).await
            {
                stats.reply_failed(cause);
            }
            outcome
        })
    }

    /// Counts a message that its target has not accepted, for the next warning.
    fn count_failure(&self, context: &JobContext, cause: String) {
        let location = self.received.sequence.map(|sequence| format!(" (sequence {sequence})"));
        context.stats.failed(cause + &location.unwrap_or_default());
    }

    /// Settles a message that nobody has accepted. Returns how long to hold it, if it is held.
    fn settle_failure(&mut self, context: &JobContext, sink: &Failure, dead: Option<Failure>) -> Option<Duration> {
        let (may_hold, sequence) = (self.is_held_on_core(context), self.received.sequence);
        let failures = self.failures(context);
        failures.holds = failures.holds.saturating_add(1);
        failures.may_be_dead_lettered |= may_hold && dead.as_ref().is_some_and(|dead| !dead.is_unprocessed());
        let Failures { holds, is_set_aside, .. } = *failures;
        if may_hold && !is_set_aside && sink.is_unprocessed() {
            return Some(context.target.hold_wait(holds, sink));
        }
        if let (Origin::Durable, true, None, Some(sequence)) = (context.origin, is_set_aside, &dead, sequence) {
            context.stats.skipped(sequence);
            self.result = JobResult::SetAside;
            return None;
        }
        self.count_failure(context, dead.map_or_else(|| sink.to_string(), |dead| format!("{sink}, and {dead}")));
        let holds_in_place = match context.origin {
            Origin::Core => false,
            Origin::Durable => context.config.options.order.is_by_key(),
            Origin::Redrive => true,
        };
        if !holds_in_place {
            self.result = JobResult::Failed;
        }
        holds_in_place.then(|| Duration::from_secs(2u64.saturating_pow(holds - 1)).min(MAX_HOLD_WAIT))
    }
}

impl Job for MessageJob {
    type Context = JobContext;
    type FollowUp = Outcome;

    fn request(&self, context: &JobContext) -> delivery::Message {
        let Received { message, identity, .. } = &*self.received;
        match context.target.id {
            TargetId::Function(_) => mapping::function_call(message, identity),
            TargetId::Sink => mapping::cloud_event(message, identity, &context.stats.source),
        }
    }

    fn event(&self, context: &JobContext) -> Event {
        self.received.event(&context.stats)
    }

    fn write_json(&self, context: &JobContext, json: &mut Vec<u8>) -> Result<(), InvalidEvent> {
        mapping::event(&self.received.message, &self.received.identity, &context.stats.source)?.write_json(json)
    }

    fn trace(&self) -> Option<TraceContext> {
        mapping::trace(&self.received.message)
    }

    fn describe(&self, context: &JobContext, span: &mut Span, is_batch: bool) {
        // The message's own subject is left out, as it often holds a key.
        let stored = MessageMetadata::of(&self.received.message);
        let destination = stored.as_ref().map(|it| it.stream).or(context.config.topic.as_deref());
        span.set_messaging("nats", "process", destination);
        span.set_text("weir.object", &dead_letters::owner(&context.stats.id));
        if let Some(sequence) = self.received.sequence.filter(|_| !is_batch) {
            span.set_number("weir.nats.sequence", sequence);
        }
    }

    fn on_attempt(&mut self, context: &JobContext, _attempts: u32) {
        let metrics = &context.stats.metrics;
        if self.started.is_some() {
            return metrics.retried.add(1);
        }
        self.started = Some(Instant::now());
        context.started.update(|count| count + 1);
        metrics.waiting.sub(1);
        metrics.in_flight.add(1);
    }

    fn on_failure(&mut self, context: &JobContext, failure: &Failure) {
        let is_first = self.failures.is_none();
        // A missing address has a condition of its own.
        if context.has_address {
            let began = self.started.filter(|_| is_first).unwrap_or_else(Instant::now);
            context.stats.refused(
                &context.target.id,
                failure,
                began,
                !is_first || self.received.identity.is_redelivery,
            );
        }
        self.failures(context).is_unprocessed = failure.is_unprocessed();
        if context.origin == Origin::Core || self.is_skipped(&context.config) {
            context.may_set_aside.set(true);
        }
    }

    fn on_accepted(&mut self, context: &JobContext, response: Response) -> Option<BoxFuture<'static, Outcome>> {
        self.reply_subject(context)?;
        Some(self.replying(context, std::future::ready(Outcome::Delivered(response))))
    }

    fn on_given_up(&mut self, context: &JobContext, why: GivenUp) -> BoxFuture<'static, Outcome> {
        let GivenUp { failure, attempts, is_set_aside } = why;
        // While the target may still get the message, the dispatcher holds it, and tries both in turn.
        let holds = self.is_held_on_core(context) && (is_set_aside || !failure.is_unprocessed());
        let failures = self.failures(context);
        failures.is_set_aside = is_set_aside;
        if failures.may_be_dead_lettered {
            return std::future::ready(Outcome::Failed { sink: failure, dead_letter_sink: None }).boxed();
        }
        let round = match context.origin {
            Origin::Redrive => format!("redrive-{}", self.position),
            Origin::Core | Origin::Durable => context.config.last_replay.clone().unwrap_or_default(),
        };
        let (target, letter) =
            (context.target.clone(), DeadLetter { received: self.received.clone(), failure, attempts, round });
        self.replying(context, async move { target.dead_letter(&letter, holds).await })
    }

    fn settle(&mut self, context: &JobContext, outcome: Outcome) -> Option<Duration> {
        match outcome {
            Outcome::Delivered(_) => self.result = JobResult::Delivered,
            Outcome::DeadLettered(failure) => {
                context.stats.metrics.dead_lettered.add(1);
                self.count_failure(context, format!("{failure}, and the message became a dead letter"));
                self.result = JobResult::SetAside;
            }
            Outcome::Failed { sink, dead_letter_sink } => return self.settle_failure(context, &sink, dead_letter_sink),
            Outcome::Interrupted(_) => {}
        }
        None
    }
}
