//! Decides which key runs next: first come first served, never twice at once, with backoff per key.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::Pass;
use crate::{Key, metrics};

/// Doubles from 100 ms to 30 s. Jitter adds up to as much again.
pub(crate) fn backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(30))
        .without_max_times()
        .with_jitter()
        .build()
}

pub(super) struct Queue {
    state: Mutex<State>,
    filled: Notify,
    depth: IntGauge,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Key>,
    entries: HashMap<Key, Entry>,
}

#[derive(Default)]
struct Entry {
    /// In `waiting`, or due to return there when the running pass ends.
    wanted: bool,
    running: bool,
    backoff: Option<Box<ExponentialBackoff>>,
    timer: Option<AbortOnDropHandle<()>>,
    subscriptions: Option<Pass>,
}

impl Queue {
    pub(super) fn new(name: &str) -> Arc<Self> {
        let depth = metrics::QUEUE_DEPTH.with_label_values(&[name]);
        Arc::new(Self { state: Mutex::default(), filled: Notify::new(), depth })
    }

    pub(super) fn add(&self, key: &Key) {
        let mut state = self.state.lock();
        let entry = state.entries.entry(key.clone()).or_default();
        if !std::mem::replace(&mut entry.wanted, true) && !entry.running {
            self.push(&mut state, key);
        }
    }

    fn push(&self, state: &mut State, key: &Key) {
        state.waiting.push_back(key.clone());
        self.depth.inc();
        self.filled.notify_one();
    }

    /// Waits for the next key. There is one caller, which hands each pass back to [`Self::finish`].
    pub(super) async fn next(self: &Arc<Self>) -> (Key, Pass) {
        loop {
            if let Some(key) = self.pop() {
                let (queue, woken) = (Arc::downgrade(self), key.clone());
                let wake = move || queue.upgrade().iter().for_each(|queue| queue.add(&woken));
                return (key, Pass::new(wake));
            }
            self.filled.notified().await;
        }
    }

    fn pop(&self) -> Option<Key> {
        let mut state = self.state.lock();
        let key = state.waiting.pop_front()?;
        self.depth.dec();
        let entry = state.entries.get_mut(&key)?;
        (entry.wanted, entry.running, entry.timer) = (false, true, None);
        Some(key)
    }

    pub(super) fn finish(self: &Arc<Self>, key: &Key, pass: Pass, retry: bool) {
        let mut state = self.state.lock();
        let Some(entry) = state.entries.get_mut(key) else { return };
        entry.running = false;
        // A retry sets the time by itself, or a pass that always asks to run again soon would never back off.
        let again = if retry {
            entry.backoff.get_or_insert_with(|| Box::new(backoff())).next().map(|delay| Instant::now() + delay)
        } else {
            entry.backoff = None;
            pass.again()
        };
        entry.timer = again.map(|at| self.add_at(at, key.clone()));
        let forget = pass.holds_nothing() && entry.timer.is_none();
        let previous = entry.subscriptions.replace(pass);
        if entry.wanted {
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
        let (queue, a, b) = (Queue::new("once"), Key::new("", "a"), Key::new("", "b"));
        [&a, &b, &a].into_iter().for_each(|key| queue.add(key));
        let (first, pass) = queue.next().await;
        queue.add(&a);
        queue.add(&a);
        assert_eq!((&first, &queue.next().await.0), (&a, &b));
        assert!(queue.next().now_or_never().is_none());

        queue.finish(&a, pass, false);
        let (again, pass) = queue.next().await;
        assert_eq!(again, a);
        queue.finish(&a, pass, false);
        assert!(queue.next().now_or_never().is_none());
        assert!(!queue.state.lock().entries.contains_key(&a));
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_up_to_a_cap_and_success_resets_the_delay() {
        let (queue, key) = (Queue::new("backoff"), Key::default());
        queue.add(&key);
        let mut pass = queue.next().await.1;
        let mut delays = Vec::new();
        for retry in [true; 12].into_iter().chain([false, true]) {
            let start = Instant::now();
            pass.again_in(Duration::ZERO);
            queue.finish(&key, pass, retry);
            pass = queue.next().await.1;
            delays.push(start.elapsed().as_millis());
        }
        for (attempt, range) in [(0, 100..=201), (4, 1600..=3201), (11, 30_000..=60_001), (13, 100..=201)] {
            assert!(range.contains(&delays[attempt]), "{delays:?}");
        }
    }
}
