//! The component that an entry of a mesh becomes.

use serde::Deserialize;
use serde_json::{Value, json};
use shared::{
    Failure, Object,
    children::{diff, owner},
};

use super::canonical;
use crate::api::{ComponentType, FUNCTION_MESH, Free, Spec};

pub(crate) fn child_name(mesh: &Object, entry: &str) -> String {
    format!("{}-{entry}", mesh.key.name)
}

/// The spec that the child should have, or `None` if that of `live` is equivalent.
pub(crate) fn spec(
    component_type: ComponentType,
    name: &str,
    entry: &Free,
    live: Option<&Object>,
) -> Result<Option<Value>, Failure> {
    let mut written = Value::from(entry);
    let mut wanted =
        Spec::deserialize(&written).map_err(|error| Failure::invalid("spec", error))?.defaulted(component_type, name);
    wanted.validate(component_type, name)?;
    let live = live.and_then(|live| live.parse::<Spec>("spec").ok()).map(|live| live.defaulted(component_type, name));
    wanted.replicas = replicas(&wanted, live.as_ref());
    // The scale subresource fails without it.
    written["replicas"] = json!(wanted.replicas);
    let same = live.is_some_and(|live| diff::changes(&canonical_spec(&live), &canonical_spec(&wanted)).is_empty());
    Ok((!same).then_some(written))
}

pub(crate) fn build(component_type: ComponentType, mesh: &Object, name: &str, spec: Value) -> Value {
    let kind = component_type.kind();
    let owner = owner::controller_reference(&FUNCTION_MESH, mesh, true);
    json!({
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": spec,
    })
}

/// The child's replica count. With an autoscaler, the entry's count is only the initial one, but 0 still stops a
/// child that only a HorizontalPodAutoscaler scales.
fn replicas(entry: &Spec, live: Option<&Spec>) -> Option<i32> {
    if entry.autoscaling.is_some() {
        return live.and_then(|live| live.replicas).or(entry.replicas);
    }
    let (Some(min), Some(max), Some(1..)) = (entry.min_replicas, entry.max_replicas, entry.replicas) else {
        return entry.replicas;
    };
    let scaled = live.and_then(|live| live.replicas).filter(|replicas| *replicas > 0);
    scaled.or(entry.replicas).map(|replicas| replicas.max(min).min(max))
}

/// `spec` in a form for comparison. Only the parts of a pod are normalised; the user's configuration is compared
/// exactly.
fn canonical_spec(spec: &Spec) -> Value {
    let mut spec = json!(spec);
    for field in ["pod", "volumeMounts", "volumeClaimTemplates"] {
        canonical::normalise(&mut spec[field]);
    }
    spec
}
