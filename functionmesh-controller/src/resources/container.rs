//! Parts that the instance's container, the Filebeat sidecar and the clean-up container share.

use serde_json::{Value, json};

pub(super) fn restricted_security_context() -> Value {
    json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}})
}

pub(super) fn pod_name_env_var() -> Value {
    json!({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})
}
