//! What this replica has seen of one durable's deliveries.
//!
//! JetStream's own counters cannot distinguish an acked message from one that was removed while it was failing, and
//! they are deleted with the durable.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use jiff::{SignedDuration, Timestamp};

use super::metadata::MessageMetadata;

/// The most entries kept: twice the default `maxAckPending`. Dropping more only under-reports a gap, or makes a
/// position earlier.
const MAX_REMEMBERED: usize = 2048;

#[derive(Default)]
pub(super) struct DeliveryLog {
    /// By stream sequence.
    unacknowledged: BTreeMap<u64, Unacknowledged>,
    /// The latest unbroken range of consumer sequences that this replica received. `highest` is their highest stream
    /// sequence.
    contiguous: Range<u64>,
    highest: u64,
    /// The sequence and time of the message that came last.
    latest: Option<(u64, Timestamp)>,
    /// The consumer sequences of redeliveries.
    redeliveries: VecDeque<u64>,
    /// The longest backlog in any message's metadata.
    pub peak_backlog: u64,
    /// No deferred message has a lower sequence. They are too many for an entry each.
    pub first_deferred: Option<u64>,
    /// The range of the deferred messages that the stream has removed, and how many they are.
    pub removed: Option<(Range<u64>, u64)>,
}

struct Unacknowledged {
    /// Its timestamp, which distinguishes it from the message with the same sequence in a recreated stream.
    time: Timestamp,
    /// Whether it was NAKed. If not, it is still buffered or in flight here.
    nacked: bool,
}

impl DeliveryLog {
    pub(super) fn arrived(&mut self, message: &MessageMetadata) {
        if message.consumer_sequence != self.contiguous.end {
            (self.contiguous.start, self.highest) = (message.consumer_sequence, 0);
        }
        self.contiguous.end = message.consumer_sequence.saturating_add(1);
        self.highest = self.highest.max(message.sequence);
        self.latest = Some((message.sequence, message.time));
        self.peak_backlog = self.peak_backlog.max(message.backlog);
        self.hold(message.sequence, message.time);
        if message.delivery_count > 1 {
            if self.redeliveries.len() == MAX_REMEMBERED {
                self.redeliveries.pop_front();
            }
            self.redeliveries.push_back(message.consumer_sequence);
        }
    }

    pub(super) fn hold(&mut self, sequence: u64, time: Timestamp) {
        self.unacknowledged.insert(sequence, Unacknowledged { time, nacked: false });
    }

    pub(super) fn defer(&mut self, sequence: u64) {
        self.unacknowledged.remove(&sequence);
        self.first_deferred = Some(self.first_deferred.map_or(sequence, |first| first.min(sequence)));
    }

    /// Records that the deferred messages are no longer this replica's, so that its ack floor is unknown.
    pub(super) fn forget_deferred(&mut self) {
        if self.first_deferred.take().is_some() {
            self.contiguous = 0..0;
        }
    }

    pub(super) fn record_removed(&mut self, sequence: u64) {
        let (range, count) = self.removed.get_or_insert((sequence..sequence, 0));
        (*range, *count) = (range.start.min(sequence)..range.end.max(sequence.saturating_add(1)), *count + 1);
    }

    /// Records a message's outcome. Returns false if no ack may be sent, because its sequence now refers to another
    /// message.
    pub(super) fn finished(&mut self, message: &MessageMetadata, accepted: bool) -> bool {
        let is_full = self.unacknowledged.len() > MAX_REMEMBERED;
        match self.unacknowledged.get_mut(&message.sequence) {
            Some(entry) if entry.time != message.time => return false,
            Some(entry) if !accepted && !is_full => entry.nacked = true,
            Some(_) => {
                self.unacknowledged.remove(&message.sequence);
                if !accepted {
                    self.contiguous = 0..0;
                }
            }
            None => {}
        }
        true
    }

    /// Whether this replica received every consumer sequence after `after`, up to `through`.
    pub(super) fn has_seen(&self, after: u64, through: u64) -> bool {
        !self.contiguous.is_empty() && self.contiguous.start <= after.saturating_add(1) && through < self.contiguous.end
    }

    /// The stream sequence up to which everything is acked, given that it was up to consumer sequence `after`.
    pub(super) fn ack_floor(&self, after: u64) -> Option<u64> {
        let first = self.unacknowledged.keys().next().copied().into_iter().chain(self.first_deferred).min();
        let open = first.map_or(u64::MAX, |first| first.saturating_sub(1));
        self.has_seen(after, 0).then_some(self.highest.min(open))
    }

    /// Sequences near the floor, each with a time before which no later message was stored.
    pub(super) fn times(&self) -> impl Iterator<Item = (u64, Timestamp)> {
        let before_oldest = self.unacknowledged.first_key_value().and_then(|(sequence, message)| {
            Some((sequence.checked_sub(1)?, message.time.checked_sub(SignedDuration::from_nanos(1)).ok()?))
        });
        before_oldest.into_iter().chain(self.latest)
    }

    /// Counts the redeliveries with consumer sequences after `after` and up to `through`, and forgets all up to
    /// `through`.
    pub(super) fn take_redeliveries(&mut self, after: u64, through: u64) -> u64 {
        let count = self.redeliveries.iter().filter(|number| after < **number && **number <= through).count();
        self.redeliveries.retain(|number| *number > through);
        self.redeliveries.shrink_to_fit();
        count as u64
    }

    /// Removes the NAKed messages before stream sequence `end`, and returns their sequences in order.
    pub(super) fn take_nacked(&mut self, end: u64) -> Vec<u64> {
        self.unacknowledged.extract_if(..end, |_, message| message.nacked).map(|(sequence, _)| sequence).collect()
    }

    pub(super) fn has_nacked(&self) -> bool {
        self.unacknowledged.values().any(|message| message.nacked)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.unacknowledged.is_empty() && self.removed.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_is_known_while_every_delivery_comes_here() {
        let mut delivery_log = DeliveryLog::default();
        let messages = [(1, 10), (2, 12), (3, 15)]
            .map(|(consumer_sequence, sequence)| MessageMetadata::sample(consumer_sequence, sequence, 1));
        messages.iter().for_each(|message| delivery_log.arrived(message));
        for (index, accepted, ack_floor) in [(0, true, 11), (2, true, 11), (1, false, 11), (1, true, 15)] {
            assert!(delivery_log.finished(&messages[index], accepted));
            assert_eq!(delivery_log.ack_floor(0), Some(ack_floor));
        }
        delivery_log.arrived(&MessageMetadata::sample(5, 20, 1));
        assert_eq!((delivery_log.ack_floor(3), delivery_log.ack_floor(4)), (None, Some(19)));
    }

    #[test]
    fn a_message_of_a_deleted_stream_does_not_acknowledge_its_successor() {
        let (mut delivery_log, old) = (DeliveryLog::default(), MessageMetadata::sample(1, 1, 1));
        let new = MessageMetadata { time: Timestamp::MAX, ..MessageMetadata::sample(1, 1, 1) };
        delivery_log.arrived(&old);
        delivery_log.arrived(&new);
        assert!(!delivery_log.finished(&old, true) && delivery_log.finished(&new, true));
    }
}
