//! One run of a handler for one key, and the subscriptions that trigger the next.

use std::{
    any::Any,
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

type Wake = dyn Fn() + Send + Sync;

/// One run of a work loop for one key.
///
/// Reading from a cache takes the pass and subscribes it, so the key runs again when anything that it
/// read changes. The subscriptions last until the next pass for that key has ended.
#[derive(Clone)]
pub struct Pass(Arc<Inner>);

struct Inner {
    wake: Arc<Wake>,
    held: Mutex<Vec<Box<dyn Any + Send>>>,
    requeue_at: Mutex<Option<Instant>>,
    notes: Mutex<Vec<String>>,
}

impl Pass {
    pub(super) fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        let (held, requeue_at, notes) = Default::default();
        Self(Arc::new(Inner { wake: Arc::new(wake), held, requeue_at, notes }))
    }

    /// Repeats `attempt`, each time something that it read changes, until it gives a value.
    pub async fn until<T>(mut attempt: impl FnMut(&Pass) -> Option<T>) -> T {
        loop {
            let changed = Arc::new(tokio::sync::Notify::new());
            let waker = changed.clone();
            let pass = Self::new(move || waker.notify_one());
            if let Some(value) = attempt(&pass) {
                return value;
            }
            changed.notified().await;
        }
    }

    /// Runs this key again within `delay`, even if nothing changes. A retry after a failure takes its place.
    pub fn requeue_after(&self, delay: Duration) {
        // A preview's clock moves only while every task sleeps, so a pass that waits for it must sleep too.
        let Some(at) = Instant::now().checked_add(delay.max(Duration::from_millis(1))) else { return };
        let mut requeue_at = self.0.requeue_at.lock();
        *requeue_at = Some(requeue_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Tells the user of `render` or `plan` something about this pass's object. Call it only under one of them.
    pub fn note(&self, note: String) {
        self.0.notes.lock().push(note);
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        self.0.notes.lock().clone()
    }

    pub(super) fn requeue_at(&self) -> Option<Instant> {
        *self.0.requeue_at.lock()
    }

    /// Keeps `value` alive for as long as the subscriptions.
    pub(crate) fn hold(&self, value: impl Any + Send) {
        self.0.held.lock().push(Box::new(value));
    }

    pub(super) fn holds_nothing(&self) -> bool {
        self.0.held.lock().is_empty()
    }
}

type Subscribers<T> = Mutex<HashMap<T, HashMap<usize, Arc<Wake>>>>;

/// Wakes the passes that read some state, by topic. Subscribe before reading, and notify after writing.
pub struct Notifier<T>(Arc<Subscribers<T>>);

impl<T> Default for Notifier<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone + Eq + Hash + Send + 'static> Notifier<T> {
    /// Runs the key of `pass` again when `topic` is notified.
    pub fn subscribe(&self, pass: &Pass, topic: T) {
        // The address is unique for as long as the map holds the waker.
        let id = Arc::as_ptr(&pass.0.wake).addr();
        let repeated = self.0.lock().entry(topic.clone()).or_default().insert(id, pass.0.wake.clone()).is_some();
        if !repeated {
            pass.hold(Subscription { subscribers: Arc::downgrade(&self.0), topic, id });
        }
    }

    /// Wakes every pass that subscribed to `topic`.
    pub fn notify(&self, topic: &T) {
        let wakers: Vec<_> = self.0.lock().get(topic).into_iter().flat_map(HashMap::values).cloned().collect();
        wakers.iter().for_each(|wake| wake());
    }
}

struct Subscription<T: Eq + Hash> {
    subscribers: Weak<Subscribers<T>>,
    topic: T,
    id: usize,
}

impl<T: Eq + Hash> Drop for Subscription<T> {
    fn drop(&mut self) {
        let Some(subscribers) = self.subscribers.upgrade() else { return };
        let mut subscribers = subscribers.lock();
        if let Some(wakers) = subscribers.get_mut(&self.topic) {
            wakers.remove(&self.id);
            if wakers.is_empty() {
                subscribers.remove(&self.topic);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn a_pass_is_woken_for_its_own_topics_and_leaves_nothing_behind() {
        let (notifier, wakes) = (Notifier::default(), Arc::new(AtomicUsize::new(0)));
        let counter = wakes.clone();
        let pass = Pass::new(move || _ = counter.fetch_add(1, Ordering::Relaxed));
        notifier.subscribe(&pass, "a");
        notifier.subscribe(&pass, "a");
        notifier.notify(&"a");
        notifier.notify(&"b");
        drop(pass);
        notifier.notify(&"a");
        assert_eq!(wakes.load(Ordering::Relaxed), 1);
        assert!(notifier.0.lock().is_empty());
    }
}
