//! What a member's thread publishes for the dispatcher to report on the Consumer.

use parking_lot::Mutex;
use shared::{Pass, api::gap::Gap, queue::Notifier};

use crate::api::State;

/// How many gaps are reported: about as many as fit in a condition's message.
const REPORTED_GAPS: usize = 8;

/// A member's state, with the generation of the plan that it follows.
pub(super) struct MemberStatus {
    state: Mutex<(i64, State)>,
    gaps: Mutex<Vec<Gap>>,
    changed: Notifier<()>,
}

impl MemberStatus {
    pub(super) fn new() -> Self {
        let (gaps, changed) = Default::default();
        Self { state: Mutex::new((0, State::Stopped)), gaps, changed }
    }

    /// The generation and the state. `pass` reruns when they, or the gaps, change.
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

    pub(super) fn add_gaps(&self, found: &[Gap]) {
        let mut gaps = self.gaps.lock();
        gaps.extend_from_slice(found);
        let old = gaps.len().saturating_sub(REPORTED_GAPS);
        gaps.drain(..old);
        drop(gaps);
        self.changed.notify(&());
    }
}
