//! What the passes of a preview report about each object.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::{
    Failure, Kind, Object, Pass,
    api::conditions::{Condition, ConditionStatus, READY},
};

/// A running `render` or `plan`, which collects the passes' failures, notes and broker actions.
#[derive(Default)]
pub struct Preview {
    pub(crate) offline: bool,
    pub(super) findings: Mutex<BTreeMap<String, Finding>>,
    pub(super) tolerated_reasons: Mutex<Vec<&'static str>>,
}

/// What the passes reported about one object. It is stored by the object's UID.
#[derive(Default)]
pub(super) struct Finding {
    /// Whether the object was ready before the preview.
    pub(super) was_ready: Option<bool>,
    /// The failures of its last pass, each with whether it keeps the object from being ready.
    pub(super) failures: Vec<(Failure, bool)>,
    pub(super) notes: Vec<String>,
    /// Changes outside the cluster.
    pub(super) actions: Vec<String>,
}

impl Preview {
    /// Names the reasons of failures that only mean that something is not in the files. `render` lets them pass.
    pub fn tolerate(&self, reasons: &[&'static str]) {
        self.tolerated_reasons.lock().extend(reasons);
    }

    /// Records a change that the controller would make in a broker, such as "create topic a".
    pub fn would(&self, object: &Object, action: String) {
        let mut findings = self.findings.lock();
        let actions = &mut findings.entry(object.uid.clone()).or_default().actions;
        if !actions.contains(&action) {
            actions.push(action);
        }
    }

    /// Tells the user something about an object that has no passes of its own.
    pub fn note(&self, object: &Object, note: String) {
        let mut findings = self.findings.lock();
        let notes = &mut findings.entry(object.uid.clone()).or_default().notes;
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    /// Records the conditions that a pass `found`, of which `Ready` sums up the `required`.
    pub(crate) fn observe(
        &self,
        pass: &Pass,
        object: &Object,
        required: &[&str],
        stored: &[Condition],
        found: &[Condition],
    ) {
        let mut findings = self.findings.lock();
        let finding = findings.entry(object.uid.clone()).or_default();
        finding
            .was_ready
            .get_or_insert_with(|| stored.iter().any(|it| it.type_ == READY && it.status == ConditionStatus::True));
        finding.failures.clear();
        finding.notes = pass.notes();
        for condition in found {
            let affects_ready = condition.type_ == READY || required.contains(&condition.type_.as_str());
            match condition.failure() {
                Some(failure) if failure.next == crate::failure::Next::RetrySilently => {}
                Some(failure) => finding.failures.push((failure, affects_ready)),
                // A False condition outside `Ready` names settings that have no effect.
                None if condition.status == ConditionStatus::False && !affects_ready => {
                    finding.notes.push(condition.message.clone())
                }
                None => {}
            }
        }
    }

    /// The kind that a user names, where no server can be asked for its plural.
    pub(crate) fn guess(api_version: &str, kind: &str) -> Kind {
        let named = kube::core::GroupVersionKind::gvk("", "", kind);
        let plural = kube::core::ApiResource::from_gvk(&named).plural;
        Kind { api_version: api_version.to_owned().into(), name: kind.to_owned().into(), plural: plural.into() }
    }
}
