//! The conditions of the three kinds, and what Streams and Deployments say about their dependants. It does no I/O.

mod engines;

use std::sync::Arc;

use shared::{
    Failure, Object,
    api::conditions::{Condition, ConditionStatus, READY, Status},
    children::pod::Counts,
};

pub(crate) use self::engines::{ReportState, reported};
use crate::{
    api::StreamStatus,
    broker::{self, TopicHealth},
};

pub(crate) const CONFIGURATION_READY: &str = "ConfigurationReady";
pub(crate) const TOPIC_READY: &str = "TopicReady";
pub(crate) const STREAMS_READY: &str = "StreamProcessorConditionStreamsReady";
pub(crate) const STREAM_READY: &str = "InboundConditionStreamReady";
pub(crate) const SERVICE_READY: &str = "ServiceReady";
pub(crate) const AVAILABLE: &str = "DeploymentAvailable";
const STATE_RETAINED: &str = "StateRetained";
const REPLICATED: &str = "Replicated";
const ANNOTATIONS_HONOURED: &str = "AnnotationsHonoured";

pub(crate) const DEPLOYMENT_FAILED: &str = "DeploymentFailed";

/// The statuses of the named Streams, if all are ready. A missing Stream is reported before any other cause.
pub(crate) fn ready_streams(named: &[(&str, Option<Arc<Object>>)]) -> Result<Vec<StreamStatus>, Failure> {
    let mut statuses = Vec::new();
    for (name, stream) in named {
        let missing = || Failure::stalled("StreamNotFound", format!("Stream {name} does not exist: create it"));
        let stream = stream.as_ref().filter(|stream| !stream.deleting).ok_or_else(missing)?;
        statuses.push((name, Some(Status::<StreamStatus>::of(stream)).filter(|status| status.is_current(stream))));
    }
    for (name, status) in &statuses {
        if let Some(ready) =
            status.as_ref().and_then(|it| it.condition(READY)).filter(|it| it.status == ConditionStatus::False)
        {
            let message = format!("Stream {name} is not ready: {}: {}", ready.reason, ready.message);
            return Err(Failure::stalled("StreamNotReady", message));
        }
    }
    // Upstream's status says Ready without having seen the topic.
    let seen = |status: Option<Status<StreamStatus>>| status.map(|it| it.fields).filter(|it| it.partitions.is_some());
    // Stored format 1 has no topic in status.
    let named = |name: &str, it: StreamStatus| StreamStatus { topic: it.topic.or_else(|| Some(name.into())), ..it };
    statuses
        .into_iter()
        .map(|(name, status)| seen(status).map(|it| named(name, it)).ok_or_else(Failure::pending))
        .collect()
}

/// The `StateRetained` condition. It does not count toward `Ready`, because the engine restores from its changelog.
pub(crate) fn state_retained(stream: &str, is_retained: bool) -> Condition {
    let remedy = "set compacted: true and no retention in its spec";
    let message = format!("Stream {stream} loses the state of keys that have not changed lately: {remedy}");
    Condition::of(STATE_RETAINED, &is_retained.then_some(()).ok_or_else(|| Failure::stalled("StateExpires", message)))
}

/// Present while one of `topics` has a single replica. It does not count toward `Ready`, because events do flow.
pub(crate) fn replicated<'a>(topics: impl IntoIterator<Item = (&'a str, &'a TopicHealth)>) -> Option<Condition> {
    broker::replicated(topics).err().map(|failure| Condition::failed(REPLICATED, &failure))
}

/// Present while `object` has any of the annotations that Weir's other kinds take.
pub(crate) fn ignored_annotations(object: &Object) -> Option<Condition> {
    let names = Vec::from_iter(object.annotations.keys().map(String::as_str).filter(|it| it.starts_with("weir.dev/")));
    let mut message = format!("these annotations have no effect: {}", names.join(", "));
    for (prefix, remedy) in [
        ("weir.dev/replay", "a StreamProcessor reads its inputs again once it is deleted with deletionPolicy: Delete"),
        ("weir.dev/paused", "a StreamProcessor or an Inbound pauses with replicas: 0"),
        ("weir.dev/deletion-policy", "a Stream and a StreamProcessor have the field deletionPolicy"),
    ] {
        if names.iter().any(|name| name.starts_with(prefix)) {
            message = format!("{message}; {remedy}");
        }
    }
    (!names.is_empty())
        .then(|| Condition::new(ANNOTATIONS_HONOURED, ConditionStatus::False, "AnnotationsIgnored", &message))
}

/// The availability that the Deployment's own status shows, or `None` if the cause must be found in its pods.
pub(crate) fn availability(deployment: &Object) -> Option<Condition> {
    let (status, name) = (Status::<Counts>::of(deployment), &deployment.key.name);
    if !status.is_current(deployment) {
        let message = format!("Deployment {name} has yet to report");
        return Some(Condition::new(AVAILABLE, ConditionStatus::Unknown, "DeploymentPending", &message));
    }
    let (wanted, has) = (deployment.parse::<Counts>("spec").unwrap_or_default().replicas, &status.fields);
    // Pods of an earlier template keep a Deployment available while the present one fails to start.
    if has.replicas == has.updated_replicas && has.available_replicas >= wanted {
        return Some(match wanted {
            0 => Condition::new(AVAILABLE, ConditionStatus::True, "ScaledToZero", "replicas is 0"),
            _ => Condition::met(AVAILABLE),
        });
    }
    // Only this condition says why pods are refused, as by a quota or by Pod Security.
    let refusal = status.condition("ReplicaFailure").filter(|condition| condition.status == ConditionStatus::True)?;
    Some(Condition::failed(AVAILABLE, &Failure::stalled(DEPLOYMENT_FAILED, refusal.message.clone())))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::object;

    #[test]
    fn dependants_wait_for_every_stream_and_name_the_first_missing() {
        let stream = |generation, ready: &str, partitions: Value| {
            let conditions = json!([{"type": "Ready", "status": ready, "reason": "R", "message": "m"}]);
            let status = json!({"observedGeneration": generation, "conditions": conditions, "partitions": partitions});
            Some(Arc::new(object("s", json!({"status": status}))))
        };
        let (ready, failed) = (stream(1, "True", json!(3)), stream(1, "False", json!(3)));
        let going = Some(Arc::new(object("s", json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}))));
        for (a, b, expected) in [
            (&ready, &ready, ""),
            (&failed, &None, "StreamNotFound: Stream b does not exist: create it"),
            (&going, &None, "StreamNotFound: Stream a does not exist: create it"),
            (&stream(0, "True", json!(3)), &failed, "StreamNotReady: Stream b is not ready: R: m"),
            (&ready, &stream(0, "False", json!(3)), "Pending: "),
            (&ready, &stream(1, "True", json!(null)), "Pending: "),
        ] {
            let result = ready_streams(&[("a", a.clone()), ("b", b.clone())]);
            assert_eq!(result.err().map(|failure| failure.to_string()).unwrap_or_default(), expected);
        }
    }

    #[test]
    fn a_deployment_is_available_when_the_present_template_runs() {
        let refused = json!([{"type": "ReplicaFailure", "status": "True", "message": "quota"}]);
        for (wanted, [generation, all, updated, available], conditions, expected) in [
            (2, [1, 2, 2, 2], json!([]), Some((ConditionStatus::True, ""))),
            (2, [1, 3, 3, 3], json!([]), Some((ConditionStatus::True, ""))),
            (0, [1, 0, 0, 0], json!([]), Some((ConditionStatus::True, "ScaledToZero"))),
            (2, [0, 2, 2, 2], json!([]), Some((ConditionStatus::Unknown, "DeploymentPending"))),
            (2, [1, 2, 2, 1], json!([]), None),
            (1, [1, 2, 1, 1], json!([]), None),
            (1, [1, 0, 0, 0], refused, Some((ConditionStatus::False, "DeploymentFailed"))),
        ] {
            let status = json!({
                "observedGeneration": generation, "conditions": conditions,
                "replicas": all, "updatedReplicas": updated, "availableReplicas": available,
            });
            let condition = availability(&object("d", json!({"spec": {"replicas": wanted}, "status": status})));
            assert_eq!(condition.as_ref().map(|it| (it.status, it.reason.as_str())), expected, "{status}");
        }
    }
}
