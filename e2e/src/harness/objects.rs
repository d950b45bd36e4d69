//! Reading and writing a namespace's objects as JSON.
//!
//! A `kind` is written as for `kubectl`: `deployment`, `pods`, `service.serving.knative.dev`.

use serde_json::{Value, json};
use url::form_urlencoded::byte_serialize;

use crate::{
    Json, Namespace,
    api::{APPLY, Failure, JSON_PATCH, MERGE_PATCH},
};

/// As with `kubectl`, an unknown field is refused.
const WRITE_OPTIONS: &str = "fieldManager=e2e&fieldValidation=Strict";

/// The objects of a YAML stream.
pub(crate) fn parse(yaml: &str) -> Vec<Value> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("bad YAML: {error}"));
    documents.into_iter().filter(|document| !document.is_null()).collect()
}

impl Namespace {
    /// Applies each YAML (or JSON) document server-side, here unless it names a namespace. Returns the last as stored.
    pub async fn apply(&self, yaml: &str) -> Value {
        self.try_apply(yaml).await.unwrap_or_else(|refusal| panic!("cannot apply: {refusal}\n{yaml}"))
    }

    /// The error is the API server's refusal.
    pub async fn try_apply(&self, yaml: &str) -> Result<Value, String> {
        let mut stored = Value::Null;
        for object in parse(yaml) {
            stored = self.try_apply_json(&object).await?;
        }
        Ok(stored)
    }

    pub async fn apply_json(&self, object: &Value) -> Value {
        self.try_apply_json(object).await.unwrap_or_else(|refusal| panic!("cannot apply: {refusal}\n{object:#}"))
    }

    pub async fn try_apply_json(&self, object: &Value) -> Result<Value, String> {
        let path = format!("{}/{}?{WRITE_OPTIONS}&force=true", self.collection_of(object).await?, object.name());
        let stored = self.cluster().api().patch(&path, APPLY, object).await.map_err(|failure| failure.message)?;
        if stored["kind"] == "CustomResourceDefinition" {
            // So that the next document can be of the new kind.
            self.eventually("the new kind", async || self.path(stored.name(), "").await).await;
        }
        Ok(stored)
    }

    /// Creates an object with a plain POST, as the field manager `manager`.
    pub async fn create_as(&self, manager: &str, object: &Value) -> Value {
        let created = async {
            let path = format!("{}?fieldManager={manager}", self.collection_of(object).await?);
            self.cluster().api().post(&path, object).await.map_err(|failure| failure.message)
        };
        created.await.unwrap_or_else(|refusal| panic!("cannot create: {refusal}\n{object:#}"))
    }

    pub async fn get(&self, kind: &str, name: &str) -> Value {
        self.try_get(kind, name).await.unwrap_or_else(|| panic!("there is no {kind} {name} in {}", self.name()))
    }

    /// Nothing if the object does not exist.
    pub async fn try_get(&self, kind: &str, name: &str) -> Option<Value> {
        match self.fetch(kind, name).await {
            Ok(object) => Some(object),
            Err(failure) if failure.code == 404 => None,
            Err(failure) => panic!("cannot get {kind} {name}: {failure}"),
        }
    }

    /// The objects that match a label selector, which may be empty.
    pub async fn list(&self, kind: &str, selector: &str) -> Vec<Value> {
        let query = format!("?labelSelector={}", byte_serialize(selector.as_bytes()).collect::<String>());
        let list = self.fetch(kind, &query).await.unwrap_or_else(|failure| panic!("cannot list {kind}: {failure}"));
        list["items"].items().to_vec()
    }

    /// An object is a merge patch, and an array a JSON patch.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.try_patch(kind, name, patch)
            .await
            .unwrap_or_else(|refusal| panic!("cannot patch {kind} {name}: {refusal}"))
    }

    pub async fn try_patch(&self, kind: &str, name: &str, patch: Value) -> Result<Value, String> {
        let path = self.path(kind, &format!("{name}?{WRITE_OPTIONS}")).await.map_err(|failure| failure.message)?;
        let format = if patch.is_array() { JSON_PATCH } else { MERGE_PATCH };
        self.cluster().api().patch(&path, format, &patch).await.map_err(|failure| failure.message)
    }

    /// Merges `status` into the object's status, through the subresource.
    pub async fn patch_status(&self, kind: &str, name: &str, status: Value) -> Value {
        self.patch(kind, &format!("{name}/status"), json!({"status": status})).await
    }

    /// Asks for deletion, of dependents too. [`Self::wait_gone`] waits for it.
    pub async fn delete(&self, kind: &str, name: &str) {
        let options = json!({"propagationPolicy": "Background"});
        let deleted = async { self.cluster().api().delete(&self.path(kind, name).await?, &options).await };
        deleted.await.unwrap_or_else(|failure| panic!("cannot delete {kind} {name}: {failure}"));
    }

    /// Deletes the object, and waits until it is gone.
    pub async fn remove(&self, kind: &str, name: &str) {
        self.delete(kind, name).await;
        self.wait_gone(kind, name).await;
    }

    /// Deletes the object unless it has changed since it was read.
    pub async fn try_delete_unchanged(&self, kind: &str, object: &Value) -> Result<(), String> {
        let options = json!({"preconditions": {"resourceVersion": object["metadata"]["resourceVersion"]}});
        let path = self.path(kind, object.name()).await.map_err(|failure| failure.message)?;
        self.cluster().api().delete(&path, &options).await.map(drop).map_err(|failure| failure.message)
    }

    pub(super) async fn fetch(&self, kind: &str, rest: &str) -> Result<Value, Failure> {
        self.cluster().api().get(&self.path(kind, rest).await?).await
    }

    /// `rest` is a name, a query, or both.
    async fn path(&self, kind: &str, rest: &str) -> Result<String, Failure> {
        let resource = self.cluster().discovery().by_name(self.cluster().api(), kind).await?;
        let separator = if rest.starts_with('?') { "" } else { "/" };
        Ok(format!("{}{separator}{rest}", resource.collection(self.name())))
    }

    async fn collection_of(&self, object: &Value) -> Result<String, String> {
        let resource = self.cluster().discovery().of(self.cluster().api(), object).await;
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(self.name());
        Ok(resource.map_err(|failure| failure.message)?.collection(namespace))
    }
}
