//! The deadline of a finalizer.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{Object, Pass};

/// Bounds how long finalizers wait. A new leader starts the count again.
pub struct FinalizerTimeout {
    limit: Duration,
    since: Mutex<HashMap<String, Instant>>,
}

impl FinalizerTimeout {
    /// Each object may wait for `limit`.
    pub fn new(limit: Duration) -> Self {
        Self { limit, since: Mutex::default() }
    }

    /// Whether the timeout of `object` has yet to expire. The first call starts it, and `pass` reruns when it expires.
    pub fn is_running(&self, pass: &Pass, object: &Object) -> bool {
        let since = *self.since.lock().entry(object.uid.clone()).or_insert_with(Instant::now);
        self.limit.checked_sub(since.elapsed()).inspect(|left| pass.requeue_after(*left)).is_some()
    }

    /// Ends the wait of `object`.
    pub fn reset(&self, object: &Object) {
        self.since.lock().remove(&object.uid);
    }
}
