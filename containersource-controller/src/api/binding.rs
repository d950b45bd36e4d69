//! SinkBinding.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use shared::{
    Failure, Object,
    api::{
        destination::Destination,
        names,
        selector::{self, Selector, SelectorExt},
    },
};

use super::{Overrides, SOURCE, SinkStatus};

/// The key in `status.annotations` that lists the kinds to search for bound workloads after `subject` changes.
/// Knative's CRD preserves that field too.
const BOUND_KINDS: &str = "weir.dev/bound-kinds";

/// The workloads to bind, and where they send events.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct BindingSpec {
    pub(crate) sink: Destination,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ce_overrides: Option<Overrides>,
    pub(crate) subject: Subject,
}

/// Workloads of any kind that has a pod template at spec.template.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "(has(self.name) && self.name != '') != has(self.selector)", "message": "set either name or selector"},
]))]
pub(crate) struct Subject {
    /// Their group and version.
    pub(crate) api_version: String,
    /// Their kind.
    pub(crate) kind: String,
    /// If set, the binding's own namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) namespace: Option<String>,
    /// The name of one workload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<String>,
    /// Selects workloads by their own labels, not by those of their pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) selector: Option<LabelSelector>,
}

/// A kind as a subject names it. The cluster may not serve it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SubjectKind {
    pub(crate) api_version: String,
    pub(crate) name: String,
}

/// How a validated subject selects its workloads.
#[derive(Clone, Debug)]
pub(crate) enum Target {
    Name(String),
    Labels(Selector),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct BindingStatus {
    #[serde(flatten)]
    pub(crate) sink: SinkStatus,
    /// The Secret that holds the OIDC token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) oidc_token_secret_name: Option<String>,
    /// What the controller has to remember about this binding.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) annotations: BTreeMap<String, String>,
}

impl BindingSpec {
    pub(crate) fn validate(&self, namespace: &str) -> Result<Target, Failure> {
        self.sink.validate("spec.sink")?;
        self.ce_overrides.as_ref().map_or(Ok(()), |overrides| overrides.validate("spec"))?;
        self.subject.validate(namespace)
    }
}

impl Subject {
    /// The validated subject of `binding`, even if the rest of its spec is invalid.
    pub(crate) fn of(binding: &Object) -> Option<(Self, Target)> {
        #[derive(Deserialize)]
        struct Spec {
            subject: Subject,
        }
        let Spec { subject } = binding.parse("spec").ok()?;
        let target = subject.validate(&binding.key.namespace).ok()?;
        Some((subject, target))
    }

    pub(crate) fn versioned_kind(&self) -> SubjectKind {
        SubjectKind { api_version: self.api_version.clone(), name: self.kind.clone() }
    }

    pub(crate) fn group(&self) -> &str {
        names::group(&self.api_version)
    }

    fn validate(&self, own_namespace: &str) -> Result<Target, Failure> {
        let invalid = |field: &str, problem: String| Err(Failure::invalid(&format!("spec.subject{field}"), problem));
        if !names::is_api_version(&self.api_version) {
            return invalid(".apiVersion", format!("{:?} is not valid", self.api_version));
        }
        if self.kind.is_empty() || !self.kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return invalid(".kind", format!("{:?} is not valid", self.kind));
        }
        // This also stops a tenant from making the controller read Secrets.
        if self.api_version == "v1" && self.kind != "ReplicationController" {
            let advice = "name the workload, such as a Deployment in apps/v1";
            return invalid(".kind", format!("v1 has no {} with a pod template at spec.template: {advice}", self.kind));
        }
        if self.group() == SOURCE.group() {
            return invalid(".kind", "a source has a sink of its own, and cannot be bound".to_owned());
        }
        if self.group() == "batch" && self.kind == "CronJob" {
            return invalid(".kind", "select a CronJob's Jobs, by the labels in its jobTemplate".to_owned());
        }
        if self.namespace.as_deref().is_some_and(|namespace| !["", own_namespace].contains(&namespace)) {
            return invalid(".namespace", format!("must be the binding's own, {own_namespace}"));
        }
        match (self.name.as_deref().filter(|name| !name.is_empty()), &self.selector) {
            (Some(name), None) if names::is_dns_subdomain(name) => Ok(Target::Name(name.to_owned())),
            (Some(name), None) => invalid(".name", format!("{name:?} is not valid")),
            (None, Some(labels)) => selector::parse(labels, "spec.subject.selector").map(Target::Labels),
            _ => invalid("", "set either name or selector".to_owned()),
        }
    }
}

impl SubjectKind {
    pub(crate) fn group(&self) -> &str {
        names::group(&self.api_version)
    }
}

impl BindingStatus {
    /// The kinds that may have workloads bound by this binding.
    pub(crate) fn bound_kinds(&self) -> BTreeSet<SubjectKind> {
        let parse = |text: &str| {
            let (api_version, name) = text.rsplit_once('/')?;
            Some(SubjectKind { api_version: api_version.to_owned(), name: name.to_owned() })
        };
        self.annotations.get(BOUND_KINDS).into_iter().flat_map(|kinds| kinds.split(',')).filter_map(parse).collect()
    }

    pub(crate) fn set_bound_kinds(&mut self, kinds: &BTreeSet<SubjectKind>) {
        let kinds: Vec<_> = kinds.iter().map(|kind| format!("{}/{}", kind.api_version, kind.name)).collect();
        self.annotations.insert(BOUND_KINDS.to_owned(), kinds.join(","));
    }
}

impl Target {
    pub(crate) fn matches(&self, workload: &Object) -> bool {
        match self {
            Self::Name(name) => *name == workload.key.name,
            Self::Labels(selector) => selector.matches(&workload.labels),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::parse;

    #[test]
    fn an_invalid_subject_names_its_field() {
        for (edit, field) in [
            (json!({"namespace": "ns"}), None),
            (json!({"name": "", "namespace": "", "selector": {}}), None),
            (json!({"name": null}), Some("spec.subject")),
            (json!({"selector": {}}), Some("spec.subject")),
            (json!({"name": "A'"}), Some("spec.subject.name")),
            (json!({"namespace": "other"}), Some("spec.subject.namespace")),
            (json!({"apiVersion": "apps/v1/x"}), Some("spec.subject.apiVersion")),
            (json!({"apiVersion": "v1", "kind": "Secret"}), Some("spec.subject.kind")),
            (json!({"apiVersion": "sources.knative.dev/v1", "kind": "ContainerSource"}), Some("spec.subject.kind")),
            (json!({"apiVersion": "batch/v1", "kind": "CronJob"}), Some("spec.subject.kind")),
            (json!({"name": null, "selector": {"matchLabels": {"a": "'"}}}), Some("spec.subject.selector.matchLabels")),
        ] {
            let mut subject = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"});
            json_patch::merge(&mut subject, &edit);
            let failure = parse::<Subject>(subject).validate("ns").err();
            assert_eq!(failure.as_ref().and_then(|failure| failure.message.split(':').next()), field, "{edit}");
        }
    }
}
