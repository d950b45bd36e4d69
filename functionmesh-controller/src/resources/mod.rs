//! A validated component in, the objects that run it out. Nothing here does I/O.

pub(crate) mod autoscalers;
pub(crate) mod cleanup_job;
mod command;
pub(crate) mod entry;
mod filebeat;
mod pod;
pub(crate) mod service;
mod spelling;
pub(crate) mod stateful_set;
mod volumes;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use shared::{Failure, Object, children::owner};

use crate::{
    api::{BackendSpec, Role, Runtime, Spec},
    settings::Settings,
};

/// Every child and every instance's pod has this label.
pub(crate) const COMPONENT_LABEL: &str = "compute.functionmesh.io/component";

const GRPC_PORT: u16 = 9093;
const METRICS_PORT: u16 = 9094;
const PORTS: [(&str, u16); 2] = [("tcp-grpc", GRPC_PORT), ("http-metrics", METRICS_PORT)];

/// All that decides what a component's children look like.
pub(crate) struct Component<'a> {
    pub(crate) role: Role,
    pub(crate) object: &'a Object,
    pub(crate) spec: &'a Spec,
    pub(crate) runtime: Runtime<'a>,
    settings: &'a Settings,
    /// The BackendConfigs that apply, merged.
    backend: &'a BackendSpec,
}

impl<'a> Component<'a> {
    /// Validates `spec`, which has its defaults.
    pub(crate) fn new(
        role: Role,
        object: &'a Object,
        spec: &'a Spec,
        settings: &'a Settings,
        backend: &'a BackendSpec,
    ) -> Result<Self, Failure> {
        Ok(Self { role, object, spec, runtime: spec.validate(role, &object.key.name)?, settings, backend })
    }

    /// The name of the StatefulSet and of the autoscalers.
    pub(crate) fn child_name(&self) -> String {
        child_name(self.role, self.object)
    }

    pub(crate) fn ignored_fields(&self) -> Vec<String> {
        self.spec.ignored_fields(self.role, self.runtime, self.settings.enable_init_containers)
    }

    /// They are also the selector, which cannot change, so they are exactly upstream's.
    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        let key = &self.object.key;
        let mut own = vec![("component", self.role.word()), ("name", &key.name), ("namespace", &key.namespace)];
        own.extend((self.role == Role::Function).then_some(("app", "function-mesh")));
        let mut labels = BTreeMap::new();
        for (name, value) in own {
            labels.insert(format!("compute.functionmesh.io/{name}"), value.to_owned());
            labels.insert(name.to_owned(), value.to_owned());
        }
        labels.extend(["name", "instance"].map(|name| (format!("app.kubernetes.io/{name}"), self.child_name())));
        labels
    }

    fn metadata(&self, name: &str) -> Value {
        json!({
            "name": name,
            "namespace": self.object.key.namespace,
            "labels": self.labels(),
            "ownerReferences": [owner::controller_reference(&self.role.kind(), self.object, true)],
        })
    }
}

pub(crate) fn child_name(role: Role, component: &Object) -> String {
    format!("{}-{}", component.key.name, role.word())
}

/// Drops the fields of an object that are not set, but does not look into the others.
fn compact(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| match value {
            Value::Null => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            _ => true,
        });
    }
    object
}

/// Keeps the last item for each value of `key`, as the kubelet would. Server-side apply refuses repeats.
fn unique_by(key: &str, items: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut seen = std::collections::HashSet::new();
    let mut items: Vec<_> = items.into_iter().collect();
    items.reverse();
    items.retain(|item| seen.insert(item[key].to_string()));
    items.reverse();
    items
}

#[cfg(test)]
mod tests;
