//! Runs the controller on the objects of some files, and prints what it makes of them.

use std::{io::Write, path::PathBuf};

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Value, json};

use super::{
    Preview, Start,
    input::Input,
    manifests,
    outline::{self, Item, Level, say},
    schema,
    server::Server,
};
use crate::children::{INTENT, diff};

const REDACTED: &str = "(redacted)";

/// Returns the exit code.
pub(super) fn run(paths: &[PathBuf], namespace: String, crds: &[Value], start: Start<'_>) -> anyhow::Result<u8> {
    let server = Server::new(crds, None);
    let mut input = Input::new(crds, &namespace);
    let mut valid = true;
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
        problems.iter().for_each(|problem| say(Level::Error, &format!("{file}: {problem}")));
    }
    if valid && !input.has_own_objects() {
        say(Level::Warning, "the files hold no object of this controller's kinds");
    }

    let preview = super::settle(&server, namespace.clone(), start)?;
    let (store, mut documents) = (server.store(), String::new());
    let pod_schema = crate::api::crd::schema::<PodTemplateSpec>();
    for family in outline::families(&store) {
        let Some(root) = family.first() else { continue };
        let file = input.file_of(root.id).map(|file| format!("{file}: ")).unwrap_or_default();
        let mut said = Vec::new();
        for item in &family {
            let child = if item.id == root.id { String::new() } else { format!("{}: ", item.title) };
            let mut product = product(item, crds)?;
            let mut remarks = remarks(&preview, item);
            remarks.extend(product.iter_mut().flat_map(|object| check_pods(&pod_schema, object)));
            for remark @ (level, text) in &remarks {
                valid &= *level != Level::Error;
                if !said.contains(remark) {
                    say(*level, &format!("{file}{}: {child}{text}", root.title));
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

fn remarks(preview: &Preview, item: &Item<'_>) -> Vec<(Level, String)> {
    let (findings, tolerated) = (preview.findings.lock(), preview.missing_references.lock());
    let Some(finding) = findings.get(&item.object.uid) else { return Vec::new() };
    let failures = finding.failures.iter().map(|(failure, _)| match tolerated.contains(&failure.reason) {
        true => (Level::Warning, format!("going by the files alone, {}", failure.message)),
        false => (Level::Error, failure.message.clone()),
    });
    failures.chain(finding.notes.iter().map(|note| (Level::Note, note.clone()))).collect()
}

/// The CRDs let pod templates through, and the API server checks them in the child.
fn check_pods(schema: &Value, object: &mut Value) -> Vec<(Level, String)> {
    let mut problems = Vec::new();
    if let Some(template) = object.pointer_mut("/spec/template").filter(|it| it["spec"]["containers"].is_array()) {
        schema::admit(schema, template, "spec.template", &mut problems);
    }
    // A newer cluster may know the field.
    problems
        .into_iter()
        .map(|it| (if it.ends_with(schema::UNKNOWN) { Level::Warning } else { Level::Error }, it))
        .collect()
}

/// The object to print: one that the controller made, or one of another's kinds that it changed.
fn product(item: &Item<'_>, crds: &[Value]) -> anyhow::Result<Option<Value>> {
    let Some(current) = item.entry.current.as_ref().filter(|current| !current.object.deleting) else { return Ok(None) };
    if let Some(given) = &item.entry.found {
        let name = format!("{}.{}", item.id.resource.plural, item.id.resource.group);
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
    if item.id.resource.is_secret() {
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
