//! What KEDA needs in order to scale a group by its lag.

use kafka::{Auth, AuthSource, Mechanism};
use serde_json::{Value, json};
use shared::{Failure, Kind};

use super::{LABEL, metadata, strings};
use crate::api::{GROUP, Group, MAX_REPLICAS, Strings, number, read};

pub(crate) const SCALED_OBJECT: Kind = Kind::new("keda.sh/v1alpha1", "ScaledObject", "scaledobjects");
pub(crate) const AUTHENTICATION: Kind =
    Kind::new("keda.sh/v1alpha1", "TriggerAuthentication", "triggerauthentications");
pub(crate) const PREFIX: &str = "autoscaling.eventing.knative.dev/";
/// KEDA's fields have 32 bits and a sign.
const MAX_NUMBER: u32 = i32::MAX.unsigned_abs();

/// An object's autoscaling annotations, over the admin's defaults.
pub(crate) struct Scaling(Strings);

pub(crate) struct KedaObjects {
    pub(crate) scaled_object: Value,
    pub(crate) authentication: Option<Value>,
}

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

pub(crate) fn build(group: &Group<'_>, scaling: &Scaling, auth: &Auth, placed: bool) -> Result<KedaObjects, Failure> {
    let object = group.object;
    let own = |name: &str, annotations| metadata(&GROUP, object, name, strings([LABEL]), annotations);
    let name = &object.key.name;
    let (modes, references) = (modes(group, auth)?, secret_references(auth));
    let lag = scaling.number("lag-threshold", 1, MAX_NUMBER)?;
    let activation = scaling.number("activation-lag-threshold", 0, MAX_NUMBER)?;
    let trigger = |topic: &String| {
        let mut trigger = json!({"type": "kafka", "metadata": {
            "bootstrapServers": group.servers.join(","),
            "consumerGroup": group.consumer().configs.group_id(),
            "topic": topic,
            "lagThreshold": lag.unwrap_or(100).to_string(),
            "allowIdleConsumers": placed.to_string(),
            // As the dispatcher reads a partition that has no offset.
            "offsetResetPolicy": "earliest",
        }});
        if let Some(activation) = activation {
            trigger["metadata"]["activationLagThreshold"] = json!(activation.to_string());
        }
        modes.iter().for_each(|(parameter, mode)| trigger["metadata"][parameter] = json!(mode));
        if !references.is_empty() {
            trigger["authenticationRef"] = json!({"name": name});
        }
        trigger
    };
    let min = scaling.number("min-scale", 0, MAX_REPLICAS)?.unwrap_or(0);
    let max = scaling.number("max-scale", min.max(1), MAX_REPLICAS)?.unwrap_or(min.max(50));
    let paused = if group.options.paused { strings([("autoscaling.keda.sh/paused", "true")]) } else { Strings::new() };
    let scaled_object = json!({"metadata": own(&format!("so-{}", object.uid), paused), "spec": {
        "scaleTargetRef": {"apiVersion": GROUP.api_version, "kind": GROUP.name, "name": name},
        "minReplicaCount": min,
        "maxReplicaCount": max,
        "pollingInterval": scaling.number("polling-interval", 1, MAX_NUMBER)?.unwrap_or(10),
        "cooldownPeriod": scaling.number("cooldown-period", 0, MAX_NUMBER)?.unwrap_or(30),
        "triggers": Vec::from_iter(group.consumer().topics.iter().map(trigger)),
    }});
    let authentication = json!({"metadata": own(name, Strings::new()), "spec": {"secretTargetRef": references}});
    Ok(KedaObjects { scaled_object, authentication: (!references.is_empty()).then_some(authentication) })
}

/// The entries of `secretTargetRef`. They refer to the user's Secrets, so no credential is copied.
fn secret_references(auth: &Auth) -> Vec<Value> {
    let keys = auth.secret_keys();
    let users = [
        ("username", &keys.user),
        ("password", &keys.password),
        ("ca", &keys.ca),
        ("cert", &keys.cert),
        ("key", &keys.key),
    ];
    let users = users.into_iter().filter_map(|(parameter, at)| Some((parameter, at.as_ref()?)));
    users.map(|(parameter, at)| json!({"parameter": parameter, "name": at.name, "key": at.key})).collect()
}

/// KEDA's parameters `sasl` and `tls`.
fn modes(group: &Group<'_>, auth: &Auth) -> Result<Vec<(&'static str, &'static str)>, Failure> {
    let opt_out =
        |what| Failure::stalled("AutoscalerFailed", format!("KEDA cannot use {what}: set {PREFIX}class to disabled"));
    if let AuthSource::Secret(key) = group.consumer().auth()
        && !["", &group.object.key.namespace].contains(&key.namespace.as_str())
    {
        return Err(opt_out("a Secret of another namespace"));
    }
    let sasl = match auth.mechanism() {
        None => None,
        Some(Mechanism::Plain) => Some("plaintext"),
        Some(Mechanism::ScramSha256) => Some("scram_sha256"),
        Some(Mechanism::ScramSha512) => Some("scram_sha512"),
        Some(Mechanism::Msk) => return Err(opt_out("our AWS identity")),
    };
    Ok(sasl.map(|sasl| ("sasl", sasl)).into_iter().chain(auth.tls().then_some(("tls", "enable"))).collect())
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
        let wanted = build(&group, &scaling, &Auth::default(), true).map_err(|failure| failure.message);
        Some(wanted.map(|wanted| wanted.scaled_object["spec"].clone()))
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
}
