//! Feeds records from the group's consumer to the machine, and tracks the positions for the next commit.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use kafka::rdkafka::{Message, message::BorrowedMessage};
use shared::api::gap::Gap;

use super::{
    fault::Fault,
    group::{Group, Interruption, Partition, Polled},
    machine::{Incoming, Machine, Millis, OwnedRecord, Source, Task},
    position::{Fingerprint, Loss, Position, fingerprint},
};

/// How many records are read before the loop handles answers again.
const RECORDS_PER_TURN: usize = 256;

pub(super) fn incoming<'a>(record: &'a BorrowedMessage, now: Millis) -> Incoming<'a> {
    Incoming {
        partition: record.partition(),
        offset: record.offset(),
        time: record.timestamp().to_millis().and_then(|time| time.try_into().ok()).unwrap_or(now),
        key: record.key(),
        value: record.payload(),
        headers: kafka::headers(record).collect(),
        is_unchecked: false,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Read {
    /// There may be more.
    Some,
    All,
    /// Nothing more may be read.
    Interrupted(Interruption),
}

pub(super) struct InputReader<'a> {
    group: &'a Group,
    /// The position of each partition. For the repartition topic, the machine's offset takes precedence once it has
    /// one.
    pub(super) positions: BTreeMap<Partition, Position>,
    /// The partitions whose position has changed since this was last cleared.
    pub(super) moved: BTreeSet<Partition>,
    /// The gaps found since this was last cleared.
    pub(super) gaps: Vec<Gap>,
    /// The records that the machine could not take yet. Their partitions are paused.
    buffered: BTreeMap<Partition, VecDeque<(OwnedRecord, Fingerprint)>>,
    /// The partitions whose buffered records a seek has dropped. The client's position is past those until they come again.
    rewound: BTreeSet<Partition>,
    /// The value of [`Group::topic_id_changes`] when the positions' topic ids were last checked.
    checked_ids: Option<usize>,
}

impl<'a> InputReader<'a> {
    /// Marks all `positions` as moved, so that the first commit writes them to the changelog and a missing ACL shows at
    /// once.
    pub(super) fn new(group: &'a Group, positions: BTreeMap<Partition, Position>) -> Self {
        let moved = positions.keys().copied().collect();
        Self {
            group,
            positions,
            moved,
            gaps: Vec::new(),
            buffered: BTreeMap::new(),
            rewound: BTreeSet::new(),
            checked_ids: None,
        }
    }

    pub(super) fn record_loss(&mut self, partition @ (source, index): Partition, (cause, range): Loss) {
        let gap = kafka::gap(cause, self.group.topic(source), index, range);
        self.positions.entry(partition).and_modify(|position| position.gap = Some(gap.clone()));
        self.moved.insert(partition);
        self.gaps.push(gap);
    }

    /// Polls to stay in the group while the machine wants no input.
    pub(super) fn poll_idle(&mut self, now: Millis) -> Result<Read, Fault> {
        loop {
            match self.poll()? {
                Ok((partition, record)) => self.buffer(partition, incoming(&record, now), fingerprint(&record))?,
                Err(end) => return Ok(end),
            }
        }
    }

    pub(super) fn read(&mut self, machine: &mut Machine, now: Millis) -> Result<Read, Fault> {
        for _ in 0..RECORDS_PER_TURN {
            if !machine.wants_input() {
                break;
            }
            let (partition, record) = match self.poll()? {
                Ok(polled) => polled,
                Err(end) => return Ok(end),
            };
            let (mut record, fingerprint) = (incoming(&record, now), fingerprint(&record));
            if self.buffered.contains_key(&partition)
                || !self.offer(machine, partition, &mut record, fingerprint, now)?
            {
                self.buffer(partition, record, fingerprint)?;
            }
        }
        Ok(Read::Some)
    }

    /// The next record, or why there is none.
    fn poll(&mut self) -> Result<Result<(Partition, BorrowedMessage<'a>), Read>, Fault> {
        let polled = self.group.poll()?;
        Ok(match polled {
            Polled::Interrupted(why) => Err(Read::Interrupted(why)),
            Polled::Assigned(_) => {
                return Err(Fault::Transient("got partitions before giving up the last ones".into()));
            }
            _ if self.has_outdated_topic() => Err(Read::Interrupted(Interruption::OffsetInvalid)),
            Polled::Record(partition, record) => {
                self.rewound.remove(&partition);
                Ok((partition, record))
            }
            Polled::Nothing => Err(Read::All),
        })
    }

    /// Whether a topic was recreated. The client would read the new one from the offsets of the old one.
    fn has_outdated_topic(&mut self) -> bool {
        let changes = Some(self.group.topic_id_changes());
        std::mem::replace(&mut self.checked_ids, changes) != changes
            && self
                .positions
                .iter()
                .any(|((source, _), it)| it.is_for_other_topic(self.group.topic_id(*source).as_deref()))
    }

    /// Advances the positions past transaction markers, which would look like a gap once retention has removed them, and
    /// like a backlog until then.
    pub(super) fn skip_markers(&mut self, machine: &mut Machine) {
        for (partition, offset) in self.group.positions() {
            let is_read = self.has_offered_all(partition)
                && (partition.0 != Source::Repartition || machine.skip_markers(partition.1, offset));
            if let Some(position) = self.positions.get_mut(&partition).filter(|it| is_read && it.offset < offset) {
                position.offset = offset;
                self.moved.insert(partition);
            }
        }
    }

    /// Whether the machine has every record below the client's position.
    fn has_offered_all(&self, partition: Partition) -> bool {
        !self.buffered.contains_key(&partition) && !self.rewound.contains(&partition)
    }

    /// Whether every record of `partition` below `end` has been given to the machine.
    pub(super) fn has_read(&self, partition: Partition, end: i64) -> bool {
        let has_fetched = || self.group.positions().iter().any(|(it, offset)| *it == partition && *offset >= end);
        self.positions.get(&partition).is_none_or(|position| position.read_offset() >= end)
            || (self.has_offered_all(partition) && has_fetched())
    }

    /// The new partitions that have a record, and wait for the older ones.
    pub(super) fn followers(&self) -> impl Iterator<Item = Partition> {
        let positions = self.buffered.keys().filter_map(|partition| self.positions.get_key_value(partition));
        positions.filter(|(_, position)| position.follows).map(|(partition, _)| *partition)
    }

    /// Lets a new partition be read.
    pub(super) fn release(&mut self, partition: Partition) {
        self.positions.entry(partition).and_modify(|position| position.follows = false);
        self.moved.insert(partition);
    }

    /// Offers the buffered records again, and resumes the partitions that have none left.
    pub(super) fn offer_buffered(&mut self, machine: &mut Machine, now: Millis) -> Result<(), Fault> {
        for partition in Vec::from_iter(self.buffered.keys().copied()) {
            while let Some(buffered) = self.buffered.get_mut(&partition).and_then(VecDeque::pop_front) {
                if !self.offer(machine, partition, &mut buffered.0.record(), buffered.1, now)? {
                    self.buffered.entry(partition).or_default().push_front(buffered);
                    break;
                }
            }
            if self.buffered.get(&partition).is_some_and(VecDeque::is_empty) {
                self.resume(partition)?;
            }
        }
        machine.retry_deferred(now)?.into_iter().try_for_each(|(task, offset)| self.seek(task, offset))
    }

    /// Offers a record to the machine. Returns false if it has to be buffered.
    fn offer(
        &mut self,
        machine: &mut Machine,
        partition: Partition,
        record: &mut Incoming,
        fingerprint: Fingerprint,
        now: Millis,
    ) -> Result<bool, Fault> {
        let Some(position) = self.positions.get_mut(&partition) else { return Ok(true) };
        match partition {
            (Source::Input(_), _) if position.follows => return Ok(false),
            (Source::Input(input), _) => {
                if let Some(loss) = position.detect_truncation(record.offset, record.time) {
                    self.record_loss(partition, loss);
                    return self.offer(machine, partition, record, fingerprint, now);
                }
                if record.offset < position.offset {
                    return Ok(true);
                }
                record.is_unchecked = record.offset < position.unchecked_end;
                if !machine.offer(input, record, now)? {
                    return Ok(false);
                }
                position.advance(fingerprint, record.time);
            }
            (Source::Repartition, task) => {
                position.advance(fingerprint, record.time);
                machine.receive(record, now)?.map_or(Ok(()), |offset| self.seek(task, offset))?;
            }
        }
        self.moved.insert(partition);
        Ok(true)
    }

    fn seek(&mut self, task: Task, offset: i64) -> Result<(), Fault> {
        let partition = (Source::Repartition, task);
        if self.buffered.get(&partition).and_then(VecDeque::back).is_some_and(|(_, last)| last.offset >= offset) {
            self.rewound.insert(partition);
        }
        self.resume(partition)?;
        self.group.seek(partition, offset)
    }

    fn resume(&mut self, partition: Partition) -> Result<(), Fault> {
        self.buffered.remove(&partition).map_or(Ok(()), |_| self.group.set_paused(partition, false))
    }

    fn buffer(&mut self, partition: Partition, record: Incoming, fingerprint: Fingerprint) -> Result<(), Fault> {
        self.buffered.entry(partition).or_default().push_back((OwnedRecord::new(record), fingerprint));
        // On a pause, the client drops what it has prefetched, and later resumes after this record.
        self.group.set_paused(partition, true)
    }
}
