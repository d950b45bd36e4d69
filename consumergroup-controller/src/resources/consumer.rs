//! The Consumer of one placement.

use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::{metadata, strings};
use crate::api::*;

/// What Knative's rate limiter allows an ordered Consumer for each virtual replica, in records a second.
const RATE_PER_VREPLICA: f64 = 50.0;

/// What the Consumers of a group have in common, beside its template.
pub(crate) struct Common<'a> {
    pub(crate) group: &'a Group<'a>,
    pub(crate) pod_namespace: &'a str,
    /// The topics whose initial offsets are set.
    pub(crate) topics: &'a [String],
    pub(crate) rate_limiter: bool,
    /// The pod whose Consumer looks after the dead-letter topic, and its task.
    pub(crate) dead_letters: Option<(&'a str, &'a DeadLetterTask)>,
}

/// The name of the group's Consumer on `pod`. It is deterministic, so that a stale cache cannot cause a duplicate.
pub(crate) fn name(group: &Group<'_>, pod: &str) -> String {
    let digest = Md5::digest(format!("{}/{pod}", group.object.uid));
    let suffix = digest.iter().take(5).filter_map(|byte| char::from_digit(u32::from(*byte) % 36, 36));
    format!("{}-{}", group.object.key.name, String::from_iter(suffix))
}

/// The labels that select the group's Consumers. Never empty, because an autoscaler refuses a target without a
/// selector.
pub(crate) fn selector(group: &Group<'_>) -> Strings {
    let given = [group.spec.selector.as_ref(), Some(&group.spec.template.metadata.labels)];
    let given = given.into_iter().flatten().find(|labels| !labels.is_empty());
    given.cloned().unwrap_or_else(|| strings([("weir.dev/consumer-group", &group.object.uid)]))
}

pub(crate) fn build(common: &Common<'_>, name: &str, placed: &Placed) -> Value {
    let group = common.group;
    let TemplateMetadata { mut labels, mut annotations } = group.spec.template.metadata.clone();
    labels.extend(selector(group));
    labels.insert(DISPATCHER_LABEL.into(), placed.pod_name.clone());

    annotations.remove(Report::ANNOTATION);
    annotations.remove(DeadLetterTask::ANNOTATION);
    annotations.insert(Subject::ANNOTATION.into(), json!(group.subject()).to_string());
    let task = common.dead_letters.filter(|(pod, _)| *pod == placed.pod_name).map(|(_, task)| task);
    annotations.extend(task.map(|task| (DeadLetterTask::ANNOTATION.into(), json!(task).to_string())));
    let redrives = task.is_some_and(|task| task.until.is_some());
    let is_passed_on = |key: &str| MEMBER_OPTIONS.contains(&key) || (redrives && REDRIVE_OPTIONS.contains(&key));
    let options = group.object.annotations.iter().filter(|(key, _)| is_passed_on(key));
    annotations.extend(options.map(|(key, value)| (key.clone(), value.clone())));
    let (own, all) = (placed.vreplicas, group.wanted().max(1));
    if let Some(limit) = group.options.max_in_flight {
        annotations.insert(MAX_IN_FLIGHT.into(), (limit * own / all).max(1).to_string());
    }
    let knative_rate =
        (common.rate_limiter && group.consumer().is_ordered()).then(|| RATE_PER_VREPLICA * f64::from(own));
    let share = group.options.max_rate.map(|rate| (rate * f64::from(own) / f64::from(all)).max(1e-9));
    if let Some(rate) = share.or(knative_rate) {
        annotations.insert(MAX_RATE.into(), rate.to_string());
    }

    let template = group.consumer().clone();
    let spec = ConsumerSpec {
        topics: common.topics.to_vec(),
        v_replicas: Some(own),
        pod_bind: Some(PodBind { pod_name: placed.pod_name.clone(), pod_namespace: common.pod_namespace.to_owned() }),
        oidc_service_account_name: group.spec.oidc_service_account_name.clone().or(template.oidc_service_account_name),
        ..template
    };
    json!({"metadata": metadata(&GROUP, group.object, name, labels, annotations), "spec": spec})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn limits_are_divided_by_virtual_replicas() {
        for (annotations, ordering, rate_limiter, expected) in [
            (json!({}), "ordered", false, json!([null, null])),
            (json!({}), "ordered", true, json!([null, "100"])),
            (json!({}), "unordered", true, json!([null, null])),
            (json!({MAX_IN_FLIGHT: "100", MAX_RATE: "10"}), "ordered", true, json!(["25", "2.5"])),
            (json!({MAX_IN_FLIGHT: "1"}), "unordered", false, json!(["1", null])),
        ] {
            let spec = json!({"replicas": 8, "template": {"spec": {"delivery": {"ordering": ordering}}}});
            let object = testing::group(json!({"metadata": {"annotations": annotations}, "spec": spec}));
            let group = &Group::new(&object, object.parse("spec").unwrap()).unwrap();
            let common =
                Common { group, pod_namespace: "system", topics: &["t".into()], rate_limiter, dead_letters: None };
            let consumer = build(&common, "c", &Placed { pod_name: "p-0".into(), vreplicas: 2 });
            let annotations = &consumer["metadata"]["annotations"];
            assert_eq!(json!([annotations[MAX_IN_FLIGHT], annotations[MAX_RATE]]), expected);
            assert_eq!(consumer["metadata"]["labels"][DISPATCHER_LABEL], "p-0");
        }
    }
}
