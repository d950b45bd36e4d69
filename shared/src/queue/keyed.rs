//! The work queue: it deduplicates keys, never runs one twice at once, and backs off per key.

use std::{collections::HashMap, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Pass, WorkerPool,
    priority::{PriorityQueue, Sequence},
};
use crate::{Key, process::metrics};

/// The retry backoff, which doubles from 100 ms to 30 s. Jitter adds up to as much again.
pub(crate) fn backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(30))
        .without_max_times()
        .with_jitter()
        .build()
}

pub(super) struct WorkQueue {
    state: Mutex<State>,
    key_available: Notify,
    depth: IntGauge,
}

#[derive(Default)]
struct State {
    waiting: PriorityQueue,
    entries: HashMap<Key, Entry>,
}

#[derive(Default)]
struct Entry {
    /// Whether the key is queued, or is to be queued again when its running pass ends.
    dirty: bool,
    sequence: Option<Sequence>,
    running: bool,
    backoff: Option<Box<ExponentialBackoff>>,
    timer: Option<AbortOnDropHandle<()>>,
    subscriptions: Option<Pass>,
}

impl WorkQueue {
    pub(super) fn new(name: &str) -> Arc<Self> {
        let depth = metrics::QUEUE_DEPTH.with_label_values(&[name]);
        Arc::new(Self { state: Mutex::default(), key_available: Notify::new(), depth })
    }

    pub(super) fn add(&self, key: &Key) {
        let mut state = self.state.lock();
        let entry = state.entries.entry(key.clone()).or_default();
        if !std::mem::replace(&mut entry.dirty, true) && !entry.running {
            self.push(&mut state, key);
        }
    }

    /// Gives the next passes of `key` priority, for an edit at `edited`. It does not queue the key.
    pub(super) fn prioritize(&self, key: &Key, edited: Instant) {
        let mut state = self.state.lock();
        let sequence = state.entries.get(key).and_then(|entry| entry.sequence);
        state.waiting.prioritize(key, sequence, edited);
        self.key_available.notify_waiters();
    }

    fn push(&self, state: &mut State, key: &Key) {
        let Some(entry) = state.entries.get_mut(key) else { return };
        entry.sequence = Some(state.waiting.push(key));
        self.depth.inc();
        self.key_available.notify_waiters();
    }

    /// Waits for the next key for `pool`. The caller hands each pass back to [`Self::finish`].
    pub(super) async fn next(self: &Arc<Self>, pool: WorkerPool) -> (Key, Pass) {
        loop {
            // Register before the pop, so that a key that is added just after it is not missed.
            let key_available = self.key_available.notified();
            if let Some(key) = self.pop(pool) {
                let (queue, woken) = (Arc::downgrade(self), key.clone());
                let wake = move || queue.upgrade().iter().for_each(|queue| queue.add(&woken));
                return (key, Pass::new(wake));
            }
            key_available.await;
        }
    }

    fn pop(&self, pool: WorkerPool) -> Option<Key> {
        let mut state = self.state.lock();
        let key = state.waiting.pop(pool)?;
        self.depth.dec();
        let entry = state.entries.get_mut(&key)?;
        entry.running = true;
        entry.dirty = false;
        entry.sequence = None;
        entry.timer = None;
        Some(key)
    }

    pub(super) fn finish(self: &Arc<Self>, key: &Key, pass: Pass, retry: bool) {
        let mut state = self.state.lock();
        let Some(entry) = state.entries.get_mut(key) else { return };
        entry.running = false;
        // Backoff overrides `requeue_after`, or a pass that always asks to run again soon would never back off.
        let requeue_at = if retry {
            entry.backoff.get_or_insert_with(|| Box::new(backoff())).next().map(|delay| Instant::now() + delay)
        } else {
            entry.backoff = None;
            pass.requeue_at()
        };
        entry.timer = requeue_at.map(|at| self.add_at(at, key.clone()));
        let forget = pass.holds_nothing() && entry.timer.is_none();
        let previous = entry.subscriptions.replace(pass);
        if entry.dirty {
            self.push(&mut state, key);
        } else if forget {
            state.entries.remove(key);
        }
        // Ending subscriptions takes the locks of caches, which call `add`.
        drop(state);
        drop(previous);
    }

    fn add_at(self: &Arc<Self>, at: Instant, key: Key) -> AbortOnDropHandle<()> {
        let queue = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep_until(at).await;
            queue.add(&key);
        }))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_key_added_while_it_runs_runs_once_more_afterwards() {
        let (queue, a, b) = (WorkQueue::new("once"), Key::new("", "a"), Key::new("", "b"));
        [&a, &b, &a].into_iter().for_each(|key| queue.add(key));
        let (first, pass) = queue.next(WorkerPool::General).await;
        queue.add(&a);
        queue.add(&a);
        assert_eq!((&first, &queue.next(WorkerPool::General).await.0), (&a, &b));
        assert!(queue.next(WorkerPool::General).now_or_never().is_none());

        queue.finish(&a, pass, false);
        let (second, pass) = queue.next(WorkerPool::General).await;
        assert_eq!(second, a);
        queue.finish(&a, pass, false);
        assert!(queue.next(WorkerPool::General).now_or_never().is_none());
        assert!(!queue.state.lock().entries.contains_key(&a));
    }

    #[tokio::test]
    async fn an_edit_of_a_key_that_waits_or_runs_passes_thousands() {
        let (queue, edited) = (WorkQueue::new("edit"), Instant::now());
        (0..5000).for_each(|number| queue.add(&Key::new("", number.to_string())));
        let (running, pass) = queue.next(WorkerPool::General).await;

        let mut next_edit = Box::pin(queue.next(WorkerPool::Edits));
        assert!(next_edit.as_mut().now_or_never().is_none());
        queue.prioritize(&Key::new("", "4999"), edited);
        assert_eq!(next_edit.await.0.name, "4999");

        queue.prioritize(&running, edited);
        queue.add(&running);
        assert!(queue.next(WorkerPool::Edits).now_or_never().is_none());
        queue.finish(&running, pass, false);
        assert_eq!(queue.next(WorkerPool::Edits).await.0, running);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_up_to_a_cap_and_success_resets_the_delay() {
        let (queue, key) = (WorkQueue::new("backoff"), Key::default());
        queue.add(&key);
        let mut pass = queue.next(WorkerPool::General).await.1;
        let mut delays = Vec::new();
        for retry in [true; 12].into_iter().chain([false, true]) {
            let start = Instant::now();
            pass.requeue_after(Duration::ZERO);
            queue.finish(&key, pass, retry);
            pass = queue.next(WorkerPool::General).await.1;
            delays.push(start.elapsed().as_millis());
        }
        for (attempt, range) in [(0, 100..=201), (4, 1600..=3201), (11, 30_000..=60_001), (13, 100..=201)] {
            assert!(range.contains(&delays[attempt]), "{delays:?}");
        }
    }
}
