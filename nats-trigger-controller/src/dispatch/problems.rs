//! What keeps a trigger's messages from being delivered, as its subscriptions report it for status.

use std::{collections::BTreeMap, sync::Arc};

use shared::Failure;

use super::TriggerStats;

/// The kinds of problem. Status shows the first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ProblemKind {
    Outage,
    StuckKey,
    /// Deferred messages cannot be read again.
    Unreadable,
    /// Earlier messages are with another reader of the durable.
    OtherReader,
    /// The messages that wait behind their keys have reached a limit.
    LookAhead,
}

#[derive(Default)]
pub(super) struct Problems {
    /// By kind, and by the number of the slot that reports it.
    current: BTreeMap<(ProblemKind, u64), Failure>,
    last_slot: u64,
    pub is_changed: bool,
}

impl Problems {
    pub(super) fn first(&self, kind: ProblemKind) -> Option<Failure> {
        self.current.range((kind, 0)..=(kind, u64::MAX)).next().map(|(_, problem)| problem.clone())
    }
}

/// One subscription's report of one kind of problem, which ends when this is dropped.
pub(super) struct ProblemSlot {
    stats: Arc<TriggerStats>,
    kind: ProblemKind,
    /// Set while there is a problem.
    number: Option<u64>,
}

impl ProblemSlot {
    pub(super) fn new(stats: &Arc<TriggerStats>, kind: ProblemKind) -> Self {
        Self { stats: stats.clone(), kind, number: None }
    }

    pub(super) fn is_set(&self) -> bool {
        self.number.is_some()
    }

    pub(super) fn set(&mut self, reason: &'static str, message: String) {
        let (problems, problem) = (&mut *self.stats.problems.lock(), Failure::stalled(reason, message));
        let number = *self.number.get_or_insert_with(|| {
            problems.last_slot += 1;
            problems.last_slot
        });
        problems.is_changed |= problems.current.insert((self.kind, number), problem.clone()) != Some(problem);
    }

    pub(super) fn clear(&mut self) {
        if let Some(number) = self.number.take() {
            let mut problems = self.stats.problems.lock();
            problems.current.remove(&(self.kind, number));
            problems.is_changed = true;
        }
    }
}

impl Drop for ProblemSlot {
    fn drop(&mut self) {
        self.clear();
    }
}
