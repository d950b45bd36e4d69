//! The SinkBinding of a source.

use serde_json::{Value, json};
use shared::{Kind, Object, children::owner};

use super::names;
use crate::api::{BindingSpec, SOURCE, SourceSpec, Subject};

pub(crate) const FINALIZER: &str = "sinkbindings.sources.knative.dev";

pub(crate) fn build(source: &Object, spec: &SourceSpec) -> Value {
    let namespace = &source.key.namespace;
    json!({
        "metadata": {
            "name": names::binding(&source.key.name),
            "namespace": namespace,
            "ownerReferences": [owner::controller_reference(&SOURCE, source, true)],
            // Setting it at creation saves the binding's reconciler a write.
            "finalizers": [FINALIZER],
        },
        "spec": BindingSpec {
            sink: spec.sink.clone().in_namespace(namespace),
            ce_overrides: spec.ce_overrides.clone(),
            subject: Subject {
                api_version: Kind::DEPLOYMENT.api_version.into_owned(),
                kind: Kind::DEPLOYMENT.name.into_owned(),
                namespace: Some(namespace.clone()),
                name: Some(names::deployment(&source.key.name)),
                selector: None,
            },
        },
    })
}

/// The name of the ContainerSource that controls `object`, a binding or a Deployment.
pub(crate) fn source_of(object: &Object) -> Option<&str> {
    owner::controller(object).filter(|owner| owner::is_kind(owner, &SOURCE)).map(|owner| owner.name.as_str())
}
