//! FunctionMesh: several components in one object.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ChildCondition, ComponentType, Free};

// Entries are parsed one by one, so that a bad one fails alone. `crds` gives them their schemas.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct MeshSpec {
    /// Each becomes a Function named <mesh>-<name>.
    functions: Vec<Free>,
    /// Each becomes a Source named <mesh>-<name>.
    sources: Vec<Free>,
    /// Each becomes a Sink named <mesh>-<name>.
    sinks: Vec<Free>,
}

impl MeshSpec {
    pub(crate) fn entries(&self, component_type: ComponentType) -> &[Free] {
        match component_type {
            ComponentType::Function => &self.functions,
            ComponentType::Source => &self.sources,
            ComponentType::Sink => &self.sinks,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct MeshStatus {
    /// Whether every entry has its StatefulSet and Service. Unlike Ready, it does not wait for pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) condition: Option<ChildCondition>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    function_conditions: BTreeMap<String, ChildCondition>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    source_conditions: BTreeMap<String, ChildCondition>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    sink_conditions: BTreeMap<String, ChildCondition>,
}

impl MeshStatus {
    pub(crate) fn entries_mut(&mut self, component_type: ComponentType) -> &mut BTreeMap<String, ChildCondition> {
        match component_type {
            ComponentType::Function => &mut self.function_conditions,
            ComponentType::Source => &mut self.source_conditions,
            ComponentType::Sink => &mut self.sink_conditions,
        }
    }
}
