//! Normalises the parts of a pod, removing the differences that a round trip through upstream's Go types makes.
//!
//! Upstream stores a mesh's children as Go serialises them, and we store them as the entry was written. If that
//! difference counted as a change to a component, an adopted StatefulSet would restart its pods.

use serde_json::{Value, json};
use shared::children::diff::quantity;

pub(super) fn normalise(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalise),
        Value::Object(fields) => fields.retain(|name, value| {
            normalise(value);
            match (name.as_str(), &mut *value) {
                ("requests" | "limits", Value::Object(amounts)) => amounts.values_mut().for_each(normalise_quantity),
                ("sizeLimit" | "divisor", amount) => normalise_quantity(amount),
                _ => {}
            }
            !is_unset(name, value)
        }),
        _ => {}
    }
}

fn normalise_quantity(amount: &mut Value) {
    if let Some(thousandths) = quantity::thousandths(amount) {
        *amount = json!(format!("{thousandths}m"));
    }
}

/// Whether `value` is the same as omitting the field. Zero values count only for the listed fields, because others
/// matter, as in `runAsUser: 0` and `emptyDir: {}`.
fn is_unset(name: &str, value: &Value) -> bool {
    match (name, value) {
        ("resources" | "status" | "metadata", Value::Object(fields)) => fields.is_empty(),
        ("value" | "subPath" | "effect" | "key" | "name", Value::String(text)) => text.is_empty(),
        ("divisor", Value::String(text)) => text == "0m",
        ("protocol", Value::String(text)) => text == "TCP",
        ("initialDelaySeconds", number) => *number == 0,
        (_, Value::Array(items)) => items.is_empty(),
        ("readOnly", Value::Bool(false)) | (_, Value::Null) => true,
        _ => false,
    }
}
