//! A subscription on JetStream: at least once. A message is kept in progress for as long as it is held, and
//! acknowledged when every target or the dead-letter sink has accepted it.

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
    buffer, jetstream,
    prefetch::Prefetch,
    progress::Progress,
    pull::Puller,
    stored::Stored,
    subscriber::when,
    subscription::{Config, Health, Signal, Subscription},
};
use crate::client::Message;

/// Bounds what can arrive at once for a request that was made when there was more room.
const MAX_PULL_BYTES: usize = 1024 * 1024;
const MAX_REDELIVERY_DELAY: Duration = Duration::from_secs(60);
const MAX_BIND_DELAY: Duration = Duration::from_secs(3);
/// JetStream does not answer while it elects a leader, which after a crash takes up to about half of this.
const ELECTION_TIME: Duration = Duration::from_secs(20);

pub(super) async fn run(subscription: Subscription, binding: Binding, progress: Arc<Mutex<Progress>>) {
    let mut reader = Reader::new(subscription, binding, progress);
    let mut in_flight = FuturesUnordered::new();
    let mut arrivals = Vec::new();
    reader.follow_link();
    loop {
        while let Some((ticket, message)) = reader.next_to_deliver() {
            in_flight.push(Box::pin(call(reader.subscription.config.clone(), ticket, message)));
        }
        // With nothing left to start, the server may be waiting for them before it sends more.
        if reader.waiting.is_empty() || !reader.acks.can_wait() {
            reader.acks.send(&reader.subscription.config.connection).await;
        }
        if reader.subscription.is_ending() && in_flight.is_empty() && reader.leaving.is_empty() {
            return reader.subscription.config.connection.flush().await;
        }
        reader.pull().await;
        let holding = !in_flight.is_empty() || !reader.waiting.is_empty();
        tokio::select! {
            biased;
            Some(finished) = in_flight.next() => reader.finish(finished),
            news = reader.feed.next(&mut arrivals) => {
                arrivals.drain(..).for_each(|message| reader.admit(message));
                reader.update_feed(news);
            }
            message = reader.leaving.next(), if !reader.leaving.is_empty() => {
                message.into_iter().for_each(|message| reader.admit(message));
            }
            () = when(reader.acks.due().map(sleep_until)) => {}
            () = when(holding.then(|| sleep_until(reader.next_progress))) => reader.report_progress(),
            signal = reader.subscription.signal() => reader.obey(signal),
        }
    }
}

struct Finished {
    ticket: u64,
    cost: usize,
    ack: AckKind,
}

async fn call(config: Arc<Config>, ticket: u64, message: Message) -> Finished {
    let outcomes = join_all(config.targets.iter().map(|target| target.deliver(&message, false))).await;
    let ack = if outcomes.iter().any(|outcome| matches!(outcome, Outcome::Failed { .. })) {
        AckKind::Nak(Some(redelivery_delay(&message)))
    } else if outcomes.is_empty() || outcomes.iter().any(|outcome| matches!(outcome, Outcome::Interrupted(_))) {
        AckKind::Nak(None)
    } else {
        AckKind::Ack
    };
    Finished { ticket, cost: buffer::cost(&message), ack }
}

/// A second, doubled with each delivery.
fn redelivery_delay(message: &Message) -> Duration {
    let deliveries = Stored::of(message).map_or(1, |stored| stored.deliveries);
    Duration::from_secs(2u64.saturating_pow(deliveries.saturating_sub(1))).min(MAX_REDELIVERY_DELAY)
}

enum Feed {
    Off,
    Binding(BoxFuture<'static, Result<Box<Puller>, Failure>>),
    Pulling(Box<Puller>),
}

impl Feed {
    /// Returns the puller when binding has just succeeded.
    async fn next(&mut self, arrivals: &mut Vec<Message>) -> Result<Option<Box<Puller>>, Failure> {
        match self {
            Self::Off => std::future::pending().await,
            Self::Binding(binding) => binding.await.map(Some),
            Self::Pulling(puller) => puller.receive(arrivals).await.map(|()| None),
        }
    }
}

struct Reader {
    subscription: Subscription,
    binding: Arc<Binding>,
    feed: Feed,
    /// What is still on its way from earlier feeds.
    leaving: SelectAll<BoxStream<'static, Message>>,
    bind_delay: Duration,
    bound_at: Instant,
    /// Since when JetStream has not answered a subscription that was working.
    unanswered_since: Option<Instant>,
    progress: Arc<Mutex<Progress>>,
    waiting: VecDeque<Message>,
    /// The reply subjects of the messages in flight, by ticket.
    started: HashMap<u64, String>,
    tickets: u64,
    /// When the durable was made that was last pulled from.
    durable_created: Option<Timestamp>,
    /// The messages up to this ticket, started or not, came from a durable that is gone.
    orphans: u64,
    acks: Acks,
    progress_interval: Duration,
    next_progress: Instant,
    prefetch: Prefetch,
}

impl Reader {
    fn new(subscription: Subscription, binding: Binding, progress: Arc<Mutex<Progress>>) -> Self {
        let now = Instant::now();
        Self {
            progress,
            subscription,
            binding: Arc::new(binding),
            feed: Feed::Off,
            leaving: SelectAll::new(),
            bind_delay: Duration::ZERO,
            bound_at: now,
            unanswered_since: None,
            waiting: VecDeque::new(),
            started: HashMap::new(),
            tickets: 0,
            durable_created: None,
            orphans: 0,
            acks: Acks::default(),
            progress_interval: Duration::from_secs(1),
            next_progress: now,
            prefetch: Prefetch::new(),
        }
    }

    fn obey(&mut self, signal: Signal) {
        match signal {
            // A refused pull becomes overdue, and a refused acknowledgement is refused again.
            Signal::Reconfigured | Signal::RefusalsLost => {}
            Signal::LinkChanged => self.follow_link(),
            Signal::Refusal(text) => {
                let Binding { stream, consumer, .. } = &*self.binding;
                let about_acks = text.contains("\"$JS.ACK.") && text.contains(&format!(".{stream}.{consumer}."));
                if matches!(&self.feed, Feed::Pulling(puller) if about_acks || puller.is_named_in(&text)) {
                    // Subjects that differ each time would make each refusal a new status.
                    let what = if about_acks { "publish to $JS.ACK.>" } else { "pull, or subscribe to _INBOX.>" };
                    self.bind_delay = MAX_BIND_DELAY;
                    self.fail(Failure::retry(jetstream::REFUSED, format!("NATS does not let this user {what}")));
                }
            }
            Signal::Removed | Signal::Shutdown => {
                self.set_feed(Feed::Off);
                self.subscription.stop_retries();
                for (ticket, message) in (self.tickets + 1..).zip(std::mem::take(&mut self.waiting)) {
                    self.subscription.ledger.meters.waiting.sub(1);
                    self.subscription.share.release(buffer::cost(&message));
                    if ticket > self.orphans {
                        self.hand_back(message);
                    }
                }
            }
        }
    }

    /// A pull request does not outlive its connection, however briefly that was away.
    fn follow_link(&mut self) {
        self.set_feed(Feed::Off);
        self.bind_delay = Duration::ZERO;
        self.subscription.set_health(Health::Starting);
        if !self.subscription.is_ending() && self.subscription.config.connection.client().is_some() {
            self.bind();
        }
    }

    fn bind(&mut self) {
        let (connection, binding) = (self.subscription.config.connection.clone(), self.binding.clone());
        let (ledger, delay) = (self.subscription.ledger.clone(), self.bind_delay);
        self.bind_delay = (delay * 2).clamp(Duration::from_millis(25), MAX_BIND_DELAY);
        let binding = async move {
            sleep(delay).await;
            let terms = binding.check(&connection, &ledger.id).await?;
            let client = connection.client().ok_or_else(|| Failure::retry(jetstream::UNAVAILABLE, "NATS has gone"))?;
            Puller::new(client, &binding, terms).map(Box::new)
        };
        self.set_feed(Feed::Binding(binding.boxed()));
    }

    fn set_feed(&mut self, feed: Feed) {
        if let Feed::Pulling(puller) = std::mem::replace(&mut self.feed, feed) {
            self.leaving.push(puller.leave(self.subscription.config.connection.clone()));
        }
    }

    fn update_feed(&mut self, news: Result<Option<Box<Puller>>, Failure>) {
        match news {
            Ok(None) => self.unanswered_since = None,
            Ok(Some(puller)) => {
                if std::mem::replace(&mut self.durable_created, puller.terms.created) != puller.terms.created {
                    self.orphan_held();
                }
                self.progress_interval = (puller.terms.ack_wait / 3).max(Duration::from_millis(10));
                self.next_progress = Instant::now();
                self.bound_at = Instant::now();
                self.set_feed(Feed::Pulling(puller));
                self.subscription.set_health(Health::Active);
            }
            Err(failure) => {
                if matches!(self.feed, Feed::Pulling(_)) && failure.reason == jetstream::CONSUMER_NOT_FOUND {
                    self.orphan_held();
                }
                // A feed that has worked for a while is tried again at once.
                if matches!(self.feed, Feed::Pulling(_)) && self.bound_at.elapsed() > MAX_BIND_DELAY {
                    self.bind_delay = Duration::ZERO;
                }
                self.fail(failure);
            }
        }
    }

    /// What is held is still delivered, but the server is not told. It goes by the sequence alone, which in a stream
    /// that was made again means another message.
    fn orphan_held(&mut self) {
        self.orphans = self.tickets + self.waiting.len() as u64;
        self.acks = Acks::default();
    }

    fn fail(&mut self, failure: Failure) {
        let worked = matches!(self.feed, Feed::Pulling(_)) || self.unanswered_since.is_some();
        let may_pass = failure.reason == jetstream::UNAVAILABLE
            && worked
            && self.unanswered_since.get_or_insert_with(Instant::now).elapsed() < ELECTION_TIME;
        if !may_pass {
            self.subscription.set_health(Health::Failing(failure));
        }
        self.bind();
    }

    /// A target whose address is unknown is waited for, rather than failed with the whole backlog.
    fn targets_are_known(&self) -> bool {
        self.subscription.config.targets.iter().all(|target| target.has_address())
    }

    async fn pull(&mut self) {
        if !matches!(&self.feed, Feed::Pulling(puller) if puller.is_idle()) || !self.targets_are_known() {
            return;
        }
        let (concurrency, prefetch) = (self.subscription.config.concurrency, self.prefetch.messages());
        let (held, share) = (self.waiting.len() + self.started.len(), &self.subscription.share);
        let batch = (concurrency + prefetch).saturating_sub(held);
        // Refilling at half keeps the batches large.
        if held < concurrency + prefetch / 2
            && share.fits(1)
            && let Feed::Pulling(puller) = &mut self.feed
            && let Err(failure) = puller.request(batch, share.room().min(MAX_PULL_BYTES)).await
        {
            self.fail(failure);
        }
    }

    fn admit(&mut self, message: Message) {
        Stored::of(&message).inspect(|stored| self.progress.lock().arrived(stored));
        if self.subscription.is_ending() {
            return self.hand_back(message);
        }
        let Subscription { ledger, share, config, .. } = &mut self.subscription;
        ledger.received(&message, config.targets.len());
        ledger.meters.waiting.add(1);
        share.take(buffer::cost(&message));
        self.waiting.push_back(message);
    }

    fn hand_back(&mut self, message: Message) {
        self.acknowledge(message.reply, AckKind::Nak(None));
    }

    fn acknowledge(&mut self, reply: Option<String>, ack: AckKind) {
        let stored = reply.as_deref().and_then(Stored::parse);
        if stored.is_none_or(|stored| self.progress.lock().finished(&stored, ack == AckKind::Ack)) {
            self.acks.push(reply, ack);
        }
    }

    fn next_to_deliver(&mut self) -> Option<(u64, Message)> {
        let free = self.started.len() < self.subscription.config.concurrency;
        if !free || self.waiting.is_empty() || !self.targets_are_known() {
            return None;
        }
        let message = self.waiting.pop_front()?;
        self.subscription.ledger.meters.waiting.sub(1);
        self.tickets += 1;
        self.started.extend(message.reply.clone().map(|reply| (self.tickets, reply)));
        Some((self.tickets, message))
    }

    fn finish(&mut self, Finished { ticket, cost, ack }: Finished) {
        self.subscription.share.release(cost);
        let reply = self.started.remove(&ticket);
        if ticket > self.orphans {
            self.acknowledge(reply, ack);
        } else if let Some(stored) = reply.as_deref().and_then(Stored::parse) {
            self.progress.lock().finished(&stored, ack == AckKind::Ack);
        }
        if let AckKind::Ack = ack {
            self.prefetch.count_delivery();
        }
    }

    fn report_progress(&mut self) {
        self.next_progress = Instant::now() + self.progress_interval;
        if self.subscription.config.connection.client().is_some() {
            let started = self.started.iter().map(|(ticket, reply)| (*ticket, reply));
            let waiting = (self.tickets + 1..).zip(&self.waiting);
            let waiting = waiting.filter_map(|(ticket, message)| Some((ticket, message.reply.as_ref()?)));
            for (_, reply) in started.chain(waiting).filter(|(ticket, _)| *ticket > self.orphans) {
                self.acks.push(Some(reply.clone()), AckKind::Progress);
            }
        }
    }
}
