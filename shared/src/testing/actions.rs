//! Carries out what users and other controllers do in a row.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    builders::{NAMESPACE, merged},
    expectation::is_match,
    recorder::title,
    rows::Line,
};
use crate::{
    Key, Kind,
    preview::{
        Preview,
        request_info::Resource,
        schema,
        storage::{Id, Storage},
    },
};

/// What a table's manifests are made from and checked against.
pub(super) struct Manifests {
    pub(super) crds: Vec<Value>,
    pub(super) templates: BTreeMap<String, Value>,
}

impl Manifests {
    /// The kinds that discovery lists: the controller's, and those of the templates.
    pub(super) fn kinds(&self) -> Vec<Kind> {
        let own = self.crds.iter().map(|crd| {
            let (group, version) = (text(crd, "/spec/group"), text(crd, "/spec/versions/0/name"));
            Kind {
                api_version: format!("{group}/{version}").into(),
                name: text(crd, "/spec/names/kind").to_owned().into(),
                plural: text(crd, "/spec/names/plural").to_owned().into(),
            }
        });
        own.chain(self.templates.values().map(|it| Preview::guess(text(it, "/apiVersion"), text(it, "/kind"))))
            .collect()
    }

    /// The CRD of `resource`, if it is one of the controller's.
    pub(super) fn crd(&self, resource: &Resource) -> Option<&Value> {
        self.crds.iter().find(|crd| crd["metadata"]["name"] == format!("{}.{}", resource.plural, resource.group))
    }

    pub(super) fn perform(&self, storage: &mut Storage, Line { head, fields }: &Line) -> anyhow::Result<()> {
        match head.split_once(' ').unwrap_or_default() {
            ("apply", template) => self.apply(storage, template, fields),
            ("patch", target) => {
                let id = find(storage, target)?;
                let patched = merged(storage.get(&id)?.value()?, fields.clone());
                self.store(storage, &id, patched)
            }
            ("delete", target) => Ok(storage.delete(&find(storage, target)?).map(drop)?),
            _ => bail!("an action is apply, patch or delete"),
        }
        .with_context(|| head.clone())
    }

    /// Creates an object from a template and `fields`, or replaces the spec of the one that exists.
    fn apply(&self, storage: &mut Storage, target: &str, fields: &Value) -> anyhow::Result<()> {
        let (template, name) = target.split_once(' ').unwrap_or((target, ""));
        let template = self.templates.get(template).context("there is no such template")?;
        let mut object: Value = merged(template.clone(), fields.clone());
        let is_its_kind = |kind: &Kind| object["kind"] == *kind.name && object["apiVersion"] == *kind.api_version;
        let kind = self.kinds().into_iter().find(is_its_kind).context("no template has this kind")?;
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(NAMESPACE);
        let key = Key::new(namespace, if name.is_empty() { text(&object, "/metadata/name") } else { name });
        let id = Id { resource: Resource::of(&kind), key };
        storage.kinds.insert(id.resource.clone(), kind.name.into_owned());
        if let Ok(live) = storage.get(&id) {
            object = merged(merged(live.value()?, json!({"spec": null})), object);
        } else {
            // Each is younger than the last, as the oldest object wins where two compete.
            let created = Timestamp::from_second(1_700_000_000 + i64::try_from(storage.since(0).len())?)?;
            object["metadata"]["creationTimestamp"] = json!(created);
        }
        self.store(storage, &id, object)
    }

    /// Stores `object` with its schema's defaults. A row cannot hold what the schema refuses.
    fn store(&self, storage: &mut Storage, id: &Id, mut object: Value) -> anyhow::Result<()> {
        if let Some(crd) = self.crd(&id.resource) {
            let mut problems = Vec::new();
            schema::admit(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], &mut object, "", &mut problems);
            ensure!(problems.is_empty(), "the schema refuses it: {}", problems.join("; "));
        }
        if storage.get(id).is_err() {
            return Ok(storage.create(id, object).map(drop)?);
        }
        storage.update(id, |live| {
            *live = object;
            Ok(())
        })?;
        Ok(())
    }
}

fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The one object whose `Kind name` matches `pattern`.
fn find(storage: &Storage, pattern: &str) -> anyhow::Result<Id> {
    let matches = |id: &&Id| storage.get(id).is_ok() && is_match(pattern, &title(storage, id));
    match Vec::from_iter(storage.entries.keys().filter(matches)).as_slice() {
        [only] => Ok((*only).clone()),
        found => bail!("{} objects match", found.len()),
    }
}
