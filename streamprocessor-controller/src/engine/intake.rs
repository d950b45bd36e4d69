//! Takes records from the group to the machine, and knows the offsets that the next commit stands for.

use std::collections::{BTreeMap, VecDeque};

use kafka::rdkafka::{Message, message::BorrowedMessage};

use super::{
    fault::Fault,
    group::{Group, Partition, Polled},
    machine::{Machine, Millis, Source, Task},
};

/// So many records are read before answers get their turn.
const RECORDS_PER_TURN: usize = 256;

/// A record that the machine could not take yet.
struct Held {
    offset: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
}

#[derive(PartialEq)]
pub(super) enum Read {
    /// There may be more.
    Some,
    All,
    Revoked,
}

pub(super) struct Intake<'a> {
    group: &'a Group,
    /// The machine has taken every record of an input below these offsets, and none from there on. For the
    /// repartition topic they hold only until the machine knows better.
    pub(super) offsets: BTreeMap<Partition, i64>,
    /// Whether they have changed since this was last cleared.
    pub(super) moved: bool,
    /// These partitions are paused.
    held: BTreeMap<Partition, VecDeque<Held>>,
}

impl<'a> Intake<'a> {
    pub(super) fn new(group: &'a Group) -> Self {
        Self { group, offsets: BTreeMap::new(), moved: false, held: BTreeMap::new() }
    }

    pub(super) fn start_at(&mut self, partition: Partition, offset: i64) {
        self.offsets.insert(partition, offset);
    }

    /// Keeps up the membership while no record is wanted, and tells whether the partitions are revoked.
    pub(super) fn stand_by(&mut self) -> Result<bool, Fault> {
        loop {
            match self.group.poll()? {
                Polled::Record(partition, record) => self.hold(partition, &record)?,
                polled => return Ok(Self::end(&polled)? == Read::Revoked),
            }
        }
    }

    pub(super) fn read(&mut self, machine: &mut Machine, now: Millis) -> Result<Read, Fault> {
        for _ in 0..RECORDS_PER_TURN {
            if !machine.is_hungry() {
                break;
            }
            let (partition, record) = match self.group.poll()? {
                Polled::Record(partition, record) => (partition, record),
                polled => return Self::end(&polled),
            };
            if self.held.contains_key(&partition)
                || !self.offer(machine, (partition, record.offset()), record.key(), record.payload(), now)?
            {
                self.hold(partition, &record)?;
            }
        }
        Ok(Read::Some)
    }

    /// Offers again what had no room, and resumes the partitions that have no record held.
    pub(super) fn offer_held(&mut self, machine: &mut Machine, now: Millis) -> Result<(), Fault> {
        for partition in Vec::from_iter(self.held.keys().copied()) {
            while let Some(held) = self.held.get_mut(&partition).and_then(VecDeque::pop_front) {
                if !self.offer(machine, (partition, held.offset), held.key.as_deref(), held.value.as_deref(), now)? {
                    self.held.entry(partition).or_default().push_front(held);
                    break;
                }
            }
            if self.held.get(&partition).is_some_and(VecDeque::is_empty) {
                self.resume(partition)?;
            }
        }
        machine.retry_left(now)?.into_iter().try_for_each(|(task, offset)| self.seek(task, offset))
    }

    /// Tells whether the machine took the record.
    fn offer(
        &mut self,
        machine: &mut Machine,
        (partition, offset): (Partition, i64),
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        now: Millis,
    ) -> Result<bool, Fault> {
        match partition {
            (Source::Input(input), index) if !machine.offer((input, index), key, value, now)? => return Ok(false),
            (Source::Input(_), _) => {}
            (Source::Repartition, task) => {
                if let Some(position) = machine.receive((task, offset), key, value.unwrap_or_default(), now)? {
                    self.seek(task, position)?;
                }
            }
        }
        self.offsets.insert(partition, offset + 1);
        self.moved = true;
        Ok(true)
    }

    fn seek(&mut self, task: Task, offset: i64) -> Result<(), Fault> {
        let partition = (Source::Repartition, task);
        self.resume(partition)?;
        self.group.seek(partition, offset)
    }

    fn resume(&mut self, partition: Partition) -> Result<(), Fault> {
        self.held.remove(&partition).map_or(Ok(()), |_| self.group.set_paused(partition, false))
    }

    fn end(polled: &Polled) -> Result<Read, Fault> {
        match polled {
            Polled::Revoked => Ok(Read::Revoked),
            Polled::Assigned(_) => Err(Fault::Passing("got partitions before giving up the last ones".into())),
            _ => Ok(Read::All),
        }
    }

    fn hold(&mut self, partition: Partition, record: &BorrowedMessage) -> Result<(), Fault> {
        let (key, value) = (record.key().map(Vec::from), record.payload().map(Vec::from));
        self.held.entry(partition).or_default().push_back(Held { offset: record.offset(), key, value });
        // The client drops what it has prefetched, and later goes on after this record.
        self.group.set_paused(partition, true)
    }
}
