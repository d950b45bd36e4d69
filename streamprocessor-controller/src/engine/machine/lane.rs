//! One key's queues, and how far its next call has come.

use std::collections::VecDeque;

use super::{
    plan::{Blob, Key, Millis, Task},
    poison::Poison,
};

const FIRST_BACKOFF: Millis = 100;
const MAX_BACKOFF: Millis = 10_000;

/// Where tasks do not matter, one key can have a lane in several.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LaneId {
    pub(super) task: Task,
    pub(super) key: Key,
}

pub(super) struct Waiting {
    pub(super) sequence: u64,
    pub(super) since: Millis,
    pub(super) event: Blob,
}

/// An event stays here until its call has an answer.
#[derive(Default)]
pub(super) struct Queue {
    /// How many are in the store. They come before the fresh ones.
    pub(super) stored: u64,
    /// Those that were read since the last barrier. Most are finished before the next, and never stored.
    pub(super) fresh: VecDeque<Waiting>,
}

impl Queue {
    pub(super) fn len(&self) -> u64 {
        self.stored + self.fresh.len() as u64
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Idle,
    Ready,
    Calling {
        since: Millis,
        /// Of its bundle.
        bytes: usize,
    },
    Resting {
        until: Millis,
    },
}

#[derive(Default)]
pub(super) struct Lane {
    /// One for each input.
    pub(super) queues: Vec<Queue>,
    pub(super) phase: Phase,
    /// Its call has failed or is taking long, so the events behind it must not keep others from being read.
    pub(super) stalled: bool,
    /// Another key's call has set this key's state while its own was under way.
    pub(super) overtaken: bool,
    /// The store has a record of its counts.
    pub(super) counted: bool,
    pub(super) failures: u32,
    /// Those of the failures in which the function was reached.
    pub(super) attempts: u16,
    /// When the first of those was, and why.
    pub(super) first_failure: Option<Box<(Millis, Poison)>>,
}

impl Lane {
    /// How many calls its events make.
    pub(super) fn calls(&self) -> u64 {
        self.queues.iter().map(Queue::len).min().unwrap_or_default()
    }

    /// Of the bundle of its call, while that is under way.
    pub(super) fn calling_bytes(&self) -> usize {
        if let Phase::Calling { bytes, .. } = self.phase { bytes } else { 0 }
    }

    /// Whether an event of `input` would find a partner.
    pub(super) fn awaits(&self, input: usize) -> bool {
        self.queues.iter().any(|queue| queue.len() > self.queues[input].len())
    }

    pub(super) fn fail(&mut self, now: Millis) {
        let backoff = FIRST_BACKOFF.saturating_mul(2u64.saturating_pow(self.failures)).min(MAX_BACKOFF);
        (self.phase, self.stalled) = (Phase::Resting { until: now + backoff }, true);
        self.failures = self.failures.saturating_add(1);
    }
}
