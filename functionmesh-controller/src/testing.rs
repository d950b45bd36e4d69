//! Builds the inputs of unit tests.

use serde_json::{Value, json};
pub(crate) use shared::testing::yaml;
use shared::{Failure, Object};

use crate::{
    api::{BackendSpec, ComponentType, Spec},
    resources::{Component, stateful_set},
    settings::Settings,
};

pub(crate) fn object(json: Value) -> Object {
    shared::testing::parse(json)
}

pub(crate) fn settings(flags: &[&str]) -> Settings {
    shared::testing::flags(flags)
}

/// A component called `a` in the namespace `team`, with its settings and BackendConfig.
#[derive(Clone)]
pub(crate) struct Case {
    pub(crate) component_type: ComponentType,
    pub(crate) name: &'static str,
    pub(crate) spec: Value,
    pub(crate) settings: Settings,
    pub(crate) backend: BackendSpec,
}

impl Case {
    /// A minimal valid component.
    pub(crate) fn new(component_type: ComponentType) -> Self {
        let mut spec = yaml("{className: Main, java: {jar: /a.jar}, pulsar: {pulsarConfig: pulsar}}");
        spec["resources"] = json!({"requests": {"memory": "1G"}});
        if component_type != ComponentType::Source {
            spec["input"] = json!({"topics": ["in"]});
        }
        if component_type != ComponentType::Sink {
            spec["output"] = json!({"topic": "out"});
        }
        Self { component_type, name: "a", spec, settings: settings(&[]), backend: BackendSpec::default() }
    }

    pub(crate) fn function(patch: &str) -> Self {
        Self::new(ComponentType::Function).with(patch)
    }

    /// Applies a merge patch, given as the inside of a YAML mapping.
    pub(crate) fn with(self, patch: &str) -> Self {
        self.with_json(&yaml(&format!("{{{patch}}}")))
    }

    pub(crate) fn with_json(mut self, patch: &Value) -> Self {
        json_patch::merge(&mut self.spec, patch);
        self
    }

    pub(crate) fn object(&self) -> Object {
        object(json!({"metadata": {"name": self.name, "namespace": "team", "uid": "uid"}, "spec": self.spec}))
    }

    pub(crate) fn try_build<T>(&self, build: impl FnOnce(&Component<'_>) -> Result<T, Failure>) -> Result<T, Failure> {
        let object = self.object();
        let spec = object.parse::<Spec>("spec")?.defaulted(self.component_type, self.name);
        build(&Component::new(self.component_type, &object, &spec, &self.settings, &self.backend)?)
    }

    pub(crate) fn build<T>(&self, build: impl FnOnce(&Component<'_>) -> T) -> T {
        self.try_build(|component| Ok(build(component))).unwrap()
    }

    pub(crate) fn stateful_set(&self) -> Value {
        self.build(|component| stateful_set::build(component, None).unwrap().wanted)
    }

    pub(crate) fn pod(&self) -> Value {
        self.stateful_set()["spec"]["template"]["spec"].take()
    }

    /// The container of the instance.
    pub(crate) fn runner(&self) -> Value {
        let name = format!("pulsar-{}", self.component_type.as_str());
        self.pod()["containers"]
            .as_array()
            .unwrap()
            .iter()
            .find(|container| container["name"] == *name)
            .unwrap()
            .clone()
    }

    /// The validation message, or an empty string if the component is valid.
    pub(crate) fn validation_error(&self) -> String {
        self.try_build(|component| stateful_set::build(component, None)).err().map(|f| f.message).unwrap_or_default()
    }
}
