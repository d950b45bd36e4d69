//! Runs the controller on the objects of some files, and prints what it makes of them.

use std::{collections::HashMap, io::Write, path::PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Value, json};

use super::{
    Preview, Start,
    address::Resource,
    manifests,
    outline::{self, Item, one_line},
    schema,
    server::Server,
    store::{Id, Store},
};
use crate::{Key, apply::INTENT, diff, names};

/// What etcd stores by default.
const MAX_OBJECT_BYTES: usize = 3 << 19;
const REDACTED: &str = "(redacted)";

/// The objects of the files, as the API server would admit them.
struct Input<'a> {
    crds: &'a [Value],
    namespace: &'a str,
    files: HashMap<Id, String>,
    /// How many are of the controller's kinds.
    own: usize,
}

/// Returns the exit code.
pub(super) fn run(paths: &[PathBuf], namespace: String, crds: &[Value], start: Start<'_>) -> anyhow::Result<u8> {
    let server = Server::new(crds, None);
    let (mut input, mut valid) = (Input { crds, namespace: &namespace, files: HashMap::new(), own: 0 }, true);
    for path in paths {
        let file = if path == "-" { "standard input".to_owned() } else { path.display().to_string() };
        let problems = match manifests::read(path) {
            Ok(objects) => {
                let objects = objects.into_iter().enumerate();
                objects.flat_map(|(index, object)| input.admit(&mut server.store(), &file, index, object)).collect()
            }
            Err(problem) => vec![problem],
        };
        valid &= problems.is_empty();
        problems.iter().for_each(|problem| say("error", &format!("{file}: {problem}")));
    }
    if valid && input.own == 0 {
        say("warning", "the files hold no object of this controller's kinds");
    }

    let preview = super::settle(&server, namespace.clone(), start)?;
    let (store, mut documents) = (server.store(), String::new());
    let pod_schema = crate::crd::schema::<PodTemplateSpec>();
    for family in outline::families(&store) {
        let Some(root) = family.first() else { continue };
        let file = input.files.get(root.id).map(|file| format!("{file}: ")).unwrap_or_default();
        let mut said = Vec::new();
        for item in &family {
            let child = if item.id == root.id { String::new() } else { format!("{}: ", item.title) };
            let mut product = product(item, crds)?;
            let mut remarks = remarks(&preview, item);
            remarks.extend(product.iter_mut().flat_map(|object| check_pods(&pod_schema, object)));
            for remark @ (level, text) in &remarks {
                valid &= *level != "error";
                if !said.contains(remark) {
                    say(level, &format!("{file}{}: {child}{text}", root.title));
                    said.push(remark.clone());
                }
            }
            if let Some(object) = product {
                documents += &format!("---\n{}", serde_saphyr::to_string(&object)?);
            }
        }
    }
    // Half of the objects would look like a deletion of the others to whatever compares the output.
    if valid {
        std::io::stdout().write_all(documents.as_bytes())?;
    }
    Ok((!valid).into())
}

fn say(level: &str, text: &str) {
    eprintln!("{level}: {}", one_line(text));
}

fn remarks(preview: &Preview, item: &Item<'_>) -> Vec<(&'static str, String)> {
    let (findings, tolerated) = (preview.findings.lock(), preview.missing_references.lock());
    let Some(finding) = findings.get(&item.object.uid) else { return Vec::new() };
    let failures = finding.failures.iter().map(|(failure, _)| match tolerated.contains(&failure.reason) {
        true => ("warning", format!("going by the files alone, {}", failure.message)),
        false => ("error", failure.message.clone()),
    });
    failures.chain(finding.notes.iter().map(|note| ("note", note.clone()))).collect()
}

/// The CRDs let pod templates through, and the API server checks them in the child.
fn check_pods(schema: &Value, object: &mut Value) -> Vec<(&'static str, String)> {
    let mut problems = Vec::new();
    if let Some(template) = object.pointer_mut("/spec/template").filter(|it| it["spec"]["containers"].is_array()) {
        schema::admit(schema, template, "spec.template", &mut problems);
    }
    // A newer cluster may know the field.
    problems.into_iter().map(|it| (if it.ends_with(schema::UNKNOWN) { "warning" } else { "error" }, it)).collect()
}

impl Input<'_> {
    /// Stores `object`, or returns what is wrong with it.
    fn admit(&mut self, store: &mut Store, file: &str, index: usize, mut object: Value) -> Vec<String> {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
        let name = text("/metadata/name").map(str::to_owned).or_else(|| {
            // Five characters, as the API server adds.
            text("/metadata/generateName").map(|prefix| format!("{prefix}{index:05}"))
        });
        let (Some(api_version), Some(kind)) = (text("/apiVersion"), text("/kind")) else {
            return vec![format!("object {}: is no manifest: it needs apiVersion and kind", index + 1)];
        };
        // Otherwise a slip in either would make the object another controller's, and so exempt from every check.
        if !names::is_api_version(api_version) {
            return vec![format!("object {}: apiVersion: {api_version:?} is no group and version", index + 1)];
        }
        if !kind.starts_with(|it: char| it.is_ascii_uppercase()) || !kind.chars().all(|it| it.is_ascii_alphanumeric()) {
            return vec![format!("object {}: kind: {kind:?} must be a capital, then letters and digits", index + 1)];
        }
        if kind == "List" {
            return vec![format!("object {}, a List: items: is required, as a list", index + 1)];
        }
        let mut kind = Preview::guess(api_version, kind);
        let namesake = self.crds.iter().find(|crd| crd["spec"]["names"]["kind"] == *kind.name);
        let crd = namesake.filter(|crd| crd["spec"]["group"] == kind.group());
        if let (Some(namesake), None) = (namesake, crd) {
            let (number, group) = (index + 1, &namesake["spec"]["group"]);
            say("warning", &format!("{file}: object {number}: is not checked: our {} is in group {group}", kind.name));
        }
        let Some(name) = name else {
            // A Kustomization has none, and nothing can refer to it.
            let problem = format!("object {}, a {}: metadata.name: is required, as a string", index + 1, kind.name);
            return crd.map(|_| problem).into_iter().collect();
        };
        let is_global = kind.api_version == "v1" && matches!(&*kind.name, "Namespace" | "Node");
        let key = Key::new(if is_global { "" } else { text("/metadata/namespace").unwrap_or(self.namespace) }, name);
        let mut problems = check_metadata(&mut object["metadata"], &key, crd.is_some());
        if let Some(crd) = crd {
            self.own += 1;
            kind.plural = crd["spec"]["names"]["plural"].as_str().unwrap_or_default().to_owned().into();
            check_own(crd, &kind.api_version, &mut object, &mut problems);
        }
        let id = (Resource::of(&kind), key);
        if id.0.is_secret() {
            encode_string_data(&mut object);
        }
        if object.to_string().len() > MAX_OBJECT_BYTES {
            problems.push("is larger than the 1.5 MiB that a cluster stores".to_owned());
        }
        if let Some(first) = self.files.get(&id) {
            problems.push(format!("is also in {first}"));
        }
        if problems.is_empty() {
            json_patch::merge(&mut object, &json!({"metadata": {"namespace": id.1.namespace, "name": id.1.name}}));
            store.kinds.insert(id.0.clone(), kind.name.to_string());
            problems.extend(store.given(&id, object).err().map(|error| format!("metadata: {error}")));
            self.files.insert(id.clone(), file.to_owned());
        }
        problems.iter().map(|problem| format!("{} {}: {problem}", kind.name, id.1)).collect()
    }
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

/// The object to print: one that the controller made, or one of another's kinds that it changed.
fn product(item: &Item<'_>, crds: &[Value]) -> anyhow::Result<Option<Value>> {
    let Some(current) = item.entry.current.as_ref().filter(|current| !current.object.deleting) else { return Ok(None) };
    if let Some(given) = &item.entry.found {
        let name = format!("{}.{}", item.id.0.plural, item.id.0.group);
        if crds.iter().any(|crd| crd["metadata"]["name"] == name)
            || diff::changes(&given.object.to_value()?, &current.object.to_value()?).is_empty()
        {
            return Ok(None);
        }
    }
    let mut object = current.value()?;
    let unset = json!({"status": null, "metadata": {
        "uid": null, "resourceVersion": null, "generation": null, "creationTimestamp": null, "managedFields": null,
        "annotations": {INTENT: null, "kubectl.kubernetes.io/last-applied-configuration": null},
    }});
    json_patch::merge(&mut object, &unset);
    if object["metadata"]["annotations"] == json!({}) {
        json_patch::merge(&mut object, &json!({"metadata": {"annotations": null}}));
    }
    if item.id.0.is_secret() {
        for field in ["data", "stringData"] {
            match object.get_mut(field) {
                Some(Value::Object(values)) => values.values_mut().for_each(|value| *value = json!(REDACTED)),
                Some(other) => *other = json!(REDACTED),
                None => {}
            }
        }
    }
    Ok(Some(object))
}
