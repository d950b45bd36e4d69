//! Builds the inputs of unit tests. Each panics on input that does not fit.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Object;

/// The namespace of a test's objects, unless they name another.
pub(super) const NAMESPACE: &str = "ns";

/// Deserializes `value` through its text, which an [`Object`] needs.
pub fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

/// The value of a YAML document.
pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// `base` with the JSON merge patch `change` applied.
pub fn merged<T: DeserializeOwned>(mut base: Value, change: Value) -> T {
    json_patch::merge(&mut base, &change);
    parse(base)
}

/// An object in namespace `ns` at generation 1, with `fields` merged over it.
pub fn object(name: &str, fields: Value) -> Object {
    let metadata = json!({"name": name, "namespace": NAMESPACE, "uid": format!("uid-{name}"), "generation": 1});
    merged(json!({"metadata": metadata}), fields)
}

/// Parses a command line, whatever the environment holds. Of a repeated flag, the last counts.
pub fn flags<Flags: clap::Args>(arguments: &[&str]) -> Flags {
    let command = Flags::augment_args(clap::Command::new("test")).no_binary_name(true).args_override_self(true);
    let matches = command.mut_args(|flag| flag.env(None)).try_get_matches_from(arguments);
    matches.and_then(|matches| Flags::from_arg_matches(&matches)).unwrap_or_else(|error| panic!("{error}"))
}
