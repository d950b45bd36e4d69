//! Compares objects by meaning, and names the paths that differ.

mod apply;
mod defaults;
pub mod quantity;

use serde_json::{Map, Value};

pub(crate) use self::apply::apply;

/// The paths at which `live` does not hold what is `wanted`.
///
/// What only `live` has is ignored: the server's defaults, and the fields and list items of other writers.
/// So this cannot see what we stopped wanting. [`crate::children`] knows that from the intent it last applied.
pub fn drift(wanted: &Value, live: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    walk_drift(&Path::Root, wanted, live, &mut |path| paths.push(path.to_string()));
    paths
}

/// The paths at which two versions of one object differ, by an addition, an edit or a removal.
pub fn changes(before: &Value, after: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    each_change(before, after, &mut |path, _, _| paths.push(path));
    paths
}

/// Calls `found` with each path of [`changes`], and the values there.
pub(crate) fn each_change(before: &Value, after: &Value, found: &mut dyn FnMut(String, &Value, &Value)) {
    walk_changes(&Path::Root, before, after, found);
}

enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Item(&'a Path<'a>, usize),
}

impl Path<'_> {
    /// Whether the field is a quantity. Only there does `1000m` equal `1`: in an environment variable it does not.
    fn is_quantity(&self) -> bool {
        matches!(
            self,
            Path::Field(Path::Field(_, "limits" | "requests" | "overhead"), _)
                | Path::Field(Path::Field(_, "target"), "value" | "averageValue")
                | Path::Field(_, "sizeLimit" | "divisor" | "tolerance")
        )
    }

    fn holds_equal(&self, a: &Value, b: &Value) -> bool {
        a == b || (self.is_quantity() && quantity::equal(a, b))
    }
}

impl std::fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Path::Root => Ok(()),
            Path::Field(Path::Root, name) => f.write_str(name),
            Path::Field(parent, name) => write!(f, "{parent}.{name}"),
            Path::Item(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

/// Whether `value` is a Go zero value, most of which the API server does not store.
fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Bool(true) | Value::Object(_) => false,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
    }
}

/// Whether the field stores `false` or 0, because its absence means something else.
fn keeps_zero(path: &Path<'_>) -> bool {
    const FIELDS: [&str; 10] = [
        "allowPrivilegeEscalation",
        "automountServiceAccountToken",
        "enableServiceLinks",
        "fsGroup",
        "hostUsers",
        "runAsGroup",
        "runAsNonRoot",
        "runAsUser",
        "terminationGracePeriodSeconds",
        "tolerationSeconds",
    ];
    matches!(path, Path::Field(_, name) if FIELDS.contains(name))
}

fn walk_drift(path: &Path<'_>, wanted: &Value, live: &Value, differs: &mut dyn FnMut(&Path<'_>)) {
    match (wanted, live) {
        (Value::Null, _) => {}
        (Value::Object(fields), Value::Object(_) | Value::Null) => {
            for (name, value) in fields {
                walk_drift(&Path::Field(path, name), value, &live[name], differs);
            }
        }
        (_, Value::Null) if is_zero(wanted) && !keeps_zero(path) => {}
        (Value::Array(wanted), Value::Array(live)) if wanted.iter().all(Value::is_object) || is_set(path) => {
            drift_in_list(path, wanted, live, differs);
        }
        // An empty string asks for the default, as in `imagePullPolicy: ""`, unless it is a value of the user's.
        (Value::String(text), _) if text.is_empty() && !is_users_text(path) => {}
        (Value::Number(_), _) if is_zero(wanted) && is_probe_setting(path) => {}
        _ if path.holds_equal(wanted, live) => {}
        _ => differs(path),
    }
}

fn is_set(path: &Path<'_>) -> bool {
    matches!(path, Path::Field(_, "finalizers"))
}

fn is_users_text(path: &Path<'_>) -> bool {
    matches!(path, Path::Field(_, "value") | Path::Field(Path::Field(_, "labels" | "annotations" | "data"), _))
}

fn is_probe_setting(path: &Path<'_>) -> bool {
    matches!(path, Path::Field(Path::Field(_, probe), name) if probe.ends_with("Probe") && *name != "initialDelaySeconds")
}

/// Finds drift in a list. The wanted items must appear in order, but others, such as an injected sidecar, may stand
/// between them.
fn drift_in_list(path: &Path<'_>, wanted: &[Value], mut live: &[Value], differs: &mut dyn FnMut(&Path<'_>)) {
    for (index, item) in wanted.iter().enumerate() {
        let path = Path::Item(path, index);
        let holds = |candidate: &Value| {
            let mut holds = true;
            walk_drift(&path, item, candidate, &mut |_| holds = false);
            holds
        };
        let named = |candidate: &Value| item["name"].is_string() && candidate["name"] == item["name"];
        if let Some(at) = live.iter().position(holds) {
            live = &live[at + 1..];
        } else {
            match live.iter().find(|candidate| named(candidate)) {
                Some(candidate) => walk_drift(&path, item, candidate, differs),
                None => differs(&path),
            }
            // One difference is enough to act on, and searching on would take quadratic time.
            return;
        }
    }
}

fn walk_changes(path: &Path<'_>, before: &Value, after: &Value, found: &mut dyn FnMut(String, &Value, &Value)) {
    match (before, after) {
        (Value::Object(old), Value::Object(new)) => {
            for name in field_names(old, new) {
                walk_changes(&Path::Field(path, name), &before[name], &after[name], found);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                walk_changes(&Path::Item(path, index), old, new, found);
            }
        }
        (Value::Null, Value::Array(items)) | (Value::Array(items), Value::Null) if items.is_empty() => {}
        _ if path.holds_equal(before, after) => {}
        _ => found(path.to_string(), before, after),
    }
}

fn field_names<'a>(old: &'a Map<String, Value>, new: &'a Map<String, Value>) -> impl Iterator<Item = &'a String> {
    old.keys().chain(new.keys().filter(|name| !old.contains_key(*name)))
}

#[cfg(test)]
mod tests;
