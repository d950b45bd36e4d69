//! The preview's objects, each as it was found and as it is now.

use std::{collections::BTreeMap, sync::Arc};

use md5::{Digest, Md5};
use serde_json::{Value, json, value::RawValue};
use tokio::sync::watch;

use super::request_info::{RequestInfo, Resource};
use crate::{ApiError, Key, Object, children::diff};

/// The first resource version. It is above any of a real cluster, so that caches take our writes for newer.
const FIRST_VERSION: u64 = 1 << 62;
/// The most writes to one object. Passes that wake each other for ever would keep the clock from moving.
const MAX_WRITES: u32 = 1000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id {
    pub(crate) resource: Resource,
    pub(crate) key: Key,
}

/// One version of an object.
pub(crate) struct Stored {
    pub(crate) object: Object,
    pub(crate) text: Box<RawValue>,
}

impl Stored {
    fn new(text: Box<RawValue>) -> Result<Arc<Self>, ApiError> {
        Ok(Arc::new(Self { object: serde_json::from_str(text.get()).map_err(invalid)?, text }))
    }

    fn of(value: &Value) -> Result<Arc<Self>, ApiError> {
        Self::new(serde_json::value::to_raw_value(value).map_err(invalid)?)
    }

    pub(crate) fn value(&self) -> Result<Value, ApiError> {
        serde_json::from_str(self.text.get()).map_err(invalid)
    }
}

#[derive(Default)]
pub(crate) struct Entry {
    pub(crate) original: Option<Arc<Stored>>,
    pub(crate) current: Option<Arc<Stored>>,
    /// The patch that reverts the last apply, which spares us keeping `managedFields` current.
    undo: json_patch::Patch,
    writes: u32,
}

pub(crate) struct Change {
    pub(crate) resource: Resource,
    pub(crate) old: Option<Arc<Stored>>,
    /// A removed object has a new version too, or a cache would take its removal for outdated.
    pub(crate) new: Arc<Stored>,
    pub(crate) stays: bool,
}

#[derive(Default)]
pub(crate) struct Storage {
    pub(crate) entries: BTreeMap<Id, Entry>,
    /// The name of each resource's kind, as far as it is known.
    pub(crate) kinds: BTreeMap<Resource, String>,
    log: Vec<Change>,
    changed: watch::Sender<()>,
}

pub(crate) fn invalid(problem: impl std::fmt::Display) -> ApiError {
    ApiError::refused(422, problem.to_string())
}

impl Storage {
    pub(crate) fn version(&self) -> u64 {
        FIRST_VERSION + self.log.len() as u64
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.entries.values().all(|entry| entry.writes <= MAX_WRITES)
    }

    /// The changes that followed `version`.
    pub(crate) fn since(&self, version: u64) -> &[Change] {
        let start = usize::try_from(version.saturating_sub(FIRST_VERSION)).unwrap_or(usize::MAX);
        self.log.get(start..).unwrap_or_default()
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Stores an object that was read from the cluster. The first version that is seen stays.
    pub(crate) fn insert_existing(&mut self, resource: &Resource, text: Box<RawValue>) -> Result<(), ApiError> {
        let stored = Stored::new(text)?;
        let entry = || Entry { original: Some(stored.clone()), current: Some(stored.clone()), ..Entry::default() };
        self.entries.entry(Id { resource: resource.clone(), key: stored.object.key.clone() }).or_insert_with(entry);
        Ok(())
    }

    /// Stores an object from a file.
    pub(crate) fn insert_manifest(&mut self, id: &Id, mut object: Value) -> Result<(), ApiError> {
        let metadata = object["metadata"].as_object_mut().ok_or_else(|| invalid("metadata: is required"))?;
        metadata.entry("uid").or_insert_with(|| uid(id).into());
        metadata.entry("generation").or_insert(1.into());
        metadata.insert("resourceVersion".into(), "1".into());
        self.insert_existing(&id.resource, serde_json::value::to_raw_value(&object).map_err(invalid)?)
    }

    pub(crate) fn get(&self, id: &Id) -> Result<Arc<Stored>, ApiError> {
        let current = self.entries.get(id).and_then(|entry| entry.current.clone());
        current.ok_or_else(|| ApiError::refused(404, format!("{} {} not found", id.resource.plural, id.key)))
    }

    pub(crate) fn list(&self, info: &RequestInfo) -> Vec<Arc<Stored>> {
        let RequestInfo { resource, key, .. } = info;
        let within = |found: &Key| {
            key.namespace.is_empty() || (found.namespace == key.namespace && (key.name.is_empty() || found == key))
        };
        let entries = self.entries.range(Id { resource: resource.clone(), key: key.clone() }..);
        let entries = entries.take_while(|(id, _)| id.resource == *resource && within(&id.key));
        entries.filter_map(|(_, entry)| entry.current.clone()).filter(|it| info.covers(&it.object)).collect()
    }

    pub(crate) fn create(&mut self, id: &Id, mut object: Value) -> Result<Arc<Stored>, ApiError> {
        if self.get(id).is_ok() {
            return Err(ApiError::refused(409, format!("{} {} already exists", id.resource.plural, id.key)));
        }
        let assigned = json!({"namespace": id.key.namespace, "name": id.key.name, "uid": uid(id), "generation": 1});
        json_patch::merge(&mut object, &json!({"metadata": assigned}));
        // A real one is newer than all others, and the oldest object wins where two compete.
        if object["metadata"]["creationTimestamp"].is_null() {
            object["metadata"]["creationTimestamp"] = json!("9000-01-01T00:00:00Z");
        }
        self.put(id, object, true)
    }

    pub(crate) fn apply(&mut self, id: &Id, wanted: &Value) -> Result<Arc<Stored>, ApiError> {
        if self.get(id).is_err() && wanted["metadata"]["uid"].is_null() {
            self.create(id, json!({}))?;
        }
        let mut undo = self.entries.get(id).map(|entry| entry.undo.clone()).unwrap_or_default();
        let applied = self.update(id, |object| {
            // It fails if a patch has changed the same fields since, and then those stay.
            _ = json_patch::patch(object, &undo);
            let before = object.clone();
            diff::apply(object, wanted, crate::client::FIELD_MANAGER);
            undo = json_patch::diff(object, &before);
            Ok(())
        })?;
        self.entries.entry(id.clone()).or_default().undo = undo;
        Ok(applied)
    }

    pub(crate) fn update(
        &mut self,
        id: &Id,
        edit: impl FnOnce(&mut Value) -> Result<(), ApiError>,
    ) -> Result<Arc<Stored>, ApiError> {
        let old = self.get(id)?;
        let before = old.value()?;
        let mut after = before.clone();
        edit(&mut after)?;
        if after["metadata"]["resourceVersion"] != before["metadata"]["resourceVersion"] {
            return Err(ApiError::refused(409, "the object has been modified"));
        }
        if after == before {
            return Ok(old);
        }
        let is_new = self.entries.get(id).is_some_and(|entry| entry.original.is_none()) && before["spec"].is_null();
        if after["spec"] != before["spec"] && !is_new {
            after["metadata"]["generation"] = json!(old.object.generation + 1);
        }
        let is_held = after["metadata"]["finalizers"].as_array().is_some_and(|finalizers| !finalizers.is_empty());
        let stays = is_held || after["metadata"]["deletionTimestamp"].is_null();
        self.put(id, after, stays)
    }

    pub(crate) fn delete(&mut self, id: &Id) -> Result<Arc<Stored>, ApiError> {
        self.update(id, |object| {
            if object["metadata"]["deletionTimestamp"].is_null() {
                object["metadata"]["deletionTimestamp"] = json!(jiff::Timestamp::now());
            }
            Ok(())
        })
    }

    fn put(&mut self, id: &Id, mut object: Value, stays: bool) -> Result<Arc<Stored>, ApiError> {
        object["metadata"]["resourceVersion"] = json!((self.version() + 1).to_string());
        let (stored, entry) = (Stored::of(&object)?, self.entries.entry(id.clone()).or_default());
        entry.writes += 1;
        if entry.writes > MAX_WRITES {
            return Err(invalid("it is written without end"));
        }
        let old = std::mem::replace(&mut entry.current, stays.then(|| stored.clone()));
        self.log.push(Change { resource: id.resource.clone(), old, new: stored.clone(), stays });
        self.changed.send_replace(());
        if !stays {
            self.collect_garbage(&stored.object.uid);
        }
        Ok(stored)
    }

    /// Deletes what `owner` alone owned, as the garbage collector does.
    fn collect_garbage(&mut self, owner: &str) {
        let is_orphan = |it: &Arc<Stored>| matches!(it.object.owners.as_slice(), [only] if only.uid == owner);
        let orphans = self.entries.iter().filter(|(_, entry)| entry.current.as_ref().is_some_and(is_orphan));
        for id in Vec::from_iter(orphans.map(|(id, _)| id.clone())) {
            _ = self.delete(&id);
        }
    }
}

/// A UID derived from the object's name, so that every run gives the same output.
fn uid(Id { resource, key }: &Id) -> String {
    let hex = format!("{:x}", Md5::digest(format!("{}.{}/{key}", resource.plural, resource.group)));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
