//! Validates an object against its CRD's schema, as the API server does when kubectl applies it.
//!
//! Patterns and CEL rules are left to the reconcilers, which validate again.

use serde_json::Value;

pub(super) const UNKNOWN: &str = "unknown field";

/// Drops nulls, adds defaults, and lists what is wrong at or below `path`.
pub(crate) fn admit(schema: &Value, value: &mut Value, path: &str, problems: &mut Vec<String>) {
    if let Some(problem) = problem(schema, value) {
        return problems.push(format!("{path}: {problem}"));
    }
    let below = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    match value {
        // `3.0` is an integer too.
        Value::Number(number) if number.is_f64() && schema["type"] == "integer" => {
            *number = (number.as_f64().unwrap_or_default() as i64).into();
        }
        Value::Array(items) if schema["items"].is_object() => {
            for (index, item) in items.iter_mut().enumerate() {
                admit(&schema["items"], item, &format!("{path}[{index}]"), problems);
            }
        }
        Value::Object(fields) if schema["type"] == "object" => {
            fields.retain(|_, field| !field.is_null());
            for (name, property) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = property.get("default").filter(|_| below(name) != "status") {
                    fields.entry(name).or_insert_with(|| default.clone());
                }
            }
            for (name, field) in fields.iter_mut() {
                match schema["properties"].get(name).or(schema.get("additionalProperties")) {
                    _ if path.is_empty() && ["apiVersion", "kind", "metadata", "status"].contains(&name.as_str()) => {}
                    Some(property) => admit(property, field, &below(name), problems),
                    None if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
                    None => problems.push(format!("{}: {UNKNOWN}", below(name))),
                }
            }
            let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let missing = required.filter(|name| !fields.contains_key(*name));
            problems.extend(missing.map(|name| format!("{}: is required", below(name))));
        }
        _ => {}
    }
}

fn problem(schema: &Value, value: &Value) -> Option<String> {
    let (found, size, [least, most], unit) = match value {
        Value::Null => ("null", 0.0, ["", ""], ""),
        Value::Bool(_) => ("boolean", 0.0, ["", ""], ""),
        Value::Number(number) => {
            let number = number.as_f64().unwrap_or_default();
            (if number.fract() == 0.0 { "integer" } else { "number" }, number, ["minimum", "maximum"], "")
        }
        Value::String(text) => ("string", text.chars().count() as f64, ["minLength", "maxLength"], " characters long"),
        Value::Array(items) => ("array", items.len() as f64, ["minItems", "maxItems"], " items long"),
        Value::Object(fields) => ("object", fields.len() as f64, ["minProperties", "maxProperties"], " entries long"),
    };
    match schema["type"].as_str() {
        Some("number") if found == "integer" => {}
        Some("string") if matches!(found, "boolean" | "integer" | "number") => {
            return Some(format!("must be of type string, not {found}: put it in quotes"));
        }
        Some(wanted) if wanted != found => return Some(format!("must be of type {wanted}, not {found}")),
        _ => {}
    }
    if schema["enum"].as_array().is_some_and(|allowed| !allowed.contains(value)) {
        return Some(format!("must be one of {}", schema["enum"]));
    }
    let too_small = schema[least].as_f64().filter(|least| size < *least).map(|least| format!("at least {least}"));
    let too_large = schema[most].as_f64().filter(|most| size > *most).map(|most| format!("at most {most}"));
    too_small.or(too_large).map(|bound| format!("must be {bound}{unit}"))
}
