//! The headless Service.

use serde_json::{Value, json};

use super::{Component, PORTS};

pub(crate) fn name(component: &Component<'_>) -> String {
    format!("{}-headless", component.child_name())
}

/// Builds the Service, with the StatefulSet's `selector`.
pub(crate) fn build(component: &Component<'_>, selector: &Value) -> Value {
    let ports = PORTS.map(|(name, port)| json!({"name": name, "port": port, "protocol": "TCP", "targetPort": port}));
    json!({
        "metadata": component.metadata(&name(component)),
        "spec": {"clusterIP": "None", "selector": selector, "ports": ports},
    })
}
