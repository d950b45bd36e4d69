//! ContainerSource.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use shared::{Failure, api::destination::Destination};

use super::Overrides;

/// The container to run, and where it sends events.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SourceSpec {
    pub(crate) sink: Destination,
    pub(crate) ce_overrides: Option<Overrides>,
    /// The pods to run, as in a Deployment.
    #[schemars(schema_with = "template_schema")]
    pub(crate) template: Template,
}

/// A pod template. Only the fields that we read are typed; the rest pass through, so newer fields work too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Template {
    pub(crate) metadata: Option<TemplateMetadata>,
    pub(crate) spec: Map<String, Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TemplateMetadata {
    pub(crate) labels: Option<BTreeMap<String, String>>,
    pub(crate) annotations: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// A minimal schema for the template. The API server validates the rest against its own pod schema when the Deployment
/// is written.
fn template_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "required": ["spec"],
        "properties": {"spec": {
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "required": ["containers"],
            "properties": {"containers": {
                "type": "array",
                "minItems": 1,
                "items": {
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                    "required": ["image"],
                    "properties": {"image": {"type": "string", "minLength": 1}},
                },
            }},
        }},
    })
}

impl SourceSpec {
    pub(crate) fn validate(&self) -> Result<(), Failure> {
        self.sink.validate("spec.sink")?;
        self.ce_overrides.as_ref().map_or(Ok(()), |overrides| overrides.validate("spec"))?;
        let path = "spec.template.spec.containers";
        let containers = self.template.spec.get("containers").and_then(Value::as_array).filter(|list| !list.is_empty());
        let containers = containers.ok_or_else(|| Failure::invalid(path, "must list at least one container"))?;
        match containers.iter().position(|container| container["image"].as_str().is_none_or(str::is_empty)) {
            Some(index) => Err(Failure::invalid(&format!("{path}[{index}].image"), "is required")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn an_invalid_source_names_its_field() {
        let containers = |list: Value| json!({"template": {"spec": {"containers": list}}});
        for (edit, field) in [
            (json!({}), None),
            (json!({"sink": {"uri": "/relative"}}), Some("spec.sink.uri")),
            (json!({"ceOverrides": {"extensions": {"a-b": "c"}}}), Some("spec.ceOverrides.extensions")),
            (json!({"ceOverrides": {"extensions": {"a": 1}}}), Some("spec.ceOverrides.extensions.a")),
            (json!({"template": {"metadata": {"labels": {"v": 1}}}}), Some("spec.template.metadata.labels.v")),
            (containers(json!([])), Some("spec.template.spec.containers")),
            (containers(json!({"image": "a"})), Some("spec.template.spec.containers")),
            (containers(json!([{"image": "a"}, "b"])), Some("spec.template.spec.containers[1].image")),
        ] {
            let mut spec = containers(json!([{"image": "a"}]));
            spec["sink"] = json!({"uri": "http://a"});
            json_patch::merge(&mut spec, &edit);
            let result =
                object("s", json!({"spec": spec})).parse::<SourceSpec>("spec").and_then(|spec| spec.validate());
            assert_eq!(result.err().as_ref().and_then(|failure| failure.message.split(':').next()), field, "{edit}");
        }
    }
}
