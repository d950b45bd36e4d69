//! The controller's one Kafka client, and its calls. They block.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kafka::{
    Connection, Context,
    rdkafka::{
        admin::{
            AdminClient, AdminOptions, AlterConfig, ConfigSource, NewPartitions, NewTopic, ResourceSpecifier,
            TopicReplication, TopicResult,
        },
        consumer::{BaseConsumer, Consumer},
        error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    },
};
use parking_lot::Mutex;

use super::decision::{Found, Step};

const TIMEOUT: Duration = Duration::from_secs(10);
const PROPERTIES: [(&str, &str); 2] = [("socket.timeout.ms", "10000"), ("allow.auto.create.topics", "false")];
/// For so long one failure to connect answers every caller, or each Stream would wait for a timeout of its own.
const RETRY_AFTER: Duration = Duration::from_secs(3);
/// librdkafka keeps every topic that a client has asked about, deleted or not, so a client serves only so many calls.
const CALLS_PER_CLIENT: usize = 256;

pub(super) enum Error {
    Unreachable(String),
    Refused(String),
    NotLeader,
}

impl From<KafkaError> for Error {
    fn from(error: KafkaError) -> Self {
        Self::Unreachable(error.to_string())
    }
}

#[derive(Default)]
pub(super) struct Link(Mutex<Option<(Connection, State)>>);

enum State {
    /// With the number of calls that it has had.
    Up(Arc<Admin>, usize),
    Down(Instant, String),
}

impl Link {
    /// Tries once more with a new client, so that one lost connection does not show on any object. librdkafka
    /// repeats a request for metadata by itself, but no admin request.
    pub(super) fn call<T>(
        &self,
        connection: &Connection,
        topic: &str,
        call: impl Fn(&Admin) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let admin = self.admin(connection, topic)?;
        match call(&admin) {
            Err(Error::Unreachable(cause)) => tracing::warn!("connecting to Kafka anew: {cause}"),
            answered => return answered,
        }
        // Nothing can poll an admin client for its errors, so they would pile up, and none would be told.
        self.0.lock().take_if(|(_, state)| matches!(state, State::Up(held, _) if Arc::ptr_eq(held, &admin)));
        drop(admin);
        call(&*self.admin(connection, topic)?)
    }

    fn admin(&self, connection: &Connection, topic: &str) -> Result<Arc<Admin>, Error> {
        let mut link = self.0.lock();
        match link.as_mut().filter(|(made_for, _)| made_for == connection) {
            Some((_, State::Up(admin, calls))) if *calls < CALLS_PER_CLIENT => {
                *calls += 1;
                return Ok(admin.clone());
            }
            Some((_, State::Down(at, cause))) if at.elapsed() < RETRY_AFTER => {
                return Err(Error::Unreachable(cause.clone()));
            }
            _ => {}
        }
        let admin = probe(connection, topic).and_then(|()| connection.client(PROPERTIES, connection.context()));
        let admin = admin.map(|client| Arc::new(Admin(client)));
        let state = admin.clone().map_or_else(|cause| State::Down(Instant::now(), cause), |admin| State::Up(admin, 1));
        *link = Some((connection.clone(), state));
        admin.map_err(Error::Unreachable)
    }
}

/// Connects once with a client that can be polled, which brings up the cause of a failure.
fn probe(connection: &Connection, topic: &str) -> Result<(), String> {
    let client: BaseConsumer<Context> = connection.client(PROPERTIES, connection.context())?;
    let started = Instant::now();
    while let Err(error) = client.fetch_metadata(Some(topic), Duration::from_secs(1) + started.elapsed()) {
        (0..100).take_while(|_| client.poll(Duration::from_millis(20)).is_some()).for_each(drop);
        if started.elapsed() > TIMEOUT / 2 || client.context().is_refused() {
            return Err(client.context().trouble().unwrap_or_else(|| error.to_string()));
        }
    }
    Ok(())
}

pub(super) struct Admin(AdminClient<Context>);

impl Admin {
    pub(super) fn find(&self, topic: &str) -> Result<Option<Found>, Error> {
        let metadata = self.0.inner().fetch_metadata(Some(topic), TIMEOUT)?;
        let Some(described) = metadata.topics().first() else { return Ok(None) };
        match described.error().map(Code::from) {
            None => {}
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => return Ok(None),
            Some(code) => return Err(Error::Refused(code.to_string())),
        }
        let count = |count: usize| count.try_into().unwrap_or(u16::MAX);
        let replicas = described.partitions().iter().map(|partition| partition.replicas().len());
        let (partitions, replication) = (count(replicas.len()), count(replicas.min().unwrap_or_default()));
        let mut found = Found { partitions, replication, ..Found::default() };

        let settings = wait(self.0.describe_configs([&ResourceSpecifier::Topic(topic)], &options()))?;
        // rdkafka drops the error of a resource, and leaves it without settings.
        let settings = settings.into_iter().flatten().next().filter(|settings| !settings.entries.is_empty());
        let unreadable = || Error::Refused("its settings cannot be read, which takes the right DescribeConfigs".into());
        for entry in settings.ok_or_else(unreadable)?.entries {
            let value = entry.value.unwrap_or_default();
            if entry.source == ConfigSource::DynamicTopic {
                found.own.insert(entry.name, value);
            } else if Found::RETENTION.contains(&entry.name.as_str()) {
                found.inherited.insert(entry.name, value);
            }
        }
        Ok(Some(found))
    }

    /// Only [`Self::find`] shows whether it worked: another may have made the topic first, and rdkafka drops the
    /// refusal of a setting.
    pub(super) fn take(&self, topic: &str, step: &Step) -> Result<(), Error> {
        match step {
            Step::Create { partitions, replication, settings } => {
                let mut new =
                    NewTopic::new(topic, (*partitions).into(), TopicReplication::Fixed((*replication).into()));
                new.config = settings.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
                accepted(wait(self.0.create_topics([&new], &options()))?, Code::TopicAlreadyExists)
            }
            Step::Configure(settings) => {
                let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
                change.entries = settings.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
                wait(self.0.alter_configs([&change], &options())).map(drop)
            }
            Step::Grow(partitions) => {
                let more = NewPartitions::new(topic, (*partitions).into());
                accepted(wait(self.0.create_partitions([&more], &options()))?, Code::NoError)
            }
        }
    }

    pub(super) fn delete(&self, topic: &str) -> Result<(), Error> {
        accepted(wait(self.0.delete_topics(&[topic], &options()))?, Code::UnknownTopicOrPartition)
    }

    pub(super) fn delete_group(&self, group: &str) -> Result<(), Error> {
        match wait(self.0.delete_groups(&[group], &options()))? {
            results if matches!(results[..], [Err((_, Code::NonEmptyGroup))]) => {
                Err(Error::Refused(format!("its consumer group {group} still has members")))
            }
            results => accepted(results, Code::GroupIdNotFound),
        }
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT / 2))
}

fn wait<T>(call: impl Future<Output = KafkaResult<T>>) -> Result<T, Error> {
    Ok(tokio::runtime::Handle::current().block_on(call)?)
}

fn accepted(mut results: Vec<TopicResult>, harmless: Code) -> Result<(), Error> {
    match results.pop() {
        Some(Err((_, code))) if code != harmless => Err(Error::Refused(code.to_string())),
        _ => Ok(()),
    }
}
