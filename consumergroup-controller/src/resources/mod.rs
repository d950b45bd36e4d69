//! The children that an object wants, as pure functions.

pub(crate) mod consumer;
pub(crate) mod grant;
pub(crate) mod group;
pub(crate) mod keda;

use serde_json::{Value, json};
use shared::{Kind, Object, cache::Scope, children::owner};

use crate::api::Strings;

/// The label on our children of kinds that other controllers also create.
pub(crate) const LABEL: (&str, &str) = ("app.kubernetes.io/managed-by", "consumergroup-controller");

/// The children with [`LABEL`].
pub(crate) fn labelled() -> Scope {
    Scope::default().labelled(format!("{}={}", LABEL.0, LABEL.1))
}

fn metadata(kind: &Kind, parent: &Object, name: &str, labels: Strings, annotations: Strings) -> Value {
    let mut metadata = owner::child_metadata(kind, parent, name, labels);
    metadata["annotations"] = json!(annotations);
    metadata
}

fn strings<const N: usize>(pairs: [(&str, &str); N]) -> Strings {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}
