//! Pure functions that build the desired objects.

pub(crate) mod binding;
pub(crate) mod deployment;
pub(crate) mod injection;
pub(crate) mod names;
pub(crate) mod oidc;
pub(crate) mod trust_bundle;
pub(crate) mod webhook_entries;
pub(crate) mod workload;

/// The field managers of Knative Eventing.
pub(crate) const PREDECESSORS: &[&str] = &["controller", "webhook", "sinkbinding-controller"];
