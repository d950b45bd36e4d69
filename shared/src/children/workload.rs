//! The readiness of a Deployment or a StatefulSet. [`super::pod`] tells why its pods do not run.

use serde::Deserialize;

use crate::{
    Failure, Object,
    api::conditions::{Condition, ConditionStatus, Status},
};

/// The reason while a workload waits for its pods, and its own status gives no cause.
pub const PODS_NOT_READY: &str = "PodsNotReady";
/// The reason when a Deployment or its pods are refused.
pub const DEPLOYMENT_FAILED: &str = "DeploymentFailed";

/// What a Deployment or a StatefulSet wants and has.
pub struct WorkloadState<'a> {
    object: &'a Object,
    /// `spec.replicas`.
    pub wanted: i32,
    /// Its conditions, and how many pods it has.
    pub status: Status<Counts>,
}

/// The pods in a workload's status.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Counts {
    /// All of them.
    pub replicas: i32,
    /// Those that are ready.
    pub ready_replicas: i32,
    updated_replicas: i32,
    available_replicas: i32,
}

impl<'a> WorkloadState<'a> {
    /// The state of a Deployment or a StatefulSet.
    pub fn of(object: &'a Object) -> Self {
        Self { object, wanted: object.parse::<Counts>("spec").unwrap_or_default().replicas, status: Status::of(object) }
    }

    /// Whether its controller has seen its present spec.
    pub fn is_observed(&self) -> bool {
        self.status.is_current(self.object)
    }

    /// Whether it has pods of an earlier template. They keep it available while the present one fails to start.
    pub fn has_old_pods(&self) -> bool {
        self.status.fields.updated_replicas < self.status.fields.replicas
    }

    /// Whether all the pods that it wants are available, and of the present template.
    pub fn is_ready(&self) -> bool {
        self.is_observed() && !self.has_old_pods() && self.status.fields.available_replicas >= self.wanted
    }

    /// Why a Deployment's pods are refused, as by a quota or by Pod Security.
    pub fn refusal(&self) -> Option<&str> {
        self.status.met("ReplicaFailure").map(|condition| condition.message.as_str())
    }

    /// Its readiness as a condition of its parent.
    pub fn condition(&self, type_: &str) -> Condition {
        match self.refusal() {
            _ if !self.is_observed() => {
                let message = format!("Deployment {} has yet to report", self.object.key.name);
                Condition::unknown(type_, "DeploymentPending", &message)
            }
            _ if self.is_ready() && self.wanted == 0 => {
                Condition::new(type_, ConditionStatus::True, "ScaledToZero", "replicas is 0")
            }
            _ if self.is_ready() => Condition::met(type_),
            Some(refusal) => Condition::failed(type_, &Failure::stalled(DEPLOYMENT_FAILED, refusal)),
            None => self.pods_not_ready(type_),
        }
    }

    /// The condition while it waits for its pods. One message serves a whole rollout, as each change costs a write.
    pub fn pods_not_ready(&self, type_: &str) -> Condition {
        let message =
            format!("waiting for the pods; if it lasts, see their Events and those of {}", self.object.key.name);
        Condition::unmet(type_, PODS_NOT_READY, &message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workload_is_ready_when_the_present_template_runs() {
        let refused = json!([{"type": "ReplicaFailure", "status": "True", "message": "quota"}]);
        for (wanted, [generation, all, updated, available], conditions, expected) in [
            (2, [1, 2, 2, 2], json!([]), (ConditionStatus::True, "")),
            (2, [1, 3, 3, 3], json!([]), (ConditionStatus::True, "")),
            (0, [1, 0, 0, 0], json!([]), (ConditionStatus::True, "ScaledToZero")),
            (2, [0, 2, 2, 2], json!([]), (ConditionStatus::Unknown, "DeploymentPending")),
            (2, [1, 2, 2, 1], json!([]), (ConditionStatus::False, PODS_NOT_READY)),
            (1, [1, 2, 1, 1], json!([]), (ConditionStatus::False, PODS_NOT_READY)),
            (1, [1, 0, 0, 0], refused, (ConditionStatus::False, DEPLOYMENT_FAILED)),
        ] {
            let status = json!({
                "observedGeneration": generation, "conditions": conditions,
                "replicas": all, "updatedReplicas": updated, "availableReplicas": available,
            });
            let object = json!({"metadata": {"generation": 1}, "spec": {"replicas": wanted}, "status": status});
            let condition = WorkloadState::of(&serde_json::from_str(&object.to_string()).unwrap()).condition("Ready");
            assert_eq!((condition.status, condition.reason.as_str()), expected, "{status}");
        }
    }
}
