//! The data path, which runs on every replica and never calls the API server, and the leader's management of
//! `durables`.
//!
//! The [`Dispatcher`] turns each trigger's [`Plan`] into subscriptions. Each is one task, which reads from a shared
//! connection into its part of the buffer and calls its targets: `queue_group` on core NATS, `consumer` on JetStream.

mod acks;
mod binding;
mod buffer;
mod connection;
mod consumer;
mod delivery_log;
pub(crate) mod durables;
mod failure_detector;
mod info;
mod jetstream;
mod mapping;
mod metadata;
mod metrics;
mod plan;
mod prefetch;
mod pull;
mod queue_group;
mod reply;
mod settings;
mod stats;
mod subscriber;
mod subscription;
mod target;
mod trigger_metrics;

use std::{collections::HashMap, sync::Arc, time::Duration};

use delivery::{MemoryBudget, Reservation, Route};
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::warn;

use self::{
    binding::{Binding, Ownership},
    connection::Connections,
    metrics::Metrics,
    subscription::{Config, Handle, Subscription},
    target::Target,
};
pub(crate) use self::{
    connection::Connection,
    plan::{Plan, TargetId, TriggerId},
    reply::REPLY_LIMIT,
    settings::ConnectionSettings,
    stats::TriggerStats,
    subscription::{Health, Observer},
};
use crate::api::{Durables, Source};

/// A trigger's state on this replica.
pub(crate) struct Report {
    pub connection: Arc<Connection>,
    /// The health of its least healthy subscription.
    pub health: Health,
    pub stats: Arc<TriggerStats>,
}

pub(crate) struct Dispatcher {
    triggers: Mutex<HashMap<TriggerId, RunningTrigger>>,
    connections: Connections,
    message_budget: Arc<MemoryBudget>,
    /// The budget for replies. It is separate, so that a backlog does not slow the calls that clear it.
    reply_budget: Arc<MemoryBudget>,
    metrics: Metrics,
    observer: Arc<dyn Observer>,
    tasks: TaskTracker,
    shutdown: CancellationToken,
}

struct RunningTrigger {
    stats: Arc<TriggerStats>,
    /// Kept after the connection closes, for the finalizer: a deleted namespace loses its Secrets before we have
    /// cleaned up.
    settings: Arc<ConnectionSettings>,
    connection: Option<Arc<Connection>>,
    subscriptions: Vec<(SubscriptionKey, Handle)>,
}

/// Identifies a subscription by the settings that cannot change while it runs.
#[derive(PartialEq, Eq, Hash)]
enum SubscriptionKey {
    QueueGroup(TargetId),
    /// A message must be acknowledged in the account that it came from, so the connection is part of this.
    Consumer(Arc<ConnectionSettings>, Box<Binding>),
}

impl Dispatcher {
    pub(crate) fn new(
        buffer_bytes: usize,
        registry: &prometheus::Registry,
        observer: Arc<dyn Observer>,
    ) -> prometheus::Result<Self> {
        let metrics = Metrics::register(registry)?;
        Ok(Self {
            triggers: Mutex::default(),
            connections: Connections::new(metrics.connections.clone()),
            message_budget: MemoryBudget::new(buffer_bytes),
            reply_budget: MemoryBudget::new(buffer_bytes),
            metrics,
            observer,
            tasks: TaskTracker::new(),
            shutdown: CancellationToken::new(),
        })
    }

    /// Starts, changes and ends subscriptions to match the plan. Those that stay keep their messages.
    pub(crate) fn apply(&self, id: &TriggerId, plan: &Plan) {
        let connection = self.connections.get(&plan.settings);
        let mut triggers = self.triggers.lock();
        let (stats, mut running) = match triggers.remove(id) {
            Some(trigger) => (trigger.stats, trigger.subscriptions.into_iter().collect()),
            None => (Arc::new(TriggerStats::new(id.clone(), self.metrics.for_trigger(id))), HashMap::new()),
        };
        let (topic, reply) = match &plan.source {
            Source::Subject { topic, reply } => (Some(topic).filter(|_| !plan.paused), *reply),
            _ => (None, false),
        };
        let mut subscriptions = Vec::new();
        for (key, routes) in desired_subscriptions(id, plan, &connection.settings) {
            let handle: Option<Handle> = running.remove(&key);
            let before = handle.as_ref().map(|handle| handle.config.borrow().targets.clone()).unwrap_or_default();
            let config = Arc::new(Config {
                connection: connection.clone(),
                targets: retarget(&before, routes, &stats),
                concurrency: plan.concurrency,
                allowed: plan.allowed.clone(),
                topic: topic.cloned(),
                reply,
                holds: plan.holds,
            });
            let handle = match handle {
                Some(handle) => handle.reconfigure(config),
                None => self.start(&key, config, &stats),
            };
            subscriptions.push((key, handle));
        }
        subscriptions.shrink_to_fit();
        if !plan.paused {
            stats.prune_delivery_logs();
        }
        let settings = connection.settings.clone();
        triggers.insert(id.clone(), RunningTrigger { stats, settings, connection: Some(connection), subscriptions });
    }

    fn start(&self, key: &SubscriptionKey, config: Arc<Config>, stats: &Arc<TriggerStats>) -> Handle {
        let reservation = Reservation::new(self.message_budget.clone());
        let target = config.targets.first().cloned();
        let (subscription, handle) =
            Subscription::new(config, stats.clone(), reservation, &self.shutdown, self.observer.clone());
        match (key, target) {
            (SubscriptionKey::QueueGroup(_), Some(target)) => {
                self.tasks.spawn(queue_group::run(subscription, target, Reservation::new(self.reply_budget.clone())));
            }
            (SubscriptionKey::Consumer(_, binding), Some(_)) => {
                let delivery_log = stats.delivery_log(&binding.stream, &binding.consumer);
                self.tasks.spawn(consumer::run(subscription, Binding::clone(binding), delivery_log));
            }
            (_, None) => {}
        }
        handle
    }

    /// Ends the subscriptions of a trigger that still exists.
    pub(crate) fn halt(&self, id: &TriggerId) {
        if let Some(trigger) = self.triggers.lock().get_mut(id) {
            trigger.subscriptions.clear();
            trigger.connection = None;
        }
    }

    pub(crate) fn forget(&self, id: &TriggerId) {
        self.triggers.lock().remove(id);
    }

    /// The trigger's state, or None if it has no active plan.
    pub(crate) fn report(&self, id: &TriggerId) -> Option<Report> {
        let triggers = self.triggers.lock();
        let trigger = triggers.get(id)?;
        let healths = trigger.subscriptions.iter().map(|(_, handle)| handle.health.lock().clone());
        let worst = healths.min_by_key(|health| match health {
            Health::Failing(_) => 0,
            Health::Starting => 1,
            Health::Active => 2,
        });
        Some(Report {
            connection: trigger.connection.clone()?,
            health: worst.unwrap_or(Health::Active),
            stats: trigger.stats.clone(),
        })
    }

    /// The settings of the last plan, also after a halt.
    pub(crate) fn last_settings(&self, id: &TriggerId) -> Option<Arc<ConnectionSettings>> {
        self.triggers.lock().get(id).map(|trigger| trigger.settings.clone())
    }

    pub(crate) fn connect(&self, settings: &ConnectionSettings) -> Arc<Connection> {
        self.connections.get(settings)
    }

    /// Notifies the observer of connection changes and aggregated failures, and updates the gauges. Never returns.
    pub(crate) async fn monitor(&self) {
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        loop {
            tokio::select! {
                changed = self.connections.changed() => {
                    let triggers = self.triggers.lock();
                    let users = triggers.iter().filter(|(_, trigger)| changed.contains(&trigger.settings));
                    users.for_each(|(id, _)| self.observer.changed(id));
                }
                _ = ticks.tick() => self.notify_observer(),
            }
            let (up, down) = self.connections.count();
            self.metrics.connections.open.with_label_values(&["connected"]).set(up as i64);
            self.metrics.connections.open.with_label_values(&["disconnected"]).set(down as i64);
            self.metrics.buffer_bytes.set(self.message_budget.used() as i64);
        }
    }

    fn notify_observer(&self) {
        for (id, trigger) in &*self.triggers.lock() {
            if trigger.stats.take_changed() {
                self.observer.changed(id);
            }
            trigger.stats.flush_warnings(|warning| {
                let taken = self.observer.warn(id, warning);
                if taken {
                    warn!(trigger = %id, reason = warning.reason, "{}", warning.message);
                }
                taken
            });
        }
    }

    /// Unsubscribes, then finishes the buffered messages, for at most `grace`.
    pub(crate) async fn drain(&self, grace: Duration) {
        self.shutdown.cancel();
        self.tasks.close();
        let drained = tokio::time::timeout(grace, self.tasks.wait()).await.is_ok();
        self.notify_observer();
        if !drained {
            warn!("out of time for draining");
        }
        for (id, trigger) in &*self.triggers.lock() {
            let messages = trigger.stats.metrics.waiting.get() + trigger.stats.metrics.in_flight.get();
            if messages > 0 {
                warn!(trigger = %id, messages, "unfinished messages are dropped, unless JetStream has them");
            }
        }
    }
}

type Routes<'a> = &'a [(TargetId, Route)];

/// The subscriptions that a plan needs, each with its targets.
fn desired_subscriptions<'a>(
    id: &TriggerId,
    plan: &'a Plan,
    settings: &Arc<ConnectionSettings>,
) -> Vec<(SubscriptionKey, Routes<'a>)> {
    let consumer = |stream: &str, consumer: String, ownership| {
        SubscriptionKey::Consumer(settings.clone(), Box::new(Binding { stream: stream.into(), consumer, ownership }))
    };
    let each = plan.targets.iter().map(|target| (&target.0, std::slice::from_ref(target)));
    match &plan.source {
        Source::Subject { .. } => {
            each.map(|(target, routes)| (SubscriptionKey::QueueGroup(target.clone()), routes)).collect()
        }
        _ if plan.paused || plan.targets.is_empty() => Vec::new(),
        Source::Stream(Durables { stream, topic, ack_wait, .. }) => {
            let ownership = || Ownership::Owned { topic: topic.clone(), ack_wait: *ack_wait };
            if plan.shares_durable {
                return vec![(consumer(stream, durables::shared_name(id), ownership()), &plan.targets)];
            }
            each.map(|(target, routes)| (consumer(stream, durables::name(id, target), ownership()), routes)).collect()
        }
        Source::Consumer { stream, name, topic } => {
            let ownership = Ownership::Bound { topic: topic.clone(), allowed: plan.allowed.clone() };
            vec![(consumer(stream, name.clone(), ownership), &plan.targets)]
        }
    }
}

/// Builds a subscription's targets. Those that remain get their new route, which messages in flight then follow.
/// Removed ones stop retrying.
fn retarget(before: &[Arc<Target>], routes: Routes, stats: &Arc<TriggerStats>) -> Vec<Arc<Target>> {
    let mut before: HashMap<_, _> = before.iter().map(|target| (&target.id, target)).collect();
    let targets = routes.iter().map(|(id, route)| match before.remove(id) {
        Some(target) => {
            target.set_route(route.clone());
            target.clone()
        }
        None => Arc::new(Target::new(id.clone(), route.clone(), stats.clone())),
    });
    let targets = targets.collect();
    before.values().for_each(|target| target.stop());
    targets
}
