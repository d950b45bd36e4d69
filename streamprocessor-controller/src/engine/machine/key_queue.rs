//! The waiting events of one key, and the state of its next call.

use std::collections::VecDeque;

use delivery::trace::TraceContext;
use smallvec::SmallVec;

use super::{
    config::{Blob, Key, Millis, Task},
    format::Timer,
    poison::Poison,
};

const FIRST_BACKOFF: Millis = 100;
const MAX_BACKOFF: Millis = 10_000;

/// Identifies a [`KeyQueue`]. In a processor without state or joins, one key can have a queue in several tasks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct KeyQueueId {
    pub(super) task: Task,
    pub(super) key: Key,
}

pub(super) struct WaitingEvent {
    pub(super) sequence: u64,
    pub(super) since: Millis,
    pub(super) event: Blob,
}

/// One input's events for a key. An event stays here until its call is answered.
#[derive(Default)]
pub(super) struct InputQueue {
    /// How many are in the store. They come before the unflushed ones.
    pub(super) stored: u64,
    /// Those that were read since the last barrier. Most are finished before the next, and never stored.
    pub(super) unflushed: VecDeque<WaitingEvent>,
}

impl InputQueue {
    pub(super) fn len(&self) -> u64 {
        self.stored + self.unflushed.len() as u64
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Idle,
    Ready,
    Calling,
    BackingOff {
        until: Millis,
    },
}

#[derive(Default)]
pub(super) struct KeyQueue {
    /// One for each input.
    pub(super) inputs: SmallVec<[InputQueue; 1]>,
    /// Its timers that have fallen due, in order.
    pub(super) timers: VecDeque<DueTimer>,
    /// Whether further due timers were left in the store.
    pub(super) has_missed_timers: bool,
    /// Whether its oldest event has waited too long for partners, and the function is to be told.
    pub(super) timed_out: bool,
    /// How many calls from its events have finished since it was loaded.
    pub(super) finished: u64,
    /// Set after a batch has failed: the key then goes alone, with at most this many calls in a batch.
    pub(super) batch_limit: Option<usize>,
    pub(super) phase: Phase,
    /// Whether its call has failed or is slow. Its events then leave the backlog, so that other keys are still read.
    pub(super) stalled: bool,
    /// Whether another key's call has set this key's state while its own call was in flight.
    pub(super) state_overwritten: bool,
    /// Whether the store has an entry with its event counts.
    pub(super) counted: bool,
    pub(super) failures: u32,
    /// Whether its last call hung before it failed.
    pub(super) fails_slowly: bool,
    /// The number of failures in which the function was reached.
    pub(super) attempts: u16,
    pub(super) failure: Option<Box<Failure>>,
    /// The span of its next call's first attempt. If that began a trace, later attempts stay in it.
    pub(super) first_span: Option<Box<TraceContext>>,
}

/// The first failure in which the function was reached.
pub(super) struct Failure {
    pub(super) since: Millis,
    pub(super) cause: Poison,
    /// The name by which the user can set the call aside.
    pub(super) call: String,
}

pub(super) struct DueTimer {
    pub(super) timer: Timer,
    pub(super) name: Blob,
    /// It fires once [`KeyQueue::finished`] has reached this, so that earlier events can still cancel it.
    pub(super) after: u64,
}

impl KeyQueue {
    /// How many calls can be made from its events.
    pub(super) fn calls(&self) -> u64 {
        self.inputs.iter().map(InputQueue::len).min().unwrap_or_default()
    }

    /// How many calls it has for timers and timeouts.
    pub(super) fn due(&self) -> usize {
        self.timers.len() + usize::from(self.timed_out)
    }

    /// Whether it may share a batch with other keys.
    pub(super) fn is_trusted(&self) -> bool {
        self.batch_limit.is_none() && self.failures == 0
    }

    /// Forgets the failures of a call that is over.
    pub(super) fn recover(&mut self) {
        (self.stalled, self.failures, self.attempts, self.failure) = (false, 0, 0, None);
        self.first_span = None;
        self.fails_slowly = false;
    }

    /// Whether an event of `input` would find a partner.
    pub(super) fn awaits(&self, input: usize) -> bool {
        self.inputs.iter().any(|queue| queue.len() > self.inputs[input].len())
    }

    pub(super) fn fail(&mut self, now: Millis) {
        let backoff = FIRST_BACKOFF.saturating_mul(2u64.saturating_pow(self.failures)).min(MAX_BACKOFF);
        (self.phase, self.stalled) = (Phase::BackingOff { until: now + backoff }, true);
        self.failures = self.failures.saturating_add(1);
    }
}
