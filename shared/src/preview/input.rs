//! Validates the objects of files and stores them, as the API server would.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{
    Preview,
    output::{Severity, print_diagnostic},
    request_info::Resource,
    schema,
    storage::{Id, Storage},
};
use crate::{Key, Kind, api::names};

/// etcd's default limit on the size of an object.
const MAX_OBJECT_BYTES: usize = 3 << 19;

pub(super) struct Input<'a> {
    crds: &'a [Value],
    namespace: &'a str,
    /// The file of each object.
    pub(super) files: HashMap<Id, String>,
    /// Whether any object is of the controller's kinds.
    pub(super) has_own_objects: bool,
}

impl<'a> Input<'a> {
    /// `namespace` is that of objects that name none.
    pub(super) fn new(crds: &'a [Value], namespace: &'a str) -> Self {
        Self { crds, namespace, files: HashMap::new(), has_own_objects: false }
    }

    /// Stores `object`, or returns what is wrong with it.
    pub(super) fn admit(&mut self, storage: &mut Storage, file: &str, index: usize, mut object: Value) -> Vec<String> {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
        let name = text("/metadata/name").map(str::to_owned).or_else(|| {
            // Five characters, as the API server adds.
            text("/metadata/generateName").map(|prefix| format!("{prefix}{index:05}"))
        });
        let number = index + 1;
        let mut kind = match kind_of(text("/apiVersion"), text("/kind"), number) {
            Ok(kind) => kind,
            Err(problem) => return vec![problem],
        };
        let same_kind_name = self.crds.iter().find(|crd| crd["spec"]["names"]["kind"] == *kind.name);
        let crd = same_kind_name.filter(|crd| crd["spec"]["group"] == kind.group());
        if let (Some(same_kind_name), None) = (same_kind_name, crd) {
            let group = &same_kind_name["spec"]["group"];
            print_diagnostic(
                Severity::Warning,
                &format!("{file}: object {number}: is not checked: our {} is in group {group}", kind.name),
            );
        }
        let Some(name) = name else {
            // A Kustomization has none, and nothing can refer to it.
            let problem = format!("object {number}, a {}: metadata.name: is required, as a string", kind.name);
            return crd.map(|_| problem).into_iter().collect();
        };
        let is_global = kind.api_version == "v1" && matches!(&*kind.name, "Namespace" | "Node");
        let key = Key::new(if is_global { "" } else { text("/metadata/namespace").unwrap_or(self.namespace) }, name);
        let mut problems = check_metadata(&mut object["metadata"], &key, crd.is_some());
        if let Some(crd) = crd {
            self.has_own_objects = true;
            kind.plural = crd["spec"]["names"]["plural"].as_str().unwrap_or_default().to_owned().into();
            check_own(crd, &kind.api_version, &mut object, &mut problems);
        }
        let id = Id { resource: Resource::of(&kind), key };
        if id.resource.is_secret() {
            encode_string_data(&mut object);
        }
        if object.to_string().len() > MAX_OBJECT_BYTES {
            problems.push("is larger than the 1.5 MiB that a cluster stores".to_owned());
        }
        if let Some(first) = self.files.get(&id) {
            problems.push(format!("is also in {first}"));
        }
        if problems.is_empty() {
            json_patch::merge(&mut object, &json!({"metadata": {"namespace": id.key.namespace, "name": id.key.name}}));
            storage.kinds.insert(id.resource.clone(), kind.name.to_string());
            problems.extend(storage.insert_manifest(&id, object).err().map(|error| format!("metadata: {error}")));
            self.files.insert(id.clone(), file.to_owned());
        }
        problems.iter().map(|problem| format!("{} {}: {problem}", kind.name, id.key)).collect()
    }
}

/// The kind of the object that has this `number` in its file.
fn kind_of(api_version: Option<&str>, kind: Option<&str>, number: usize) -> Result<Kind, String> {
    let (Some(api_version), Some(kind)) = (api_version, kind) else {
        return Err(format!("object {number}: is no manifest: it needs apiVersion and kind"));
    };
    // Otherwise a typo in either would make the object another controller's, and so exempt from every check.
    if !names::is_api_version(api_version) {
        return Err(format!("object {number}: apiVersion: {api_version:?} is no group and version"));
    }
    if !kind.starts_with(|it: char| it.is_ascii_uppercase()) || !kind.chars().all(|it| it.is_ascii_alphanumeric()) {
        return Err(format!("object {number}: kind: {kind:?} must be a capital, then letters and digits"));
    }
    if kind == "List" {
        return Err(format!("object {number}, a List: items: is required, as a list"));
    }
    Ok(Preview::guess(api_version, kind))
}

fn check_metadata(metadata: &mut Value, key: &Key, is_own: bool) -> Vec<String> {
    let (text, mut problems) = (json!({"type": "string"}), Vec::new());
    let (strings, list) = (json!({"type": "object", "additionalProperties": text}), json!({"type": "array"}));
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": !is_own, "properties": {
        "name": text, "generateName": text, "namespace": text, "labels": strings, "annotations": strings,
        "finalizers": list, "ownerReferences": list, "managedFields": list, "generation": {"type": "integer"},
        "uid": text, "resourceVersion": text, "selfLink": text, "creationTimestamp": text, "deletionTimestamp": text,
        "deletionGracePeriodSeconds": {"type": "integer"},
    }});
    schema::admit(&schema, metadata, "metadata", &mut problems);
    if is_own && !names::is_dns_subdomain(&key.name) {
        problems.push("metadata.name: may have lower-case letters, digits, - and ., and 253 of them".to_owned());
    }
    if is_own && !names::is_dns_label(&key.namespace) {
        problems.push("metadata.namespace: may have lower-case letters, digits and -, and 63 of them".to_owned());
    }
    problems
}

fn check_own(crd: &Value, api_version: &str, object: &mut Value, problems: &mut Vec<String>) {
    let versions = crd["spec"]["versions"].as_array().map(Vec::as_slice).unwrap_or_default();
    match versions.iter().find(|version| version["name"].as_str() == api_version.rsplit('/').next()) {
        Some(version) => schema::admit(&version["schema"]["openAPIV3Schema"], object, "", problems),
        None => {
            let served = Vec::from_iter(versions.iter().filter_map(|version| version["name"].as_str()));
            problems.push(format!("apiVersion: the version must be {}", served.join(" or ")));
        }
    }
    // An export has these, but applying it would not restore them.
    json_patch::merge(object, &json!({"status": null, "metadata": {"deletionTimestamp": null}}));
}

fn encode_string_data(secret: &mut Value) {
    let plain = secret["stringData"].take();
    for (name, value) in plain.as_object().into_iter().flatten() {
        let encoded = BASE64_STANDARD.encode(value.as_str().unwrap_or_default());
        json_patch::merge(secret, &json!({"data": {name: encoded}}));
    }
}
