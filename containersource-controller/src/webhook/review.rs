//! Answers AdmissionReviews.

use std::sync::Arc;

use axum::{
    Json,
    extract::DefaultBodyLimit,
    routing::{MethodRouter, post},
};
use k8s_openapi::ByteString;
use kube::core::GroupVersionKind;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use shared::{Failure, Object};

use crate::metrics;

/// The API server takes objects of up to 3 MiB, and an update carries two.
const MAX_REVIEW_BYTES: usize = 7 << 20;

/// A create or update that the API server asks about.
pub(super) struct Request {
    /// The object's kind.
    pub(super) kind: GroupVersionKind,
    /// The user who made the request.
    pub(super) username: String,
    /// The object as it would be stored. With `generateName` it has no name yet.
    pub(super) object: Object,
    /// The stored object, on an update.
    pub(super) old_object: Option<Object>,
    raw: Box<RawValue>,
}

impl Request {
    /// The patch that makes the changes of `edit` to the whole object.
    pub(super) fn patch(&self, edit: impl FnOnce(&mut Value)) -> Result<json_patch::Patch, Failure> {
        let before: Value = serde_json::from_str(self.raw.get()).map_err(|error| Failure::invalid("object", error))?;
        let mut after = before.clone();
        edit(&mut after);
        Ok(json_patch::diff(&before, &after))
    }
}

#[derive(Deserialize)]
struct Review {
    request: Incoming,
}

// Not kube's type, which parses the objects into trees and so cannot answer for a deeply nested one.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Incoming {
    uid: String,
    kind: GroupVersionKind,
    #[serde(default)]
    namespace: String,
    user_info: UserInfo,
    object: Box<RawValue>,
    old_object: Option<Object>,
}

#[derive(Deserialize)]
struct UserInfo {
    #[serde(default)]
    username: String,
}

impl Incoming {
    fn into_request(self) -> Result<Request, Failure> {
        let mut object: Object =
            serde_json::from_str(self.object.get()).map_err(|e| Failure::invalid("metadata", e))?;
        object.key.namespace = self.namespace;
        let username = self.user_info.username;
        Ok(Request { kind: self.kind, username, object, old_object: self.old_object, raw: self.object })
    }
}

/// A mutating webhook, which metrics count as `path`. A patch, even an empty one, admits, and a failure denies.
pub(super) fn handler<F>(path: &'static str, handler: impl Fn(Request) -> F + Send + Sync + 'static) -> MethodRouter
where
    F: Future<Output = Result<json_patch::Patch, Failure>> + Send,
{
    let handler = Arc::new(handler);
    let respond = move |Json(Review { request }): Json<Review>| async move {
        let uid = request.uid.clone();
        let decision = match request.into_request() {
            Ok(request) => handler(request).await,
            Err(failure) => Err(failure),
        };
        let (result, mut response) = match decision {
            Ok(patch) if patch.is_empty() => ("unchanged", json!({"allowed": true})),
            Ok(patch) => {
                let patch = ByteString(patch.to_string().into_bytes());
                ("patched", json!({"allowed": true, "patchType": "JSONPatch", "patch": patch}))
            }
            Err(failure) => ("denied", json!({"allowed": false, "status": {"code": 400, "message": failure.message}})),
        };
        metrics::ADMISSIONS.with_label_values(&[path, result]).inc();
        response["uid"] = json!(uid);
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    post(respond).layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
}
