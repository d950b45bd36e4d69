//! Sums up the entries of a mesh.

use shared::{
    Failure, Object,
    api::conditions::{Condition, ConditionStatus, READY},
    reconcile::Outcome,
};

use super::{PODS_NOT_READY, most_urgent};
use crate::api::{self, Action, ChildCondition, ComponentStatus, MeshStatus, Role};

#[derive(Default)]
pub(crate) struct Summary {
    status: MeshStatus,
    incomplete: bool,
    /// A child has yet to report on its present spec.
    awaited: bool,
    failures: Vec<Failure>,
    /// A child is not ready, but needs only time.
    starting: bool,
    /// An entry, or its child, cannot become ready without an edit.
    needs_edit: bool,
    /// That of the first child that needs more.
    trouble: Option<Condition>,
}

fn condition_name(role: Role) -> String {
    format!("{}Ready", role.kind().name)
}

impl Summary {
    pub(crate) fn child(&mut self, role: Role, entry: &str, child: &Object) {
        let status = ComponentStatus::read(child);
        // Nobody reports on an unmanaged child, so its last word stands.
        let current = !child.deleting && (status.is_current(child) || !api::is_managed(child));
        self.needs_edit |= current && status.is_stalled();
        self.awaited |= !current && !child.deleting;
        let complete = current && ["StatefulSet", "Service"].iter().all(|kind| status.fields.is_current(kind));
        let action = if complete { Action::NoAction } else { Action::Wait };
        self.set(role, entry, ChildCondition::new(&condition_name(role), complete, action));

        match status.condition(READY).filter(|_| current) {
            Some(ready) if ready.status == ConditionStatus::True => {}
            Some(ready) if ready.reason != PODS_NOT_READY => {
                let message = format!("{} {}: {}", role.word(), child.key.name, ready.message);
                self.trouble.get_or_insert(Condition::new(READY, ConditionStatus::False, &ready.reason, &message));
            }
            None if !api::is_managed(child) && complete => {}
            _ => self.starting = true,
        }
    }

    pub(crate) fn failed(&mut self, role: Role, entry: &str, action: Action, mut failure: Failure) {
        if !entry.is_empty() {
            self.set(role, entry, ChildCondition::failed(&condition_name(role), action, &failure));
        }
        self.incomplete = true;
        failure.message = format!("{} {entry:?}: {}", role.word(), failure.message);
        self.needs_edit |= failure.needs_edit();
        self.failures.push(failure);
    }

    /// A child whose entry is gone, while it is being deleted.
    pub(crate) fn orphan(&mut self, role: Role, entry: &str) {
        self.incomplete = true;
        self.set(role, entry, ChildCondition::new("Orphaned", true, Action::Delete));
    }

    fn set(&mut self, role: Role, entry: &str, condition: ChildCondition) {
        self.incomplete |= condition.status != ConditionStatus::True;
        self.status.entries_mut(role).insert(entry.to_owned(), condition);
    }

    pub(crate) fn outcome(mut self) -> Outcome<MeshStatus> {
        let action = if self.incomplete { Action::Wait } else { Action::NoAction };
        self.status.condition = Some(ChildCondition::new("MeshReady", !self.incomplete, action));
        // What somebody has to mend comes before what only takes time.
        let ready = match (most_urgent(self.failures), self.trouble) {
            (Some(failure), _) => Condition::failed(READY, &failure),
            (None, Some(trouble)) => trouble,
            // It names no child, because that would cost a write as each becomes ready.
            (None, None) if self.starting => {
                let message = "waiting for pods: see kubectl get functions,sources,sinks";
                Condition::new(READY, ConditionStatus::False, PODS_NOT_READY, message)
            }
            (None, None) => Condition::met(READY),
        };
        let conditions = vec![ready.needing_edit(self.needs_edit)];
        Outcome { status: self.status, conditions, change: None, provisional: self.awaited }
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
            let mut summary = Summary::default();
            for (index, reason) in children.iter().enumerate() {
                let status = reason.map_or(json!({}), |reason| {
                    let truth = if reason.is_empty() { ConditionStatus::True } else { ConditionStatus::False };
                    json!({"observedGeneration": 1, "conditions": {READY: Condition::new(READY, truth, reason, "why")}})
                });
                let name = format!("c{index}");
                let child = object(json!({"metadata": {"name": name, "generation": 1}, "status": status}));
                summary.child(Role::Sink, &name, &child);
            }
            let ready = summary.outcome().conditions.remove(0);
            assert!(ready.reason == reason && ready.message.starts_with(message), "{children:?}: {ready:?}");
        }
    }
}
