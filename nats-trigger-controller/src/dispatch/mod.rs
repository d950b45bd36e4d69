//! The data path, which runs on every replica and never calls the API server, and the leader's care of `durables`.
//!
//! The [`Dispatcher`] turns each trigger's [`Plan`] into subscriptions. Each is one task, which reads from a shared
//! connection into its part of the buffer and calls its targets: `queue_group` on core NATS, `consumer` on JetStream.

mod acks;
mod binding;
mod buffer;
mod connection;
mod consumer;
pub(crate) mod durables;
mod info;
mod jetstream;
mod ledger;
mod mapping;
mod meters;
mod metrics;
mod plan;
mod prefetch;
mod progress;
mod pull;
mod queue_group;
mod refusals;
mod reply;
mod settings;
mod stored;
mod subscriber;
mod subscription;
mod target;

use std::{collections::HashMap, sync::Arc, time::Duration};

use delivery::{MemoryBudget, Reservation, Route};
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::warn;

use self::{
    binding::{Binding, Expect},
    connection::Connections,
    metrics::Metrics,
    subscription::{Config, Handle, Subscription},
    target::Target,
};
pub(crate) use self::{
    connection::Connection,
    ledger::Ledger,
    plan::{Plan, TargetId, TriggerId},
    reply::REPLY_LIMIT,
    settings::Settings,
    subscription::{Health, Observer},
};
use crate::api::{Durables, Source};

/// How a trigger fares on this replica.
pub(crate) struct Report {
    pub connection: Arc<Connection>,
    /// That of its worst subscription.
    pub health: Health,
    pub ledger: Arc<Ledger>,
}

pub(crate) struct Dispatcher {
    triggers: Mutex<HashMap<TriggerId, Trigger>>,
    connections: Connections,
    buffer: Arc<MemoryBudget>,
    /// Room for the answers to requests. It is apart, so that a backlog does not slow the calls that clear it.
    answers: Arc<MemoryBudget>,
    metrics: Metrics,
    observer: Arc<dyn Observer>,
    tasks: TaskTracker,
    shutdown: CancellationToken,
}

struct Trigger {
    ledger: Arc<Ledger>,
    /// Outlasts the connection: a namespace that is deleted loses its Secrets before we have cleaned up.
    settings: Arc<Settings>,
    connection: Option<Arc<Connection>>,
    subscriptions: Vec<(Slot, Handle)>,
}

/// What a subscription cannot change while it runs.
#[derive(PartialEq, Eq, Hash)]
enum Slot {
    QueueGroup(TargetId),
    /// A message must be acknowledged in the account that it came from, so the connection is part of this.
    Consumer(Arc<Settings>, Box<Binding>),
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
            buffer: MemoryBudget::new(buffer_bytes),
            answers: MemoryBudget::new(buffer_bytes),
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
        let (ledger, mut running) = match triggers.remove(id) {
            Some(trigger) => (trigger.ledger, trigger.subscriptions.into_iter().collect()),
            None => (Arc::new(Ledger::new(id.clone(), self.metrics.meters(id))), HashMap::new()),
        };
        let (topic, reply) = match &plan.source {
            Source::Subject { topic, reply } => (Some(topic).filter(|_| !plan.paused), *reply),
            _ => (None, false),
        };
        let mut subscriptions = Vec::new();
        for (slot, routes) in wanted(id, plan, &connection.settings) {
            let handle: Option<Handle> = running.remove(&slot);
            let before = handle.as_ref().map(|handle| handle.config.borrow().targets.clone()).unwrap_or_default();
            let config = Arc::new(Config {
                connection: connection.clone(),
                targets: retarget(&before, routes, &ledger),
                concurrency: plan.concurrency,
                allowed: plan.allowed.clone(),
                topic: topic.cloned(),
                reply,
                holds: plan.holds,
            });
            let handle = match handle {
                Some(handle) => handle.reconfigure(config),
                None => self.start(&slot, config, &ledger),
            };
            subscriptions.push((slot, handle));
        }
        subscriptions.shrink_to_fit();
        if !plan.paused {
            ledger.forget_unread();
        }
        let settings = connection.settings.clone();
        triggers.insert(id.clone(), Trigger { ledger, settings, connection: Some(connection), subscriptions });
    }

    fn start(&self, slot: &Slot, config: Arc<Config>, ledger: &Arc<Ledger>) -> Handle {
        let share = Reservation::new(self.buffer.clone());
        let target = config.targets.first().cloned();
        let (subscription, handle) =
            Subscription::new(config, ledger.clone(), share, &self.shutdown, self.observer.clone());
        match (slot, target) {
            (Slot::QueueGroup(_), Some(target)) => {
                self.tasks.spawn(queue_group::run(subscription, target, Reservation::new(self.answers.clone())));
            }
            (Slot::Consumer(_, binding), Some(_)) => {
                let progress = ledger.progress(&binding.stream, &binding.consumer);
                self.tasks.spawn(consumer::run(subscription, Binding::clone(binding), progress));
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

    /// None unless a plan is in force.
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
            ledger: trigger.ledger.clone(),
        })
    }

    /// The settings of the last plan, also after a halt.
    pub(crate) fn last_settings(&self, id: &TriggerId) -> Option<Arc<Settings>> {
        self.triggers.lock().get(id).map(|trigger| trigger.settings.clone())
    }

    pub(crate) fn connect(&self, settings: &Settings) -> Arc<Connection> {
        self.connections.get(settings)
    }

    /// Tells the observer of changed connections and gathered failures, for ever.
    pub(crate) async fn watch_over(&self) {
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        loop {
            tokio::select! {
                changed = self.connections.changed() => {
                    let triggers = self.triggers.lock();
                    let users = triggers.iter().filter(|(_, trigger)| changed.contains(&trigger.settings));
                    users.for_each(|(id, _)| self.observer.changed(id));
                }
                _ = ticks.tick() => self.warn(),
            }
            let (up, down) = self.connections.count();
            self.metrics.connections.open.with_label_values(&["connected"]).set(up as i64);
            self.metrics.connections.open.with_label_values(&["disconnected"]).set(down as i64);
            self.metrics.buffer_bytes.set(self.buffer.used() as i64);
        }
    }

    fn warn(&self) {
        for (id, trigger) in &*self.triggers.lock() {
            if trigger.ledger.has_news() {
                self.observer.changed(id);
            }
            trigger.ledger.offer_warnings(|warning| {
                let taken = self.observer.warn(id, warning);
                if taken {
                    warn!(trigger = %id, reason = warning.reason, "{}", warning.message);
                }
                taken
            });
        }
    }

    /// Unsubscribes, then finishes what is held, for at most `grace`.
    pub(crate) async fn drain(&self, grace: Duration) {
        self.shutdown.cancel();
        self.tasks.close();
        let drained = tokio::time::timeout(grace, self.tasks.wait()).await.is_ok();
        self.warn();
        if !drained {
            warn!("out of time for draining");
        }
        for (id, trigger) in &*self.triggers.lock() {
            let messages = trigger.ledger.meters.waiting.get() + trigger.ledger.meters.in_flight.get();
            if messages > 0 {
                warn!(trigger = %id, messages, "unfinished messages are dropped, unless JetStream has them");
            }
        }
    }
}

type Routes<'a> = &'a [(TargetId, Route)];

/// The subscriptions that a plan needs, each with its targets.
fn wanted<'a>(id: &TriggerId, plan: &'a Plan, settings: &Arc<Settings>) -> Vec<(Slot, Routes<'a>)> {
    let consumer = |stream: &str, consumer: String, expect| {
        Slot::Consumer(settings.clone(), Box::new(Binding { stream: stream.into(), consumer, expect }))
    };
    let each = plan.targets.iter().map(|target| (&target.0, std::slice::from_ref(target)));
    match &plan.source {
        Source::Subject { .. } => each.map(|(target, routes)| (Slot::QueueGroup(target.clone()), routes)).collect(),
        _ if plan.paused || plan.targets.is_empty() => Vec::new(),
        Source::Stream(Durables { stream, topic, ack_wait, .. }) => {
            let expect = || Expect::Ours { topic: topic.clone(), ack_wait: *ack_wait };
            if plan.shares_durable {
                return vec![(consumer(stream, durables::shared_name(id), expect()), &plan.targets)];
            }
            each.map(|(target, routes)| (consumer(stream, durables::name(id, target), expect()), routes)).collect()
        }
        Source::Consumer { stream, name, topic } => {
            let expect = Expect::Theirs { topic: topic.clone(), allowed: plan.allowed.clone() };
            vec![(consumer(stream, name.clone(), expect), &plan.targets)]
        }
    }
}

/// Targets that stay get their new route, so that messages under way follow it. The others are retried no more.
fn retarget(before: &[Arc<Target>], routes: Routes, ledger: &Arc<Ledger>) -> Vec<Arc<Target>> {
    let mut before: HashMap<_, _> = before.iter().map(|target| (&target.id, target)).collect();
    let targets = routes.iter().map(|(id, route)| match before.remove(id) {
        Some(target) => {
            target.set_route(route.clone());
            target.clone()
        }
        None => Arc::new(Target::new(id.clone(), route.clone(), ledger.clone())),
    });
    let targets = targets.collect();
    before.values().for_each(|target| target.stop());
    targets
}
