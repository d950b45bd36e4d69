//! The trait that a controller implements for each of its kinds.

use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Failure, Object, Pass,
    api::conditions::{Condition, Status},
};

/// The reconciliation logic of one kind. It runs on the leader.
pub trait Reconciler: Send + Sync + 'static {
    /// A spec that does not parse is reported on its object, and [`Self::reconcile`] is not called.
    type Spec: DeserializeOwned + Send;
    /// The fields of the status besides `observedGeneration` and `conditions`.
    type Status: Serialize + DeserializeOwned + Default + Send;

    /// The conditions that `Ready` sums up, the most important first.
    const CONDITIONS: &'static [&'static str];
    /// Added before the first reconciliation, and removed after [`Self::finalize`].
    const FINALIZER: Option<&'static str> = None;

    /// Whether `object` is ours to touch. If not, its status and finalizers are left alone too.
    fn manages(&self, _object: &Object) -> bool {
        true
    }

    /// Whether `object` has anything to clean up. If not, [`Self::FINALIZER`] is left off, or taken off.
    fn needs_finalizer(&self, _object: &Object) -> bool {
        true
    }

    /// Reads the stored status. With [`Self::stored_status`], it serves a kind whose `conditions` is no list.
    fn read_status(object: &Object) -> Status<Self::Status> {
        Status::of(object)
    }

    /// The form in which a status is stored.
    fn stored_status(status: Status<Self::Status>) -> Value {
        json!(status)
    }

    /// Brings the world in line with `object`. On `Err`, `Ready` is False and the other fields stay.
    fn reconcile(
        &self,
        pass: &Pass,
        object: &Arc<Object>,
        spec: Self::Spec,
    ) -> impl Future<Output = Result<Outcome<Self::Status>, Failure>> + Send;

    /// Cleans up after an object that is being deleted. It must cope with an invalid spec.
    fn finalize(&self, _pass: &Pass, _object: &Arc<Object>) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }
}

/// What a pass found and did.
#[derive(Debug, Default)]
pub struct Outcome<Status> {
    /// The kind's own status fields.
    pub status: Status,
    /// In any order. Those of [`Reconciler::CONDITIONS`] that are left out are Unknown.
    pub conditions: Vec<Condition>,
    /// The reason and message of a Normal Event, if the pass changed something.
    pub change: Option<(&'static str, String)>,
    /// Whether this status is about to be outdated by something that the pass waits for. Its write is then deferred a
    /// few seconds.
    pub provisional: bool,
}

impl<Status> Outcome<Status> {
    /// An outcome that is written at once, and raises no Normal Event.
    pub fn new(status: Status, conditions: impl IntoIterator<Item = Condition>) -> Self {
        Self { status, conditions: Vec::from_iter(conditions), change: None, provisional: false }
    }

    /// Adds one Event for all the `changes`, if there are any.
    pub fn with_changes(self, reason: &'static str, changes: impl IntoIterator<Item = String>) -> Self {
        let changes = Vec::from_iter(changes);
        Self { change: (!changes.is_empty()).then(|| (reason, changes.join("; "))), ..self }
    }
}
