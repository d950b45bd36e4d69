//! The condition types of both kinds, and how a source's conditions follow from its children.

use shared::{
    Failure, Object,
    api::conditions::{Condition, ConditionStatus, READY, RECONCILING, Status},
    children::workload::WorkloadState,
};

use crate::api::BindingStatus;

pub(crate) const BINDING_READY: &str = "SinkBindingReady";
pub(crate) const ADAPTER_READY: &str = "ReceiveAdapterReady";

pub(crate) const SINK_PROVIDED: &str = "SinkProvided";
pub(crate) const BINDING_AVAILABLE: &str = "SinkBindingAvailable";
pub(crate) const BUNDLES_PROPAGATED: &str = "TrustBundlePropagated";
pub(crate) const IDENTITY_CREATED: &str = "OIDCIdentityCreated";
pub(crate) const TOKEN_CREATED: &str = "OIDCTokenSecretCreated";

/// A binding's status, once it describes the binding's present spec.
pub(crate) fn current(binding: &Object) -> Option<Status<BindingStatus>> {
    Some(Status::of(binding)).filter(|status| status.is_current(binding) && !binding.deleting)
}

pub(crate) fn binding_ready(settled: Option<&Status<BindingStatus>>) -> Condition {
    let is_stalled = settled.is_some_and(Status::is_stalled);
    match settled.and_then(|status| status.condition(READY)) {
        Some(ready) => {
            Condition::new(BINDING_READY, ready.status, &ready.reason, &ready.message).needing_edit(is_stalled)
        }
        None => Condition::unknown(BINDING_READY, "SinkBindingPending", "the SinkBinding has yet to report"),
    }
}

/// The Deployment's readiness under its own reasons, which Knative passes on too.
pub(crate) fn adapter_ready(deployment: Result<Option<&Object>, &Failure>) -> Condition {
    let unknown = |message: &str| Condition::unknown(ADAPTER_READY, "DeploymentUnavailable", message);
    let deployment = match deployment {
        Ok(Some(deployment)) => deployment,
        Ok(None) => return unknown("the Deployment is made once the SinkBinding is ready"),
        Err(failure) => return Condition::failed(ADAPTER_READY, failure),
    };
    let state = WorkloadState::of(deployment);
    let Some(available) = state.status.condition("Available").filter(|_| state.is_observed()) else {
        return unknown(&format!("Deployment {} has yet to report", deployment.key.name));
    };
    // Pods of an earlier template keep a Deployment available while the present one fails to start.
    let stuck = state.status.unmet("Progressing");
    let Some(cause) = Some(available).filter(|available| available.status != ConditionStatus::True).or(stuck) else {
        return Condition::met(ADAPTER_READY);
    };
    Condition::new(ADAPTER_READY, cause.status, &cause.reason, state.refusal().unwrap_or(&cause.message))
}

/// The `Reconciling` condition, set while pods of an earlier template keep the source ready, so that Helm and Flux wait
/// for the new ones.
pub(crate) fn rolling_out(deployment: &Object) -> Option<Condition> {
    let message = format!("Deployment {} still has pods of an earlier template", deployment.key.name);
    WorkloadState::of(deployment)
        .has_old_pods()
        .then(|| Condition::new(RECONCILING, ConditionStatus::True, "RollingOut", &message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn the_adapter_is_ready_only_when_the_present_template_runs() {
        let condition = |type_, status| json!({"type": type_, "status": status, "reason": type_, "message": format!("100%s {type_}")});
        let (up, down) = (condition("Available", "True"), condition("Available", "False"));
        let lagging = (ConditionStatus::Unknown, "DeploymentUnavailable", "Deployment d has yet to report");
        for (observed, conditions, expected) in [
            (1, json!([up]), (ConditionStatus::True, "", "")),
            (0, json!([up]), lagging),
            (1, json!([]), lagging),
            (1, json!([down]), (ConditionStatus::False, "Available", "100%s Available")),
            (
                1,
                json!([up, condition("Progressing", "False")]),
                (ConditionStatus::False, "Progressing", "100%s Progressing"),
            ),
            (
                1,
                json!([down, condition("ReplicaFailure", "True")]),
                (ConditionStatus::False, "Available", "100%s ReplicaFailure"),
            ),
        ] {
            let deployment = object("d", json!({"status": {"observedGeneration": observed, "conditions": conditions}}));
            let ready = adapter_ready(Ok(Some(&deployment)));
            assert_eq!((ready.status, ready.reason.as_str(), ready.message.as_str()), expected);
        }
    }

    #[test]
    fn a_binding_that_has_not_seen_its_spec_is_not_ready() {
        for (observed, expected) in [(0, ConditionStatus::Unknown), (1, ConditionStatus::True)] {
            let status = json!({"observedGeneration": observed, "conditions": [{"type": "Ready", "status": "True"}]});
            assert_eq!(binding_ready(current(&object("b", json!({"status": status}))).as_ref()).status, expected);
        }
    }
}
