//! The messages that were acked last, so that a redelivery that crosses its ack is not sent after later ones. No I/O.

use std::collections::VecDeque;

use jiff::Timestamp;

use crate::api::Order;

pub(super) struct Acknowledged {
    /// Each sequence with its time in nanoseconds, which tells it from that of a stream that was made again.
    messages: VecDeque<(u64, i64)>,
    capacity: usize,
}

impl Acknowledged {
    /// It has room for what can be finished while an ack and a redelivery are on their way.
    pub(super) fn new(order: &Order) -> Self {
        let capacity = match order {
            Order::None => 0,
            Order::Sequential => 128,
            Order::Key(_) => 4096,
        };
        Self { messages: VecDeque::new(), capacity }
    }

    pub(super) fn insert(&mut self, sequence: u64, time: Timestamp) {
        if self.capacity > 0 {
            self.messages.truncate(self.capacity - 1);
            self.messages.push_front((sequence, time.as_nanosecond() as i64));
        }
    }

    /// It scans, so it is for redeliveries only.
    pub(super) fn contains(&self, sequence: u64, time: Timestamp) -> bool {
        self.messages.contains(&(sequence, time.as_nanosecond() as i64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_messages_of_an_ordered_durable_are_known() {
        let (time, other_time) = (Timestamp::UNIX_EPOCH, Timestamp::from_second(1).unwrap());
        for (order, expected) in [(Order::Sequential, [false, true, true, false]), (Order::None, [false; 4])] {
            let mut acknowledged = Acknowledged::new(&order);
            (1..=129).for_each(|sequence| acknowledged.insert(sequence, time));
            let asked = [(1, time), (2, time), (129, time), (129, other_time)];
            assert_eq!(asked.map(|(sequence, time)| acknowledged.contains(sequence, time)), expected);
        }
    }
}
