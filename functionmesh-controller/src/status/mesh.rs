//! Builds a mesh's status from its entries and their children.

use shared::{
    Failure, Object,
    api::conditions::{Condition, ConditionStatus, READY},
    children::workload::PODS_NOT_READY,
    reconcile::Outcome,
};

use super::most_urgent;
use crate::api::{self, Action, ChildCondition, ComponentStatus, ComponentType, MeshStatus};

#[derive(Default)]
pub(crate) struct StatusBuilder {
    status: MeshStatus,
    incomplete: bool,
    /// A child has yet to report on its present spec.
    has_stale_child: bool,
    failures: Vec<Failure>,
    /// A child is not ready, but needs only time.
    starting: bool,
    /// An entry, or its child, cannot become ready without an edit.
    needs_edit: bool,
    /// The `Ready` condition of the first child that waiting will not make ready.
    child_failure: Option<Condition>,
}

fn condition_name(component_type: ComponentType) -> String {
    format!("{}Ready", component_type.kind().name)
}

impl StatusBuilder {
    pub(crate) fn add_child(&mut self, component_type: ComponentType, entry: &str, child: &Object) {
        let status = ComponentStatus::read(child);
        // An unmanaged child's status is never updated, so its last one counts as current.
        let current = !child.deleting && (status.is_current(child) || !api::is_managed(child));
        self.needs_edit |= current && status.is_stalled();
        self.has_stale_child |= !current && !child.deleting;
        let complete = current && ["StatefulSet", "Service"].iter().all(|kind| status.fields.is_current(kind));
        let action = if complete { Action::NoAction } else { Action::Wait };
        self.set(component_type, entry, ChildCondition::new(&condition_name(component_type), complete, action));

        match status.condition(READY).filter(|_| current) {
            Some(ready) if ready.status == ConditionStatus::True => {}
            Some(ready) if ready.reason != PODS_NOT_READY => {
                let message = format!("{} {}: {}", component_type.as_str(), child.key.name, ready.message);
                self.child_failure.get_or_insert(Condition::unmet(READY, &ready.reason, &message));
            }
            None if !api::is_managed(child) && complete => {}
            _ => self.starting = true,
        }
    }

    pub(crate) fn add_failure(
        &mut self,
        component_type: ComponentType,
        entry: &str,
        action: Action,
        mut failure: Failure,
    ) {
        if !entry.is_empty() {
            self.set(component_type, entry, ChildCondition::failed(&condition_name(component_type), action, &failure));
        }
        self.incomplete = true;
        failure.message = format!("{} {entry:?}: {}", component_type.as_str(), failure.message);
        self.needs_edit |= failure.needs_edit();
        self.failures.push(failure);
    }

    /// Records a child that is being deleted because its entry is gone.
    pub(crate) fn add_orphan(&mut self, component_type: ComponentType, entry: &str) {
        self.incomplete = true;
        self.set(component_type, entry, ChildCondition::new("Orphaned", true, Action::Delete));
    }

    fn set(&mut self, component_type: ComponentType, entry: &str, condition: ChildCondition) {
        self.incomplete |= condition.status != ConditionStatus::True;
        self.status.entries_mut(component_type).insert(entry.to_owned(), condition);
    }

    pub(crate) fn outcome(mut self) -> Outcome<MeshStatus> {
        let action = if self.incomplete { Action::Wait } else { Action::NoAction };
        self.status.condition = Some(ChildCondition::new("MeshReady", !self.incomplete, action));
        // Failures that need action take precedence over waiting for pods.
        let ready = match (most_urgent(self.failures), self.child_failure) {
            (Some(failure), _) => Condition::failed(READY, &failure),
            (None, Some(child_failure)) => child_failure,
            // The message names no child, because that would cost a write as each becomes ready.
            (None, None) if self.starting => {
                let message = "waiting for pods: see kubectl get functions,sources,sinks";
                Condition::unmet(READY, PODS_NOT_READY, message)
            }
            (None, None) => Condition::met(READY),
        };
        let conditions = vec![ready.needing_edit(self.needs_edit)];
        Outcome { status: self.status, conditions, change: None, provisional: self.has_stale_child }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn what_must_be_mended_comes_before_what_takes_time() {
        // The reason for each child's not being ready, or None if it has not reported.
        for (children, reason, message) in [
            (&[Some(""), Some("")][..], "", ""),
            (&[Some(""), None], PODS_NOT_READY, "waiting for pods"),
            (&[Some(PODS_NOT_READY), Some("")], PODS_NOT_READY, "waiting for pods"),
            (&[None, Some("Unschedulable"), Some("ContainerCrashing")], "Unschedulable", "sink c1: why"),
        ] {
            let mut builder = StatusBuilder::default();
            for (index, reason) in children.iter().enumerate() {
                let status = reason.map_or(json!({}), |reason| {
                    let status = if reason.is_empty() { ConditionStatus::True } else { ConditionStatus::False };
                    json!({"observedGeneration": 1, "conditions": {READY: Condition::new(READY, status, reason, "why")}})
                });
                let name = format!("c{index}");
                let child = object(json!({"metadata": {"name": name, "generation": 1}, "status": status}));
                builder.add_child(ComponentType::Sink, &name, &child);
            }
            let ready = builder.outcome().conditions.remove(0);
            assert!(ready.reason == reason && ready.message.starts_with(message), "{children:?}: {ready:?}");
        }
    }
}
