//! Timeouts for waits that span several passes, such as a finalizer's.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::pass::{Notifier, Pass};

/// A [`crate::Failure::waiting`] or a write conflict is reported after this time and this many passes in a row. The
/// count matters under a backlog, where two passes alone may be that far apart.
const REPORT_AFTER: (Duration, u32) = (Duration::from_secs(10), 5);

/// Bounds how long each object waits. A wait ends with the first pass that does not ask about it, and a new leader
/// starts it again.
pub struct WaitTimeout {
    limit: Duration,
    /// The passes own the timers, so nothing is left of an object that is gone.
    timers: Mutex<HashMap<String, Weak<Timer>>>,
}

struct Timer {
    deadline: Instant,
    passes: AtomicU32,
    /// Wakes the pass at the deadline. [`Pass::requeue_after`] would give way to the backoff of a pass that fails.
    expired: Arc<Notifier<()>>,
    _task: AbortOnDropHandle<()>,
}

impl WaitTimeout {
    /// Each object may wait for `limit`.
    pub fn new(limit: Duration) -> Self {
        Self { limit, timers: Mutex::default() }
    }

    /// Whether the object with this `uid` may still wait. The first call starts its timer, and `pass` reruns when that
    /// expires.
    pub fn is_running(&self, pass: &Pass, uid: &str) -> bool {
        self.timer(pass, uid).deadline > Instant::now()
    }

    fn timer(&self, pass: &Pass, id: &str) -> Arc<Timer> {
        let mut timers = self.timers.lock();
        let timer = timers.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            if timers.len() == timers.capacity() {
                timers.retain(|_, timer| timer.strong_count() > 0);
            }
            let timer = Timer::start(Instant::now() + self.limit);
            timers.insert(id.to_owned(), Arc::downgrade(&timer));
            timer
        });
        timer.expired.subscribe(pass, ());
        pass.hold(timer.clone());
        timer
    }
}

impl Timer {
    fn start(deadline: Instant) -> Arc<Self> {
        let expired = Arc::new(Notifier::default());
        let notifier = expired.clone();
        let task = tokio::spawn(async move {
            tokio::time::sleep_until(deadline).await;
            notifier.notify(&());
        });
        Arc::new(Self { deadline, passes: AtomicU32::new(0), expired, _task: AbortOnDropHandle::new(task) })
    }
}

/// Tells the waits that are worth a report from the usual short ones.
pub(crate) struct LastingWaits(WaitTimeout);

impl LastingWaits {
    pub(crate) fn new() -> Self {
        Self(WaitTimeout::new(REPORT_AFTER.0))
    }

    /// Records that `pass` ended in a wait, and tells whether that has lasted for [`REPORT_AFTER`].
    pub(crate) fn record(&self, pass: &Pass, id: &str) -> bool {
        let timer = self.0.timer(pass, id);
        timer.passes.fetch_add(1, Relaxed) + 1 >= REPORT_AFTER.1 && timer.deadline <= Instant::now()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pass() -> Pass {
        Pass::new(|| {})
    }

    #[tokio::test(start_paused = true)]
    async fn a_timeout_wakes_its_pass_and_ends_with_the_last_pass_that_asked() {
        let (timeout, wakes) = (WaitTimeout::new(Duration::from_secs(30)), Arc::new(AtomicU32::new(0)));
        let counted = wakes.clone();
        let first = Pass::new(move || _ = counted.fetch_add(1, Relaxed));
        for (seconds, expected) in [(0, (true, 0)), (29, (true, 0)), (2, (false, 1))] {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            assert_eq!((timeout.is_running(&first, "a"), wakes.load(Relaxed)), expected);
        }
        assert!(!timeout.is_running(&pass(), "a") && timeout.is_running(&pass(), "b"));
        drop(first);
        assert!(timeout.is_running(&pass(), "a"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_lasts_only_after_both_time_and_passes() {
        let (waits, pass) = (LastingWaits::new(), pass());
        assert!((0..9).all(|_| !waits.record(&pass, "many")) && !waits.record(&pass, "few"));
        tokio::time::sleep(REPORT_AFTER.0).await;
        assert!(waits.record(&pass, "many") && !waits.record(&pass, "few"));
    }
}
