//! Sums up the entries of a mesh.

use shared::{
    Failure, Object,
    conditions::{Condition, READY, Truth},
    reconcile::Outcome,
};

use super::most_urgent;
use crate::api::{self, Action, ChildCondition, ComponentStatus, MeshStatus, Role};

#[derive(Default)]
pub(crate) struct Summary {
    status: MeshStatus,
    incomplete: bool,
    /// A child has yet to report on its present spec.
    awaited: bool,
    failures: Vec<Failure>,
    /// The reason and message for each child that is not ready.
    unready: Vec<(String, String)>,
}

fn condition_name(role: Role) -> String {
    format!("{}Ready", role.kind().name)
}

impl Summary {
    pub(crate) fn child(&mut self, role: Role, entry: &str, child: &Object) {
        let status = ComponentStatus::read(child);
        // Nobody reports on an unmanaged child, so its last word stands.
        let current = !child.deleting && (status.is_current(child) || !api::is_managed(child));
        self.awaited |= !current && !child.deleting;
        let complete = current && ["StatefulSet", "Service"].iter().all(|kind| status.fields.is_current(kind));
        let action = if complete { Action::NoAction } else { Action::Wait };
        self.set(role, entry, ChildCondition::new(&condition_name(role), complete, action));

        let about = format!("{} {}", role.word(), child.key.name);
        match status.condition(READY).filter(|_| current) {
            Some(ready) if ready.status == Truth::True => {}
            Some(ready) => self.unready.push((ready.reason.clone(), format!("{about}: {}", ready.message))),
            None if !api::is_managed(child) && complete => {}
            None => self.unready.push(("ComponentPending".to_owned(), format!("{about} has not reported yet"))),
        }
    }

    pub(crate) fn failed(&mut self, role: Role, entry: &str, exists: bool, mut failure: Failure) {
        let action = if exists { Action::Update } else { Action::Create };
        if !entry.is_empty() {
            self.set(role, entry, ChildCondition::failed(&condition_name(role), action, &failure));
        }
        self.incomplete = true;
        failure.message = format!("{} {entry:?}: {}", role.word(), failure.message);
        self.failures.push(failure);
    }

    /// A child whose entry is gone, while it is being deleted.
    pub(crate) fn orphan(&mut self, role: Role, entry: &str) {
        self.incomplete = true;
        self.set(role, entry, ChildCondition::new("Orphaned", true, Action::Delete));
    }

    fn set(&mut self, role: Role, entry: &str, condition: ChildCondition) {
        self.incomplete |= condition.status != Truth::True;
        self.status.entries_mut(role).insert(entry.to_owned(), condition);
    }

    pub(crate) fn outcome(mut self) -> Outcome<MeshStatus> {
        let action = if self.incomplete { Action::Wait } else { Action::NoAction };
        self.status.condition = Some(ChildCondition::new("MeshReady", !self.incomplete, action));
        // What somebody has to mend comes before what only takes time.
        let telling =
            self.unready.iter().find(|(reason, _)| !matches!(reason.as_str(), "PodsNotReady" | "ComponentPending"));
        let ready = match (most_urgent(self.failures), telling, self.unready.first()) {
            (Some(failure), ..) => Condition::failed(READY, &failure),
            (None, Some((reason, message)), _) => Condition::new(READY, Truth::False, reason, message),
            // It names no child, because that would cost a write as each becomes ready.
            (None, None, Some(_)) => {
                let message = "waiting for pods: see kubectl get functions,sources,sinks";
                Condition::new(READY, Truth::False, "PodsNotReady", message)
            }
            (None, None, None) => Condition::met(READY),
        };
        Outcome { status: self.status, conditions: vec![ready], change: None, provisional: self.awaited }
    }
}
