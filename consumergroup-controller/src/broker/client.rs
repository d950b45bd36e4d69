//! The calls to Kafka behind each task. They block.

use std::time::{Duration, Instant};

use kafka::{
    Context,
    rdkafka::{
        Offset, TopicPartitionList,
        admin::{AdminClient, AdminOptions},
        consumer::{BaseConsumer, CommitMode, Consumer},
        error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    },
};

use super::{Error, Located, Request, Task};
use crate::api::{Offsets, Position};

const TIMEOUT: Duration = Duration::from_secs(10);
const PROPERTIES: [(&str, &str); 2] = [("socket.timeout.ms", "10000"), ("allow.auto.create.topics", "false")];

pub(super) fn run(request: &Request) -> Result<Located, Error> {
    let Request { connection, group_id, task } = request;
    // A consumer that never subscribes does not join the group, but can read and commit its offsets.
    let outsider = || {
        let own = [("group.id", &**group_id), ("enable.auto.commit", "false"), ("session.timeout.ms", "10000")];
        connection.client(PROPERTIES.into_iter().chain(own), connection.context()).map(Outsider).map_err(Error::Other)
    };
    match task {
        Task::SkipToEnd(topics) => {
            let client = outsider()?;
            let mut partitions = client.partitions(topics)?;
            let committed = client.committed(&partitions)?;
            partitions.retain(|topic, _| !committed.contains_key(topic));
            client.commit(&client.find(&partitions, Offset::End)?)?;
        }
        Task::Locate(topics, position) => {
            let client = outsider()?;
            let partitions = client.partitions(topics)?;
            return Ok(Located {
                committed: client.committed(&partitions)?,
                found: client.locate(&partitions, *position)?,
            });
        }
        Task::Commit(offsets) => {
            let client = outsider()?;
            // A commit has no timeout of its own, so these first show that the coordinator answers.
            client.partitions(&Vec::from_iter(offsets.keys().cloned()))?;
            client.committed(offsets)?;
            client.commit(offsets)?;
        }
        Task::DeleteGroup => delete_group(request)?,
    }
    Ok(Located::default())
}

fn delete_group(Request { connection, group_id, .. }: &Request) -> Result<(), Error> {
    let admin: AdminClient<Context> = connection.client(PROPERTIES, connection.context()).map_err(Error::Other)?;
    let deleting = admin.delete_groups(&[group_id], &AdminOptions::new().request_timeout(Some(TIMEOUT)));
    let results = tokio::runtime::Handle::current().block_on(deleting);
    match results.map_err(|error| Error::Other(error.to_string()))?.pop() {
        Some(Err((_, Code::NonEmptyGroup))) => Err(Error::HasMembers),
        Some(Ok(_) | Err((_, Code::GroupIdNotFound))) | None => Ok(()),
        Some(Err((_, code))) => Err(Error::Other(code.to_string())),
    }
}

struct Outsider(BaseConsumer<Context>);

impl Outsider {
    /// Every partition of those `topics` that exist. All that a later topic holds is new, so it needs no offsets.
    fn partitions(&self, topics: &[String]) -> Result<Offsets, Error> {
        let mut partitions = Offsets::new();
        for topic in topics {
            let started = Instant::now();
            let metadata = loop {
                // Polling brings up the cause of a failure, and fetches a token if one is needed.
                self.serve();
                match self.0.fetch_metadata(Some(topic), Duration::from_secs(1) + started.elapsed()) {
                    Ok(metadata) => break metadata,
                    Err(error) if started.elapsed() > TIMEOUT / 2 || self.0.context().is_refused() => {
                        return Err(self.failure(error));
                    }
                    Err(_) => std::thread::sleep(Duration::from_millis(100)),
                }
            };
            for found in metadata.topics() {
                match found.error().map(Code::from) {
                    None => {
                        _ = partitions.insert(topic.clone(), found.partitions().iter().map(|p| (p.id(), 0)).collect())
                    }
                    Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => {}
                    Some(code) => return Err(Error::Other(format!("topic {topic}: {code}"))),
                }
            }
        }
        Ok(partitions)
    }

    fn committed(&self, partitions: &Offsets) -> Result<Offsets, Error> {
        self.ask(partitions, Offset::Invalid, |list| self.0.committed_offsets(list, TIMEOUT))
    }

    fn find(&self, partitions: &Offsets, time: Offset) -> Result<Offsets, Error> {
        self.ask(partitions, time, |list| self.0.offsets_for_times(list, TIMEOUT))
    }

    fn locate(&self, partitions: &Offsets, position: Position) -> Result<Offsets, Error> {
        let mut found =
            self.find(partitions, if position == Position::Earliest { Offset::Beginning } else { Offset::End })?;
        if let Position::Time(time) = position {
            // A partition with nothing as recent stays at its end.
            for (topic, offsets) in self.find(partitions, Offset::Offset(time.as_millisecond()))? {
                found.entry(topic).or_default().extend(offsets);
            }
        }
        Ok(found)
    }

    /// Leaves out the partitions for which there is no offset.
    fn ask(
        &self,
        partitions: &Offsets,
        question: Offset,
        call: impl FnOnce(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
    ) -> Result<Offsets, Error> {
        let mut offsets = Offsets::new();
        if partitions.is_empty() {
            return Ok(offsets);
        }
        let answer = list(partitions, |_| question).and_then(call).map_err(|error| self.failure(error))?;
        for partition in answer.elements() {
            partition.error().map_err(|error| self.failure(error))?;
            if let Offset::Offset(offset) = partition.offset() {
                offsets.entry(partition.topic().to_owned()).or_default().insert(partition.partition(), offset);
            }
        }
        Ok(offsets)
    }

    fn commit(&self, offsets: &Offsets) -> Result<(), Error> {
        if offsets.is_empty() {
            return Ok(());
        }
        let committed = list(offsets, Offset::Offset).and_then(|list| self.0.commit(&list, CommitMode::Sync));
        committed.map_err(|error| match error.rdkafka_error_code() {
            Some(Code::UnknownMemberId | Code::RebalanceInProgress | Code::IllegalGeneration) => Error::HasMembers,
            _ => self.failure(error),
        })
    }

    fn serve(&self) {
        (0..100).take_while(|_| self.0.poll(Duration::from_millis(5)).is_some()).for_each(drop);
    }

    fn failure(&self, error: KafkaError) -> Error {
        self.serve();
        Error::Other(self.0.context().trouble().unwrap_or_else(|| error.to_string()))
    }
}

fn list(partitions: &Offsets, offset: impl Fn(i64) -> Offset) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, partitions) in partitions {
        for (partition, value) in partitions {
            list.add_partition(topic, *partition).set_offset(offset(*value))?;
        }
    }
    Ok(list)
}
