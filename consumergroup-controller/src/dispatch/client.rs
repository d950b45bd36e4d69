//! A member's Kafka client. Rebalances are handed to the session, so that it can drain without blocking a poll.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use kafka::{
    Connection, Context, OnRebalance,
    rdkafka::{
        Message, Offset, TopicPartitionList,
        consumer::{BaseConsumer, CommitMode, Consumer, RebalanceProtocol, StreamConsumer},
        error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
        message::BorrowedMessage,
        metadata::{Metadata, MetadataPartition},
    },
};
use shared::api::gap::Gap;
use tokio::sync::mpsc;

use super::{
    checkpoint::{Checkpoint, LogState, Position},
    continuity::Discontinuity,
    partition::{PartitionId, PartitionOffsets},
    plan::Plan,
    progress::Progress,
    reread,
};
use crate::event::Record;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const REREAD_TIMEOUT: Duration = Duration::from_secs(15);
/// Short, to leave time for the last commit. The partitions' next owner checks them again.
const LAST_REREAD_TIMEOUT: Duration = Duration::from_secs(3);
/// Each header costs memory, and a record can have a hundred thousand.
const MAX_HEADERS: usize = 1024;

pub(super) type Positions = BTreeMap<PartitionId, Position>;

/// Where a newly assigned partition begins.
#[derive(Default)]
pub(super) struct StartPosition {
    /// The committed offset, or else the log start offset, if the brokers have reported it.
    pub(super) offset: Option<i64>,
    pub(super) inherited: Progress,
    /// `None` without a commit.
    pub(super) checkpoint: Option<Checkpoint>,
    /// What was truncated from its log since the commit.
    pub(super) gap: Option<Gap>,
}

/// The log end offsets of the partitions that answered, and the error if not all can be read.
pub(super) type ProbeResult = (PartitionOffsets, Result<(), String>);

/// A pending assignment or revocation. The client waits until [`Client::complete`] is called for it.
pub(super) struct Rebalance {
    pub(super) assigns: bool,
    /// The assignment was lost, so nothing can be committed.
    pub(super) lost: bool,
    list: TopicPartitionList,
}

impl Rebalance {
    /// Makes an assigned partition begin at `offset`, rather than at its commit.
    pub(super) fn start_at(&mut self, topic: &str, partition: i32, offset: Offset) {
        // It fails only for a partition that is not in the list.
        _ = self.list.set_partition_offset(topic, partition, offset);
    }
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
        } else if let Err(unsent) = self.rebalances.send(rebalance) {
            _ = complete(consumer, &unsent.0);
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

/// The offsets to read again to check for a truncation: the last record of each partition that is `suspect`, or that
/// has a `newer` record among those fetched.
fn to_verify(
    positions: &Positions,
    newer: &PartitionOffsets,
    suspect: impl Fn(&PartitionId) -> bool,
) -> PartitionOffsets {
    let to_verify =
        positions.iter().filter(|(id, it)| suspect(id) || newer.get(id).is_some_and(|at| *at < it.fetched()));
    to_verify.filter_map(|(id, position)| Some((*id, position.checkpoint.last?.offset))).collect()
}

pub(super) fn copy_record(message: &BorrowedMessage<'_>) -> Record {
    let (headers, value) = (kafka::headers(message).take(MAX_HEADERS), message.payload());
    Record {
        partition: message.partition(),
        offset: message.offset(),
        millis: message.timestamp().to_millis(),
        key: message.key().unwrap_or_default().to_vec(),
        value: Bytes::copy_from_slice(value.unwrap_or_default()),
        is_tombstone: value.is_none(),
        headers: headers.map(|(name, value)| (name.to_owned(), value.to_vec())).collect(),
    }
}

/// The partitions in the `metadata` of `topic`, or why it cannot be used.
pub(super) fn partitions_in<'a>(metadata: &'a Metadata, topic: &str) -> Result<&'a [MetadataPartition], String> {
    let found = metadata.topics().first();
    match found.and_then(|found| found.error()).map(Code::from) {
        None => Ok(found.map_or(&[], |found| found.partitions())),
        Some(Code::UnknownTopicOrPartition) => Err(format!("topic {topic} does not exist: create it")),
        Some(code) => Err(format!("topic {topic}: {code}")),
    }
}

/// A subscribed Kafka consumer. Dropping it leaves the group, and blocks.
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
        Ok(self.id(message.topic(), message.partition()).map(|id| (id, copy_record(&message))))
    }

    pub(super) fn partitions(&self, rebalance: &Rebalance) -> Vec<PartitionId> {
        rebalance.list.elements().iter().filter_map(|it| self.id(it.topic(), it.partition())).collect()
    }

    pub(super) fn complete(&self, rebalance: &Rebalance) -> KafkaResult<()> {
        complete(&self.consumer, rebalance)
    }

    /// From now on rebalances are completed at once, without the session.
    pub(super) fn begin_closing(&self) {
        self.consumer.context().listener().closing.store(true, Ordering::Release);
    }

    pub(super) fn pause(&self, partitions: &[PartitionId]) -> KafkaResult<()> {
        if partitions.is_empty() { Ok(()) } else { self.consumer.pause(&self.partition_list(partitions)) }
    }

    pub(super) fn resume(&self, partitions: &[PartitionId]) -> KafkaResult<()> {
        if partitions.is_empty() { Ok(()) } else { self.consumer.resume(&self.partition_list(partitions)) }
    }

    /// Seeks paused partitions to these offsets.
    pub(super) fn rewind(&self, offsets: &[(PartitionId, i64)]) -> KafkaResult<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let list = self.list(offsets.iter().map(|(id, offset)| (*id, Offset::Offset(*offset))));
        self.consumer.seek_partitions(list, PROBE_TIMEOUT)?.elements().iter().try_for_each(|it| it.error())
    }

    /// The consumer's positions: how far [`Self::receive`] has read.
    pub(super) fn fetched(&self) -> PartitionOffsets {
        self.consumer.position().map(|list| self.offsets(&list)).unwrap_or_default()
    }

    /// Stores `positions` for the next automatic commit.
    pub(super) fn store(&self, positions: &Positions) {
        if !positions.is_empty() {
            // It fails only for partitions that are no longer ours.
            _ = self.consumer.store_offsets(&self.list_with_metadata(positions));
        }
    }

    /// Commits `positions` without waiting for the answer.
    pub(super) fn commit_in_background(&self, positions: &Positions) {
        if !positions.is_empty() {
            _ = self.consumer.commit(&self.list_with_metadata(positions), CommitMode::Async);
        }
    }

    /// Stores and commits `positions`. It takes no timeout: while the coordinator is away, it blocks for
    /// `session.timeout.ms` and a few times `socket.timeout.ms`.
    pub(super) fn commit(&self, mut positions: Positions) -> KafkaResult<()> {
        if positions.is_empty() {
            return Ok(());
        }
        // The client commits what is stored once more when it closes, but only where the offset has grown.
        self.store(&positions);
        let committed = self.consumer.commit(&self.list_with_metadata(&positions), CommitMode::Sync);
        if committed != Err(KafkaError::ConsumerCommit(Code::OffsetMetadataTooLarge)) {
            return committed;
        }
        positions.values_mut().for_each(|position| position.progress.clear());
        self.consumer.commit(&self.list_with_metadata(&positions), CommitMode::Sync)
    }

    /// Where `partitions` begin, and what their last owners have finished past that. It blocks.
    pub(super) fn start_positions(
        &self,
        plan: &Plan,
        partitions: &[PartitionId],
    ) -> KafkaResult<BTreeMap<PartitionId, StartPosition>> {
        let committed = self.consumer.committed_offsets(self.partition_list(partitions), PROBE_TIMEOUT)?;
        let mut positions = Positions::new();
        for it in committed.elements() {
            it.error()?;
            if let (Some(id), Offset::Offset(offset)) = (self.id(it.topic(), it.partition()), it.offset()) {
                let (progress, checkpoint) = (it.metadata().to_owned(), Checkpoint::read(it.metadata()));
                positions.insert(id, Position { offset, progress, checkpoint });
            }
        }
        // A fetch reveals every change of a log, except a truncation after which it has grown again.
        let newer = self.first_newer(&positions).unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot look up times: a log that was cut may go unnoticed");
            PartitionOffsets::new()
        });
        let mut reread = reread::records(plan, &to_verify(&positions, &newer, |_| false), REREAD_TIMEOUT);
        let mut starts = BTreeMap::new();
        for (id, mut position) in positions {
            let (first_newer, reread) = (newer.get(&id).copied(), reread.remove(&id).unwrap_or_default());
            let is_same_topic = !position.checkpoint.is_outdated_by(self.topic_id(&id).as_deref());
            let log = is_same_topic.then(|| LogState { first_newer, reread, ..LogState::default() });
            let gap = log.and_then(|log| self.relocate_one(log, &id, &mut position));
            let Position { offset, progress, checkpoint } = position;
            let inherited = Progress::read(offset, &progress, plan.subscription.order.key_rule());
            starts.insert(id, StartPosition { offset: Some(offset), inherited, checkpoint: Some(checkpoint), gap });
        }
        // Partitions without a commit get their log start committed even if no record comes. Otherwise KEDA would count
        // expired records as lag.
        let new = Vec::from_iter(partitions.iter().filter(|id| !starts.contains_key(id)));
        let offsets = self.list_offsets(new.iter().map(|id| (**id, Offset::Beginning))).unwrap_or_default();
        starts.extend(
            new.into_iter()
                .map(|id| (*id, StartPosition { offset: offsets.get(id).copied(), ..StartPosition::default() })),
        );
        Ok(starts)
    }

    /// Moves the `positions` that are no longer in their logs, and returns the gaps. It blocks.
    pub(super) fn relocate(
        &self,
        plan: &Plan,
        positions: &mut Positions,
        discontinuity: &Discontinuity,
    ) -> KafkaResult<Vec<Gap>> {
        let all = |offset| self.list_offsets(positions.keys().map(|id| (*id, offset)));
        let (starts, ends, newer) = (all(Offset::Beginning)?, all(Offset::End)?, self.first_newer(positions)?);
        // The client reports only one truncation, and identifies its partition only by the position.
        let cut_at = |id: &PartitionId| {
            discontinuity.truncation.as_ref().filter(|cut| discontinuity.fetched.get(id) == Some(&cut.end))
        };
        let to_verify = to_verify(positions, &newer, |id| cut_at(id).is_some());
        let reread = reread::records(plan, &to_verify, LAST_REREAD_TIMEOUT);
        let reread = |id: &PartitionId| reread.get(id).cloned().unwrap_or_default();
        let truncation = |id: &PartitionId, position: &Position| {
            cut_at(id).filter(|cut| !position.checkpoint.confirms(cut.start, &reread(id))).cloned()
        };
        let is_ambiguous = positions.iter().filter_map(|(id, position)| truncation(id, position)).count() > 1;
        let gaps = positions.iter_mut().filter_map(|(id, position)| {
            let at = |offsets: &PartitionOffsets| offsets.get(id).copied();
            let log = LogState {
                topic_id: self.topic_id(id),
                start: at(&starts),
                end: at(&ends),
                first_newer: at(&newer),
                reread: reread(id),
                truncation: truncation(id, position),
                is_ambiguous,
                previous_end: at(&discontinuity.ends),
            };
            self.relocate_one(log, id, position)
        });
        Ok(gaps.collect())
    }

    fn relocate_one(&self, log: LogState, id: &PartitionId, position: &mut Position) -> Option<Gap> {
        position.relocate(log).map(|(cause, offsets)| kafka::gap(cause, &self.topics[id.0], id.1, offsets))
    }

    /// The first record of each partition that is later than all that were fetched. It blocks.
    fn first_newer(&self, positions: &Positions) -> KafkaResult<PartitionOffsets> {
        let after = |position: &Position| position.checkpoint.millis?.checked_add(1).map(Offset::Offset);
        self.list_offsets(positions.iter().filter_map(|(id, position)| Some((*id, after(position)?))))
    }

    /// Finds the partition with a corrupt batch at its `fetched` offset, and the batch's offsets. It blocks.
    pub(super) fn find_corrupt_batch(
        &self,
        plan: &Plan,
        fetched: PartitionOffsets,
    ) -> Result<Option<(PartitionId, Range<i64>)>, String> {
        let named = self.consumer.context().error_offset().unwrap_or_default();
        let mut likely = Vec::from_iter(fetched);
        likely.sort_by_key(|(_, offset)| offset.abs_diff(named));
        let places = Vec::from_iter(likely.iter().map(|(id, offset)| (&*self.topics[id.0], id.1, *offset)));
        let found = kafka::damage::find(&plan.connection, &plan.subscription.properties["group.id"], &places)?;
        Ok(found.map(|(index, offsets)| (likely[index].0, offsets)))
    }

    /// Checks that `topics` can be read, and finds the ends of `partitions`, paused or not. It blocks.
    pub(super) fn probe(&self, topics: &[String], partitions: &[PartitionId]) -> ProbeResult {
        if let Err(cause) = topics.iter().try_for_each(|topic| self.check_topic(topic, partitions)) {
            return (PartitionOffsets::new(), Err(cause));
        }
        let ends = match self.list_offsets(partitions.iter().map(|id| (*id, Offset::End))) {
            Ok(ends) => ends,
            Err(error) => return (PartitionOffsets::new(), Err(self.unreachable(&error))),
        };
        let silent = partitions.iter().find(|id| !ends.contains_key(id));
        let cause =
            silent.map(|id| format!("the leader of partition {} of {} does not answer", id.1, self.topics[id.0]));
        (ends, cause.map_or(Ok(()), Err))
    }

    fn check_topic(&self, topic: &str, assigned: &[PartitionId]) -> Result<(), String> {
        let metadata = self.consumer.fetch_metadata(Some(topic), PROBE_TIMEOUT).map_err(|it| self.unreachable(&it))?;
        let partitions = partitions_in(&metadata, topic)?.iter();
        let leaderless = partitions.filter(|it| it.leader() < 0).filter_map(|it| self.id(topic, it.id()));
        match leaderless.filter(|id| assigned.contains(id)).min() {
            Some((_, partition)) => Err(format!("partition {partition} of {topic} has no leader: start its brokers")),
            None => Ok(()),
        }
    }

    /// The first offset of a partition's log, if its leader answers. It blocks.
    pub(super) fn log_start(&self, id: PartitionId) -> Option<i64> {
        self.list_offsets([(id, Offset::Beginning)].into_iter()).ok()?.remove(&id)
    }

    /// The offsets that each partition of any `topic` holds. It blocks.
    pub(super) fn watermarks(&self, topic: &str) -> Result<BTreeMap<i32, Range<i64>>, String> {
        let metadata = self.consumer.fetch_metadata(Some(topic), PROBE_TIMEOUT).map_err(|it| self.unreachable(&it))?;
        let partitions = Vec::from_iter(partitions_in(&metadata, topic)?.iter().map(MetadataPartition::id));
        let query = |offset| {
            let mut list = TopicPartitionList::new();
            partitions.iter().try_for_each(|partition| list.add_partition_offset(topic, *partition, offset))?;
            let list = self.consumer.offsets_for_times(list, PROBE_TIMEOUT)?;
            let found = list.elements().into_iter().map(|it| it.error().map(|()| it.offset().to_raw().unwrap_or(0)));
            found.collect::<KafkaResult<Vec<_>>>()
        };
        let failed = |error| format!("topic {topic}: {error}");
        let (starts, ends) = (query(Offset::Beginning).map_err(failed)?, query(Offset::End).map_err(failed)?);
        Ok(partitions.iter().copied().zip(starts.into_iter().zip(ends).map(|(start, end)| start..end)).collect())
    }

    /// Asks the partitions' leaders for the start, the end, or the first record from a time on. It blocks.
    fn list_offsets(&self, queries: impl Iterator<Item = (PartitionId, Offset)>) -> KafkaResult<PartitionOffsets> {
        let list = self.list(queries);
        if list.count() == 0 {
            return Ok(PartitionOffsets::new());
        }
        Ok(self.offsets(&self.consumer.offsets_for_times(list, PROBE_TIMEOUT)?))
    }

    fn unreachable(&self, error: &KafkaError) -> String {
        format!("cannot reach Kafka: {}", self.explain(error))
    }

    pub(super) fn topic_id(&self, id: &PartitionId) -> Option<String> {
        self.consumer.context().topic_id(&self.topics[id.0])
    }

    pub(super) fn topic_id_changes(&self) -> usize {
        self.consumer.context().topic_id_changes()
    }

    pub(super) fn truncation(&self) -> Option<Range<i64>> {
        self.consumer.context().truncation()
    }

    pub(super) fn explain(&self, error: &KafkaError) -> String {
        self.consumer.context().explain(error)
    }

    /// Gives the running client new credentials. Returns whether that was possible.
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

    fn partition_list(&self, partitions: &[PartitionId]) -> TopicPartitionList {
        self.list(partitions.iter().map(|id| (*id, Offset::Invalid)))
    }

    fn list_with_metadata(&self, positions: &Positions) -> TopicPartitionList {
        let list = self.list(positions.iter().map(|(id, position)| (*id, Offset::Offset(position.offset))));
        for (mut partition, position) in list.elements().into_iter().zip(positions.values()) {
            let mut metadata = position.metadata();
            if self.consumer.context().has_refused_metadata() {
                metadata.drain(..position.progress.len());
            }
            if !metadata.is_empty() {
                partition.set_metadata(metadata);
            }
        }
        list
    }

    fn offsets(&self, list: &TopicPartitionList) -> PartitionOffsets {
        let known = list.elements().into_iter().filter_map(|it| match it.offset() {
            Offset::Offset(offset) if it.error().is_ok() => Some((self.id(it.topic(), it.partition())?, offset)),
            _ => None,
        });
        known.collect()
    }
}
