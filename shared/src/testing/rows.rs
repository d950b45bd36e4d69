//! The format of a table's YAML file.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    /// The controller's flags in every row.
    #[serde(default)]
    pub(super) flags: Vec<String>,
    /// The types of the conditions that `Ready` does not sum up.
    #[serde(default)]
    pub(super) advisory: Vec<String>,
    /// The manifests that `apply` starts from, by name. Discovery lists their kinds.
    pub(super) templates: BTreeMap<String, Value>,
    pub(super) rows: Vec<Row>,
}

/// One case. It has an API server of its own.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Row {
    pub(super) name: String,
    /// Flags beside the file's.
    #[serde(default)]
    pub(super) flags: Vec<String>,
    /// The actions that set the case up. The controller settles after each, and its writes are not compared.
    #[serde(default)]
    pub(super) given: Vec<Line>,
    pub(super) steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Step {
    /// What users and other controllers do, all at once.
    #[serde(default, rename = "do")]
    pub(super) actions: Vec<Line>,
    /// The writes that the server refuses during this step, each with a `code` and a `message`.
    #[serde(default)]
    pub(super) refuse: Vec<Line>,
    /// All that the controller writes, in any order.
    pub(super) writes: Vec<Line>,
    /// The objects, as `Kind name`, whose status may describe an earlier generation.
    #[serde(default)]
    pub(super) unobserved: Vec<String>,
}

/// An action or a write: a head such as `delete Service a`, alone or as the key of some fields.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Line {
    pub(super) head: String,
    /// An empty map if there are none.
    pub(super) fields: Value,
}

impl TryFrom<Value> for Line {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let entries = Vec::from_iter(value.as_object().into_iter().flatten());
        match (&value, entries.as_slice()) {
            (Value::String(head), _) => Ok(Self { head: head.clone(), fields: serde_json::json!({}) }),
            (_, [(head, fields)]) => Ok(Self { head: (*head).clone(), fields: (*fields).clone() }),
            _ => Err(format!("{value} must be a string, or a map with one key")),
        }
    }
}
