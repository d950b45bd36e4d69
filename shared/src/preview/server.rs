//! As much of an API server as a controller uses, over the store.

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
    address::{Address, Resource},
    live::Live,
    store::{Change, Id, Store, Stored, invalid},
};
use crate::{ApiError, Key, Kind};

type Read = Arc<OnceCell<Result<String, ApiError>>>;

pub(super) struct Server {
    store: Mutex<Store>,
    live: Option<Live>,
    /// The controller's kinds. Its chart would install them, so a cluster without them has no such objects.
    own: BTreeSet<Resource>,
    /// By URI. Each is sent once, so that retries cost the cluster nothing.
    reads: Mutex<HashMap<String, Read>>,
    unread: Mutex<BTreeSet<String>>,
}

#[derive(Deserialize)]
struct Page {
    kind: String,
    metadata: ListMeta,
    items: Vec<Box<RawValue>>,
}

impl Server {
    pub(super) fn new(crds: &[Value], live: Option<Live>) -> Arc<Self> {
        let mut store = Store::default();
        for crd in crds {
            let text = |pointer| crd.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
            let resource = Resource { group: text("/spec/group"), plural: text("/spec/names/plural") };
            store.kinds.insert(resource, text("/spec/names/kind"));
        }
        let own = store.kinds.keys().cloned().collect();
        store.kinds.extend([Kind::CONFIG_MAP, Kind::SECRET].map(|kind| (Resource::of(&kind), kind.name.into_owned())));
        Arc::new(Self { store: Mutex::new(store), live, own, reads: Mutex::default(), unread: Mutex::default() })
    }

    pub(super) fn is_offline(&self) -> bool {
        self.live.is_none()
    }

    pub(super) fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock()
    }

    /// Why reads of the cluster failed.
    pub(super) fn unread(&self) -> BTreeSet<String> {
        self.unread.lock().clone()
    }

    pub(super) fn client(self: &Arc<Self>) -> kube::Client {
        let this = self.clone();
        let answer = move |request| async move {
            this.answer(request).await.unwrap_or_else(|error| {
                let code = error.code().and_then(|code| StatusCode::from_u16(code).ok());
                let code = code.unwrap_or(StatusCode::BAD_GATEWAY);
                let status = json!({"status": "Failure", "code": code.as_u16(), "message": error.to_string()});
                (code, Json(status)).into_response()
            })
        };
        kube::Client::new(Router::new().fallback(answer), "")
    }

    async fn answer(self: Arc<Self>, request: Request) -> Result<Response, ApiError> {
        let (head, body) = request.into_parts();
        let address = Address::parse(&head.uri).ok_or_else(|| invalid("no such path"))?;
        if head.method != Method::GET {
            let body = axum::body::to_bytes(body, usize::MAX).await.map_err(invalid)?;
            let format = head.headers.get(CONTENT_TYPE).and_then(|format| format.to_str().ok()).unwrap_or_default();
            let body: Value = serde_json::from_slice(&body).map_err(invalid)?;
            if let Some(name) = body["metadata"]["name"].as_str().filter(|_| address.is_collection) {
                // Only the cluster can say that the name is free.
                _ = self
                    .read(&format!("{}?fieldSelector=metadata.name%3D{}", head.uri.path(), encoded(name)), &address)
                    .await;
            }
            return Ok(self.write(&head.method, format, address, body)?.into_response());
        }
        if address.query.contains_key("watch") {
            return Ok(self.watch(address));
        }
        // A lookup lists one object only for a version to watch from.
        let wants_objects = address.query.get("limit").is_none_or(|limit| limit != "1");
        let read = if wants_objects { self.read(&head.uri.to_string(), &address).await } else { Ok(String::new()) };
        if address.resource.plural.is_empty() {
            return Ok(read?.into_response());
        }
        let may_be_ours = !address.is_collection || self.own.contains(&address.resource);
        read.map(drop).or_else(|error| if error.is_not_found() && may_be_ours { Ok(()) } else { Err(error) })?;
        let store = self.store();
        if !address.is_collection {
            return Ok(store
                .get(&Id { resource: address.resource, key: address.key })?
                .text
                .get()
                .to_owned()
                .into_response());
        }
        let items = if wants_objects { store.list(&address) } else { Vec::new() };
        let (version, items) = (store.version(), Vec::from_iter(items.iter().map(|item| item.text.get())).join(","));
        Ok(format!(r#"{{"metadata":{{"resourceVersion":"{version}"}},"items":[{items}]}}"#).into_response())
    }

    /// Loads what `uri` names into the store, or returns the answer to discovery.
    async fn read(&self, uri: &str, address: &Address) -> Result<String, ApiError> {
        let Some(live) = &self.live else { return Ok(String::new()) };
        let read = self.reads.lock().entry(uri.to_owned()).or_default().clone();
        let result = read.get_or_init(|| self.load(live, uri, address)).await.clone();
        // A user may name anything, and the controller would be told the same.
        result.inspect_err(|error| {
            if !matches!(error.code(), Some(400 | 404)) {
                self.unread.lock().insert(error.to_string());
            }
        })
    }

    async fn load(&self, live: &Live, uri: &str, address: &Address) -> Result<String, ApiError> {
        #[derive(Deserialize)]
        struct Typed {
            kind: String,
        }
        let (mut text, resource) = (live.get(uri).await?, &address.resource);
        if resource.plural.is_empty() {
            return Ok(text);
        }
        if !address.is_collection {
            let Typed { kind } = serde_json::from_str(&text).map_err(ApiError::no_answer)?;
            self.store().kinds.insert(resource.clone(), kind);
            self.store().found(resource, RawValue::from_string(text).map_err(ApiError::no_answer)?)?;
            return Ok(String::new());
        }
        loop {
            let Page { kind, metadata, items } = serde_json::from_str(&text).map_err(ApiError::no_answer)?;
            self.store().kinds.insert(resource.clone(), kind.strip_suffix("List").unwrap_or(&kind).to_owned());
            items.into_iter().try_for_each(|item| self.store().found(resource, item))?;
            let Some(token) = metadata.continue_.filter(|token| !token.is_empty()) else { return Ok(String::new()) };
            text = live.get(&format!("{uri}&continue={}", encoded(&token))).await?;
        }
    }

    /// Streams the preview's own writes. The cluster's later changes are of no interest.
    fn watch(self: Arc<Self>, address: Address) -> Response {
        let version = address.query.get("resourceVersion").and_then(|version| version.parse().ok()).unwrap_or(0);
        let changed = self.store().subscribe();
        let events = futures::stream::unfold((self, address, changed, version), |mut state| async move {
            loop {
                let (this, address, changed, version) = &mut state;
                let lines = {
                    let store = this.store();
                    let unseen = store.since(std::mem::replace(version, store.version()));
                    String::from_iter(unseen.iter().filter_map(|change| event(address, change)))
                };
                if !lines.is_empty() {
                    return Some((Ok::<_, Infallible>(lines), state));
                }
                changed.changed().await.ok()?;
            }
        });
        Body::from_stream(events).into_response()
    }

    fn write(&self, method: &Method, format: &str, address: Address, mut body: Value) -> Result<String, ApiError> {
        let Address { api_version, resource, key, subresource, .. } = address;
        let mut id = Id { resource, key };
        let mut store = self.store();
        if let Some(kind) = body["kind"].as_str().filter(|_| *method != Method::DELETE && subresource.is_empty()) {
            store.kinds.insert(id.resource.clone(), kind.to_owned());
        }
        let written = match (method.as_str(), format) {
            ("POST", _) if subresource == "token" => return Ok(token(&*store.get(&id)?, &body["spec"]).to_string()),
            ("POST", _) => {
                id.key = Key::new(id.key.namespace, body["metadata"]["name"].as_str().unwrap_or_default());
                json_patch::merge(
                    &mut body,
                    &json!({"apiVersion": api_version, "kind": store.kinds.get(&id.resource)}),
                );
                store.create(&id, body)
            }
            ("DELETE", _) => store.delete(&id),
            ("PATCH", "application/apply-patch+yaml") => store.apply(&id, &body),
            ("PATCH", "application/json-patch+json") => {
                let patch: json_patch::Patch = serde_json::from_value(body).map_err(invalid)?;
                store.update(&id, |object| json_patch::patch(object, &patch).map_err(invalid))
            }
            ("PATCH", "application/merge-patch+json") => store.update(&id, |object| {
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

fn event(address: &Address, change: &Change) -> Option<String> {
    let covered = |version: &&Arc<Stored>| change.resource == address.resource && address.covers(&version.object);
    let (type_, object) = match change.new.as_ref().filter(covered) {
        Some(new) => ("MODIFIED", new),
        None => ("DELETED", change.old.as_ref().filter(covered).map(|old| change.new.as_ref().unwrap_or(old))?),
    };
    Some(format!("{{\"type\":\"{type_}\",\"object\":{}}}\n", object.text.get()))
}

/// It has the claims that a controller reads, and no signature.
fn token(account: &Stored, request: &Value) -> Value {
    let expires = jiff::Timestamp::now().as_second() + request["expirationSeconds"].as_i64().unwrap_or_default();
    let issued_to = json!({"serviceaccount": {"uid": account.object.uid}});
    let claims = json!({"aud": request["audiences"], "exp": expires, "kubernetes.io": issued_to});
    json!({"metadata": {}, "status": {"token": format!(".{}.", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))}})
}
