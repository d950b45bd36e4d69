//! The control channel between the dispatcher and a subscription's task: config in, health out.

use std::sync::Arc;

use parking_lot::Mutex;
use shared::{Failure, client::LeaseWatch};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    Connection, RedrivePlan, TriggerId,
    connection::{ConnectionEvent, ConnectionWatch},
    stats::TriggerStats,
    subscriber::or_pending,
    target::Target,
};
use crate::{api::Options, tenancy::AllowedSubjects};

/// Receives the dispatcher's notifications for the control plane. Neither method may block or call the dispatcher.
pub(crate) trait Observer: Send + Sync {
    /// The trigger's [`super::Report`] may have changed.
    fn changed(&self, trigger: &TriggerId);
    /// Reports failed or dropped messages. If this returns false, the warning is offered again with the accumulated
    /// count.
    fn warn(&self, trigger: &TriggerId, warning: &Failure) -> bool;
}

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
    pub options: Arc<Options>,
    pub allowed: AllowedSubjects,
    /// On core NATS, what to subscribe to. None while paused.
    pub topic: Option<String>,
    pub reply: bool,
    pub skipped: Vec<u64>,
    pub last_replay: Option<String>,
    pub redrive: Option<Arc<RedrivePlan>>,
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
    ConnectionChanged,
    ServerError(Arc<str>),
    ServerErrorsLost,
    LeaseChanged,
    Removed,
    Shutdown,
}

/// The task's side of a subscription, controlled through a [`Handle`].
pub(super) struct Subscription {
    pub config: Arc<Config>,
    pub stats: Arc<TriggerStats>,
    pub lease: LeaseWatch,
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
        stats: Arc<TriggerStats>,
        lease: LeaseWatch,
        shutdown: &CancellationToken,
        observer: Arc<dyn Observer>,
    ) -> (Self, Handle) {
        let (sender, configs) = watch::channel(config.clone());
        let health = Arc::new(Mutex::new(Health::Starting));
        let handle = Handle { config: sender, health: health.clone() };
        let connection = config.connection.watch();
        let shutdown = Some(shutdown.child_token());
        (Self { config, stats, lease, configs: Some(configs), shutdown, connection, health, observer }, handle)
    }

    pub(super) fn is_removed(&self) -> bool {
        self.configs.is_none()
    }

    pub(super) fn is_ending(&self) -> bool {
        self.is_removed() || self.shutdown.is_none()
    }

    /// Waits for the next signal. Cancel safe. `Removed` and `Shutdown` come once each.
    pub(super) async fn signal(&mut self) -> Signal {
        let next_config = async |configs: &mut watch::Receiver<Arc<Config>>| {
            configs.changed().await.map(|()| configs.borrow_and_update().clone())
        };
        tokio::select! {
            config = or_pending(self.configs.as_mut().map(next_config)) => match config {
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
            () = or_pending(self.shutdown.as_ref().map(CancellationToken::cancelled)) => {
                self.shutdown = None;
                Signal::Shutdown
            }
            () = self.lease.changed() => Signal::LeaseChanged,
            event = self.connection.next() => match event {
                ConnectionEvent::ConnectionChanged => Signal::ConnectionChanged,
                ConnectionEvent::ServerError(text) => Signal::ServerError(text),
                ConnectionEvent::ServerErrorsLost => Signal::ServerErrorsLost,
            },
        }
    }

    pub(super) fn set_health(&self, health: Health) {
        if std::mem::replace(&mut *self.health.lock(), health.clone()) != health {
            self.notify();
        }
    }

    /// Has the trigger's status written again.
    pub(super) fn notify(&self) {
        self.observer.changed(&self.stats.id);
    }

    pub(super) fn stop_retries(&self) {
        self.config.targets.iter().for_each(|target| target.stop());
    }
}
