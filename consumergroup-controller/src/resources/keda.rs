//! The ScaledObject with which KEDA scales a group by its backlog.

use serde_json::{Value, json};
use shared::{Failure, autoscaling::scaled_object_name};

use super::{LABEL, metadata, strings};
use crate::api::{GROUP, Group, MAX_REPLICAS, Strings, number, read};

pub(crate) const PREFIX: &str = "autoscaling.eventing.knative.dev/";
/// KEDA's fields have 32 bits and a sign.
const MAX_NUMBER: u32 = i32::MAX.unsigned_abs();

/// An object's autoscaling annotations, over the admin's defaults.
pub(crate) struct Scaling(Strings);

impl Scaling {
    /// `None` if the class opts out of KEDA.
    pub(crate) fn new(defaults: Strings, annotations: &Strings) -> Option<Self> {
        let mut all: Strings = defaults.into_iter().map(|(key, value)| (format!("{PREFIX}{key}"), value)).collect();
        all.extend(annotations.iter().filter(|(key, _)| key.starts_with(PREFIX)).map(|(k, v)| (k.clone(), v.clone())));
        let class = all.get(&format!("{PREFIX}class")).map_or("", |class| class.trim());
        matches!(class, "" | "keda.autoscaling.knative.dev").then_some(Self(all))
    }

    fn number(&self, name: &str, least: u32, most: u32) -> Result<Option<u32>, Failure> {
        read(&self.0, &format!("{PREFIX}{name}"), |text| number(text, &(least..=most)))
    }
}

/// `trigger` makes one that wants a replica for each so many of a field of the group's signal.
pub(crate) fn build(
    group: &Group<'_>,
    scaling: &Scaling,
    trigger: impl Fn(&str, u32) -> Value,
) -> Result<Value, Failure> {
    let object = group.object;
    let mut triggers = vec![trigger("scalableEvents", scaling.number("lag-threshold", 1, MAX_NUMBER)?.unwrap_or(100))];
    if let Some(activation @ 1..) = scaling.number("activation-lag-threshold", 0, MAX_NUMBER)? {
        // The threshold is on all events, so a second trigger activates, and the first only adds replicas.
        triggers.push(trigger("events", MAX_NUMBER));
        for (trigger, threshold) in triggers.iter_mut().zip([MAX_NUMBER, activation]) {
            trigger["metadata"]["activationTargetValue"] = json!(threshold.to_string());
        }
    }
    let min = scaling.number("min-scale", 0, MAX_REPLICAS)?.unwrap_or(0);
    let max = scaling.number("max-scale", min.max(1), MAX_REPLICAS)?.unwrap_or(min.max(50));
    let paused = if group.options.paused { strings([("autoscaling.keda.sh/paused", "true")]) } else { Strings::new() };
    Ok(json!({"metadata": metadata(&GROUP, object, &scaled_object_name(object), strings([LABEL]), paused), "spec": {
        "scaleTargetRef": {"apiVersion": GROUP.api_version, "kind": GROUP.name, "name": object.key.name},
        "minReplicaCount": min,
        "maxReplicaCount": max,
        "pollingInterval": scaling.number("polling-interval", 1, MAX_NUMBER)?.unwrap_or(10),
        "cooldownPeriod": scaling.number("cooldown-period", 0, MAX_NUMBER)?.unwrap_or(30),
        "triggers": triggers,
    }}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    fn scaled(defaults: &[(&str, &str)], annotations: &[(&str, &str)]) -> Option<Result<Value, String>> {
        let annotations = annotations.iter().map(|(key, value)| (format!("{PREFIX}{key}"), (*value).into())).collect();
        let scaling = Scaling::new(defaults.iter().map(|(k, v)| ((*k).into(), (*v).into())).collect(), &annotations)?;
        let object = testing::group(json!({}));
        let group = Group::new(&object, object.parse("spec").unwrap()).unwrap();
        let wanted = build(&group, &scaling, |field, _| json!({"metadata": {"valueLocation": field}}))
            .map_err(|failure| failure.message);
        Some(wanted.map(|wanted| wanted["spec"].clone()))
    }

    #[test]
    fn annotations_override_the_admins_defaults() {
        let spec = scaled(&[("min-scale", "1"), ("max-scale", "9")], &[("max-scale", "4")]).unwrap().unwrap();
        let numbers = ["minReplicaCount", "maxReplicaCount", "pollingInterval", "cooldownPeriod"].map(|f| &spec[f]);
        assert_eq!(json!(numbers), json!([1, 4, 10, 30]));
        assert!(scaled(&[], &[("class", "disabled")]).is_none());
        assert!(scaled(&[("class", "disabled")], &[("class", "keda.autoscaling.knative.dev")]).is_some());
        let refusal = scaled(&[], &[("min-scale", "5"), ("max-scale", "4")]).unwrap().unwrap_err();
        assert!(refusal.contains("max-scale]: must be a number from 5"), "{refusal}");
    }

    #[test]
    fn an_activation_threshold_is_on_all_events() {
        let spec = scaled(&[], &[("activation-lag-threshold", "3")]).unwrap().unwrap();
        let metadata =
            |field, threshold| json!({"metadata": {"valueLocation": field, "activationTargetValue": threshold}});
        assert_eq!(spec["triggers"], json!([metadata("scalableEvents", "2147483647"), metadata("events", "3")]));
    }
}
