//! A member's Kafka client. Rebalances are handed to the session, so that it can drain without blocking a poll.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use kafka::{
    Connection, Context, OnRebalance,
    rdkafka::{
        Message, Offset, TopicPartitionList,
        consumer::{BaseConsumer, CommitMode, Consumer, RebalanceProtocol, StreamConsumer},
        error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    },
};
use tokio::sync::mpsc;

use super::{ahead::Ahead, backlog::PartitionId, plan::Plan};
use crate::{
    api::{ConsumerSpec, Strings},
    event::Record,
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// Each header costs memory, and a record can have a hundred thousand.
const MAX_HEADERS: usize = 1024;

pub(super) type Offsets = BTreeMap<PartitionId, i64>;
pub(super) type Positions = BTreeMap<PartitionId, Position>;

/// What to commit for a partition.
pub(super) struct Position {
    pub(super) offset: i64,
    /// For the partition's next owner.
    pub(super) note: String,
}

pub(super) fn properties(spec: &ConsumerSpec, pod: &str, users: Strings) -> Strings {
    let ours = [
        ("group.id", spec.configs.group_id()),
        ("client.id", pod),
        ("partition.assignment.strategy", "cooperative-sticky"),
        ("session.timeout.ms", "10000"),
        // Members learn of a rebalance from a heartbeat.
        ("heartbeat.interval.ms", "1000"),
        // The client commits what we store, and we store only what is finished.
        ("enable.auto.offset.store", "false"),
        ("auto.commit.interval.ms", "5000"),
        ("auto.offset.reset", "earliest"),
        ("isolation.level", "read_committed"),
        ("topic.metadata.refresh.interval.ms", "30000"),
        ("socket.timeout.ms", "30000"),
        // Small fetches bound memory, but each costs the broker about a millisecond. A larger batch still comes whole.
        // Ordered delivery needs many partitions at hand.
        ("max.partition.fetch.bytes", if spec.is_ordered() { "65536" } else { "524288" }),
        ("fetch.max.bytes", if spec.is_ordered() { "524288" } else { "1048576" }),
        ("message.max.bytes", "65536"),
        ("queued.max.messages.kbytes", "256"),
        ("queued.min.messages", "1000"),
        ("fetch.queue.backoff.ms", "2"),
        // A partition that resumes waits for the fetch that is under way.
        ("fetch.wait.max.ms", "250"),
        // Also the most that a zstd batch may expand to.
        ("receive.message.max.bytes", "536870912"),
    ];
    ours.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).chain(users).collect()
}

/// The client waits until [`Client::complete`] has answered it.
pub(super) struct Rebalance {
    pub(super) assigns: bool,
    /// The group has moved on without us, so nothing can be committed.
    pub(super) lost: bool,
    list: TopicPartitionList,
}

struct Listener {
    rebalances: mpsc::UnboundedSender<Rebalance>,
    closing: AtomicBool,
}

impl OnRebalance for Listener {
    fn rebalance(&self, consumer: &BaseConsumer<Context<Self>>, assigns: bool, list: &TopicPartitionList) {
        let rebalance = Rebalance { assigns, lost: consumer.assignment_lost(), list: list.clone() };
        if self.closing.load(Ordering::Acquire) {
            _ = complete(consumer, &rebalance);
        } else if let Err(unheard) = self.rebalances.send(rebalance) {
            _ = complete(consumer, &unheard.0);
        }
    }
}

fn complete(consumer: &impl Consumer<Context<Listener>>, rebalance: &Rebalance) -> KafkaResult<()> {
    match (consumer.rebalance_protocol(), rebalance.assigns) {
        (RebalanceProtocol::Cooperative, true) => consumer.incremental_assign(&rebalance.list),
        (RebalanceProtocol::Cooperative, false) => consumer.incremental_unassign(&rebalance.list),
        (_, true) => consumer.assign(&rebalance.list),
        (_, false) => consumer.unassign(),
    }
}

/// Dropping it leaves the group, and blocks.
pub(super) struct Client {
    consumer: StreamConsumer<Context<Listener>>,
    pub(super) topics: Vec<String>,
}

impl Client {
    pub(super) fn join(plan: &Plan) -> Result<(Arc<Self>, mpsc::UnboundedReceiver<Rebalance>), String> {
        let (sender, rebalances) = mpsc::unbounded_channel();
        let context = plan.connection.context().with(Listener { rebalances: sender, closing: AtomicBool::new(false) });
        let properties = plan.subscription.properties.iter().map(|(name, value)| (&**name, &**value));
        let consumer: StreamConsumer<_> = plan.connection.client(properties, context)?;
        let topics = plan.subscription.topics.clone();
        consumer.subscribe(&Vec::from_iter(topics.iter().map(String::as_str))).map_err(|error| error.to_string())?;
        Ok((Arc::new(Self { consumer, topics }), rebalances))
    }

    /// The next record. Rebalances and errors are only noticed while this is awaited. It is safe to cancel.
    pub(super) async fn receive(&self) -> KafkaResult<Option<(PartitionId, Record)>> {
        let message = self.consumer.recv().await?;
        let headers = kafka::headers(&message).take(MAX_HEADERS);
        let record = Record {
            partition: message.partition(),
            offset: message.offset(),
            millis: message.timestamp().to_millis(),
            key: message.key().unwrap_or_default().to_vec(),
            value: Bytes::copy_from_slice(message.payload().unwrap_or_default()),
            headers: headers.map(|(name, value)| (name.to_owned(), value.to_vec())).collect(),
        };
        Ok(self.id(message.topic(), message.partition()).map(|id| (id, record)))
    }

    pub(super) fn partitions(&self, rebalance: &Rebalance) -> Vec<PartitionId> {
        rebalance.list.elements().iter().filter_map(|it| self.id(it.topic(), it.partition())).collect()
    }

    pub(super) fn complete(&self, rebalance: &Rebalance) -> KafkaResult<()> {
        complete(&self.consumer, rebalance)
    }

    /// From now on rebalances are answered at once.
    pub(super) fn begin_closing(&self) {
        self.consumer.context().listener().closing.store(true, Ordering::Release);
    }

    pub(super) fn pause(&self, partitions: &[PartitionId]) -> KafkaResult<()> {
        if partitions.is_empty() { Ok(()) } else { self.consumer.pause(&self.bare_list(partitions)) }
    }

    pub(super) fn resume(&self, partitions: &[PartitionId]) -> KafkaResult<()> {
        if partitions.is_empty() { Ok(()) } else { self.consumer.resume(&self.bare_list(partitions)) }
    }

    /// Makes paused partitions go on from these offsets.
    pub(super) fn rewind(&self, offsets: &[(PartitionId, i64)]) -> KafkaResult<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let list = self.list(offsets.iter().map(|(id, offset)| (*id, Offset::Offset(*offset))));
        self.consumer.seek_partitions(list, PROBE_TIMEOUT)?.elements().iter().try_for_each(|it| it.error())
    }

    /// How far [`Self::receive`] has come.
    pub(super) fn fetched(&self) -> Offsets {
        self.consumer.position().map(|list| self.offsets(&list)).unwrap_or_default()
    }

    /// Sets what the next commit holds.
    pub(super) fn store(&self, positions: &Positions) {
        if !positions.is_empty() {
            // It fails only for partitions that are no longer ours.
            _ = self.consumer.store_offsets(&self.noted(positions));
        }
    }

    /// Commits `positions`, which must be stored. It takes no timeout: while the coordinator is away, it blocks for
    /// `session.timeout.ms` and a few times `socket.timeout.ms`.
    pub(super) fn commit(&self, mut positions: Positions) -> KafkaResult<()> {
        if positions.values().all(|position| position.note.is_empty()) {
            return match self.consumer.commit_consumer_state(CommitMode::Sync) {
                Err(KafkaError::ConsumerCommit(Code::NoOffset)) => Ok(()),
                other => other,
            };
        }
        // Of what is stored, the client would leave out an offset that has not moved, and its note with it.
        let committed = self.consumer.commit(&self.noted(&positions), CommitMode::Sync);
        if committed != Err(KafkaError::ConsumerCommit(Code::OffsetMetadataTooLarge)) {
            return committed;
        }
        positions.values_mut().for_each(|position| position.note.clear());
        self.consumer.commit(&self.noted(&positions), CommitMode::Sync)
    }

    /// What the last owners of `partitions` have finished past their commits. It blocks.
    pub(super) fn inherit(&self, partitions: &[PartitionId]) -> KafkaResult<BTreeMap<PartitionId, Ahead>> {
        let committed = self.consumer.committed_offsets(self.bare_list(partitions), PROBE_TIMEOUT)?;
        let known = committed.elements().into_iter().filter_map(|it| match it.offset() {
            Offset::Offset(offset) => Some((self.id(it.topic(), it.partition())?, Ahead::read(offset, it.metadata()))),
            _ => None,
        });
        Ok(known.collect())
    }

    /// Checks that `topics` can be read, and finds the ends of `partitions`, paused or not. It blocks.
    pub(super) fn probe(&self, topics: &[String], partitions: &[PartitionId]) -> Result<Offsets, String> {
        let deadline = Instant::now() + PROBE_TIMEOUT;
        let left = || deadline.saturating_duration_since(Instant::now()).max(Duration::from_secs(1));
        let unreachable = |error: KafkaError| format!("cannot reach Kafka: {}", self.explain(&error));
        for topic in topics {
            let metadata = self.consumer.fetch_metadata(Some(topic), left()).map_err(unreachable)?;
            match metadata.topics().iter().find_map(|found| found.error()).map(Code::from) {
                None => {}
                Some(Code::UnknownTopicOrPartition) => return Err(format!("topic {topic} does not exist: create it")),
                Some(code) => return Err(format!("topic {topic}: {code}")),
            }
        }
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let ends = self.consumer.offsets_for_times(self.list(partitions.iter().map(|id| (*id, Offset::End))), left());
        Ok(self.offsets(&ends.map_err(unreachable)?))
    }

    pub(super) fn explain(&self, error: &KafkaError) -> String {
        self.consumer.context().explain(error)
    }

    /// Tells whether the client could take on the new credentials.
    pub(super) fn rotate(&self, from: &Connection, to: &Connection) -> bool {
        from.rotate(self.consumer.client(), to)
    }

    fn id(&self, topic: &str, partition: i32) -> Option<PartitionId> {
        Some((self.topics.iter().position(|known| known == topic)?, partition))
    }

    fn list(&self, offsets: impl Iterator<Item = (PartitionId, Offset)>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for ((topic, partition), offset) in offsets {
            // Only a negative offset is refused.
            _ = list.add_partition(&self.topics[topic], partition).set_offset(offset);
        }
        list
    }

    fn bare_list(&self, partitions: &[PartitionId]) -> TopicPartitionList {
        self.list(partitions.iter().map(|id| (*id, Offset::Invalid)))
    }

    fn noted(&self, positions: &Positions) -> TopicPartitionList {
        let list = self.list(positions.iter().map(|(id, position)| (*id, Offset::Offset(position.offset))));
        for (mut partition, position) in list.elements().into_iter().zip(positions.values()) {
            if !position.note.is_empty() {
                partition.set_metadata(&position.note);
            }
        }
        list
    }

    fn offsets(&self, list: &TopicPartitionList) -> Offsets {
        let known = list.elements().into_iter().filter_map(|it| match it.offset() {
            Offset::Offset(offset) => Some((self.id(it.topic(), it.partition())?, offset)),
            _ => None,
        });
        known.collect()
    }
}
