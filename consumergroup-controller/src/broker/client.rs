//! The calls to Kafka behind each task. They block, each up to a deadline.

use std::collections::BTreeMap;

use kafka::{
    BoundedDrop, Connection, Context, TOPIC_IDS,
    control::{self, NotDeleted, TIMEOUT},
    rdkafka::{
        Offset, TopicPartitionList,
        consumer::{BaseConsumer, CommitMode, Consumer},
        error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    },
};
use shared::{Cluster, api::gap::Cause};

use super::task::{Error, Request, Task, TaskOutput};
use crate::api::{Offsets, ReplayTarget, SavedOffsets, TOPIC_ID_NOTE};

/// Runs a task. Each write first checks the Lease in `cluster`, because the job may have waited long for a slot or for
/// the brokers.
pub(super) fn run(request: &Request, cluster: &Cluster) -> Result<TaskOutput, Error> {
    let Request { connection, group_id, task } = request;
    let offset_client = || OffsetClient::new(connection, group_id, cluster);
    match task {
        Task::SkipToEnd(topics) => {
            let client = offset_client()?;
            let mut partitions = client.partitions(topics)?;
            let committed = client.committed(&partitions)?;
            partitions.retain(|topic, _| !committed.contains_key(topic));
            client.commit(&client.list_offsets(&partitions, Offset::End)?)?;
        }
        Task::ResolveTarget(topics, target) => {
            let client = offset_client()?;
            let partitions = client.partitions(topics)?;
            return Ok(TaskOutput {
                committed: client.committed(&partitions)?,
                target: client.resolve_target(&partitions, target)?,
                topic_ids: client.topic_ids(&partitions),
                ..TaskOutput::default()
            });
        }
        Task::Commit(offsets) => offset_client()?.overwrite(offsets)?,
        Task::Save(topics) => {
            let client = offset_client()?;
            let committed = client.committed(&client.partitions(topics)?)?;
            return Ok(TaskOutput { topic_ids: client.topic_ids(&committed), committed, ..TaskOutput::default() });
        }
        Task::ReadMarks { topics, must_describe, .. } => {
            return Ok(TaskOutput {
                marks: super::marks::read(connection, topics, must_describe)?,
                ..TaskOutput::default()
            });
        }
        Task::Restore(saved) if saved.offsets.is_empty() => {}
        Task::Restore(saved) => return offset_client()?.restore(saved),
        Task::PreserveOffsets { saved, copy_to, topics } => {
            let client = offset_client()?;
            if let Some(saved) = saved {
                unless_in_use(client.restore(saved).map(drop))?;
            }
            if let Some(other) = copy_to {
                let committed = client.committed(&client.partitions(topics)?)?;
                unless_in_use(OffsetClient::new(connection, other, cluster)?.overwrite(&committed))?;
            }
        }
        Task::DeleteGroup => check_lease(cluster).map(|()| control::delete_group(connection, group_id))?.map_err(
            |error| match error {
                NotDeleted::HasMembers => Error::HasMembers,
                NotDeleted::Unreachable(cause) | NotDeleted::Refused(cause) => Error::Other(cause),
            },
        )?,
    }
    Ok(TaskOutput::default())
}

/// Ignores [`Error::HasMembers`]: a group with members has its offsets already.
fn unless_in_use(committed: Result<(), Error>) -> Result<(), Error> {
    match committed {
        Err(Error::HasMembers) => Ok(()),
        other => other,
    }
}

fn check_lease(cluster: &Cluster) -> Result<(), Error> {
    cluster.check_lease().map_err(|error| Error::Other(error.to_string()))
}

/// A client that reads and commits a group's offsets. It never subscribes, so it does not join the group.
struct OffsetClient<'a>(BoundedDrop<BaseConsumer<Context>>, &'a Cluster);

impl<'a> OffsetClient<'a> {
    fn new(connection: &Connection, group_id: &str, cluster: &'a Cluster) -> Result<Self, Error> {
        // The session timeout bounds how long a commit waits for an unavailable coordinator.
        let properties =
            [("group.id", group_id), ("enable.auto.commit", "false"), ("session.timeout.ms", "10000"), TOPIC_IDS];
        control::client(connection, &properties).map(|client| Self(client, cluster)).map_err(Error::Other)
    }

    /// The ids of the topics in `offsets`, whose metadata [`Self::partitions`] must have fetched.
    fn topic_ids(&self, offsets: &Offsets) -> BTreeMap<String, String> {
        offsets.keys().filter_map(|topic| Some((topic.clone(), control::topic_id(&self.0, topic)?))).collect()
    }

    fn overwrite(&self, offsets: &Offsets) -> Result<(), Error> {
        // A commit that fails is slow and does not say why, so these first show that the coordinator answers.
        self.partitions(&Vec::from_iter(offsets.keys().cloned()))?;
        self.committed(offsets)?;
        self.commit(offsets)
    }

    fn restore(&self, saved: &SavedOffsets) -> Result<TaskOutput, Error> {
        let partitions = self.partitions(&Vec::from_iter(saved.offsets.keys().cloned()))?;
        let (committed, ids) = (self.committed(&partitions)?, self.topic_ids(&partitions));
        let (mut expired, mut gaps) = (Offsets::new(), Vec::new());
        for (topic, offsets) in &saved.offsets {
            let is_recreated = saved.topic_ids.get(topic).zip(ids.get(topic)).is_some_and(|(then, now)| then != now);
            for (&partition, &offset) in offsets {
                let has = |offsets: &Offsets| offsets.get(topic).is_some_and(|it| it.contains_key(&partition));
                if has(&committed) {
                    continue;
                }
                if is_recreated || !has(&partitions) {
                    gaps.push(kafka::gap(Cause::Recreated, topic, partition, offset..offset));
                } else {
                    expired.entry(topic.clone()).or_default().insert(partition, offset);
                }
            }
        }
        self.commit(&expired)?;
        Ok(TaskOutput { gaps, ..TaskOutput::default() })
    }

    /// Every partition of those `topics` that exist. A topic that is created later has only new records, so it needs no
    /// offsets.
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
        self.query_offsets(partitions, Offset::Invalid, |list| self.0.committed_offsets(list, TIMEOUT))
    }

    fn list_offsets(&self, partitions: &Offsets, time: Offset) -> Result<Offsets, Error> {
        self.query_offsets(partitions, time, |list| self.0.offsets_for_times(list, TIMEOUT))
    }

    fn resolve_target(&self, partitions: &Offsets, target: &ReplayTarget) -> Result<Offsets, Error> {
        if let ReplayTarget::Offsets(offsets) = target {
            return self.check_within_logs(partitions, offsets).map(|()| offsets.clone());
        }
        let mut found = self.list_offsets(
            partitions,
            if *target == ReplayTarget::Earliest { Offset::Beginning } else { Offset::End },
        )?;
        if let ReplayTarget::Time(time) = target {
            // A partition with nothing as recent stays at its end.
            for (topic, offsets) in self.list_offsets(partitions, Offset::Offset(time.as_millisecond()))? {
                found.entry(topic).or_default().extend(offsets);
            }
        }
        Ok(found)
    }

    fn check_within_logs(&self, partitions: &Offsets, offsets: &Offsets) -> Result<(), Error> {
        let (starts, ends) =
            (self.list_offsets(partitions, Offset::Beginning)?, self.list_offsets(partitions, Offset::End)?);
        for (topic, partition, offset) in
            offsets.iter().flat_map(|(topic, all)| all.iter().map(move |(p, o)| (topic, p, o)))
        {
            let at = |offsets: &Offsets| offsets.get(topic)?.get(partition).copied();
            let problem = match at(&starts).zip(at(&ends)) {
                Some((start, end)) if (start..=end).contains(offset) => continue,
                Some((start, end)) => {
                    format!("partition {partition} of {topic} goes from {start} to {end}, not to {offset}")
                }
                None => format!("{topic} has no partition {partition}"),
            };
            return Err(Error::Other(problem));
        }
        Ok(())
    }

    /// Runs an offset query for `partitions`. The result omits those that have no offset.
    fn query_offsets(
        &self,
        partitions: &Offsets,
        query: Offset,
        call: impl FnOnce(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
    ) -> Result<Offsets, Error> {
        let mut offsets = Offsets::new();
        if partitions.is_empty() {
            return Ok(offsets);
        }
        let response = list(partitions, |_| query).and_then(call).map_err(|error| self.failure(error))?;
        for partition in response.elements() {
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
        let list = list(offsets, Offset::Offset).map_err(|error| self.failure(error))?;
        for (topic, id) in self.topic_ids(offsets) {
            list.elements_for_topic(&topic).iter_mut().for_each(|it| it.set_metadata(format!("{TOPIC_ID_NOTE}{id}")));
        }
        check_lease(self.1)?;
        self.0.commit(&list, CommitMode::Sync).map_err(|error| match error.rdkafka_error_code() {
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
