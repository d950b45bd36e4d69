//! Builds the inputs of unit tests.

use clap::Parser;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use shared::Object;

use crate::settings::Settings;

/// `base` with `change` merged over it.
pub(crate) fn merged<T: DeserializeOwned>(mut base: Value, change: Value) -> T {
    json_patch::merge(&mut base, &change);
    serde_json::from_str(&base.to_string()).unwrap()
}

/// An object in namespace `ns` at generation 1, with `fields` merged over it.
pub(crate) fn object(name: &str, fields: Value) -> Object {
    merged(json!({"metadata": {"name": name, "namespace": "ns", "uid": "uid", "generation": 1}}), fields)
}

pub(crate) fn settings(flags: &[&str]) -> Settings {
    #[derive(Parser)]
    struct CommandLine {
        #[command(flatten)]
        settings: Settings,
    }
    CommandLine::parse_from(["controller"].iter().chain(flags)).settings
}
