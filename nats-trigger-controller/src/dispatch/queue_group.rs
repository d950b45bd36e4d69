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
    connection::{Link, is_subscription_limit},
    ledger::Ledger,
    meters::DropReason,
    reply,
    subscriber::{arrived, leave, when},
    subscription::{Config, Health, Signal, Subscription},
    target::Target,
};
use crate::client::{Message, Subscriber};

/// NATS confirms no subscription. One that it has not refused within this time is taken to stand.
const SETTLE: Duration = Duration::from_millis(100);
const RETRY_REFUSED: Duration = Duration::from_secs(5);

pub(super) async fn run(subscription: Subscription, target: Arc<Target>, mut answers: Reservation) {
    let mut member = Member { subscription, target, feed: None, leaving: SelectAll::new(), waiting: VecDeque::new() };
    let mut in_flight = FuturesUnordered::new();
    member.follow_config();
    loop {
        let Subscription { config, ledger, .. } = &member.subscription;
        // A pause keeps what is waiting, but at the end of the process it is now or never.
        let open = config.topic.is_some() || member.subscription.is_ending();
        member.target.set_paused(!open);
        // A first call always fits, so the end of a call of our own is all that there is to wait for.
        while open
            && in_flight.len() < config.concurrency
            && answers.fits(answer_cost(config))
            && let Some(message) = member.waiting.pop_front()
        {
            ledger.meters.waiting.sub(1);
            answers.take(answer_cost(config));
            in_flight.push(Box::pin(call(member.target.clone(), config.clone(), ledger.clone(), message)));
        }
        if in_flight.is_empty() {
            if member.subscription.is_ending() && member.leaving.is_empty() {
                // Large futures are boxed, because a subscription at rest would hold room for each.
                return Box::pin(member.subscription.config.connection.flush()).await;
            }
            member.waiting.shrink_to_fit();
        }
        let timer = member.feed.as_ref().and_then(|feed| feed.standing.next_step());
        // In this order a busy turn does not touch the signals. On one thread, each turn ends with nothing else to do.
        tokio::select! {
            biased;
            Some(costs) = in_flight.next() => {
                member.subscription.share.release(costs.message);
                answers.release(costs.answer);
            }
            message = when(member.feed.as_mut().map(|feed| feed.subscriber.next())) => match message {
                Some(message) => member.admit_all(message),
                // The client has closed. The link will announce the next.
                None => member.feed = None,
            },
            message = member.leaving.next(), if !member.leaving.is_empty() => {
                message.into_iter().for_each(|message| member.admit_all(message));
            }
            () = when(timer.map(sleep_until)) => member.step(),
            signal = member.subscription.signal() => member.obey(signal),
        }
    }
}

/// An answer's size is not known before the call, so there must be room for the largest.
fn answer_cost(config: &Config) -> usize {
    if config.reply { reply::REPLY_LIMIT } else { 0 }
}

/// What a call has held of the two buffers.
struct Costs {
    message: usize,
    answer: usize,
}

async fn call(target: Arc<Target>, config: Arc<Config>, ledger: Arc<Ledger>, message: Message) -> Costs {
    let reply_to = message.reply.as_deref().filter(|_| config.reply);
    // A requester is told of the failure, and would have given up long before a late attempt took effect.
    let outcome = target.deliver(&message, config.holds && reply_to.is_none()).await;
    match outcome {
        Outcome::Delivered(_) | Outcome::DeadLettered(_) => {}
        Outcome::Failed { .. } => ledger.dropped(DropReason::Undeliverable, 1),
        Outcome::Interrupted(_) => ledger.dropped(DropReason::Unsubscribed, 1),
    }
    if let Some(subject) = reply_to
        && let Err(cause) = Box::pin(reply::send(&config, subject, outcome)).await
    {
        ledger.unanswered(cause);
    }
    Costs { message: buffer::cost(&message), answer: answer_cost(&config) }
}

/// This replica's member of one queue group. Its buffer outlasts changes of topic and connection.
struct Member {
    subscription: Subscription,
    target: Arc<Target>,
    feed: Option<Feed>,
    /// What is still on its way from earlier feeds.
    leaving: SelectAll<BoxStream<'static, Message>>,
    waiting: VecDeque<Message>,
}

struct Feed {
    subscriber: Subscriber,
    connection: Arc<Connection>,
    session: u64,
    topic: String,
    standing: Standing,
}

#[derive(Clone, Copy)]
enum Standing {
    Asked {
        settles: Instant,
    },
    Accepted,
    Refused {
        retry: Instant,
    },
    /// Its refusal, if there was one, may have been lost.
    Doubted {
        retry: Instant,
    },
    /// Serves until it can be replaced.
    Stale,
}

/// Spread out, so that the refusals do not come in a burst.
fn retry_time() -> Instant {
    Instant::now() + RETRY_REFUSED.mul_f64(0.5 + fastrand::f64())
}

impl Standing {
    fn next_step(self) -> Option<Instant> {
        match self {
            Self::Asked { settles: at } | Self::Refused { retry: at } | Self::Doubted { retry: at } => Some(at),
            Self::Accepted | Self::Stale => None,
        }
    }
}

impl Member {
    /// Upstream's name, so that its controller and ours share messages while both run.
    fn group(&self, topic: &str) -> String {
        let id = &self.subscription.ledger.id;
        format!("{}_{}_{}_{topic}", id.namespace, id.name, self.target.id.token())
    }

    fn admit_all(&mut self, first: Message) {
        self.admit(first);
        while let Some(message) = self.feed.as_mut().and_then(|feed| arrived(&mut feed.subscriber)) {
            self.admit(message);
        }
        while let Some(message) = arrived(&mut self.leaving) {
            self.admit(message);
        }
    }

    fn admit(&mut self, message: Message) {
        let removed = self.subscription.is_removed();
        let Subscription { ledger, share, .. } = &mut self.subscription;
        let cost = buffer::cost(&message);
        ledger.received(&message, 1);
        if removed {
            ledger.dropped(DropReason::Unsubscribed, 1);
        } else if share.fits(cost) {
            share.take(cost);
            ledger.meters.waiting.add(1);
            self.waiting.push_back(message);
        } else {
            ledger.dropped(DropReason::BufferFull, 1);
            self.target.overflowed();
        }
    }

    fn obey(&mut self, signal: Signal) {
        match signal {
            Signal::Reconfigured | Signal::LinkChanged | Signal::Shutdown => self.follow_config(),
            Signal::Refusal(text) => self.hear(&text),
            Signal::RefusalsLost => {
                if let Some(Feed { standing: standing @ (Standing::Asked { .. } | Standing::Accepted), .. }) =
                    &mut self.feed
                {
                    *standing = Standing::Doubted { retry: retry_time() };
                }
            }
            Signal::Removed => {
                self.retire(Duration::ZERO);
                self.subscription.stop_retries();
                let Subscription { ledger, share, .. } = &mut self.subscription;
                ledger.meters.waiting.sub(self.waiting.len() as u64);
                ledger.dropped(DropReason::Unsubscribed, self.waiting.len() as u64);
                self.waiting.drain(..).for_each(|message| share.release(buffer::cost(&message)));
            }
        }
    }

    fn follow_config(&mut self) {
        let config = self.subscription.config.clone();
        let topic = config.topic.as_deref().filter(|_| !self.subscription.is_ending());
        // With new credentials for the same servers, the old connection serves until the new one is up.
        let still_wanted = |feed: &Feed| {
            Some(&*feed.topic) == topic && feed.connection.settings.servers() == config.connection.settings.servers()
        };
        if !self.feed.as_ref().is_some_and(still_wanted) {
            self.retire(Duration::ZERO);
            self.subscription.set_health(Health::Starting);
        }
        let (Some(topic), Link::Up { client, session }) = (topic, config.connection.link()) else { return };
        let is_current = |feed: &Feed| Arc::ptr_eq(&feed.connection, &config.connection) && feed.session == session;
        if let Some(feed) =
            self.feed.as_ref().filter(|feed| is_current(feed) && !matches!(feed.standing, Standing::Stale))
        {
            // An edit that was undone before we saw it has reset the health.
            if let Standing::Accepted = feed.standing {
                self.subscription.set_health(Health::Active);
            }
            return;
        }
        // The queue group keeps the overlap from doubling any message.
        self.retire(SETTLE);
        if let Ok(subscriber) = client.subscribe(topic, Some(&self.group(topic))) {
            let connection = config.connection.clone();
            let standing = Standing::Asked { settles: Instant::now() + SETTLE };
            self.feed = Some(Feed { subscriber, connection, session, topic: topic.to_owned(), standing });
        }
    }

    fn retire(&mut self, after: Duration) {
        if let Some(feed) = self.feed.take() {
            self.leaving.push(leave(feed.subscriber, feed.connection, Instant::now() + after));
        }
    }

    fn hear(&mut self, refusal: &str) {
        let Some(feed) = &self.feed else { return };
        let about_subject = refusal.contains(&format!("Subscription to \"{}\"", feed.topic));
        let about_us = match refusal.split_once(" using queue ") {
            Some((_, queue)) => queue.contains(&format!("\"{}\"", self.group(&feed.topic))),
            // The limit on subscriptions names none, so all that have just asked ask again.
            None if is_subscription_limit(refusal) => matches!(feed.standing, Standing::Asked { .. }),
            None => about_subject,
        };
        if let Some(feed) = self.feed.as_mut().filter(|_| about_us) {
            feed.standing = Standing::Refused { retry: retry_time() };
            let message = format!("NATS refused the subscription: {refusal}");
            self.subscription.set_health(Health::Failing(Failure::stalled("SubscriptionRefused", message)));
        }
    }

    fn step(&mut self) {
        let Some(feed) = &mut self.feed else { return };
        match feed.standing {
            Standing::Refused { .. } => self.retire(Duration::ZERO),
            Standing::Doubted { .. } | Standing::Stale => feed.standing = Standing::Stale,
            Standing::Asked { .. } | Standing::Accepted => {
                feed.standing = Standing::Accepted;
                return self.subscription.set_health(Health::Active);
            }
        }
        self.follow_config();
    }
}
