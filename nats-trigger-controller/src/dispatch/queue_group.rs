//! A subscription on core NATS: in the order of arrival, through a bounded buffer. A message is processed at most once,
//! unless the trigger asks for retries.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use delivery::{Outcome, Reservation};
use futures::{
    StreamExt,
    stream::{BoxStream, FuturesUnordered, SelectAll},
};
use shared::Failure;
use tokio::time::{Instant, sleep_until};

use super::{
    Connection, buffer,
    connection::{ConnectionState, is_subscription_limit},
    reply,
    stats::TriggerStats,
    subscriber::{drain, next_ready, or_pending},
    subscription::{Config, Health, Signal, Subscription},
    target::Target,
    trigger_metrics::DropReason,
};
use crate::client::{Message, Subscriber};

/// NATS does not confirm a subscription, so one that it has not refused within this time counts as accepted.
const CONFIRM_DELAY: Duration = Duration::from_millis(100);
const RETRY_REFUSED: Duration = Duration::from_secs(5);

pub(super) async fn run(subscription: Subscription, target: Arc<Target>, mut reply_reservation: Reservation) {
    let mut worker =
        QueueWorker { subscription, target, current: None, draining: SelectAll::new(), waiting: VecDeque::new() };
    let mut in_flight = FuturesUnordered::new();
    worker.sync_subscription();
    loop {
        let Subscription { config, stats, .. } = &worker.subscription;
        // A pause keeps the queued messages, but at shutdown they are delivered, as they would otherwise be lost.
        let open = config.topic.is_some() || worker.subscription.is_ending();
        worker.target.set_paused(!open);
        // The first call always fits the reply budget, so it is enough to wait for one of our own calls to end.
        while open
            && in_flight.len() < config.concurrency
            && reply_reservation.fits(reply_cost(config))
            && let Some(message) = worker.waiting.pop_front()
        {
            stats.metrics.waiting.sub(1);
            reply_reservation.take(reply_cost(config));
            in_flight.push(Box::pin(call(worker.target.clone(), config.clone(), stats.clone(), message)));
        }
        if in_flight.is_empty() {
            if worker.subscription.is_ending() && worker.draining.is_empty() {
                // Large futures are boxed, because they would otherwise enlarge every idle subscription's task.
                return Box::pin(worker.subscription.config.connection.flush()).await;
            }
            worker.waiting.shrink_to_fit();
        }
        let timer = worker.current.as_ref().and_then(|current| current.state.deadline());
        // In this order, a busy iteration skips polling the signals. They do not starve: on one thread, the other
        // branches run dry before the task yields.
        tokio::select! {
            biased;
            Some(costs) = in_flight.next() => {
                worker.subscription.reservation.release(costs.message);
                reply_reservation.release(costs.reply);
            }
            message = or_pending(worker.current.as_mut().map(|current| current.subscriber.next())) => match message {
                Some(message) => worker.enqueue_all(message),
                // The client has closed. `ConnectionChanged` will announce the next.
                None => worker.current = None,
            },
            message = worker.draining.next(), if !worker.draining.is_empty() => {
                message.into_iter().for_each(|message| worker.enqueue_all(message));
            }
            () = or_pending(timer.map(sleep_until)) => worker.on_timer(),
            signal = worker.subscription.signal() => worker.on_signal(signal),
        }
    }
}

/// The bytes to reserve for a reply. Its size is unknown before the call, so this is the maximum.
fn reply_cost(config: &Config) -> usize {
    if config.reply { reply::REPLY_LIMIT } else { 0 }
}

/// What a call has reserved of the message budget and the reply budget.
struct Costs {
    message: usize,
    reply: usize,
}

async fn call(target: Arc<Target>, config: Arc<Config>, stats: Arc<TriggerStats>, message: Message) -> Costs {
    let reply_to = message.reply.as_deref().filter(|_| config.reply);
    // A request is not held: the requester gets the error, and would have timed out long before a late retry.
    let outcome = target.deliver(&message, config.holds && reply_to.is_none()).await;
    match outcome {
        Outcome::Delivered(_) | Outcome::DeadLettered(_) => {}
        Outcome::Failed { .. } => stats.dropped(DropReason::Undeliverable, 1),
        Outcome::Interrupted(_) => stats.dropped(DropReason::Unsubscribed, 1),
    }
    if let Some(subject) = reply_to
        && let Err(cause) = Box::pin(reply::send(&config, subject, outcome)).await
    {
        stats.reply_failed(cause);
    }
    Costs { message: buffer::cost(&message), reply: reply_cost(&config) }
}

/// This replica's member of one queue group. Its buffer outlasts changes of topic and connection.
struct QueueWorker {
    subscription: Subscription,
    target: Arc<Target>,
    current: Option<QueueSubscriber>,
    /// Messages still in transit to earlier subscribers.
    draining: SelectAll<BoxStream<'static, Message>>,
    waiting: VecDeque<Message>,
}

/// The queue subscription on one session of a connection.
struct QueueSubscriber {
    subscriber: Subscriber,
    connection: Arc<Connection>,
    session: u64,
    topic: String,
    state: SubscribeState,
}

/// Whether the server has accepted a subscription.
#[derive(Clone, Copy)]
enum SubscribeState {
    Pending {
        accept_at: Instant,
    },
    Accepted,
    Refused {
        retry: Instant,
    },
    /// Server errors were missed, and one may have refused this subscription.
    Unconfirmed {
        retry: Instant,
    },
    /// Due for resubscribing, and in use until then.
    Stale,
}

/// When to resubscribe, with jitter so that the refusals do not come in a burst.
fn retry_time() -> Instant {
    Instant::now() + RETRY_REFUSED.mul_f64(0.5 + fastrand::f64())
}

impl SubscribeState {
    fn deadline(self) -> Option<Instant> {
        match self {
            Self::Pending { accept_at: at } | Self::Refused { retry: at } | Self::Unconfirmed { retry: at } => Some(at),
            Self::Accepted | Self::Stale => None,
        }
    }
}

impl QueueWorker {
    /// The queue group's name. It is the same as upstream's, so that its controller and ours share messages while both
    /// run.
    fn group(&self, topic: &str) -> String {
        let id = &self.subscription.stats.id;
        format!("{}_{}_{}_{topic}", id.namespace, id.name, self.target.id.token())
    }

    fn enqueue_all(&mut self, first: Message) {
        self.enqueue(first);
        while let Some(message) = self.current.as_mut().and_then(|current| next_ready(&mut current.subscriber)) {
            self.enqueue(message);
        }
        while let Some(message) = next_ready(&mut self.draining) {
            self.enqueue(message);
        }
    }

    fn enqueue(&mut self, message: Message) {
        let removed = self.subscription.is_removed();
        let Subscription { stats, reservation, .. } = &mut self.subscription;
        let cost = buffer::cost(&message);
        stats.received(&message, 1);
        if removed {
            stats.dropped(DropReason::Unsubscribed, 1);
        } else if reservation.fits(cost) {
            reservation.take(cost);
            stats.metrics.waiting.add(1);
            self.waiting.push_back(message);
        } else {
            stats.dropped(DropReason::BufferFull, 1);
            self.target.overflowed();
        }
    }

    fn on_signal(&mut self, signal: Signal) {
        match signal {
            Signal::Reconfigured | Signal::ConnectionChanged | Signal::Shutdown => self.sync_subscription(),
            Signal::ServerError(text) => self.on_server_error(&text),
            Signal::ServerErrorsLost => {
                if let Some(QueueSubscriber {
                    state: state @ (SubscribeState::Pending { .. } | SubscribeState::Accepted),
                    ..
                }) = &mut self.current
                {
                    *state = SubscribeState::Unconfirmed { retry: retry_time() };
                }
            }
            Signal::Removed => {
                self.unsubscribe(Duration::ZERO);
                self.subscription.stop_retries();
                let Subscription { stats, reservation, .. } = &mut self.subscription;
                stats.metrics.waiting.sub(self.waiting.len() as u64);
                stats.dropped(DropReason::Unsubscribed, self.waiting.len() as u64);
                self.waiting.drain(..).for_each(|message| reservation.release(buffer::cost(&message)));
            }
        }
    }

    fn sync_subscription(&mut self) {
        let config = self.subscription.config.clone();
        let topic = config.topic.as_deref().filter(|_| !self.subscription.is_ending());
        // With new credentials for the same servers, the old connection serves until the new one is up.
        let still_wanted = |current: &QueueSubscriber| {
            Some(&*current.topic) == topic
                && current.connection.settings.servers() == config.connection.settings.servers()
        };
        if !self.current.as_ref().is_some_and(still_wanted) {
            self.unsubscribe(Duration::ZERO);
            self.subscription.set_health(Health::Starting);
        }
        let (Some(topic), ConnectionState::Up { client, session }) = (topic, config.connection.state()) else { return };
        let is_current = |current: &QueueSubscriber| {
            Arc::ptr_eq(&current.connection, &config.connection) && current.session == session
        };
        if let Some(current) = self
            .current
            .as_ref()
            .filter(|current| is_current(current) && !matches!(current.state, SubscribeState::Stale))
        {
            // An edit that was undone before we saw it has reset the health.
            if let SubscribeState::Accepted = current.state {
                self.subscription.set_health(Health::Active);
            }
            return;
        }
        // The queue group keeps the overlap from doubling any message.
        self.unsubscribe(CONFIRM_DELAY);
        if let Ok(subscriber) = client.subscribe(topic, Some(&self.group(topic))) {
            let connection = config.connection.clone();
            let state = SubscribeState::Pending { accept_at: Instant::now() + CONFIRM_DELAY };
            self.current = Some(QueueSubscriber { subscriber, connection, session, topic: topic.to_owned(), state });
        }
    }

    fn unsubscribe(&mut self, after: Duration) {
        if let Some(current) = self.current.take() {
            self.draining.push(drain(current.subscriber, current.connection, Instant::now() + after));
        }
    }

    fn on_server_error(&mut self, refusal: &str) {
        let Some(current) = &self.current else { return };
        let about_subject = refusal.contains(&format!("Subscription to \"{}\"", current.topic));
        let about_us = match refusal.split_once(" using queue ") {
            Some((_, queue)) => queue.contains(&format!("\"{}\"", self.group(&current.topic))),
            // The subscription-limit error names no subscription, so all pending ones retry.
            None if is_subscription_limit(refusal) => matches!(current.state, SubscribeState::Pending { .. }),
            None => about_subject,
        };
        if let Some(current) = self.current.as_mut().filter(|_| about_us) {
            current.state = SubscribeState::Refused { retry: retry_time() };
            let message = format!("NATS refused the subscription: {refusal}");
            self.subscription.set_health(Health::Failing(Failure::stalled("SubscriptionRefused", message)));
        }
    }

    fn on_timer(&mut self) {
        let Some(current) = &mut self.current else { return };
        match current.state {
            SubscribeState::Refused { .. } => self.unsubscribe(Duration::ZERO),
            SubscribeState::Unconfirmed { .. } | SubscribeState::Stale => current.state = SubscribeState::Stale,
            SubscribeState::Pending { .. } | SubscribeState::Accepted => {
                current.state = SubscribeState::Accepted;
                return self.subscription.set_health(Health::Active);
            }
        }
        self.sync_subscription();
    }
}
