//! Tells whether this replica has all of a durable's unacknowledged messages, and so may send them in order. No I/O.
//!
//! It has them while the consumer sequences arrive without a gap. At the start and after a gap, earlier messages may
//! be with another reader, or wait for `ackWait` to pass. Then it waits until the server counts no more
//! unacknowledged messages than this replica has.

use std::{ops::Range, time::Duration};

use tokio::time::Instant;

use crate::dispatch::info::ConsumerInfo;

const MAX_PULL: usize = 1024;

pub(super) struct Resequencer {
    /// The latest unbroken range of consumer sequences that has arrived.
    contiguous: Range<u64>,
    wait: Option<Wait>,
}

struct Wait {
    since: Instant,
    gaps: u32,
    /// How many messages to pull next. Redeliveries need a pull, but one that finds none gets new messages instead.
    /// So it is one for each check, and doubles while redeliveries come.
    credit: usize,
}

impl Wait {
    fn new() -> Self {
        Self { since: Instant::now(), gaps: 0, credit: 0 }
    }
}

impl Resequencer {
    pub(super) fn new() -> Self {
        Self { contiguous: 0..0, wait: Some(Wait::new()) }
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    pub(super) fn waited(&self) -> Duration {
        self.wait.as_ref().map(|wait| wait.since.elapsed()).unwrap_or_default()
    }

    /// Whether gaps keep coming, as they do while another replica pulls too.
    pub(super) fn sees_other_reader(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.gaps >= 3)
    }

    pub(super) fn arrived(&mut self, consumer_sequence: u64, is_redelivery: bool) {
        if consumer_sequence != self.contiguous.end {
            self.contiguous.start = consumer_sequence;
            self.wait.get_or_insert_with(Wait::new).gaps += 1;
        }
        self.contiguous.end = consumer_sequence.saturating_add(1);
        if let Some(wait) = self.wait.as_mut().filter(|_| is_redelivery) {
            wait.credit = (wait.credit + 2).min(MAX_PULL);
        }
    }

    /// Ends the wait if it can. `own` is how many of the messages that `info` may count this replica has.
    pub(super) fn check(&mut self, info: &ConsumerInfo, own: u64) {
        let next = info.delivered.deliveries + 1;
        // A gap after `info` was taken may hide messages that it does not count.
        if own >= info.in_flight && self.contiguous.start <= next {
            self.wait = None;
            if self.contiguous.end < next {
                self.contiguous = next..next;
            }
        } else if let Some(wait) = &mut self.wait {
            wait.credit = wait.credit.max(1);
        }
    }

    /// How many messages to pull while it waits.
    pub(super) fn take_credit(&mut self) -> Option<usize> {
        self.wait.as_mut().map(|wait| std::mem::take(&mut wait.credit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dispatch::info::Cursor;

    #[test]
    fn it_waits_until_no_message_can_be_elsewhere() {
        // The consumer sequences that arrive, a check (deliveries, unacknowledged, own), and those that arrive then.
        for (before, (deliveries, in_flight, own), after, is_waiting) in [
            (&[][..], (7, 0, 0), &[8, 9][..], false),
            (&[], (7, 0, 0), &[8, 10], true),
            (&[], (7, 0, 0), &[3], true),
            (&[], (7, 2, 0), &[], true),
            (&[8], (8, 3, 1), &[9, 10], true),
            (&[8, 9, 10], (10, 3, 3), &[11], false),
            (&[8, 9, 10], (8, 1, 1), &[11], false),
            (&[8, 10], (8, 1, 1), &[], true),
            (&[8], (9, 1, 1), &[10], false),
        ] {
            let mut resequencer = Resequencer::new();
            before.iter().for_each(|number| resequencer.arrived(*number, false));
            let delivered = Cursor { sequence: 0, deliveries };
            resequencer.check(&ConsumerInfo { delivered, in_flight, ..ConsumerInfo::default() }, own);
            after.iter().for_each(|number| resequencer.arrived(*number, false));
            assert_eq!(resequencer.is_waiting(), is_waiting, "{before:?} {deliveries} {after:?}");
        }
    }
}
