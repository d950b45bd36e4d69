//! How far a group is behind, in offsets, in time and toward the end of retention.
//!
//! It reads no record, so it needs only Describe on the group and the topics, and DescribeConfigs for their retention.
//! All groups of one [`Connection`] share a client.

mod cache;
mod known_topics;
mod retention;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use shared::{
    Failure,
    backlog::{Backlog, age},
};

use self::{
    cache::Cache,
    known_topics::KnownTopics,
    retention::{Retention, Retentions},
};
use crate::{
    Connection, control,
    group_offsets::{Client, Commits, OffsetRequest, REQUEST_LIFETIME},
};

const TIMEOUT: Duration = Duration::from_secs(5);
/// The most clients that are kept. Each has a few threads, and a connection to each broker.
const MAX_CLIENTS: usize = 16;
/// How long a client must have been unused to give up its place. Groups are measured in turns, so the one that was
/// used least recently is the one that is needed next.
const UNUSED_AFTER: Duration = Duration::from_secs(300);
/// How often an idle group is measured if that takes a new client.
const IDLE_PERIOD: Duration = Duration::from_secs(120);
/// How long a client is kept at most: less than [`REQUEST_LIFETIME`].
const CLIENT_LIFETIME: Duration = Duration::from_secs(REQUEST_LIFETIME.as_secs() / 2);
/// How often a client is checked for its age and its [`KnownTopics`].
const CLIENT_CHECK_PERIOD: Duration = Duration::from_secs(60);
/// How long a failure to connect also stands for the connection's other groups.
const FAILURE_LIFETIME: Duration = Duration::from_secs(5);
/// The age from which a backlog is compared with its topics' retention.
const RETENTION_FROM: Duration = Duration::from_secs(30);
/// The oldest age that is told apart, in seconds: about 34 years.
const MAX_AGE: i64 = 1 << 30;

/// A partition, and a group's place in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Partition {
    /// The topic's name.
    pub topic: String,
    /// The partition's number.
    pub id: i32,
    /// The log's first offset. It is 0 if the group is at the end, as it is then not looked up.
    pub start: i64,
    /// The offset after the last record that is committed.
    pub end: i64,
    /// The group's offset.
    pub committed: Option<i64>,
    /// What was committed with it.
    pub metadata: String,
}

impl Partition {
    /// Where the group goes on. One that is outside the log, or has no offset, starts over.
    pub fn next(&self) -> i64 {
        self.committed.filter(|offset| (self.start..=self.end).contains(offset)).unwrap_or(self.start).min(self.end)
    }

    /// The offsets from there to the end.
    pub fn lag(&self) -> u64 {
        self.end.abs_diff(self.next())
    }
}

/// The clients with which a controller measures lag.
#[derive(Clone, Default)]
pub struct LagReaders(Arc<Inner>);

#[derive(Default)]
struct Inner {
    /// The clients that are kept, and when each was last used.
    readers: Mutex<Vec<(Arc<Reader>, Instant)>>,
    /// The groups without a kept client that were found idle, with their topics.
    idle: Cache<(String, Vec<String>, Connection), ()>,
    retentions: Retentions,
}

struct Reader {
    connection: Connection,
    /// The requests that a coordinator has yet to answer, by group. A group gets no second one meanwhile.
    unanswered: Mutex<HashMap<String, OffsetRequest>>,
    failure: Mutex<Option<(Instant, Failure)>>,
    topics: Mutex<KnownTopics>,
    client: Client,
}

fn unreachable(cause: String) -> Failure {
    Failure::retry("CannotConnectToKafka", cause)
}

fn refused(what: &str, code: Code) -> Failure {
    let is_denied = matches!(code, Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed);
    Failure::retry(if is_denied { "NotAuthorized" } else { "KafkaRefused" }, format!("cannot describe {what}: {code}"))
}

impl LagReaders {
    /// Measures a group's backlog in those `topics` that exist.
    ///
    /// `count` turns the partitions into a backlog, and may correct where the group goes on in each. The time and the
    /// retention of the oldest record from there are then added. An idle group for which no client is kept may get
    /// `previous` again.
    pub async fn measure(
        &self,
        connection: Connection,
        (group, topics): (String, Vec<String>),
        previous: Option<Backlog>,
        count: impl FnOnce(&mut [Partition]) -> Backlog + Send + 'static,
    ) -> Result<Backlog, Failure> {
        let readers = self.clone();
        let measured = tokio::task::spawn_blocking(move || {
            let kept = readers.kept_reader(&connection)?;
            let idle_key = kept.is_none().then(|| (group.clone(), topics.clone(), connection.clone()));
            if let (Some(key), Some(previous)) = (&idle_key, &previous)
                && readers.0.idle.get(key).is_some()
            {
                return Ok(previous.clone());
            }
            let reader = kept.map_or_else(|| Reader::new(connection).map(Arc::new), Ok)?;
            let mut partitions = reader.partitions(&group, &topics).inspect_err(|failure| {
                // The client may have cached a coordinator that is no longer one. Closing it is safe while it is idle.
                if failure.reason == "KafkaRefused" && reader.unanswered.lock().is_empty() {
                    readers.remove(&reader);
                }
            })?;
            let mut backlog = count(&mut partitions);
            if let Some(key) = idle_key.filter(|_| !backlog.needs_replica && previous.as_ref() == Some(&backlog)) {
                readers.0.idle.insert(key, (), IDLE_PERIOD);
            }
            partitions.retain(|partition| partition.lag() > 0);
            if !partitions.is_empty() {
                let has_stored = backlog.oldest.or(backlog.oldest_unmatched).is_some();
                let known = previous.filter(|it| backlog.has_oldest_of(it) && !has_stored);
                let oldest = known.and_then(|it| it.oldest).map_or_else(|| reader.oldest(&partitions), Ok)?;
                backlog.oldest = Some(backlog.oldest.map_or(oldest, |stored| stored.min(oldest)));
                backlog.retention_ratio = reader.retention_ratio(&readers.0.retentions, &partitions, age(oldest))?;
            }
            Ok(backlog)
        });
        measured.await.unwrap_or_else(|_| Err(Failure::retry(Failure::INTERNAL, "the Kafka client failed")))
    }

    /// The connection's client, unless others have all the places. It blocks, as dropping a client does.
    fn kept_reader(&self, connection: &Connection) -> Result<Option<Arc<Reader>>, Failure> {
        // Declared first, so that they are closed outside the lock.
        let mut unused = Vec::new();
        let mut readers = self.0.readers.lock();
        if let Some((reader, used)) = readers.iter_mut().find(|(reader, _)| reader.connection == *connection) {
            *used = Instant::now();
            return Ok(Some(reader.clone()));
        }
        unused.extend(readers.extract_if(.., |(_, used)| used.elapsed() > UNUSED_AFTER));
        if readers.len() >= MAX_CLIENTS {
            return Ok(None);
        }
        let reader = Arc::new(Reader::new(connection.clone())?);
        readers.push((reader.clone(), Instant::now()));
        tokio::spawn(self.clone().expire(Arc::downgrade(&reader)));
        Ok(Some(reader))
    }

    /// Gives up a client once it is old, or holds many topics in vain.
    async fn expire(self, reader: Weak<Reader>) {
        let created = Instant::now();
        while reader.strong_count() > 0 {
            tokio::time::sleep(CLIENT_CHECK_PERIOD).await;
            let (all, reader) = (self.clone(), reader.clone());
            tokio::task::spawn_blocking(move || {
                let Some(reader) = reader.upgrade() else { return };
                // Closing a client with an unanswered request may leave its threads behind.
                let is_wasteful = reader.topics.lock().has_too_many_unused() && reader.unanswered.lock().is_empty();
                if is_wasteful || created.elapsed() >= CLIENT_LIFETIME {
                    all.remove(&reader);
                }
            });
        }
    }

    /// The caller's handle closes the client, outside the lock.
    fn remove(&self, reader: &Arc<Reader>) {
        self.0.readers.lock().retain(|(other, _)| !Arc::ptr_eq(other, reader));
    }
}

impl Reader {
    fn new(connection: Connection) -> Result<Self, Failure> {
        let client = Arc::new(control::client(&connection, &[]).map_err(unreachable)?);
        let (unanswered, failure, topics) = Default::default();
        Ok(Self { connection, unanswered, failure, topics, client })
    }

    fn partitions(&self, group: &str, topics: &[String]) -> Result<Vec<Partition>, Failure> {
        let mut partitions = Vec::new();
        for topic in topics {
            let ids = self.partition_ids(topic)?.into_iter();
            partitions.extend(ids.map(|id| Partition { topic: topic.clone(), id, ..Partition::default() }));
        }
        if partitions.is_empty() {
            return Ok(partitions);
        }
        // The commits come first, so that none is beyond the end that is read.
        let mut commits = self.commits(group, &partitions)?;
        let ends = self.offsets(&partitions, Offset::End)?;
        for (partition, end) in partitions.iter_mut().zip(ends) {
            let commit = commits.remove(&(partition.topic.clone(), partition.id));
            (partition.end, partition.committed) = (end.unwrap_or(0), commit.as_ref().map(|(offset, _)| *offset));
            partition.metadata = commit.map(|(_, metadata)| metadata).unwrap_or_default();
        }
        if partitions.iter().any(|partition| partition.lag() > 0) {
            let starts = self.offsets(&partitions, Offset::Beginning)?;
            partitions.iter_mut().zip(starts).for_each(|(partition, start)| partition.start = start.unwrap_or(0));
        }
        Ok(partitions)
    }

    fn partition_ids(&self, topic: &str) -> Result<Vec<i32>, Failure> {
        if let Some((_, failure)) = self.failure.lock().as_ref().filter(|(at, _)| at.elapsed() < FAILURE_LIFETIME) {
            return Err(failure.clone());
        }
        self.topics.lock().note(topic);
        let metadata = control::metadata(&self.client, topic).map_err(unreachable);
        let metadata =
            metadata.inspect_err(|failure| *self.failure.lock() = Some((Instant::now(), failure.clone())))?;
        let Some(found) = metadata.topics().first() else { return Ok(Vec::new()) };
        match found.error().map(Code::from) {
            None | Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => {}
            Some(code) => return Err(refused(&format!("topic {topic}"), code)),
        }
        if let Some(partition) = found.partitions().iter().find(|partition| partition.leader() < 0) {
            return Err(unreachable(format!("partition {} of {topic} has no leader", partition.id())));
        }
        let mut ids = Vec::from_iter(found.partitions().iter().map(|partition| partition.id()));
        ids.sort_unstable();
        Ok(ids)
    }

    fn commits(&self, group: &str, partitions: &[Partition]) -> Result<Commits, Failure> {
        let refused = |code| refused(&format!("group {group}"), code);
        // A late answer is outdated, and only shows that the coordinator is back.
        let earlier = self.unanswered.lock().remove(group);
        let request = match earlier.filter(|earlier| earlier.wait(Duration::ZERO).is_none()) {
            Some(unanswered) => unanswered,
            None => {
                let list = list(partitions, Offset::Invalid).map_err(|error| self.failure(&error))?;
                let request = OffsetRequest::send(&self.client, group, &list).map_err(refused)?;
                match request.wait(TIMEOUT) {
                    Some(answer) => return answer.map_err(refused),
                    None => request,
                }
            }
        };
        self.unanswered.lock().insert(group.to_owned(), request);
        Err(unreachable(format!("the coordinator of group {group} does not answer")))
    }

    /// Each partition's offset at a time or at an end of its log.
    fn offsets(&self, partitions: &[Partition], at: Offset) -> Result<Vec<Option<i64>>, Failure> {
        let answer = list(partitions, at).and_then(|list| self.client.offsets_for_times(list, TIMEOUT));
        let (answer, mut offsets) = (answer.map_err(|error| self.failure(&error))?, BTreeMap::new());
        let elements = answer.elements();
        for element in &elements {
            element.error().map_err(|error| self.failure(&error))?;
            if let Offset::Offset(offset) = element.offset() {
                offsets.insert((element.topic(), element.partition()), offset);
            }
        }
        Ok(partitions.iter().map(|it| offsets.get(&(it.topic.as_str(), it.id)).copied()).collect())
    }

    fn oldest(&self, partitions: &[Partition]) -> Result<Timestamp, Failure> {
        let now = Timestamp::now().as_second();
        let seconds = search_age(|seconds| {
            let firsts = self.offsets(partitions, Offset::Offset((now - seconds).max(0) * 1000))?;
            Ok(partitions.iter().zip(firsts).any(|(partition, first)| first.is_none_or(|it| it > partition.next())))
        })?;
        Ok(Timestamp::from_second(now - seconds).unwrap_or_default())
    }

    fn retention_ratio(
        &self,
        retentions: &Retentions,
        partitions: &[Partition],
        oldest: Duration,
    ) -> Result<Option<f64>, Failure> {
        if oldest < RETENTION_FROM {
            return Ok(Some(0.0));
        }
        let (topics, mut ratios) = (Vec::from_iter(partitions.chunk_by(|a, b| a.topic == b.topic)), Vec::new());
        for partitions in &topics {
            let Retention { time, limits_size } = retentions.get(&self.connection, &partitions[0].topic);
            if let Some(time) = time {
                let oldest = if topics.len() == 1 { oldest } else { age(self.oldest(partitions)?) };
                ratios.push(oldest.div_duration_f64(time));
            }
            // Kafka does not tell a client how full a log is, but one that has lost its start may be full.
            let full = partitions.iter().filter(|partition| limits_size && partition.start > 0);
            ratios.extend(full.map(|it| it.lag() as f64 / it.end.abs_diff(it.start) as f64));
        }
        Ok(ratios.into_iter().reduce(f64::max))
    }

    fn failure(&self, error: &KafkaError) -> Failure {
        unreachable(control::explain(&self.client, error))
    }
}

fn list(partitions: &[Partition], offset: Offset) -> Result<TopicPartitionList, KafkaError> {
    let mut list = TopicPartitionList::with_capacity(partitions.len());
    for partition in partitions {
        list.add_partition(&partition.topic, partition.id).set_offset(offset)?;
    }
    Ok(list)
}

/// The greatest age in seconds that something `is_older` than, to a second or to 3%.
fn search_age(mut is_older: impl FnMut(i64) -> Result<bool, Failure>) -> Result<i64, Failure> {
    let (mut low, mut high) = (0, 1);
    while high <= MAX_AGE && is_older(high)? {
        (low, high) = (high, high * 8);
    }
    while high - low > (low / 32).max(1) {
        let middle = low.midpoint(high);
        *(if is_older(middle)? { &mut low } else { &mut high }) = middle;
    }
    Ok(low)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_is_found_with_few_requests() {
        for (age, most_requests) in [(0, 1), (5, 5), (3600, 13), (7 * 86400, 16)] {
            let mut requests = 0;
            let is_older = |seconds| {
                requests += 1;
                Ok(age >= seconds)
            };
            let found = search_age(is_older).unwrap();
            assert!(found <= age && age - found <= age / 32 && requests <= most_requests, "{age}: {found}, {requests}");
        }
        assert!(search_age(|_| Ok(true)).unwrap() >= MAX_AGE);
    }

    #[test]
    fn a_group_outside_the_log_starts_over() {
        let lag = |committed| Partition { start: 10, end: 30, committed, ..Partition::default() }.lag();
        assert_eq!([Some(25), Some(30), Some(3), Some(99), None].map(lag), [5, 0, 20, 20, 20]);
    }
}
