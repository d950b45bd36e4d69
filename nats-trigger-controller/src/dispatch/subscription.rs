//! What the tasks that read from NATS have in common: how they are steered, and how they leave.

use std::{sync::Arc, time::Duration};

use async_nats::{Message, Subscriber};
use delivery::Share;
use futures::{FutureExt, Stream, StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use shared::Failure;
use tokio::{
    sync::watch,
    task::unconstrained,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Connection, Observer,
    connection::{ConnectionEvent, ConnectionWatch},
    target::{Ledger, Target},
};
use crate::tenancy::AllowedSubjects;

/// After an unsubscribe, messages are taken until none has come for this long,
const QUIET: Duration = Duration::from_millis(250);
/// but no longer than this.
const LINGER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Health {
    Starting,
    Active,
    Failing(Failure),
}

/// The part of a subscription that may change while it runs.
pub(super) struct Config {
    pub connection: Arc<Connection>,
    pub targets: Vec<Arc<Target>>,
    pub concurrency: usize,
    pub allowed: AllowedSubjects,
    /// On core NATS, what to subscribe to. None while paused.
    pub topic: Option<String>,
    pub reply: bool,
}

/// The dispatcher's end of a subscription. Dropping it ends the subscription.
pub(super) struct Handle {
    pub config: watch::Sender<Arc<Config>>,
    pub health: Arc<Mutex<Health>>,
}

impl Handle {
    pub(super) fn reconfigure(self, config: Arc<Config>) -> Self {
        // Status must not credit the new topic with the health of the old.
        if self.config.borrow().topic != config.topic {
            *self.health.lock() = Health::Starting;
        }
        self.config.send_replace(config);
        self
    }
}

pub(super) enum Signal {
    Reconfigured,
    LinkChanged,
    Refusal(Arc<str>),
    RefusalsLost,
    Removed,
    Shutdown,
}

/// The task's end.
pub(super) struct Subscription {
    pub config: Arc<Config>,
    pub ledger: Arc<Ledger>,
    pub share: Share,
    /// None once removed.
    configs: Option<watch::Receiver<Arc<Config>>>,
    /// None once signalled.
    shutdown: Option<CancellationToken>,
    connection: ConnectionWatch,
    health: Arc<Mutex<Health>>,
    observer: Arc<dyn Observer>,
}

impl Subscription {
    pub(super) fn new(
        config: Arc<Config>,
        ledger: Arc<Ledger>,
        share: Share,
        shutdown: &CancellationToken,
        observer: Arc<dyn Observer>,
    ) -> (Self, Handle) {
        let (sender, configs) = watch::channel(config.clone());
        let health = Arc::new(Mutex::new(Health::Starting));
        let handle = Handle { config: sender, health: health.clone() };
        let connection = config.connection.watch();
        let (configs, shutdown) = (Some(configs), Some(shutdown.child_token()));
        (Self { config, ledger, share, configs, shutdown, connection, health, observer }, handle)
    }

    pub(super) fn is_removed(&self) -> bool {
        self.configs.is_none()
    }

    pub(super) fn is_ending(&self) -> bool {
        self.is_removed() || self.shutdown.is_none()
    }

    /// Cancel safe. `Removed` and `Shutdown` come once each.
    pub(super) async fn signal(&mut self) -> Signal {
        let next_config = async |configs: &mut watch::Receiver<Arc<Config>>| {
            configs.changed().await.map(|()| configs.borrow_and_update().clone())
        };
        tokio::select! {
            config = when(self.configs.as_mut().map(next_config)) => match config {
                Ok(config) => {
                    if !Arc::ptr_eq(&config.connection, &self.config.connection) {
                        self.connection = config.connection.watch();
                    }
                    self.config = config;
                    Signal::Reconfigured
                }
                Err(_) => {
                    self.configs = None;
                    Signal::Removed
                }
            },
            () = when(self.shutdown.as_ref().map(CancellationToken::cancelled)) => {
                self.shutdown = None;
                Signal::Shutdown
            }
            event = self.connection.next() => match event {
                ConnectionEvent::LinkChanged => Signal::LinkChanged,
                ConnectionEvent::Refusal(text) => Signal::Refusal(text),
                ConnectionEvent::RefusalsLost => Signal::RefusalsLost,
            },
        }
    }

    pub(super) fn set_health(&self, health: Health) {
        if std::mem::replace(&mut *self.health.lock(), health.clone()) != health {
            self.observer.changed(&self.ledger.id);
        }
    }

    pub(super) fn stop_retries(&self) {
        self.config.targets.iter().for_each(|target| target.courier.stop());
    }
}

/// Waits for the future, or for ever if there is none.
pub(super) async fn when<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

/// The next message if it has arrived. It ignores the scheduler's budget, under which a flood would come in
/// faster than it is taken out of the client's queue.
pub(super) fn arrived(messages: &mut (impl Stream<Item = Message> + Unpin)) -> Option<Message> {
    unconstrained(messages.next()).now_or_never().flatten()
}

/// Unsubscribes at `at`, and yields the messages that come until then or are still on their way.
///
/// The client's own `unsubscribe` and `drain` forget the subscription before the server has heard of it, and so
/// lose those. A limit too large to read is an immediate unsubscribe to the server, while the client listens on.
pub(super) fn leave(subscriber: Subscriber, connection: Arc<Connection>, at: Instant) -> BoxStream<'static, Message> {
    let state = (subscriber, connection, true);
    let next = move |(mut subscriber, connection, subscribed): (Subscriber, Arc<Connection>, bool)| async move {
        if subscribed {
            if Instant::now() < at {
                tokio::select! {
                    message = subscriber.next() => return Some((message?, (subscriber, connection, true))),
                    () = sleep_until(at) => {}
                }
            }
            timeout(LINGER, subscriber.unsubscribe_after(u64::MAX)).await.ok()?.ok()?;
        }
        let message = timeout(QUIET, subscriber.next()).await.ok()??;
        (at.elapsed() < LINGER).then_some((message, (subscriber, connection, false)))
    };
    futures::stream::unfold(state, next).boxed()
}
