//! Builds the inputs of unit tests.

use serde_json::{Value, json};
pub(crate) use shared::testing::parse;
use shared::{Object, testing::merged};

pub(crate) const UID: &str = "0a1b2c3d-0000-4000-8000-0123456789ab";

/// An object in namespace `ns` at generation 1, with `change` merged over it.
pub(crate) fn object(spec: Value, change: Value) -> Object {
    merged(json!({"metadata": {"name": "a", "namespace": "ns", "uid": UID, "generation": 1}, "spec": spec}), change)
}

pub(crate) fn source(change: Value) -> Object {
    object(json!({"bootstrapServers": ["k:9092"], "topics": ["t"], "sink": {"uri": "http://sink"}}), change)
}

pub(crate) fn consumer_spec(change: Value) -> Value {
    let configs = json!({"Configs": {"group.id": "g", "bootstrap.servers": "k:9092"}});
    merged(json!({"topics": ["t"], "configs": configs, "subscriber": {"uri": "http://sink"}}), change)
}

pub(crate) fn group(change: Value) -> Object {
    object(json!({"template": {"spec": consumer_spec(json!({}))}}), change)
}
