//! The API server client: every request has a timeout and is counted, and every write checks the Lease.

mod discovery;
pub(crate) mod election;
mod error;
pub mod events;
pub(crate) mod leader;
pub(crate) mod object;
mod retry_after;

use std::{sync::Arc, time::Duration};

use futures::{AsyncBufReadExt, Stream, StreamExt, TryStreamExt};
use http_body_util::LengthLimitError;
use kube::{
    api::{
        DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, WatchEvent, WatchParams,
    },
    client::Body,
    core::{ListMeta, Request, Status},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub use self::{error::ApiError, leader::LeaseWatch};
use crate::{Key, Kind, Object, cache::Scope, client::leader::Leadership, preview::Preview, process::metrics};

pub(crate) const FIELD_MANAGER: &str = "weir";

/// The timeout of a request. It exceeds a webhook's usual 10 s, so that the server's own explanation arrives first.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// The byte limit of a list page, since one object may have a mebibyte and more.
const MAX_PAGE_BYTES: usize = 8 << 20;

/// A client whose writes fail, unsent, unless this replica leads.
#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    guard: Option<Leadership>,
    manager: &'static str,
    discovery: Arc<discovery::Discovery>,
    throttle: Arc<retry_after::Throttle>,
    preview: Option<Arc<Preview>>,
    namespaces: Arc<[String]>,
    /// The quota of one namespace in one cache.
    pub(crate) namespace_cache_bytes: usize,
}

#[derive(Deserialize)]
pub(crate) struct Page {
    pub(crate) metadata: ListMeta,
    pub(crate) items: Vec<Object>,
}

impl Cluster {
    pub(crate) fn new(client: kube::Client, leadership: Leadership) -> Self {
        Self {
            client,
            guard: Some(leadership),
            manager: FIELD_MANAGER,
            discovery: Arc::default(),
            throttle: Arc::default(),
            preview: None,
            namespaces: Arc::default(),
            namespace_cache_bytes: usize::MAX,
        }
    }

    /// A client whose caches hold only the objects of `namespaces`, or all if there are none.
    pub(crate) fn with_namespaces(self, namespaces: &[String]) -> Self {
        Self { namespaces: namespaces.into(), ..self }
    }

    /// The namespaces that this process serves. Empty for all.
    pub fn namespaces(&self) -> &[String] {
        &self.namespaces
    }

    /// Whether `namespace` is one of [`Self::namespaces`] and is deleted, which takes our permissions in it along.
    pub async fn has_lost(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|served| served == namespace)
            && (self.get(&Kind::NAMESPACE, &Key::new("", namespace)).await)
                .is_ok_and(|live| live.is_none_or(|live| live.deleting))
    }

    pub(crate) fn for_preview(client: kube::Client, preview: Arc<Preview>) -> Self {
        Self { preview: Some(preview), ..Self::new(client, Leadership::default()).unguarded() }
    }

    /// Present under `render` and `plan`. Writes then go to a copy, and nothing may connect to a broker or a sink.
    pub fn preview(&self) -> Option<&Arc<Preview>> {
        self.preview.as_ref()
    }

    /// Whether this is `render`, for which nothing exists but what the files hold.
    pub fn is_offline(&self) -> bool {
        self.preview().is_some_and(|preview| preview.offline)
    }

    /// A client whose writes skip the Lease check: for the Lease itself, for Events, which every replica writes, and
    /// for a process that elects no leader.
    pub fn unguarded(&self) -> Self {
        Self { guard: None, ..self.clone() }
    }

    /// A client whose writes have another field manager.
    pub(crate) fn as_manager(&self, manager: &'static str) -> Self {
        Self { manager, ..self.clone() }
    }

    /// Reads an object from the server, past every cache.
    pub async fn get(&self, kind: &Kind, key: &Key) -> Result<Option<Object>, ApiError> {
        self.get_as(kind, key).await
    }

    pub(crate) async fn get_as<T: DeserializeOwned>(&self, kind: &Kind, key: &Key) -> Result<Option<T>, ApiError> {
        let request = collection(kind, &key.namespace)?.get(segment(&key.name)?, &GetParams::default())?;
        match self.send("get", &kind.plural, request).await {
            Err(error) if error.is_not_found() => Ok(None),
            response => parsed(&response?).map(Some),
        }
    }

    /// Lists one page. `None` if a page of several objects would exceed [`MAX_PAGE_BYTES`].
    pub(crate) async fn page(
        &self,
        kind: &Kind,
        scope: &Scope,
        limit: u32,
        continue_token: Option<String>,
    ) -> Result<Option<Page>, ApiError> {
        let params = ListParams {
            label_selector: scope.labels.clone(),
            field_selector: scope.field_selector(),
            limit: Some(limit),
            continue_token,
            ..ListParams::default()
        };
        let request = collection(kind, &scope.namespace)?.list(&params)?;
        let read = async {
            let body = self.send_raw(&kind.plural, request).await?;
            let max_bytes = if limit > 1 { MAX_PAGE_BYTES } else { usize::MAX };
            match axum::body::to_bytes(axum::body::Body::new(body), max_bytes).await.map_err(axum::Error::into_inner) {
                Ok(body) => serde_json::from_slice(&body).map(Some).map_err(ApiError::no_response),
                Err(error) if error.is::<LengthLimitError>() => Ok(None),
                Err(error) => Err(ApiError::no_response(error)),
            }
        };
        self.throttle.wait(&kind.plural).await?;
        measured("list", &kind.plural, read).await
    }

    pub(crate) async fn watch(
        &self,
        kind: &Kind,
        scope: &Scope,
        version: &str,
        seconds: u32,
    ) -> Result<impl Stream<Item = Result<WatchEvent<Object>, ApiError>> + use<>, ApiError> {
        let params = WatchParams {
            label_selector: scope.labels.clone(),
            field_selector: scope.field_selector(),
            timeout: Some(seconds),
            ..WatchParams::default()
        };
        let request = collection(kind, &scope.namespace)?.watch(&params, version)?;
        self.throttle.wait(&kind.plural).await?;
        let body = measured("watch", &kind.plural, self.send_raw(&kind.plural, request)).await?;
        let lines =
            axum::body::Body::new(body).into_data_stream().map_err(std::io::Error::other).into_async_read().lines();
        // A connection that breaks only ends the watch. The next one tells whether the server is there.
        Ok(lines.scan((), |(), line| std::future::ready(line.ok().map(|line| parsed(&line)))))
    }

    /// Creates an object, and fails with a conflict if the name is taken.
    pub async fn create(&self, kind: &Kind, namespace: &str, object: &Value) -> Result<Object, ApiError> {
        let request = collection(kind, namespace)?.create(&self.post_params(), object.to_string().into_bytes())?;
        self.write("create", kind, request).await
    }

    /// Has the API server admit `object`, webhooks included, but store nothing.
    pub async fn create_dry_run(&self, kind: &Kind, namespace: &str, object: &Value) -> Result<(), ApiError> {
        let params = PostParams { dry_run: true, ..self.post_params() };
        let request = collection(kind, namespace)?.create(&params, object.to_string().into_bytes())?;
        self.write("dry-run", kind, request).await.map(drop)
    }

    /// As [`Self::create`], but an unknown field is refused, as it is by an apply.
    pub(crate) async fn create_strictly(
        &self,
        kind: &Kind,
        namespace: &str,
        object: &Value,
    ) -> Result<Object, ApiError> {
        let mut request = collection(kind, namespace)?.create(&self.post_params(), object.to_string().into_bytes())?;
        // kube has no setting for this. The URI already has a query, for the field manager.
        *request.uri_mut() =
            format!("{}&fieldValidation=Strict", request.uri()).parse().map_err(ApiError::no_response)?;
        self.write("create", kind, request).await
    }

    /// Posts to a subresource such as a ServiceAccount's `token`.
    pub(crate) async fn create_in(
        &self,
        kind: &Kind,
        key: &Key,
        subresource: &str,
        body: &Value,
    ) -> Result<Object, ApiError> {
        let (name, body) = (segment(&key.name)?, body.to_string().into_bytes());
        let request =
            collection(kind, &key.namespace)?.create_subresource(subresource, name, &self.post_params(), body)?;
        self.write("create", kind, request).await
    }

    pub(crate) async fn apply(&self, kind: &Kind, key: &Key, object: &Value) -> Result<Object, ApiError> {
        let params = PatchParams::apply(self.manager).force().validation_strict();
        let request = collection(kind, &key.namespace)?.patch(segment(&key.name)?, &params, &Patch::Apply(object))?;
        self.write("apply", kind, request).await
    }

    /// Sends a JSON patch, which fails with a conflict unless the object is still exactly `read`.
    pub async fn patch(&self, kind: &Kind, read: &Object, patch: json_patch::Patch) -> Result<Object, ApiError> {
        read.track_own_write(self.patch_at(kind, read, None, patch)).await
    }

    /// Replaces the values at these JSON pointers, under the same condition as [`Self::patch`].
    pub async fn set(&self, kind: &Kind, read: &Object, values: &[(&str, Value)]) -> Result<Object, ApiError> {
        self.patch(kind, read, add_operations(values)?).await
    }

    /// Sets one annotation, under the same condition as [`Self::patch`].
    pub async fn annotate(&self, kind: &Kind, read: &Object, key: &str, value: &str) -> Result<Object, ApiError> {
        // A JSON patch would have to know whether there are annotations, and `read` does not hold them all.
        let patch = json!({"metadata": {"resourceVersion": read.resource_version, "annotations": {key: value}}});
        let params = self.patch_params();
        let name = segment(&read.key.name)?;
        let request = collection(kind, &read.key.namespace)?.patch(name, &params, &Patch::Merge(patch))?;
        read.track_own_write(self.write("patch", kind, request)).await
    }

    pub(crate) async fn set_status(&self, kind: &Kind, read: &Object, status: Value) -> Result<Object, ApiError> {
        self.patch_at(kind, read, Some("status"), add_operations(&[("/status", status)])?).await
    }

    /// Replaces the finalizers. It skips [`Object::track_own_write`]: finalizers never count as an edit, and a real
    /// edit that races with this write must still be seen as one.
    pub(crate) async fn set_finalizers(&self, kind: &Kind, read: &Object, all: &[&str]) -> Result<Object, ApiError> {
        self.patch_at(kind, read, None, add_operations(&[("/metadata/finalizers", json!(all))])?).await
    }

    async fn patch_at(
        &self,
        kind: &Kind,
        read: &Object,
        subresource: Option<&str>,
        mut patch: json_patch::Patch,
    ) -> Result<Object, ApiError> {
        patch.0.extend(add_operations(&[("/metadata/resourceVersion", json!(read.resource_version))])?.0);
        let params = self.patch_params();
        let (collection, name) = (collection(kind, &read.key.namespace)?, segment(&read.key.name)?);
        let request = match subresource {
            Some(subresource) => collection.patch_subresource(subresource, name, &params, &Patch::<()>::Json(patch)),
            None => collection.patch(name, &params, &Patch::<()>::Json(patch)),
        };
        self.write("patch", kind, request?).await
    }

    /// Deletes `read`, but no later object of the same name. One that is already gone is no error.
    pub async fn delete(&self, kind: &Kind, read: &Object) -> Result<(), ApiError> {
        let same_object = Preconditions { uid: Some(read.uid.clone()), resource_version: None };
        let params = DeleteParams::background().preconditions(same_object);
        let request = collection(kind, &read.key.namespace)?.delete(segment(&read.key.name)?, &params)?;
        match self.send("delete", &kind.plural, request).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    fn post_params(&self) -> PostParams {
        PostParams { field_manager: Some(self.manager.to_owned()), ..PostParams::default() }
    }

    fn patch_params(&self) -> PatchParams {
        PatchParams { field_manager: Some(self.manager.to_owned()), ..PatchParams::default() }
    }

    /// Fails unless this replica may write now. A Lease does not fence, so call it right before a write to a broker.
    pub fn check_lease(&self) -> Result<(), ApiError> {
        if self.guard.as_ref().is_none_or(Leadership::is_held) { Ok(()) } else { Err(ApiError::not_leader()) }
    }

    async fn write(&self, verb: &str, kind: &Kind, request: http::Request<Vec<u8>>) -> Result<Object, ApiError> {
        parsed(&self.send(verb, &kind.plural, request).await?)
    }

    async fn send(&self, verb: &str, resource: &str, request: http::Request<Vec<u8>>) -> Result<String, ApiError> {
        self.throttle.wait(resource).await?;
        // After the wait, in which the Lease may have run out.
        if request.method() != http::Method::GET {
            self.check_lease()?;
        }
        measured(verb, resource, async { text(self.send_raw(resource, request).await?).await }).await
    }

    /// Sends a request and returns the body of a successful response. kube's own methods drop an error's headers, and
    /// log what they cannot parse, which may be a Secret.
    async fn send_raw(&self, resource: &str, request: http::Request<Vec<u8>>) -> Result<Body, ApiError> {
        let (head, body) = self.client.send(request.map(Body::from)).await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let text = text(body).await?;
        let message = serde_json::from_str(&text).map_or_else(|_| text.trim().to_owned(), |it: Status| it.message);
        let refusal = ApiError::refused(head.status.as_u16(), message);
        self.throttle.observe(resource, &head.headers, &refusal);
        Err(refusal)
    }
}

async fn text(body: Body) -> Result<String, ApiError> {
    String::from_utf8(body.collect_bytes().await?.into()).map_err(ApiError::no_response)
}

fn parsed<T: DeserializeOwned>(response: &str) -> Result<T, ApiError> {
    serde_json::from_str(response).map_err(ApiError::no_response)
}

async fn measured<T>(
    verb: &str,
    resource: &str,
    call: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let timer = metrics::API_DURATION.with_label_values(&[verb]).start_timer();
    let result = tokio::time::timeout(REQUEST_TIMEOUT, Box::pin(call)).await;
    let result = result.unwrap_or_else(|elapsed| Err(ApiError::no_response(elapsed)));
    timer.observe_duration();
    let code = match &result {
        Ok(_) => "2xx".to_owned(),
        Err(error) => error.code().map_or_else(|| "none".to_owned(), |code| code.to_string()),
    };
    metrics::API_REQUESTS.with_label_values(&[verb, resource, &code]).inc();
    result
}

fn add_operations(values: &[(&str, Value)]) -> Result<json_patch::Patch, ApiError> {
    let operations = values.iter().map(|(path, value)| json!({"op": "add", "path": path, "value": value}));
    serde_json::from_value(operations.collect()).map_err(ApiError::no_response)
}

fn api_root(api_version: &str) -> String {
    if api_version.contains('/') { format!("/apis/{api_version}") } else { format!("/api/{api_version}") }
}

fn collection(kind: &Kind, namespace: &str) -> Result<Request, ApiError> {
    let root = api_root(&kind.api_version);
    Ok(Request::new(match namespace {
        "" => format!("{root}/{}", kind.plural),
        namespace => format!("{root}/namespaces/{}/{}", segment(namespace)?, kind.plural),
    }))
}

/// Checks that `name` is safe as one path segment, since users choose the names that we look up.
fn segment(name: &str) -> Result<&str, ApiError> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte));
    if plain && !matches!(name, "" | "." | "..") {
        Ok(name)
    } else {
        Err(ApiError::refused(400, format!("{name:?} is not a valid name")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_change_the_path() {
        for name in ["", ".", "..", "../secrets/a", "a/status", "a?watch=1", "a%2Fb", "a#b", "a b"] {
            assert!(segment(name).is_err(), "{name:?}");
        }
        for name in ["a", "a.b-c", "system:a"] {
            assert_eq!(segment(name).unwrap(), name);
        }
    }
}
