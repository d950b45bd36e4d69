//! Reads objects as JSON, where an absent field means an empty one.

use serde_json::Value;

pub(crate) trait Json {
    /// The string, or `""`.
    fn text(&self) -> &str;
    /// The string, unless it is empty.
    fn filled(&self) -> Option<&str>;
    /// The array's items, or none.
    fn items(&self) -> &[Value];
    /// The array's item with this `name`, or null.
    fn named(&self, name: &str) -> &Value;
    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    /// The annotation, or `""`.
    fn annotation(&self, name: &str) -> &str;
    /// Whether one of the object's owners has this `value` in its reference's `field`.
    fn has_owner(&self, field: &str, value: &str) -> bool;
    /// Whether the status is about the object's present generation.
    fn is_current(&self) -> bool;
    /// The conditions with their types. Function Mesh's components have them in a map.
    fn conditions(&self) -> Vec<(&str, &Value)>;
    /// The condition of this type, or null.
    fn condition(&self, type_: &str) -> &Value;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn filled(&self) -> Option<&str> {
        self.as_str().filter(|text| !text.is_empty())
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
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

    fn annotation(&self, name: &str) -> &str {
        self["metadata"]["annotations"][name].text()
    }

    fn has_owner(&self, field: &str, value: &str) -> bool {
        self["metadata"]["ownerReferences"].items().iter().any(|owner| owner[field] == value)
    }

    fn is_current(&self) -> bool {
        self["status"]["observedGeneration"] == self["metadata"]["generation"]
    }

    fn conditions(&self) -> Vec<(&str, &Value)> {
        match &self["status"]["conditions"] {
            Value::Object(map) => map.iter().map(|(type_, condition)| (type_.as_str(), condition)).collect(),
            list => list.items().iter().map(|condition| (condition["type"].text(), condition)).collect(),
        }
    }

    fn condition(&self, type_: &str) -> &Value {
        self.conditions().into_iter().find(|(found, _)| *found == type_).map_or(&Value::Null, |(_, it)| it)
    }
}
