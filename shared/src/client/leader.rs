//! Whether this replica leads, and so may write.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

/// The deadlines until which this replica may start a write.
#[derive(Clone, Default)]
pub(crate) struct Leadership {
    /// The end of this replica's term, if it has one. Each [`LeaderGuard`] is a receiver.
    pub(super) term: watch::Sender<Option<Instant>>,
    /// When writes must stop even on the leader, if ever.
    limit: watch::Sender<Option<Instant>>,
    /// Whether the Lease named this replica when it was last read.
    pub(super) is_last_holder: watch::Sender<bool>,
}

fn is_in_future(deadline: Instant) -> bool {
    Instant::now() < deadline
}

impl Leadership {
    /// Leadership without an election, for a preview.
    pub(crate) fn uncontested() -> Self {
        Self { term: watch::Sender::new(Some(Instant::now() + Duration::from_secs(24 * 3600))), ..Self::default() }
    }

    pub(crate) fn limit(&self, until: Option<Instant>) {
        self.limit.send_replace(until);
    }

    /// Waits until no limit forbids writes.
    pub(crate) async fn writes_allowed(&self) {
        _ = self.limit.subscribe().wait_for(|until| until.is_none_or(is_in_future)).await;
    }

    /// Whether this replica may write now. It reads the clock, not a flag, so it is already false when a frozen process
    /// resumes.
    pub(crate) fn is_held(&self) -> bool {
        self.has_lease() && self.limit.borrow().is_none_or(is_in_future)
    }

    pub(super) fn has_lease(&self) -> bool {
        self.term.borrow().is_some_and(is_in_future)
    }

    pub(crate) fn watch(&self) -> LeaseWatch {
        LeaseWatch { leadership: self.clone(), is_last_holder: self.is_last_holder.subscribe() }
    }

    /// Waits until this replica leads.
    pub(crate) async fn guard(&self) -> LeaderGuard {
        let mut term = self.term.subscribe();
        _ = term.wait_for(|until| until.is_some_and(is_in_future)).await;
        LeaderGuard { _term: term }
    }
}

/// Held during a piece of the leader's work. A replica that shuts down keeps the Lease until the last is dropped.
pub(crate) struct LeaderGuard {
    _term: watch::Receiver<Option<Instant>>,
}

/// The Lease, for work that one replica should do and that must go on while the API server is unreachable.
pub struct LeaseWatch {
    leadership: Leadership,
    is_last_holder: watch::Receiver<bool>,
}

/// A clone sees only later changes.
impl Clone for LeaseWatch {
    fn clone(&self) -> Self {
        self.leadership.watch()
    }
}

impl LeaseWatch {
    /// Whether this replica leads now.
    pub fn is_held(&self) -> bool {
        self.leadership.is_held()
    }

    /// Whether this replica has led, and has seen no other lead since. So two replicas may both be the last holder.
    pub fn is_last_holder(&self) -> bool {
        *self.is_last_holder.borrow()
    }

    /// Waits until [`Self::is_last_holder`] may have changed. Cancel safe.
    pub async fn changed(&mut self) {
        // It cannot fail, as `leadership` holds a sender.
        _ = self.is_last_holder.changed().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn leadership_ends_by_the_clock_alone() {
        let leadership = Leadership::default();
        leadership.term.send_replace(Some(Instant::now() + Duration::from_secs(10)));
        assert!(leadership.is_held());
        tokio::time::advance(Duration::from_secs(10)).await;
        assert!(!leadership.is_held());
    }
}
