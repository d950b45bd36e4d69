//! The controller's calls to Kafka. They block, each up to a deadline.

use kafka::{
    BoundedDrop, Connection, Context,
    control::{self, NotDeleted, TIMEOUT},
    rdkafka::{
        admin::{
            AdminClient, AdminOptions, AlterConfig, ConfigSource, NewPartitions, NewTopic, ResourceSpecifier,
            TopicReplication, TopicResult,
        },
        consumer::BaseConsumer,
        error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    },
};

use super::decision::{Found, Step};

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

pub(super) struct Admin {
    connection: Connection,
    client: BoundedDrop<AdminClient<Context>>,
}

impl Admin {
    /// It first asks about `topic` with a client that can be polled, which brings up the cause of a failure.
    pub(super) fn connect(connection: &Connection, topic: &str) -> Result<Self, String> {
        control::metadata(&*control::client::<BaseConsumer<Context>>(connection, &[])?, topic)?;
        Ok(Self { connection: connection.clone(), client: control::client(connection, &[])? })
    }

    pub(super) fn find(&self, topic: &str) -> Result<Option<Found>, Error> {
        let metadata = self.client.inner().fetch_metadata(Some(topic), TIMEOUT)?;
        let Some(described) = metadata.topics().first() else { return Ok(None) };
        match described.error().map(Code::from) {
            None => {}
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => return Ok(None),
            Some(code) => return Err(Error::Refused(code.to_string())),
        }
        let count = |count: usize| count.try_into().unwrap_or(u16::MAX);
        let replicas = described.partitions().iter().map(|partition| partition.replicas().len());
        let partitions = count(replicas.len());
        let replication = count(replicas.min().unwrap_or_default());
        let mut found = Found { partitions, replication, ..Found::default() };

        let settings = wait(self.client.describe_configs([&ResourceSpecifier::Topic(topic)], &options()))?;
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
                accepted(wait(self.client.create_topics([&new], &options()))?, Code::TopicAlreadyExists)
            }
            Step::Configure(settings) => {
                let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
                change.entries = settings.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
                wait(self.client.alter_configs([&change], &options())).map(drop)
            }
            Step::Grow(partitions) => {
                let more = NewPartitions::new(topic, (*partitions).into());
                accepted(wait(self.client.create_partitions([&more], &options()))?, Code::NoError)
            }
        }
    }

    pub(super) fn delete(&self, topic: &str) -> Result<(), Error> {
        accepted(wait(self.client.delete_topics(&[topic], &options()))?, Code::UnknownTopicOrPartition)
    }

    pub(super) fn delete_group(&self, group: &str) -> Result<(), Error> {
        control::delete_group(&self.connection, group).map_err(|error| match error {
            NotDeleted::HasMembers => Error::Refused(format!("its consumer group {group} still has members")),
            NotDeleted::Unreachable(cause) => Error::Unreachable(cause),
            NotDeleted::Refused(cause) => Error::Refused(cause),
        })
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
