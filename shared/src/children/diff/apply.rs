//! Works out what server-side apply would make of an object, for a preview that may not even send a dry run.

use serde_json::{Map, Value};

use super::{Path, defaults::is_default, walk_drift};

/// Who owns one place in an object, from `managedFields`.
struct Owners<'a> {
    ours: Option<&'a Value>,
    others: Vec<&'a Value>,
    /// The place is inside a value that is owned as a whole.
    atomic: bool,
}

/// Makes `live` hold `wanted`, and drops what only `manager` owned and no longer wants.
///
/// A field that has its default value stays, because the server would put it back.
pub(crate) fn apply(live: &mut Value, wanted: &Value, manager: &str) {
    let entries = live["metadata"]["managedFields"].as_array().cloned().unwrap_or_default();
    let (ours, others): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| entry["manager"] == manager && entry["operation"] == "Apply");
    let others = others.iter().map(|entry| &entry["fieldsV1"]).collect();
    merge(&Path::Root, live, wanted, &Owners { ours: ours.first().map(|it| &it["fieldsV1"]), others, atomic: false });
}

impl<'a> Owners<'a> {
    fn all(&self) -> impl Iterator<Item = &'a Map<String, Value>> {
        self.ours.into_iter().chain(self.others.iter().copied()).filter_map(Value::as_object)
    }

    fn is_whole(&self) -> bool {
        self.atomic || (self.ours.is_some() && self.all().all(Map::is_empty))
    }

    fn is_ours(&self) -> bool {
        self.atomic || self.ours.is_some()
    }

    fn is_only_ours(&self) -> bool {
        self.atomic || (self.ours.is_some() && self.others.is_empty())
    }

    fn at(&self, step: &str) -> Self {
        let others = self.others.iter().filter_map(|fields| fields.get(step)).collect();
        Self { ours: self.ours.and_then(|fields| fields.get(step)), others, atomic: self.is_whole() }
    }

    /// The steps to the items of a list that is owned item by item, each with the fields that identify it.
    fn items(&self) -> Vec<(&'a str, Value)> {
        let key = |step: &'a String| {
            let key = step.strip_prefix("k:").or(step.strip_prefix("v:"))?;
            Some((step.as_str(), serde_json::from_str(key).ok()?))
        };
        self.all().flat_map(Map::keys).filter_map(key).collect()
    }
}

fn merge(path: &Path<'_>, live: &mut Value, wanted: &Value, owners: &Owners<'_>) {
    match (&mut *live, wanted) {
        (Value::Object(fields), Value::Object(_) | Value::Null) => merge_fields(path, fields, wanted, owners),
        (Value::Array(items), Value::Array(wanted)) => merge_items(path, items, wanted, owners),
        (Value::Array(items), Value::Null) => merge_items(path, items, &[], owners),
        (_, Value::Null) => {}
        _ => {
            let mut differs = live.is_null() && wanted.is_object();
            walk_drift(path, wanted, live, &mut |_| differs = true);
            if differs {
                *live = wanted.clone();
            }
        }
    }
}

fn merge_fields(path: &Path<'_>, fields: &mut Map<String, Value>, wanted: &Value, owners: &Owners<'_>) {
    let image = wanted.get("image").or(fields.get("image")).and_then(Value::as_str).unwrap_or_default().to_owned();
    fields.retain(|name, field| {
        let (path, owners) = (Path::Field(path, name), owners.at(&format!("f:{name}")));
        if !wanted[name].is_null() || !owners.is_ours() || is_default(&path, field, &image) {
            return true;
        }
        if !field.is_object() && !field.is_array() {
            return !owners.is_only_ours();
        }
        let before = field.clone();
        merge(&path, field, &Value::Null, &owners);
        // Defaults are removed with the object that held them, except under `metadata` and `spec`, which always exist.
        let is_used_up = field.as_array().map_or(owners.is_only_ours(), Vec::is_empty);
        matches!(name.as_str(), "metadata" | "spec") || !is_used_up || (*field == before && !owners.is_only_ours())
    });
    for (name, value) in wanted.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let mut field = fields.remove(name).unwrap_or_default();
        merge(&Path::Field(path, name), &mut field, value, &owners.at(&format!("f:{name}")));
        if !field.is_null() {
            fields.insert(name.clone(), field);
        }
    }
}

fn merge_items(path: &Path<'_>, items: &mut Vec<Value>, wanted: &[Value], owners: &Owners<'_>) {
    let keys = owners.items();
    if keys.is_empty() {
        items.resize(wanted.len(), Value::Null);
        let whole = Owners { ours: None, others: Vec::new(), atomic: true };
        for (index, (item, wanted)) in items.iter_mut().zip(wanted).enumerate() {
            if item.is_object() && wanted.is_object() {
                merge(&Path::Item(path, index), item, wanted, &whole);
            } else {
                *item = wanted.clone();
            }
        }
        return;
    }
    // Others' items keep their places, and ours fill the rest in the wanted order.
    let (mut merged, mut places) = (wanted.to_vec(), Vec::new());
    for mut item in std::mem::take(items) {
        let Some((step, key)) = keys.iter().find(|(_, key)| has_key(&item, key)) else {
            places.push((!wanted.contains(&item)).then_some(item));
            continue;
        };
        let owners = owners.at(step);
        if let Some(index) = wanted.iter().position(|wanted| has_key(wanted, key)) {
            merge(&Path::Item(path, index), &mut item, &wanted[index], &owners);
            merged[index] = item;
            places.push(None);
        } else if !owners.is_only_ours() {
            places.push(Some(item));
        }
    }
    let mut merged = merged.into_iter();
    items.extend(places.into_iter().filter_map(|place| place.or_else(|| merged.next())));
    items.extend(merged);
}

fn has_key(item: &Value, key: &Value) -> bool {
    let Some(fields) = key.as_object() else { return item == key };
    fields.iter().all(|(name, value)| item[name] == *value || (item[name].is_null() && *value == "TCP"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_we_alone_owned_and_is_no_default_is_removed() {
        let own = json!({"f:containers": {r#"k:{"name":"a"}"#: {
            ".": {}, "f:name": {}, "f:image": {}, "f:imagePullPolicy": {}, "f:args": {}, "f:resources": {},
            "f:env": {".": {}, r#"k:{"name":"A"}"#: {".": {}, "f:name": {}}, r#"k:{"name":"B"}"#: {".": {}, "f:name": {}}},
            "f:ports": {r#"k:{"containerPort":1,"protocol":"TCP"}"#: {".": {}, "f:containerPort": {}, "f:protocol": {}}},
        }}, "f:dnsPolicy": {}, "f:nodeSelector": {}, "f:hostname": {}});
        let injected = json!({"f:containers": {r#"k:{"name":"proxy"}"#: {".": {}}}, "f:hostname": {}});
        let entry = |manager, fields| json!({"manager": manager, "operation": "Apply", "fieldsV1": {"f:spec": fields}});
        let wanted = json!({"spec": {"nodeSelector": {"x": "1", "y": "2"}, "containers": [{
            "name": "a", "image": "i:1", "args": ["1", "2"], "env": [{"name": "A"}, {"name": "B"}],
            "ports": [{"containerPort": 1}],
        }]}});
        let live = json!({
            "metadata": {"managedFields": [entry("weir", own), entry("other", injected)]},
            "spec": {"dnsPolicy": "ClusterFirst", "hostname": "h", "nodeSelector": {"x": "1", "y": "2"}, "containers": [
                {"name": "proxy"},
                {
                    "name": "a", "image": "i:1", "imagePullPolicy": "IfNotPresent", "resources": {}, "args": ["1", "2"],
                    "env": [{"name": "A"}, {"name": "B"}], "ports": [{"containerPort": 1, "protocol": "TCP"}],
                },
            ]},
        });
        for (pointer, value, expected) in [
            ("/containers/0/name", json!("a"), ""),
            ("/nodeSelector", json!({"x": "1"}), "spec.nodeSelector.y"),
            ("/nodeSelector", json!(null), "spec.nodeSelector"),
            ("/containers/0/args", json!(["1", ""]), "spec.containers[1].args[1]"),
            ("/containers/0/env", json!([{"name": "A"}]), "spec.containers[1].env"),
            ("/containers/0/env", json!(null), "spec.containers[1].env"),
            (
                "/containers/0/env",
                json!([{"name": "B"}, {"name": "A"}]),
                "spec.containers[1].env[0].name spec.containers[1].env[1].name",
            ),
            ("/containers/0/image", json!("i"), "spec.containers[1].image spec.containers[1].imagePullPolicy"),
        ] {
            let (mut wanted, mut after) = (wanted.clone(), live.clone());
            *wanted["spec"].pointer_mut(pointer).unwrap() = value;
            apply(&mut after, &wanted, "weir");
            assert_eq!(crate::children::diff::changes(&live, &after).join(" "), expected, "{pointer}");
        }
    }
}
