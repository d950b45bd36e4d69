//! CustomResourceDefinitions, generated from the Rust types.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::{Kind, api::conditions::Status};

/// A namespaced CRD with one version and a status subresource.
///
/// `columns` are pairs of a heading and a JSON path, which `kubectl get` shows before Age, Ready and Reason.
/// Validation rules go on the types, as `#[schemars(extend("x-kubernetes-validations" = [...]))]`.
pub fn definition<Spec: JsonSchema, Fields: JsonSchema>(kind: &Kind, about: &str, columns: &[(&str, &str)]) -> Value {
    let column = |name: &str, type_: &str, path: &str| json!({"name": name, "type": type_, "jsonPath": path});
    let mut columns: Vec<_> = columns.iter().map(|(name, path)| column(name, "string", path)).collect();
    columns.extend([
        column("Age", "date", ".metadata.creationTimestamp"),
        column("Ready", "string", ".status.conditions[?(@.type=='Ready')].status"),
        column("Reason", "string", ".status.conditions[?(@.type=='Ready')].reason"),
    ]);
    let mut status = schema::<Status<Fields>>();
    // Helm and Flux take an object without `observedGeneration` for ready, though no controller has seen it.
    status["default"] = json!({"observedGeneration": -1});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", kind.plural, kind.group())},
        "spec": {
            "group": kind.group(),
            "names": {"kind": kind.name, "plural": kind.plural, "singular": kind.name.to_lowercase()},
            "scope": "Namespaced",
            "versions": [{
                "name": kind.api_version.rsplit('/').next(),
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "description": about,
                    "properties": {"spec": schema::<Spec>(), "status": status},
                }},
            }],
        },
    })
}

/// Gives a [`definition`] the scale subresource. The spec and the status both have their count in `field`.
pub fn add_scale(definition: &mut Value, field: &str) {
    definition["spec"]["versions"][0]["subresources"]["scale"] = json!({
        "specReplicasPath": format!(".spec.{field}"),
        "statusReplicasPath": format!(".status.{field}"),
        "labelSelectorPath": ".status.selector",
    });
}

/// The structural schema of a type, for a definition that needs more than [`definition`] gives.
pub fn schema<T: JsonSchema>() -> Value {
    let settings = schemars::generate::SchemaSettings::openapi3()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None))
        .with_transform(kube::core::schema::StructuralSchemaRewriter)
        .with_transform(schemars::transform::RecursiveTransform(tidy));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// For `schema_with`: an object that is stored as it is, such as a part of a pod or a recursive type.
pub fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// For `schema_with`: a list of [`any_object`].
pub fn any_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": any_object(generator)})
}

fn tidy(schema: &mut Schema) {
    schema.remove("title");
    // Without `nullable` the API server drops a null, so `uri:` with no value reads as if it were absent.
    schema.remove("nullable");
    if let Some(Value::Array(variants)) = schema.get_mut("enum") {
        variants.retain(|variant| !variant.is_null());
    }
    // The controller applies its defaults. In the schema they would be written into users' objects.
    schema.remove("default");
}

pub(crate) fn to_yaml(definitions: &[Value]) -> anyhow::Result<String> {
    let mut text = "# Generated from the Rust types by `make crds`.\n".to_owned();
    for definition in definitions {
        text += "---\n";
        text += &serde_saphyr::to_string(definition)?;
    }
    Ok(text)
}
