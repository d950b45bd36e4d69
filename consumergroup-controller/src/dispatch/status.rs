//! What a member's thread publishes for the dispatcher to report on the Consumer.

use parking_lot::Mutex;
use shared::{Pass, api::gap::Gap, queue::Notifier};

use crate::api::{DeadLetterReport, RedriveReport, State};

/// How many gaps are reported: about as many as fit in a condition's message.
const REPORTED_GAPS: usize = 8;

/// A member's state, with the generation of the plan that it follows.
pub(super) struct MemberStatus {
    state: Mutex<(i64, State)>,
    gaps: Mutex<Vec<Gap>>,
    dead_letters: Mutex<Option<DeadLetterReport>>,
    redrive: Mutex<RedriveReport>,
    changed: Notifier<()>,
}

impl MemberStatus {
    pub(super) fn new() -> Self {
        let (gaps, dead_letters, redrive, changed) = Default::default();
        Self { state: Mutex::new((0, State::Stopped)), gaps, dead_letters, redrive, changed }
    }

    /// The generation and the state. `pass` reruns when anything here changes.
    pub(super) fn get(&self, pass: &Pass) -> (i64, State) {
        self.changed.subscribe(pass, ());
        self.state.lock().clone()
    }

    pub(super) fn gaps(&self) -> Vec<Gap> {
        self.gaps.lock().clone()
    }

    /// Sets the state, and returns whether it changed.
    pub(super) fn set(&self, generation: i64, state: &State) -> bool {
        let before = std::mem::replace(&mut *self.state.lock(), (generation, state.clone()));
        if before.0 != generation || before.1 != *state {
            self.changed.notify(&());
        }
        before.1 != *state
    }

    pub(super) fn dead_letters(&self) -> Option<DeadLetterReport> {
        self.dead_letters.lock().clone()
    }

    /// Returns whether the report changed.
    pub(super) fn set_dead_letters(&self, report: Option<DeadLetterReport>) -> bool {
        let is_new = std::mem::replace(&mut *self.dead_letters.lock(), report.clone()) != report;
        if is_new {
            self.changed.notify(&());
        }
        is_new
    }

    /// How far the redrive `id` has come.
    pub(super) fn redrive(&self, id: &str) -> RedriveReport {
        let report = Some(self.redrive.lock().clone()).filter(|report| report.id == id);
        report.unwrap_or_else(|| RedriveReport { id: id.to_owned(), ..RedriveReport::default() })
    }

    pub(super) fn set_redrive(&self, report: RedriveReport) {
        *self.redrive.lock() = report;
        self.changed.notify(&());
    }

    pub(super) fn add_gaps(&self, found: &[Gap]) {
        let mut gaps = self.gaps.lock();
        gaps.extend_from_slice(found);
        let old = gaps.len().saturating_sub(REPORTED_GAPS);
        gaps.drain(..old);
        drop(gaps);
        self.changed.notify(&());
    }
}
