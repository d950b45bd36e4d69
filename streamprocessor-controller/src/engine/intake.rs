//! Takes records from the group to the machine, and knows the offsets that the next commit stands for.

use std::collections::{BTreeMap, VecDeque};

use kafka::rdkafka::{Message, message::BorrowedMessage};

use super::{
    fault::Fault,
    group::{Group, Partition, Polled},
    machine::{Machine, Millis},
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
    /// The machine has taken every record below these offsets, and none from there on.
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
            if !self.held.contains_key(&partition) && machine.offer(partition, record.key(), record.payload(), now)? {
                self.pass(partition, record.offset());
            } else {
                self.hold(partition, &record)?;
            }
        }
        Ok(Read::Some)
    }

    /// Offers the held records again, and resumes the partitions that have none left.
    pub(super) fn offer_held(&mut self, machine: &mut Machine, now: Millis) -> Result<(), Fault> {
        for (partition, mut records) in std::mem::take(&mut self.held) {
            while let Some(Held { offset, key, value }) = records.front()
                && machine.offer(partition, key.as_deref(), value.as_deref(), now)?
            {
                self.pass(partition, *offset);
                records.pop_front();
            }
            match records.is_empty() {
                true => self.group.set_paused(partition, false)?,
                false => _ = self.held.insert(partition, records),
            }
        }
        Ok(())
    }

    fn end(polled: &Polled) -> Result<Read, Fault> {
        match polled {
            Polled::Revoked => Ok(Read::Revoked),
            Polled::Assigned(_) => Err(Fault::Passing("got partitions before giving up the last ones".into())),
            _ => Ok(Read::All),
        }
    }

    fn pass(&mut self, partition: Partition, offset: i64) {
        self.offsets.insert(partition, offset + 1);
        self.moved = true;
    }

    fn hold(&mut self, partition: Partition, record: &BorrowedMessage) -> Result<(), Fault> {
        let (key, value) = (record.key().map(Vec::from), record.payload().map(Vec::from));
        self.held.entry(partition).or_default().push_back(Held { offset: record.offset(), key, value });
        // The client drops what it has prefetched, and later goes on after this record.
        self.group.set_paused(partition, true)
    }
}
