//! Builds the inputs of unit tests.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use shared::Object;

pub(crate) fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

/// An object in namespace `ns` at generation 1, with `fields` merged over it.
pub(crate) fn object(name: &str, fields: Value) -> Object {
    let mut object =
        json!({"metadata": {"name": name, "namespace": "ns", "uid": format!("uid-{name}"), "generation": 1}});
    json_patch::merge(&mut object, &fields);
    parse(object)
}
