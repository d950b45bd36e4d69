//! Watches a member's newest plan, until that is withdrawn or expires.

use std::sync::Arc;

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

pub(super) struct PlanWatch<P> {
    plans: watch::Receiver<Option<Arc<P>>>,
    /// When a plan expires. It must do so by itself, because nothing may replace it while the controller or the API
    /// server is unavailable.
    expiry: fn(&P) -> Option<Instant>,
    /// The expiry of the plan that was returned last.
    expires: Option<Instant>,
    shutdown: CancellationToken,
}

impl<P> PlanWatch<P> {
    pub(super) fn new(
        plans: watch::Receiver<Option<Arc<P>>>,
        expiry: fn(&P) -> Option<Instant>,
        shutdown: CancellationToken,
    ) -> Self {
        Self { plans, expiry, expires: None, shutdown }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.shutdown.is_cancelled() || self.plans.has_changed().is_err()
    }

    pub(super) fn is_shutdown(&self) -> bool {
        self.shutdown.is_cancelled()
    }

    pub(super) fn current(&mut self) -> Option<Arc<P>> {
        let plan = self.plans.borrow_and_update().clone();
        let plan = plan.filter(|plan| !self.is_closed() && (self.expiry)(plan).is_none_or(|at| Instant::now() < at));
        self.expires = plan.as_deref().and_then(self.expiry);
        plan
    }

    /// Waits for the next plan, which may be the same again. `None` means stop.
    pub(super) async fn next(&mut self) -> Option<Arc<P>> {
        let changed = self.shutdown.run_until_cancelled(self.plans.changed());
        match self.expires {
            Some(at) => _ = timeout_at(at, changed).await,
            None => _ = changed.await,
        }
        self.current()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test(start_paused = true)]
    async fn a_plan_that_nothing_replaces_ends_with_its_tokens() {
        let (start, (plans, receiver)) = (Instant::now(), watch::channel(None));
        let mut plan_watch = PlanWatch::new(receiver, |expires| *expires, CancellationToken::new());
        for hours in [1, 2] {
            plans.send_replace(Some(Arc::new(Some(start + HOUR * hours))));
            assert!(plan_watch.next().await.is_some());
        }
        assert_eq!((plan_watch.next().await, start.elapsed()), (None, HOUR * 2));
        assert!(plan_watch.current().is_none() && timeout(HOUR, plan_watch.next()).await.is_err());

        plans.send_replace(Some(Arc::new(None)));
        assert!(plan_watch.next().await.is_some() && timeout(HOUR * 24, plan_watch.next()).await.is_err());
    }
}
