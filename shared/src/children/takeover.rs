//! Makes a predecessor's fields ours, because server-side apply removes only what its own manager owns.

use serde_json::{Value, json};

use crate::client::FIELD_MANAGER;

/// `managedFields` with the entries of `predecessors` merged into our own, and all others untouched.
pub(super) fn merge_managers(entries: &[Value], predecessors: &[&str], api_version: &str) -> Vec<Value> {
    let (merged, mut kept): (Vec<_>, Vec<_>) = entries.iter().cloned().partition(|entry| {
        let manager = entry["manager"].as_str().unwrap_or_default();
        entry["subresource"].is_null() && (manager == FIELD_MANAGER || predecessors.contains(&manager))
    });
    let mut fields = json!({});
    for entry in merged.iter().filter(|entry| entry["fieldsV1"].is_object()) {
        json_patch::merge(&mut fields, &entry["fieldsV1"]);
    }
    kept.push(json!({
        "manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": api_version,
        "fieldsType": "FieldsV1", "fieldsV1": fields,
    }));
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_predecessors_fields_become_ours() {
        let entry = |manager: &str, field: &str| json!({"manager": manager, "fieldsV1": {"f:spec": {field: {}}}});
        let status = json!({"manager": "old", "subresource": "status", "fieldsV1": {"f:status": {}}});
        let entries = [entry("old", "f:a"), entry("hpa", "f:replicas"), entry("weir", "f:b"), status.clone()];
        let merged = merge_managers(&entries, &["old"], "apps/v1");
        assert_eq!(merged[..2], [entry("hpa", "f:replicas"), status]);
        assert_eq!(merged[2]["fieldsV1"], json!({"f:spec": {"f:a": {}, "f:b": {}}}));
        assert_eq!(merged.len(), 3);
    }
}
