//! The messages whose payloads were let go while they wait behind their keys. No I/O.
//!
//! They stay unacknowledged, so every kind of stream keeps them, and they come back after a crash.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    ops::RangeInclusive,
};

use delivery::OrderKey;

/// The memory that a deferred message is charged, with room for its queue to grow.
pub(super) const DEFERRED_COST: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct DeferredMessage {
    pub sequence: u64,
    /// What it takes in memory when it is read.
    pub cost: usize,
}

#[derive(Default)]
pub(super) struct Deferred {
    keys: HashMap<OrderKey, KeyQueue>,
    /// The keys whose next messages should be read.
    due: VecDeque<OrderKey>,
    len: usize,
}

#[derive(Default)]
struct KeyQueue {
    /// By sequence. They stay here while they are being read.
    messages: VecDeque<DeferredMessage>,
    /// Whether it is due, or being read.
    is_requested: bool,
}

impl KeyQueue {
    fn find(&self, sequence: u64) -> Result<usize, usize> {
        self.messages.binary_search_by_key(&sequence, |message| message.sequence)
    }
}

impl Deferred {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Returns whether the message is new.
    pub(super) fn insert(&mut self, key: OrderKey, message: DeferredMessage) -> bool {
        let queue = self.keys.entry(key).or_default();
        let Err(position) = queue.find(message.sequence) else { return false };
        queue.messages.insert(position, message);
        self.len += 1;
        true
    }

    pub(super) fn contains(&self, key: OrderKey, sequence: u64) -> bool {
        self.keys.get(&key).is_some_and(|queue| queue.find(sequence).is_ok())
    }

    /// The lowest sequence of a key.
    pub(super) fn first(&self, key: OrderKey) -> Option<u64> {
        Some(self.keys.get(&key)?.messages.front()?.sequence)
    }

    pub(super) fn lowest(&self) -> Option<u64> {
        self.keys.values().filter_map(|queue| Some(queue.messages.front()?.sequence)).min()
    }

    pub(super) fn sequences(&self) -> impl Iterator<Item = u64> {
        self.keys.values().flat_map(|queue| queue.messages.iter().map(|message| message.sequence))
    }

    pub(super) fn count_within(&self, range: &RangeInclusive<u64>) -> usize {
        let within = |KeyQueue { messages, .. }: &KeyQueue| {
            let end = messages.partition_point(|it| it.sequence <= *range.end());
            end.saturating_sub(messages.partition_point(|it| it.sequence < *range.start()))
        };
        self.keys.values().map(within).sum()
    }

    /// Makes a key due, if it has messages and is not already.
    pub(super) fn request(&mut self, key: OrderKey) {
        if self.keys.get_mut(&key).is_some_and(|queue| !std::mem::replace(&mut queue.is_requested, true)) {
            self.due.push_back(key);
        }
    }

    pub(super) fn keys(&self) -> Vec<OrderKey> {
        self.keys.keys().copied().collect()
    }

    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Takes the next due key, with up to `most` of its first messages, for as long as their total cost `fits`.
    pub(super) fn next_read(
        &mut self,
        most: usize,
        fits: impl Fn(usize, usize) -> bool,
    ) -> Option<(OrderKey, Vec<DeferredMessage>)> {
        let (key, mut total) = (*self.due.front()?, 0);
        let candidates = self.keys.get(&key)?.messages.iter().take(most).enumerate();
        let fitting = candidates.take_while(|(index, message)| {
            total += message.cost;
            fits(index + 1, total)
        });
        let messages = Vec::from_iter(fitting.map(|(_, message)| *message));
        self.due.pop_front_if(|_| !messages.is_empty()).map(|key| (key, messages))
    }

    /// Removes a message that has been read, unless an earlier one of its key has been deferred meanwhile.
    pub(super) fn take_first(&mut self, key: OrderKey, sequence: u64) -> bool {
        let first = self.keys.get_mut(&key).and_then(|queue| queue.messages.pop_front_if(|it| it.sequence == sequence));
        self.len -= usize::from(first.is_some());
        first.is_some()
    }

    pub(super) fn end_read(&mut self, key: OrderKey) {
        let Entry::Occupied(mut entry) = self.keys.entry(key) else { return };
        let queue = entry.get_mut();
        queue.is_requested = false;
        queue.messages.shrink_to(queue.messages.len() * 2);
        if queue.messages.is_empty() {
            entry.remove();
        }
        self.keys.shrink_to(self.keys.len() * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_in_order_one_read_at_a_time() {
        let (mut deferred, key) = (Deferred::default(), OrderKey(7));
        let message = |sequence| DeferredMessage { sequence, cost: 10 };
        assert_eq!([5, 9, 3, 5].map(|it| deferred.insert(key, message(it))), [true, true, true, false]);
        assert_eq!((deferred.len(), deferred.count_within(&(4..=9)), deferred.lowest()), (3, 2, Some(3)));

        deferred.request(key);
        assert!(deferred.next_read(8, |_, _| false).is_none() && deferred.has_due());
        assert_eq!(deferred.next_read(8, |_, cost| cost <= 20), Some((key, vec![message(3), message(5)])));
        deferred.request(key);
        assert!(!deferred.has_due());

        deferred.insert(key, message(1));
        assert!(!deferred.take_first(key, 3), "an earlier message has come");
        assert!([1, 3, 5, 9].into_iter().all(|sequence| deferred.take_first(key, sequence)));
        deferred.end_read(key);
        assert!(deferred.len() == 0 && deferred.keys().is_empty());
    }
}
