//! Defaults and validates both kinds as they are admitted, and records who wrote them.
//!
//! The reconcilers default and validate again, so nothing depends on this webhook being up.

use json_patch::Patch;
use serde_json::{Value, json};
use shared::{Failure, Object};

use super::review::Request;
use crate::{
    api::{BindingSpec, SOURCE, SourceSpec},
    resources::deployment,
};

const CREATOR: &str = "sources.knative.dev/creator";
const LAST_MODIFIER: &str = "sources.knative.dev/lastModifier";

pub(super) fn review(request: &Request) -> Result<Patch, Failure> {
    let (object, old) = (&request.object, request.old_object.as_ref());
    let is_source = request.kind.kind == SOURCE.name;
    // An object that is already stored, however invalid, can always have its finalizers and labels changed.
    let edits_spec = old.is_none_or(|old| old.text("spec") != object.text("spec"));
    if !edits_spec {
        return Ok(request.patch(|raw| record_users(raw, old, None)).unwrap_or_default());
    }
    match is_source {
        _ if object.deleting => {}
        true => object.parse::<SourceSpec>("spec")?.validate()?,
        false => _ = object.parse::<BindingSpec>("spec")?.validate(&object.key.namespace)?,
    }
    request.patch(|raw| {
        if let Some(spec) = raw.get_mut("spec") {
            if is_source { default_source(spec, object) } else { default_binding(spec, object) }
        }
        let unchanged = old.is_some_and(|old| old.parse::<Value>("spec").is_ok_and(|spec| spec == raw["spec"]));
        record_users(raw, old, (!unchanged).then_some(&request.username));
    })
}

fn default_source(spec: &mut Value, source: &Object) {
    // With `generateName` there is no name yet. The reconciler then names the containers.
    if let (Some(template), false) = (spec.get_mut("template"), source.key.name.is_empty()) {
        deployment::name_containers(template, &source.key.name);
    }
}

fn default_binding(spec: &mut Value, binding: &Object) {
    for pointer in ["/subject", "/sink/ref"] {
        if let Some(Value::Object(reference)) = spec.pointer_mut(pointer)
            && reference.get("namespace").is_none_or(|namespace| namespace.is_null() || namespace == "")
        {
            reference.insert("namespace".to_owned(), json!(binding.key.namespace));
        }
    }
}

/// Sets the creator and last-modifier annotations, ignoring the request's own values for them. `editor` is the
/// requesting user, if the spec changes.
fn record_users(raw: &mut Value, old: Option<&Object>, editor: Option<&String>) {
    let stored = |annotation| old.and_then(|old| old.annotations.get(annotation));
    let creator = if old.is_none() { editor } else { stored(CREATOR) };
    for (annotation, user) in [(CREATOR, creator), (LAST_MODIFIER, editor.or(stored(LAST_MODIFIER)))] {
        if raw["metadata"]["annotations"][annotation] != json!(user) {
            json_patch::merge(raw, &json!({"metadata": {"annotations": {annotation: user}}}));
        }
    }
}
