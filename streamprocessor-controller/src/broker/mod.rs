//! The controller's work in Kafka, with the admin's credentials.

mod admin;
mod client_cache;
mod concessions;
mod convergence;
mod decision;
mod gaps;
mod health;
mod pending_markers;
mod preview;
mod refusal;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use kafka::{Connection, Connector};
use parking_lot::Mutex;
use shared::{
    Failure, Kind, Object, Pass, Process,
    api::{conditions::Condition, gap},
    queue::WaitTimeout,
    reconcile::guard,
};
use tokio::sync::Semaphore;

use self::{
    admin::{Admin, Error},
    client_cache::AdminClientCache,
    gaps::UnreportedGaps,
    pending_markers::PendingMarkers,
};
pub(crate) use self::{
    decision::{CLAIMED, ClaimOrder, OTHER_TOPIC, Pin, RecordedTopic, TopicClaim, TopicDescription},
    health::{TopicHealth, replicated},
};
use crate::{
    resources::topic::{Topic, mark},
    settings::Settings,
};

pub(crate) const CANNOT_CONNECT: &str = "CannotConnectToKafka";
const CREATE_FAILED: &str = "TopicCreateFailed";
const UPDATE_FAILED: &str = "TopicUpdateFailed";
const DELETE_FAILED: &str = "TopicDeleteFailed";

/// The limit on concurrent admin calls, each of which blocks a thread.
const CONCURRENT_CALLS: usize = 4;
/// The retry interval while Kafka is unreachable, or while a topic rejects writes.
const RECONNECT_EVERY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct KafkaFlags {
    /// How often each topic is compared with what its object wants
    #[arg(long, env = "WEIR_TOPIC_CHECK_SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    topic_check_seconds: u32,
    /// How long a deletion waits for a Kafka cluster that cannot be reached
    #[arg(long, env = "WEIR_DELETION_TIMEOUT_SECONDS", default_value_t = 120)]
    deletion_timeout_seconds: u32,
}

/// A topic in its desired state, and the changes that were made to get there.
pub(crate) struct EnsuredTopic {
    pub(crate) found: TopicDescription,
    pub(crate) change: Option<String>,
}

/// What to delete in Kafka when an object is deleted.
pub(crate) struct Cleanup {
    /// The topics in deletion order, each with the object's claim to it.
    pub(crate) topics: Vec<(String, TopicClaim)>,
    /// A consumer group, which belongs to whoever owns the last of the topics.
    pub(crate) group: Option<String>,
}

pub(crate) struct Topics {
    process: Process,
    connector: Connector,
    servers: Vec<String>,
    secret: Option<String>,
    ca_secret: Option<String>,
    client_cache: Arc<AdminClientCache<Admin>>,
    calls: Semaphore,
    check_every: Duration,
    /// A cache of topics recently found in their desired state, so that a reconcile triggered by a pod or another
    /// object does not call Kafka.
    recent: Mutex<HashMap<String, (Instant, TopicDescription)>>,
    pending_markers: PendingMarkers,
    /// When the brokers last refused a `max.message.bytes`, and what they took in its place.
    size_cap: Mutex<Option<(Instant, Option<u32>)>>,
    unreported_gaps: UnreportedGaps,
    finalizer_timeout: WaitTimeout,
}

impl Topics {
    pub(crate) fn new(process: &Process, settings: &Settings, flags: KafkaFlags) -> Result<Self, Failure> {
        Ok(Self {
            process: process.clone(),
            connector: Connector::for_admin(process.cluster()),
            servers: kafka::parse_servers(&settings.kafka_brokers, "--kafka-brokers")?,
            secret: Some(settings.kafka_secret.clone()).filter(|name| !name.is_empty()),
            ca_secret: Some(settings.kafka_ca_secret.clone()).filter(|name| !name.is_empty()),
            client_cache: Arc::new(AdminClientCache::new()),
            calls: Semaphore::new(CONCURRENT_CALLS),
            check_every: Duration::from_secs(flags.topic_check_seconds.into()),
            recent: Mutex::default(),
            pending_markers: PendingMarkers::default(),
            size_cap: Mutex::default(),
            unreported_gaps: UnreportedGaps::default(),
            finalizer_timeout: WaitTimeout::new(Duration::from_secs(flags.deletion_timeout_seconds.into())),
        })
    }

    /// The admin's servers and login.
    pub(crate) async fn connection(&self, pass: &Pass) -> Result<Connection, Failure> {
        let (login, authority) = (self.secret.as_deref(), self.ca_secret.as_deref());
        let connection =
            self.connector.resolve_pair(pass, self.process.namespace(), self.servers.clone(), login, authority).await;
        connection.map_err(|failure| failure.with_reason(CANNOT_CONNECT))
    }

    /// Creates or updates `topic`. Kafka has no watch, so it requeues `pass` for the next check.
    pub(crate) async fn ensure(
        &self,
        pass: &Pass,
        owner: &Object,
        topic: &Topic,
        claim: &TopicClaim,
    ) -> Result<EnsuredTopic, Failure> {
        if let Some(preview) = self.process.cluster().preview() {
            return preview::ensure(preview, owner, topic, claim);
        }
        let name = &topic.name;
        if let Some((at, found)) = self.recent.lock().get(name)
            && let Some(left) = self.check_every.checked_sub(at.elapsed())
            && decision::next_step(&self.within_cap(topic), Some(found), claim) == Ok(None)
        {
            pass.requeue_after(left);
            return Ok(EnsuredTopic { found: found.clone(), change: None });
        }
        self.recent.lock().remove(name);
        let ensured = self.converge(pass, owner, topic, claim).await?;
        match ensured.found.health.outage {
            None => self.remember(name, &ensured.found),
            Some(_) => pass.requeue_after(RECONNECT_EVERY),
        }
        pass.requeue_after(self.check_every);
        Ok(ensured)
    }

    /// `topic`, if [`Self::ensure`] has created or adopted it and has then failed before its marker topic. Status must
    /// record it, as nothing else would tell the next leader whose it is.
    pub(crate) fn without_marker(&self, owner: &Object, topic: &Topic) -> Option<RecordedTopic> {
        self.pending_markers.recorded(&topic.name, &topic.mark, &owner.uid)
    }

    /// Puts back what `topics` have lost, each whatever becomes of the others. It reports no failure, as it is for an
    /// object that is not ready anyway. Returns the changes.
    pub(crate) async fn repair(&self, pass: &Pass, owner: &Object, topics: &[(Topic, TopicClaim)]) -> Vec<String> {
        let mut changes = Vec::new();
        pass.requeue_after(self.check_every);
        for (topic, claim) in topics {
            match self.ensure(pass, owner, topic, claim).await {
                Ok(ensured) => changes.extend(ensured.change),
                Err(failure) if failure.reason == CANNOT_CONNECT => break,
                Err(_) => {}
            }
        }
        changes
    }

    /// The topic `name`, if it exists and the login may see it. A preview knows of none.
    pub(crate) async fn lookup(&self, pass: &Pass, name: &str) -> Result<Option<TopicDescription>, Failure> {
        match self.process.cluster().preview() {
            Some(_) => Ok(None),
            None => self.call(pass, name, CREATE_FAILED, Admin::find_if_permitted).await,
        }
    }

    /// Why the topic `name` may lack a record that it once had, if it may. A preview knows of no loss.
    pub(crate) async fn incompleteness(&self, pass: &Pass, name: &str) -> Result<Option<String>, Failure> {
        match self.process.cluster().preview() {
            Some(_) => Ok(None),
            None => self.call(pass, name, Failure::INTERNAL, Admin::incompleteness).await,
        }
    }

    /// The `NoGaps` condition for the topics of `owner` that [`Self::ensure`] found missing, or recreated by another
    /// client.
    pub(crate) fn gaps(&self, owner: &Object) -> Option<Condition> {
        gap::condition(&self.unreported_gaps.unreported(owner))
    }

    fn remember(&self, topic: &str, found: &TopicDescription) {
        let mut recent = self.recent.lock();
        // Evict here, as nothing else removes the entries of topics that outlive their objects.
        if recent.len() == recent.capacity() {
            recent.retain(|_, (at, _)| at.elapsed() < self.check_every);
        }
        recent.insert(topic.to_owned(), (Instant::now(), found.clone()));
    }

    /// Deletes the topics in `cleanup` that the object alone owns. An Event names each topic that is kept.
    pub(crate) async fn remove(
        &self,
        pass: &Pass,
        kind: &Kind,
        owner: &Object,
        cleanup: Cleanup,
    ) -> Result<(), Failure> {
        cleanup.topics.iter().for_each(|(name, _)| _ = self.recent.lock().remove(name));
        match self.try_remove(pass, kind, owner, &cleanup).await {
            Err(failure)
                if failure.reason == CANNOT_CONNECT && !self.finalizer_timeout.is_running(pass, &owner.uid) =>
            {
                let names = Vec::from_iter(cleanup.topics.iter().map(|(name, _)| name.as_str())).join(" and ");
                tracing::warn!("gave up deleting a topic");
                self.process.events().warning(kind, owner, "TopicLeft", &format!("left {names}: {}", failure.message));
                Ok(())
            }
            result => result,
        }
    }

    async fn try_remove(&self, pass: &Pass, kind: &Kind, owner: &Object, cleanup: &Cleanup) -> Result<(), Failure> {
        if let Some(preview) = self.process.cluster().preview() {
            for (name, _) in cleanup.topics.iter().filter(|(_, claim)| claim.order == ClaimOrder::None) {
                preview.would(owner, format!("delete topic {name}, if it is this object's own"));
            }
            return Ok(());
        }
        for (index, (name, claim)) in cleanup.topics.iter().enumerate() {
            let delete_marker = async |id: Option<String>| {
                self.call(pass, name, DELETE_FAILED, move |admin, name| admin.delete_marker(name, id.as_deref())).await
            };
            let Some(found) = self.call(pass, name, DELETE_FAILED, Admin::find).await? else {
                // An earlier attempt may have ended between the topic and its marker.
                if let Some(recorded) = claim.recorded.as_ref().filter(|recorded| recorded.owned) {
                    delete_marker(recorded.id.clone()).await?;
                }
                continue;
            };
            if let Some(reason) = decision::reason_to_keep(&found, &mark(kind, owner), claim) {
                self.process.events().normal(kind, owner, "TopicKept", &format!("kept topic {name}: {reason}"));
                continue;
            }
            guard::confirm(self.process.cluster(), kind, owner).await?;
            if let Some(group) = cleanup.group.clone().filter(|_| index + 1 == cleanup.topics.len()) {
                self.call(pass, name, DELETE_FAILED, move |admin, _| admin.delete_group(&group)).await?;
            }
            self.call(pass, name, DELETE_FAILED, Admin::delete).await?;
            self.pending_markers.forget(name, &mark(kind, owner));
            delete_marker(found.id).await?;
        }
        Ok(())
    }

    /// Runs `call` on a blocking thread. `reason` is the failure's reason if Kafka rejects it.
    async fn call<T: Send + 'static>(
        &self,
        pass: &Pass,
        topic: &str,
        reason: &'static str,
        call: impl Fn(&Admin, &str) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Failure> {
        let connection = self.connection(pass).await?;
        let _permit = self.calls.acquire().await;
        let (cluster, client_cache, name) =
            (self.process.cluster().clone(), self.client_cache.clone(), topic.to_owned());
        let result = tokio::task::spawn_blocking(move || {
            client_cache.call(&connection, || Admin::connect(&cluster, &connection, &name), |admin| call(admin, &name))
        });
        match result.await.map_err(|_| Failure::retry(Failure::INTERNAL, "the Kafka client failed"))? {
            Ok(value) => Ok(value),
            Err(Error::NotLeader) => Err(Failure::waiting("the Lease")),
            Err(Error::Refused(cause)) => Err(Failure::retry(reason, format!("topic {topic}: {cause}"))),
            Err(Error::Unreachable(cause)) => {
                // An attempt costs little, and backoff would leave objects waiting long after Kafka is back.
                pass.requeue_after(RECONNECT_EVERY);
                Err(Failure::stalled(CANNOT_CONNECT, format!("cannot reach {}: {cause}", self.servers.join(","))))
            }
        }
    }
}
