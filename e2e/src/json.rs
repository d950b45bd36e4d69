//! Reading Kubernetes objects as JSON, where an absent field means an empty one.

use serde_json::Value;

/// `base` with the merge patch `change` applied.
pub fn merged(mut base: Value, change: Value) -> Value {
    json_patch::merge(&mut base, &change);
    base
}

pub trait Json {
    /// The string, or `""`.
    fn text(&self) -> &str;
    /// The array's items, or none.
    fn items(&self) -> &[Value];
    /// The object's fields whose values are strings.
    fn strings(&self) -> impl Iterator<Item = (&str, &str)>;
    /// The array's item with this `name`, or null.
    fn named(&self, name: &str) -> &Value;
    /// `metadata.name`.
    fn name(&self) -> &str;
    /// `metadata.namespace`.
    fn namespace(&self) -> &str;
    /// `metadata.uid`.
    fn uid(&self) -> &str;
    /// Whether the status is about the object's present generation.
    fn is_current(&self) -> bool;
    /// Whether all replicas of a Deployment or a StatefulSet are of its present template, and ready.
    fn has_rolled_out(&self) -> bool;
    /// The status condition of this type, or null.
    fn condition(&self, kind: &str) -> &Value;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn strings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.as_object().into_iter().flatten().filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
    }

    fn named(&self, name: &str) -> &Value {
        self.items().iter().find(|item| item["name"] == name).unwrap_or(&Value::Null)
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn namespace(&self) -> &str {
        self["metadata"]["namespace"].text()
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    fn is_current(&self) -> bool {
        self["status"]["observedGeneration"] == self["metadata"]["generation"]
    }

    fn has_rolled_out(&self) -> bool {
        let complete = |field| self["spec"]["replicas"] == self["status"][field].as_u64().unwrap_or_default();
        self.is_current() && ["replicas", "updatedReplicas", "readyReplicas"].into_iter().all(complete)
    }

    fn condition(&self, kind: &str) -> &Value {
        self["status"]["conditions"].items().iter().find(|item| item["type"] == kind).unwrap_or(&Value::Null)
    }
}
