//! The engine as a member of its consumer group.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use kafka::{
    Connection, Context, OnRebalance, TOPIC_IDS,
    rdkafka::{
        Message, Offset, TopicPartitionList,
        consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata},
        error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
        message::BorrowedMessage,
    },
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    fault::{Fault, OrTransient},
    machine::{self, Layout, Source, Task},
    settings::Settings,
    topics,
};
use crate::wiring;

/// Properties of the group's consumer and the restore consumer. Small fetches bound memory; a larger batch still
/// arrives whole.
pub(super) const FETCH_PROPERTIES: [(&str, &str); 9] = [
    ("isolation.level", "read_committed"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("max.partition.fetch.bytes", "262144"),
    ("fetch.max.bytes", "1048576"),
    ("queued.max.messages.kbytes", "1024"),
    ("queued.min.messages", "4000"),
    ("fetch.queue.backoff.ms", "2"),
    // Short, because a resumed partition waits for the fetch in flight.
    ("fetch.wait.max.ms", "250"),
];

const GROUP_PROPERTIES: [(&str, &str); 6] = [
    // Otherwise the client would silently skip missing records, or read everything again.
    ("auto.offset.reset", "error"),
    TOPIC_IDS,
    // The range assignor co-partitions: one member gets the same partition number of equally sized topics.
    ("partition.assignment.strategy", "range"),
    ("session.timeout.ms", "10000"),
    // Members learn of a rebalance from a heartbeat.
    ("heartbeat.interval.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "30000"),
];

/// How many empty polls mean that nothing is queued. With [`TOPIC_IDS`], each line of the client's log also yields an
/// empty poll.
const EMPTY_POLLS: usize = 16;
/// How long, and at most how often, the client's log is polled for topic ids.
const ID_POLL: Duration = Duration::from_millis(20);
const ID_POLLS: usize = 10;

pub(super) type Partition = (Source, i32);

pub(super) struct Assignment {
    pub(super) partitions: Vec<Partition>,
    /// The group generation, captured at assignment so that work from this generation cannot commit under a later one.
    pub(super) group_metadata: Arc<ConsumerGroupMetadata>,
}

impl Assignment {
    pub(super) fn tasks(&self) -> Vec<Task> {
        tasks_of(&self.partitions)
    }
}

/// The tasks whose repartition partitions are among `partitions`.
pub(super) fn tasks_of<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> Vec<Task> {
    partitions.into_iter().filter(|(source, _)| *source == Source::Repartition).map(|(_, task)| *task).collect()
}

enum Rebalance {
    Assigned(TopicPartitionList, Option<ConsumerGroupMetadata>),
    Revoked,
}

/// Why reading cannot go on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Interruption {
    /// The partitions are revoked, and the rebalance waits for [`Group::release`].
    Revoked,
    /// A position is no longer valid in its log. The client does not say which.
    OffsetInvalid,
    /// A record batch cannot be read. The client does not say where, and may have lost its position.
    Damaged,
    /// The repartition topic has been read to its end, which was all that was asked.
    Drained,
}

pub(super) enum Polled<'a> {
    Record(Partition, BorrowedMessage<'a>),
    /// Nothing is fetched until [`Group::fetch`].
    Assigned(Assignment),
    Interrupted(Interruption),
    Nothing,
}

#[derive(Default)]
struct RebalanceListener {
    rebalances: Mutex<VecDeque<Rebalance>>,
    leaving: AtomicBool,
}

impl OnRebalance for RebalanceListener {
    fn rebalance(&self, consumer: &BaseConsumer<Context<Self>>, assigns: bool, list: &TopicPartitionList) {
        if self.leaving.load(Ordering::Acquire) {
            _ = consumer.unassign();
        } else if assigns {
            // A member whose assignment is lost has no generation, so the broker would not fence its commits.
            let group_metadata = consumer.group_metadata().filter(|_| !consumer.assignment_lost());
            self.rebalances.lock().push_back(Rebalance::Assigned(list.clone(), group_metadata));
        } else {
            self.rebalances.lock().push_back(Rebalance::Revoked);
        }
    }
}

/// The group's consumer. Dropping it leaves the group, and blocks.
pub(super) struct Group {
    consumer: BaseConsumer<Context<RebalanceListener>>,
    inputs: Vec<String>,
    repartition: String,
    wakeup: Arc<Notify>,
    unreleased: AtomicBool,
}

impl Group {
    pub(super) fn join(connection: &Connection, settings: &Settings) -> Result<Self, Fault> {
        let context = connection.context().with(RebalanceListener::default());
        let names = [("group.id", &*settings.app_id), ("client.id", &settings.client_id)];
        let properties = FETCH_PROPERTIES.into_iter().chain(GROUP_PROPERTIES).chain(names);
        let mut consumer: BaseConsumer<_> = connection.client(properties, context).cannot("make a Kafka client")?;
        let wakeup = Arc::new(Notify::new());
        let notify = wakeup.clone();
        consumer.set_nonempty_callback(move || notify.notify_one());

        let inputs = Vec::from_iter(settings.rules.bindings.inputs.iter().map(|input| input.stream.clone()));
        let repartition = wiring::repartition_topic(&settings.app_id);
        consumer
            .subscribe(&Vec::from_iter(inputs.iter().chain([&repartition]).map(String::as_str)))
            .cannot("subscribe")?;
        Ok(Self { consumer, inputs, repartition, wakeup, unreleased: false.into() })
    }

    /// Waits until there may be something to poll.
    pub(super) async fn wakeup(&self) {
        self.wakeup.notified().await;
    }

    pub(super) fn poll(&self) -> Result<Polled<'_>, Fault> {
        match (0..EMPTY_POLLS).find_map(|_| self.consumer.poll(Duration::ZERO)) {
            Some(Ok(record)) => {
                let source = self.source(record.topic());
                return Ok(Polled::Record((source, record.partition()), record));
            }
            Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => return Err(error).cannot("read"),
            Some(Err(KafkaError::MessageConsumption(Code::AutoOffsetReset | Code::LogTruncation))) => {
                return Ok(Polled::Interrupted(Interruption::OffsetInvalid));
            }
            Some(Err(KafkaError::MessageConsumption(code))) if kafka::damage::defect(code).is_some() => {
                return Ok(Polled::Interrupted(Interruption::Damaged));
            }
            Some(Err(KafkaError::MessageConsumption(Code::TopicAuthorizationFailed))) => {
                return Err(Fault::unreadable(self.inputs.iter().chain([&self.repartition]).map(String::as_str)));
            }
            // The client retries by itself, and its context keeps the cause.
            Some(Err(error)) => tracing::debug!(%error, "while reading"),
            None => {}
        }
        let rebalance = self.consumer.context().listener().rebalances.lock().pop_front();
        Ok(match rebalance {
            Some(Rebalance::Assigned(list, group_metadata)) => {
                self.fetch(&BTreeMap::new())?;
                let partitions = list.elements().iter().map(|it| (self.source(it.topic()), it.partition())).collect();
                let group_metadata = group_metadata.ok_or("the group has moved on").cannot("take partitions")?;
                Polled::Assigned(Assignment { partitions, group_metadata: Arc::new(group_metadata) })
            }
            Some(Rebalance::Revoked) => {
                self.unreleased.store(true, Ordering::Release);
                Polled::Interrupted(Interruption::Revoked)
            }
            None => Polled::Nothing,
        })
    }

    /// Fetches these partitions from these offsets, and no others.
    pub(super) fn fetch(&self, starts: &BTreeMap<Partition, i64>) -> Result<(), Fault> {
        let list = self.list(starts.iter().map(|(partition, offset)| (*partition, Offset::Offset(*offset))));
        self.consumer.assign(&list).cannot("take partitions")?;
        // A partition stays paused across assignments, so resume it.
        self.consumer.resume(&list).cannot("take partitions")
    }

    /// Polls to stay in the group while nothing is fetched, and returns whether the partitions were revoked.
    pub(super) fn is_revoked(&self) -> Result<bool, Fault> {
        match self.poll()? {
            Polled::Assigned(_) => Err(Fault::Transient("got partitions before giving up the last ones".into())),
            polled => Ok(matches!(polled, Polled::Interrupted(Interruption::Revoked))),
        }
    }

    /// Fetches the topic ids of `sources`. It blocks, and no partition may be fetched meanwhile.
    pub(super) fn topic_ids(&self, sources: &BTreeSet<Source>) -> Result<BTreeMap<Source, String>, Fault> {
        for source in sources {
            let ask = || self.consumer.fetch_metadata(Some(self.topic(*source)), topics::TIMEOUT);
            topics::retry_on_timeout(ask).cannot("reach Kafka")?;
        }
        let mut ids = BTreeMap::new();
        for _ in 0..ID_POLLS {
            // The listener queues any rebalance that this polls.
            while self.consumer.poll(ID_POLL).is_some() {}
            ids.extend(sources.iter().filter_map(|source| Some((*source, self.topic_id(*source)?))));
            if ids.len() == sources.len() {
                break;
            }
        }
        Ok(ids)
    }

    pub(super) fn topic_id(&self, source: Source) -> Option<String> {
        self.consumer.context().topic_id(self.topic(source))
    }

    pub(super) fn topic_id_changes(&self) -> usize {
        self.consumer.context().topic_id_changes()
    }

    /// Unassigns revoked partitions, which lets the rebalance continue.
    pub(super) fn release(&self) -> Result<(), Fault> {
        match self.unreleased.swap(false, Ordering::AcqRel) {
            true => self.consumer.unassign().cannot("give up partitions"),
            false => Ok(()),
        }
    }

    pub(super) fn set_paused(&self, partition: Partition, paused: bool) -> Result<(), Fault> {
        let list = self.list([(partition, Offset::Invalid)]);
        if paused { self.consumer.pause(&list) } else { self.consumer.resume(&list) }.cannot("pause or resume")
    }

    /// Continues reading at `offset`, and discards prefetched records.
    pub(super) fn seek(&self, (source, index): Partition, offset: i64) -> Result<(), Fault> {
        self.consumer.seek(self.topic(source), index, Offset::Offset(offset), topics::TIMEOUT).cannot("seek")
    }

    /// The group's committed offsets with their metadata. It blocks, and fails while an open transaction may change
    /// them.
    pub(super) fn committed(&self, partitions: &[Partition]) -> KafkaResult<Vec<(Partition, i64, String)>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let list = self.list(partitions.iter().map(|partition| (*partition, Offset::Invalid)));
        let mut found = Vec::new();
        for it in self.consumer.committed_offsets(list, topics::TIMEOUT)?.elements() {
            it.error()?;
            if let Offset::Offset(offset) = it.offset() {
                found.push(((self.source(it.topic()), it.partition()), offset, it.metadata().to_owned()));
            }
        }
        Ok(found)
    }

    /// The consumer's positions, which also advance past transaction markers.
    pub(super) fn positions(&self) -> Vec<(Partition, i64)> {
        let list = self.consumer.position().unwrap_or_default();
        let all = list.elements().into_iter();
        all.filter_map(|it| Some(((self.source(it.topic()), it.partition()), it.offset().to_raw()?))).collect()
    }

    pub(super) fn recent_error(&self) -> Option<String> {
        self.consumer.context().recent_error()
    }

    pub(super) fn topic(&self, source: Source) -> &str {
        match source {
            Source::Input(input) => &self.inputs[input],
            Source::Repartition => &self.repartition,
        }
    }

    /// The task whose changelog has the position of a partition, and its key there.
    pub(super) fn position_key(&self, (source, index): Partition, layout: &Layout) -> (Task, Vec<u8>) {
        let stream = if source == Source::Repartition { "" } else { self.topic(source) };
        (index % layout.tasks, machine::position_key(stream, index))
    }

    fn source(&self, topic: &str) -> Source {
        self.inputs.iter().position(|input| input == topic).map_or(Source::Repartition, Source::Input)
    }

    pub(super) fn list(&self, offsets: impl IntoIterator<Item = (Partition, Offset)>) -> TopicPartitionList {
        topics::list(offsets.into_iter().map(|((source, partition), offset)| (self.topic(source), partition, offset)))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.consumer.context().listener().leaving.store(true, Ordering::Release);
        // The client would wait for ever for an announced rebalance to be acknowledged.
        if !self.consumer.context().listener().rebalances.lock().is_empty() || *self.unreleased.get_mut() {
            _ = self.consumer.unassign();
        }
    }
}
