//! The children that an object wants, as pure functions.

pub(crate) mod consumer;
pub(crate) mod grant;
pub(crate) mod group;
pub(crate) mod keda;

use serde_json::{Value, json};
use shared::{Kind, Object, children::owner};

use crate::api::Strings;

/// The label on our children of kinds that other controllers also create.
pub(crate) const LABEL: (&str, &str) = ("app.kubernetes.io/managed-by", "consumergroup-controller");

fn metadata(kind: &Kind, parent: &Object, name: &str, labels: Strings, annotations: Strings) -> Value {
    json!({
        "name": name,
        "namespace": parent.key.namespace,
        "labels": labels,
        "annotations": annotations,
        "ownerReferences": [owner::controller_reference(kind, parent, true)],
    })
}

fn strings<const N: usize>(pairs: [(&str, &str); N]) -> Strings {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}
