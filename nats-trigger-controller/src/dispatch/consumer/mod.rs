//! A JetStream subscription, which delivers at least once. A message gets in-progress acks while it waits or is in
//! flight, and is acked when every target or the dead-letter sink has accepted it.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use delivery::Outcome;
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream::{BoxStream, FuturesUnordered, SelectAll},
};
use jiff::Timestamp;
use parking_lot::Mutex;
use shared::Failure;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    acks::{AckKind, Acks},
    binding::Binding,
    buffer,
    delivery_log::DeliveryLog,
    jetstream,
    metadata::MessageMetadata,
    prefetch::Prefetch,
    pull::Puller,
    subscriber::or_pending,
    subscription::{Config, Health, Signal, Subscription},
};
use crate::client::Message;

/// The most bytes in one pull. It bounds the overshoot if the memory budget fills up while a pull is open.
const MAX_PULL_BYTES: usize = 1024 * 1024;
const MAX_REDELIVERY_DELAY: Duration = Duration::from_secs(60);
const MAX_BIND_DELAY: Duration = Duration::from_secs(3);
/// How long JetStream may be unavailable before that is reported. A leader election after a crash takes up to about
/// half of this.
const ELECTION_TIME: Duration = Duration::from_secs(20);

pub(super) async fn run(subscription: Subscription, binding: Binding, delivery_log: Arc<Mutex<DeliveryLog>>) {
    let mut worker = PullWorker::new(subscription, binding, delivery_log);
    let mut in_flight = FuturesUnordered::new();
    let mut arrivals = Vec::new();
    worker.on_connection_change();
    loop {
        while let Some((id, message)) = worker.next_to_deliver() {
            in_flight.push(Box::pin(call(worker.subscription.config.clone(), id, message)));
        }
        // With an empty queue, send acks at once: the server may be waiting for them before it delivers more.
        if worker.waiting.is_empty() || !worker.acks.can_wait() {
            worker.acks.send(&worker.subscription.config.connection).await;
        }
        if worker.subscription.is_ending() && in_flight.is_empty() && worker.draining.is_empty() {
            return worker.subscription.config.connection.flush().await;
        }
        worker.pull().await;
        let holding = !in_flight.is_empty() || !worker.waiting.is_empty();
        tokio::select! {
            biased;
            Some(finished) = in_flight.next() => worker.finish(finished),
            result = worker.state.next(&mut arrivals) => {
                arrivals.drain(..).for_each(|message| worker.enqueue(message));
                worker.on_pull_result(result);
            }
            message = worker.draining.next(), if !worker.draining.is_empty() => {
                message.into_iter().for_each(|message| worker.enqueue(message));
            }
            () = or_pending(worker.acks.due().map(sleep_until)) => {}
            () = or_pending(holding.then(|| sleep_until(worker.next_progress))) => worker.send_in_progress(),
            signal = worker.subscription.signal() => worker.on_signal(signal),
        }
    }
}

struct Finished {
    id: u64,
    cost: usize,
    ack: AckKind,
}

async fn call(config: Arc<Config>, id: u64, message: Message) -> Finished {
    let outcomes = join_all(config.targets.iter().map(|target| target.deliver(&message, false))).await;
    let ack = if outcomes.iter().any(|outcome| matches!(outcome, Outcome::Failed { .. })) {
        AckKind::Nak(Some(redelivery_delay(&message)))
    } else if outcomes.is_empty() || outcomes.iter().any(|outcome| matches!(outcome, Outcome::Interrupted(_))) {
        AckKind::Nak(None)
    } else {
        AckKind::Ack
    };
    Finished { id, cost: buffer::cost(&message), ack }
}

/// The NAK delay: one second, doubled with each delivery.
fn redelivery_delay(message: &Message) -> Duration {
    let delivery_count = MessageMetadata::of(message).map_or(1, |metadata| metadata.delivery_count);
    Duration::from_secs(2u64.saturating_pow(delivery_count.saturating_sub(1))).min(MAX_REDELIVERY_DELAY)
}

enum PullState {
    Stopped,
    Binding(BoxFuture<'static, Result<Box<Puller>, Failure>>),
    Pulling(Box<Puller>),
}

impl PullState {
    /// Returns the puller when binding has just succeeded.
    async fn next(&mut self, arrivals: &mut Vec<Message>) -> Result<Option<Box<Puller>>, Failure> {
        match self {
            Self::Stopped => std::future::pending().await,
            Self::Binding(binding) => binding.await.map(Some),
            Self::Pulling(puller) => puller.receive(arrivals).await.map(|()| None),
        }
    }
}

/// The state of the task that pulls from one durable.
struct PullWorker {
    subscription: Subscription,
    binding: Arc<Binding>,
    state: PullState,
    /// Messages still in transit to earlier pullers.
    draining: SelectAll<BoxStream<'static, Message>>,
    bind_delay: Duration,
    bound_at: Instant,
    /// When JetStream stopped answering a subscription that was working.
    unanswered_since: Option<Instant>,
    delivery_log: Arc<Mutex<DeliveryLog>>,
    waiting: VecDeque<Message>,
    /// The reply subjects of the messages in flight, by local id. Ids count up in the order of arrival.
    started: HashMap<u64, String>,
    last_id: u64,
    /// The creation time of the durable that was last pulled from.
    durable_created: Option<Timestamp>,
    /// Messages with ids up to this, started or not, came from a durable that no longer exists.
    last_orphan_id: u64,
    acks: Acks,
    progress_interval: Duration,
    next_progress: Instant,
    prefetch: Prefetch,
}

impl PullWorker {
    fn new(subscription: Subscription, binding: Binding, delivery_log: Arc<Mutex<DeliveryLog>>) -> Self {
        let now = Instant::now();
        Self {
            delivery_log,
            subscription,
            binding: Arc::new(binding),
            state: PullState::Stopped,
            draining: SelectAll::new(),
            bind_delay: Duration::ZERO,
            bound_at: now,
            unanswered_since: None,
            waiting: VecDeque::new(),
            started: HashMap::new(),
            last_id: 0,
            durable_created: None,
            last_orphan_id: 0,
            acks: Acks::default(),
            progress_interval: Duration::from_secs(1),
            next_progress: now,
            prefetch: Prefetch::new(),
        }
    }

    fn on_signal(&mut self, signal: Signal) {
        match signal {
            // A missed error is harmless: a refused pull times out, and a refused ack is refused again.
            Signal::Reconfigured | Signal::ServerErrorsLost => {}
            Signal::ConnectionChanged => self.on_connection_change(),
            Signal::ServerError(text) => {
                let Binding { stream, consumer, .. } = &*self.binding;
                let about_acks = text.contains("\"$JS.ACK.") && text.contains(&format!(".{stream}.{consumer}."));
                if matches!(&self.state, PullState::Pulling(puller) if about_acks || puller.is_named_in(&text)) {
                    // The error is not quoted: its subject differs each time, which would rewrite the status.
                    let what = if about_acks { "publish to $JS.ACK.>" } else { "pull, or subscribe to _INBOX.>" };
                    self.bind_delay = MAX_BIND_DELAY;
                    self.fail(Failure::retry(jetstream::REFUSED, format!("NATS does not let this user {what}")));
                }
            }
            Signal::Removed | Signal::Shutdown => {
                self.set_state(PullState::Stopped);
                self.subscription.stop_retries();
                for (id, message) in (self.last_id + 1..).zip(std::mem::take(&mut self.waiting)) {
                    self.subscription.stats.metrics.waiting.sub(1);
                    self.subscription.reservation.release(buffer::cost(&message));
                    if id > self.last_orphan_id {
                        self.nak(message);
                    }
                }
            }
        }
    }

    /// Binds again, because a pull request does not survive a reconnect, however brief.
    fn on_connection_change(&mut self) {
        self.set_state(PullState::Stopped);
        self.bind_delay = Duration::ZERO;
        self.subscription.set_health(Health::Starting);
        if !self.subscription.is_ending() && self.subscription.config.connection.client().is_some() {
            self.bind();
        }
    }

    fn bind(&mut self) {
        let (connection, binding) = (self.subscription.config.connection.clone(), self.binding.clone());
        let (stats, delay) = (self.subscription.stats.clone(), self.bind_delay);
        self.bind_delay = (delay * 2).clamp(Duration::from_millis(25), MAX_BIND_DELAY);
        let binding = async move {
            sleep(delay).await;
            let limits = binding.check(&connection, &stats.id).await?;
            let client = connection.client().ok_or_else(|| Failure::retry(jetstream::UNAVAILABLE, "NATS has gone"))?;
            Puller::new(client, &binding, limits).map(Box::new)
        };
        self.set_state(PullState::Binding(binding.boxed()));
    }

    fn set_state(&mut self, state: PullState) {
        if let PullState::Pulling(puller) = std::mem::replace(&mut self.state, state) {
            self.draining.push(puller.drain(self.subscription.config.connection.clone()));
        }
    }

    fn on_pull_result(&mut self, result: Result<Option<Box<Puller>>, Failure>) {
        match result {
            Ok(None) => self.unanswered_since = None,
            Ok(Some(puller)) => {
                if std::mem::replace(&mut self.durable_created, puller.limits.created) != puller.limits.created {
                    self.orphan_held();
                }
                self.progress_interval = (puller.limits.ack_wait / 3).max(Duration::from_millis(10));
                self.next_progress = Instant::now();
                self.bound_at = Instant::now();
                self.set_state(PullState::Pulling(puller));
                self.subscription.set_health(Health::Active);
            }
            Err(failure) => {
                if matches!(self.state, PullState::Pulling(_)) && failure.reason == jetstream::CONSUMER_NOT_FOUND {
                    self.orphan_held();
                }
                // After a puller has worked for a while, retry without backoff.
                if matches!(self.state, PullState::Pulling(_)) && self.bound_at.elapsed() > MAX_BIND_DELAY {
                    self.bind_delay = Duration::ZERO;
                }
                self.fail(failure);
            }
        }
    }

    /// Marks the buffered messages as orphans, which are delivered but never acked. The server matches an ack by
    /// sequence alone, and in a recreated stream that is another message.
    fn orphan_held(&mut self) {
        self.last_orphan_id = self.last_id + self.waiting.len() as u64;
        self.acks = Acks::default();
    }

    fn fail(&mut self, failure: Failure) {
        let worked = matches!(self.state, PullState::Pulling(_)) || self.unanswered_since.is_some();
        let may_be_election = failure.reason == jetstream::UNAVAILABLE
            && worked
            && self.unanswered_since.get_or_insert_with(Instant::now).elapsed() < ELECTION_TIME;
        if !may_be_election {
            self.subscription.set_health(Health::Failing(failure));
        }
        self.bind();
    }

    /// Whether every target has an address. Until then delivery waits, rather than failing the whole backlog.
    fn targets_are_known(&self) -> bool {
        self.subscription.config.targets.iter().all(|target| target.has_address())
    }

    async fn pull(&mut self) {
        if !matches!(&self.state, PullState::Pulling(puller) if puller.is_idle()) || !self.targets_are_known() {
            return;
        }
        let (concurrency, prefetch) = (self.subscription.config.concurrency, self.prefetch.messages());
        let (held, reservation) = (self.waiting.len() + self.started.len(), &self.subscription.reservation);
        let batch = (concurrency + prefetch).saturating_sub(held);
        // Refilling at half keeps the batches large.
        if held < concurrency + prefetch / 2
            && reservation.fits(1)
            && let PullState::Pulling(puller) = &mut self.state
            && let Err(failure) = puller.request(batch, reservation.room().min(MAX_PULL_BYTES)).await
        {
            self.fail(failure);
        }
    }

    fn enqueue(&mut self, message: Message) {
        MessageMetadata::of(&message).inspect(|metadata| self.delivery_log.lock().arrived(metadata));
        if self.subscription.is_ending() {
            return self.nak(message);
        }
        let Subscription { stats, reservation, config, .. } = &mut self.subscription;
        stats.received(&message, config.targets.len());
        stats.metrics.waiting.add(1);
        reservation.take(buffer::cost(&message));
        self.waiting.push_back(message);
    }

    fn nak(&mut self, message: Message) {
        self.acknowledge(message.reply, AckKind::Nak(None));
    }

    fn acknowledge(&mut self, reply: Option<String>, ack: AckKind) {
        let metadata = reply.as_deref().and_then(MessageMetadata::parse);
        if metadata.is_none_or(|metadata| self.delivery_log.lock().finished(&metadata, ack == AckKind::Ack)) {
            self.acks.push(reply, ack);
        }
    }

    fn next_to_deliver(&mut self) -> Option<(u64, Message)> {
        let free = self.started.len() < self.subscription.config.concurrency;
        if !free || self.waiting.is_empty() || !self.targets_are_known() {
            return None;
        }
        let message = self.waiting.pop_front()?;
        self.subscription.stats.metrics.waiting.sub(1);
        self.last_id += 1;
        self.started.extend(message.reply.clone().map(|reply| (self.last_id, reply)));
        Some((self.last_id, message))
    }

    fn finish(&mut self, Finished { id, cost, ack }: Finished) {
        self.subscription.reservation.release(cost);
        let reply = self.started.remove(&id);
        if id > self.last_orphan_id {
            self.acknowledge(reply, ack);
        } else if let Some(metadata) = reply.as_deref().and_then(MessageMetadata::parse) {
            self.delivery_log.lock().finished(&metadata, ack == AckKind::Ack);
        }
        if let AckKind::Ack = ack {
            self.prefetch.count_delivery();
        }
    }

    fn send_in_progress(&mut self) {
        self.next_progress = Instant::now() + self.progress_interval;
        if self.subscription.config.connection.client().is_some() {
            let started = self.started.iter().map(|(id, reply)| (*id, reply));
            let waiting = (self.last_id + 1..).zip(&self.waiting);
            let waiting = waiting.filter_map(|(id, message)| Some((id, message.reply.as_ref()?)));
            for (_, reply) in started.chain(waiting).filter(|(id, _)| *id > self.last_orphan_id) {
                self.acks.push(Some(reply.clone()), AckKind::InProgress);
            }
        }
    }
}
