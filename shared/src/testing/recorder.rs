//! The API server of a table test: the preview's, plus discovery, Events, injected faults and a record of writes.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{builders::NAMESPACE, expectation::is_match, rows::Line};
use crate::{
    Key, Kind,
    preview::{
        request_info::RequestInfo,
        server::Server,
        storage::{Id, Storage},
    },
};

/// A write request of the controller.
pub(super) struct Write {
    /// Such as `create Deployment a`, or `event Created Stream a`.
    pub(super) head: String,
    /// The object or the Event after the write. For a `status`, only that.
    pub(super) result: Value,
    /// Whether it was refused as a conflict, which depends on the order in which passes happen to run.
    pub(super) is_conflict: bool,
}

pub(super) struct Recorder {
    pub(super) server: Arc<Server>,
    kinds: Vec<Kind>,
    /// The writes to refuse. They are not recorded, as the controller retries them.
    pub(super) faults: Mutex<Vec<Line>>,
    writes: Mutex<Vec<Write>>,
}

impl Recorder {
    pub(super) fn new(crds: &[Value], kinds: Vec<Kind>) -> Arc<Self> {
        Arc::new(Self { server: Server::new(crds, None), kinds, faults: Mutex::default(), writes: Mutex::default() })
    }

    /// The writes since the last call.
    pub(super) fn take_writes(&self) -> Vec<Write> {
        std::mem::take(&mut self.writes.lock())
    }

    pub(super) fn client(self: &Arc<Self>) -> kube::Client {
        let (this, inner) = (self.clone(), self.server.client());
        kube::Client::new(Router::new().fallback(move |request| this.handle(inner, request)), "")
    }

    async fn handle(self: Arc<Self>, inner: kube::Client, request: Request) -> Response {
        let (parts, body) = request.into_parts();
        let (info, method) = (RequestInfo::parse(&parts.uri).unwrap(), parts.method.clone());
        let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let forward = async move {
            inner.send(http::Request::from_parts(parts, bytes.to_vec().into())).await.unwrap().map(Body::new)
        };
        if info.resource.plural.is_empty() {
            return self.discover(&info.api_version);
        }
        if method == Method::GET {
            return forward.await;
        }
        if info.resource.plural == "events" {
            return self.record_event(&info, body);
        }
        let (head, id) = self.describe(&method, &info, &body);
        if let Some(fault) = self.faults.lock().iter().find(|fault| is_match(&fault.head, &head)) {
            let code = StatusCode::from_u16(super::parse(fault.fields["code"].clone())).unwrap();
            return (code, Json(fault.fields.clone())).into_response();
        }
        let response = forward.await;
        let mut result = self.server.storage().get(&id).and_then(|stored| stored.value()).unwrap_or_default();
        if info.subresource == "status" {
            result = result["status"].take();
        }
        self.writes.lock().push(Write { head, result, is_conflict: response.status() == StatusCode::CONFLICT });
        response
    }

    fn discover(&self, api_version: &str) -> Response {
        let served = self.kinds.iter().filter(|kind| kind.api_version == api_version);
        let resources = served.map(|kind| json!({"name": kind.plural, "kind": kind.name, "namespaced": true}));
        Json(json!({"resources": Vec::from_iter(resources)})).into_response()
    }

    fn record_event(&self, info: &RequestInfo, event: Value) -> Response {
        let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let subject = short_name(&Key::new(&info.key.namespace, text("/involvedObject/name")));
        let head = format!("event {} {} {subject}", text("/reason"), text("/involvedObject/kind"));
        self.writes.lock().push(Write { head, result: event.clone(), is_conflict: false });
        Json(event).into_response()
    }

    /// The head of a write, and its object. The verb names the effect, so an apply is a `create` or an `update`.
    fn describe(&self, method: &Method, info: &RequestInfo, body: &Value) -> (String, Id) {
        let name = body["metadata"]["name"].as_str().filter(|_| info.is_collection).unwrap_or(&info.key.name);
        let id = Id { resource: info.resource.clone(), key: Key::new(&info.key.namespace, name) };
        let mut storage = self.server.storage();
        if let Some(kind) = body["kind"].as_str().filter(|_| *method != Method::DELETE) {
            storage.kinds.entry(id.resource.clone()).or_insert_with(|| kind.to_owned());
        }
        let verb = match method.as_str() {
            _ if !info.subresource.is_empty() => &info.subresource,
            "DELETE" => "delete",
            "PATCH" if storage.get(&id).is_ok() || body["kind"].is_null() => "update",
            _ => "create",
        };
        (format!("{verb} {}", title(&storage, &id)), id)
    }
}

/// How a table names an object: `Kind name`, or `Kind namespace/name` outside the default namespace.
pub(super) fn title(storage: &Storage, id: &Id) -> String {
    format!("{} {}", storage.kinds.get(&id.resource).unwrap_or(&id.resource.plural), short_name(&id.key))
}

fn short_name(key: &Key) -> String {
    if key.namespace == NAMESPACE { key.name.clone() } else { key.to_string() }
}
