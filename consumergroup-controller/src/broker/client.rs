//! The calls to Kafka behind each task. They block, each up to a deadline.

use kafka::{
    BoundedDrop, Connection, Context,
    control::{self, NotDeleted, TIMEOUT},
    rdkafka::{
        Offset, TopicPartitionList,
        consumer::{BaseConsumer, CommitMode, Consumer},
        error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    },
};

use super::{Error, Located, Request, Task};
use crate::api::{Offsets, Position};

pub(super) fn run(request: &Request) -> Result<Located, Error> {
    let Request { connection, group_id, task } = request;
    let outsider = || Outsider::new(connection, group_id);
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
            // A commit that fails is slow and does not say why, so these first show that the coordinator answers.
            client.partitions(&Vec::from_iter(offsets.keys().cloned()))?;
            client.committed(offsets)?;
            client.commit(offsets)?;
        }
        Task::DeleteGroup => control::delete_group(connection, group_id).map_err(|error| match error {
            NotDeleted::HasMembers => Error::HasMembers,
            NotDeleted::Unreachable(cause) | NotDeleted::Refused(cause) => Error::Other(cause),
        })?,
    }
    Ok(Located::default())
}

/// A consumer that never subscribes does not join the group, but can read and commit its offsets.
struct Outsider(BoundedDrop<BaseConsumer<Context>>);

impl Outsider {
    fn new(connection: &Connection, group_id: &str) -> Result<Self, Error> {
        // A commit waits for a coordinator that is away for the session's timeout.
        let properties = [("group.id", group_id), ("enable.auto.commit", "false"), ("session.timeout.ms", "10000")];
        control::client(connection, &properties).map(Self).map_err(Error::Other)
    }

    /// Every partition of those `topics` that exist. All that a later topic holds is new, so it needs no offsets.
    fn partitions(&self, topics: &[String]) -> Result<Offsets, Error> {
        let mut partitions = Offsets::new();
        for topic in topics {
            let metadata = control::metadata(&self.0, topic).map_err(Error::Other)?;
            for found in metadata.topics() {
                match found.error().map(Code::from) {
                    None => {
                        let all = found.partitions().iter().map(|partition| (partition.id(), 0));
                        partitions.insert(topic.clone(), all.collect());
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

    fn failure(&self, error: KafkaError) -> Error {
        Error::Other(control::explain(&self.0, &error))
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
