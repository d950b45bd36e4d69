//! The passes of the three kinds.

mod consumer;
mod deletion;
mod group;
mod keda;
mod offsets;
mod source;

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use shared::{Object, Pass};

pub(crate) use self::{
    consumer::ConsumerReconciler,
    deletion::{Deletion, claim},
    group::GroupReconciler,
    keda::Keda,
    source::SourceReconciler,
};

/// The field managers of Knative's controller.
pub(crate) const PREDECESSORS: &[&str] = &["kafka-controller", "kafka-source-controller"];

/// Bounds how long finalizers wait. A new leader starts the count again.
pub(crate) struct Patience {
    limit: Duration,
    since: Mutex<HashMap<String, Instant>>,
}

impl Patience {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, since: Mutex::default() }
    }

    /// Whether `object` may wait on. `pass` reruns when it may not.
    fn lasts(&self, pass: &Pass, object: &Object) -> bool {
        let since = *self.since.lock().entry(object.uid.clone()).or_insert_with(Instant::now);
        self.limit.checked_sub(since.elapsed()).inspect(|left| pass.again_in(*left)).is_some()
    }

    fn reset(&self, object: &Object) {
        self.since.lock().remove(&object.uid);
    }
}
