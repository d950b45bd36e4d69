//! An in-process API server over the storage, with only the calls that a controller makes.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
};

use axum::{
    Json, Router,
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{Method, StatusCode, header::CONTENT_TYPE};
use kube::core::ListMeta;
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::OnceCell;

use super::{
    live::LiveCluster,
    request_info::{RequestInfo, Resource},
    storage::{Change, Id, Storage, Stored, invalid},
};
use crate::{ApiError, Key, Kind};

type Read = Arc<OnceCell<Result<String, ApiError>>>;

pub(crate) struct Server {
    storage: Mutex<Storage>,
    pub(super) live: Option<LiveCluster>,
    /// The controller's kinds. Its chart would install them, so a cluster without them has no such objects.
    own: BTreeSet<Resource>,
    /// The reads of the real cluster, by URI. Each is sent once, so that retries cost the cluster nothing.
    reads: Mutex<HashMap<String, Read>>,
    /// Why reads of the cluster failed.
    pub(super) read_errors: Mutex<BTreeSet<String>>,
}

#[derive(Deserialize)]
struct Page {
    kind: String,
    metadata: ListMeta,
    items: Vec<Box<RawValue>>,
}

impl Server {
    pub(crate) fn new(crds: &[Value], live: Option<LiveCluster>) -> Arc<Self> {
        let mut storage = Storage::default();
        for crd in crds {
            let text = |pointer| crd.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
            let resource = Resource { group: text("/spec/group"), plural: text("/spec/names/plural") };
            storage.kinds.insert(resource, text("/spec/names/kind"));
        }
        let own = storage.kinds.keys().cloned().collect();
        storage
            .kinds
            .extend([Kind::CONFIG_MAP, Kind::SECRET].map(|kind| (Resource::of(&kind), kind.name.into_owned())));
        Arc::new(Self {
            storage: Mutex::new(storage),
            live,
            own,
            reads: Mutex::default(),
            read_errors: Mutex::default(),
        })
    }

    pub(crate) fn storage(&self) -> MutexGuard<'_, Storage> {
        self.storage.lock()
    }

    pub(crate) fn client(self: &Arc<Self>) -> kube::Client {
        let this = self.clone();
        let handle = move |request| async move {
            this.handle(request).await.unwrap_or_else(|error| {
                let code = error.code().and_then(|code| StatusCode::from_u16(code).ok());
                let code = code.unwrap_or(StatusCode::BAD_GATEWAY);
                let status = json!({"status": "Failure", "code": code.as_u16(), "message": error.to_string()});
                (code, Json(status)).into_response()
            })
        };
        kube::Client::new(Router::new().fallback(handle), "")
    }

    async fn handle(self: Arc<Self>, request: Request) -> Result<Response, ApiError> {
        let (head, body) = request.into_parts();
        let info = RequestInfo::parse(&head.uri).ok_or_else(|| invalid("no such path"))?;
        if head.method != Method::GET {
            let body = axum::body::to_bytes(body, usize::MAX).await.map_err(invalid)?;
            let format = head.headers.get(CONTENT_TYPE).and_then(|format| format.to_str().ok()).unwrap_or_default();
            let body: Value = serde_json::from_slice(&body).map_err(invalid)?;
            if let Some(name) = body["metadata"]["name"].as_str().filter(|_| info.is_collection) {
                // Only the cluster can say that the name is free.
                _ = self
                    .read(&format!("{}?fieldSelector=metadata.name%3D{}", head.uri.path(), encoded(name)), &info)
                    .await;
            }
            return Ok(self.write(&head.method, format, info, body)?.into_response());
        }
        if info.query.contains_key("watch") {
            return Ok(self.watch(info));
        }
        // A lookup lists one object only for a version to watch from.
        let wants_objects = info.query.get("limit").is_none_or(|limit| limit != "1");
        let read = if wants_objects { self.read(&head.uri.to_string(), &info).await } else { Ok(String::new()) };
        if info.resource.plural.is_empty() {
            return Ok(read?.into_response());
        }
        let may_be_ours = !info.is_collection || self.own.contains(&info.resource);
        read.map(drop).or_else(|error| if error.is_not_found() && may_be_ours { Ok(()) } else { Err(error) })?;
        let storage = self.storage();
        if !info.is_collection {
            return Ok(storage
                .get(&Id { resource: info.resource, key: info.key })?
                .text
                .get()
                .to_owned()
                .into_response());
        }
        let items = if wants_objects { storage.list(&info) } else { Vec::new() };
        let (version, items) = (storage.version(), Vec::from_iter(items.iter().map(|item| item.text.get())).join(","));
        Ok(format!(r#"{{"metadata":{{"resourceVersion":"{version}"}},"items":[{items}]}}"#).into_response())
    }

    /// Loads what `uri` names into the storage. For discovery, it returns the response instead.
    async fn read(&self, uri: &str, info: &RequestInfo) -> Result<String, ApiError> {
        let Some(live) = &self.live else { return Ok(String::new()) };
        let read = self.reads.lock().entry(uri.to_owned()).or_default().clone();
        let result = read.get_or_init(|| self.load(live, uri, info)).await.clone();
        // A 400 or 404 leaves the plan complete: a user may name anything, and the real controller would get the same.
        result.inspect_err(|error| {
            if !matches!(error.code(), Some(400 | 404)) {
                self.read_errors.lock().insert(error.to_string());
            }
        })
    }

    async fn load(&self, live: &LiveCluster, uri: &str, info: &RequestInfo) -> Result<String, ApiError> {
        #[derive(Deserialize)]
        struct Typed {
            kind: String,
        }
        let (mut text, resource) = (live.get(uri).await?, &info.resource);
        if resource.plural.is_empty() {
            return Ok(text);
        }
        if !info.is_collection {
            let Typed { kind } = serde_json::from_str(&text).map_err(ApiError::no_response)?;
            self.storage().kinds.insert(resource.clone(), kind);
            self.storage().insert_existing(resource, RawValue::from_string(text).map_err(ApiError::no_response)?)?;
            return Ok(String::new());
        }
        loop {
            let Page { kind, metadata, items } = serde_json::from_str(&text).map_err(ApiError::no_response)?;
            self.storage().kinds.insert(resource.clone(), kind.strip_suffix("List").unwrap_or(&kind).to_owned());
            items.into_iter().try_for_each(|item| self.storage().insert_existing(resource, item))?;
            let Some(token) = metadata.continue_.filter(|token| !token.is_empty()) else { return Ok(String::new()) };
            text = live.get(&format!("{uri}&continue={}", encoded(&token))).await?;
        }
    }

    /// Streams the preview's own writes. The cluster's later changes are of no interest.
    fn watch(self: Arc<Self>, info: RequestInfo) -> Response {
        let version = info.query.get("resourceVersion").and_then(|version| version.parse().ok()).unwrap_or(0);
        let changed = self.storage().subscribe();
        let events = futures::stream::unfold((self, info, changed, version), |mut state| async move {
            loop {
                let (this, info, changed, version) = &mut state;
                let lines = {
                    let storage = this.storage();
                    let unseen = storage.since(std::mem::replace(version, storage.version()));
                    String::from_iter(unseen.iter().filter_map(|change| event(info, change)))
                };
                if !lines.is_empty() {
                    return Some((Ok::<_, Infallible>(lines), state));
                }
                changed.changed().await.ok()?;
            }
        });
        Body::from_stream(events).into_response()
    }

    fn write(&self, method: &Method, format: &str, info: RequestInfo, mut body: Value) -> Result<String, ApiError> {
        let RequestInfo { api_version, resource, key, subresource, .. } = info;
        let mut id = Id { resource, key };
        let mut storage = self.storage();
        if let Some(kind) = body["kind"].as_str().filter(|_| *method != Method::DELETE && subresource.is_empty()) {
            storage.kinds.insert(id.resource.clone(), kind.to_owned());
        }
        let written = match (method.as_str(), format) {
            ("POST", _) if subresource == "token" => return Ok(token(&*storage.get(&id)?, &body["spec"]).to_string()),
            ("POST", _) => {
                id.key = Key::new(id.key.namespace, body["metadata"]["name"].as_str().unwrap_or_default());
                json_patch::merge(
                    &mut body,
                    &json!({"apiVersion": api_version, "kind": storage.kinds.get(&id.resource)}),
                );
                storage.create(&id, body)
            }
            ("DELETE", _) => storage.delete(&id),
            ("PATCH", "application/apply-patch+yaml") => storage.apply(&id, &body),
            ("PATCH", "application/json-patch+json") => {
                let patch: json_patch::Patch = serde_json::from_value(body).map_err(invalid)?;
                storage.update(&id, |object| json_patch::patch(object, &patch).map_err(invalid))
            }
            ("PATCH", "application/merge-patch+json") => storage.update(&id, |object| {
                json_patch::merge(object, &body);
                Ok(())
            }),
            _ => Err(ApiError::refused(405, format!("a preview cannot carry out {method} with {format}"))),
        };
        Ok(written?.text.get().to_owned())
    }
}

fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

fn event(info: &RequestInfo, change: &Change) -> Option<String> {
    let covered = |version: &Stored| change.resource == info.resource && info.covers(&version.object);
    let type_ = match change.stays && covered(&change.new) {
        true => "MODIFIED",
        false => change.old.as_deref().is_some_and(covered).then_some("DELETED")?,
    };
    Some(format!("{{\"type\":\"{type_}\",\"object\":{}}}\n", change.new.text.get()))
}

/// A fake TokenRequest response. The token has the claims that a controller reads, and no signature.
fn token(account: &Stored, request: &Value) -> Value {
    let expires = jiff::Timestamp::now().as_second() + request["expirationSeconds"].as_i64().unwrap_or_default();
    let issued_to = json!({"serviceaccount": {"uid": account.object.uid}});
    let claims = json!({"aud": request["audiences"], "exp": expires, "kubernetes.io": issued_to});
    json!({"metadata": {}, "status": {"token": format!(".{}.", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))}})
}
