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
