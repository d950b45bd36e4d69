//! BackendConfig: defaults for the pods of a namespace, or of the cluster.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PodPolicy;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BackendSpec {
    pub(crate) name: String,
    /// Variables for every container, unless it sets them itself.
    pub(crate) env: BTreeMap<String, String>,
    /// Settings for every pod. A component's own win.
    pub(crate) pod: PodPolicy,
    /// Applies an edit at once, and not when a component is next reconciled for another reason.
    pub(crate) auto_update: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BackendStatus {
    /// The resource version at which the spec was first seen. Components name it in their status.
    pub(crate) revision: String,
    /// The fields that are set but have no effect.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) ignored_fields: Vec<String>,
}

impl BackendSpec {
    /// Fills the unset fields from `defaults`.
    pub(crate) fn inherit(&mut self, defaults: &Self) {
        inherit(&mut self.env, &defaults.env);
        self.pod.inherit(&defaults.pod);
    }
}

impl PodPolicy {
    /// Merges `defaults` in: maps are merged, lists are concatenated, and other fields are taken only if unset.
    pub(crate) fn inherit(&mut self, defaults: &Self) {
        inherit(&mut self.labels, &defaults.labels);
        inherit(&mut self.annotations, &defaults.annotations);
        inherit(&mut self.node_selector, &defaults.node_selector);
        self.tolerations.splice(..0, defaults.tolerations.iter().cloned());
        self.image_pull_secrets.splice(..0, defaults.image_pull_secrets.iter().cloned());
        fill(&mut self.affinity, &defaults.affinity);
        fill(&mut self.security_context, &defaults.security_context);
        fill(&mut self.termination_grace_period_seconds, &defaults.termination_grace_period_seconds);
        fill(&mut self.startup_probe, &defaults.startup_probe);
        self.liveness.take_if(|liveness| liveness.period_seconds <= 0);
        fill(&mut self.liveness, &defaults.liveness);
        if self.service_account_name.is_empty() {
            self.service_account_name.clone_from(&defaults.service_account_name);
        }
    }
}

fn inherit(own: &mut BTreeMap<String, String>, defaults: &BTreeMap<String, String>) {
    for (key, value) in defaults {
        own.entry(key.clone()).or_insert_with(|| value.clone());
    }
}

fn fill<T: Clone>(own: &mut Option<T>, defaults: &Option<T>) {
    if own.is_none() {
        own.clone_from(defaults);
    }
}
