//! `spec.ceOverrides`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Failure;

/// What the sender is to change in each event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overrides {
    /// CloudEvents extension attributes to set. A name has only ASCII letters and digits.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self.all(name, name.matches('^[a-zA-Z0-9]+$'))", "message": "a name has only ASCII letters and digits"},
    ]))]
    pub extensions: BTreeMap<String, String>,
}

impl Overrides {
    /// Checks the field in the spec at `path`.
    pub fn validate(&self, path: &str) -> Result<(), Failure> {
        let valid = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
        match self.extensions.keys().find(|name| !valid(name)) {
            Some(name) => Err(Failure::invalid(
                &format!("{path}.ceOverrides.extensions"),
                format!("the name {name:?} must have only ASCII letters and digits"),
            )),
            None => Ok(()),
        }
    }
}
