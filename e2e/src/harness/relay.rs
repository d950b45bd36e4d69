//! A relay between a controller and the real API server, which a test can make hold writes and delay watches.

use std::{sync::Arc, time::Instant};

use anyhow::Result;
use axum::body::Body;
use axum_server::{
    accept::Accept,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use bytes::Bytes;
use futures::StreamExt;
use http::{
    Method, Request, Response,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER},
};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    net::UnixListener,
    sync::{mpsc, oneshot, watch},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::BACKGROUND;
use crate::{
    Cluster, Json,
    host::{network::RELAY_NAMESPACE, services::SOCKET_ANNOTATION},
};

/// Passes everything on, with its sender's own credentials, until told otherwise. It stops when dropped.
pub struct Relay {
    cluster: Cluster,
    host: String,
    state: Arc<State>,
    _server: AbortOnDropHandle<()>,
}

type Lag = Box<dyn Fn(&str) -> bool + Send + Sync>;

struct State {
    server: kube::Client,
    /// Ends the connections that are open now.
    connections: Mutex<CancellationToken>,
    /// Makes the connections that are open now go silent.
    silence: Mutex<CancellationToken>,
    throttle: Mutex<Option<Throttle>>,
    holder: Mutex<Option<mpsc::UnboundedSender<HeldWrite>>>,
    lag: watch::Sender<Lag>,
    /// No watch can start before this revision.
    compacted: Mutex<u64>,
}

struct Throttle {
    resource: String,
    seconds: u64,
    refusals: mpsc::UnboundedSender<Instant>,
}

/// The writes that come while this lives, except those of Leases and Events.
pub struct HeldWrites(mpsc::UnboundedReceiver<HeldWrite>);

/// A write whose sender waits. If it is dropped, the sender's connection closes without an answer.
pub struct HeldWrite {
    pub request: Request<Bytes>,
    state: Arc<State>,
    connection: CancellationToken,
    answer: Option<Response<Body>>,
    release: oneshot::Sender<Option<Response<Body>>>,
}

impl Relay {
    pub async fn start(cluster: &Cluster, name: &str) -> Self {
        let socket = cluster.folder().file(&format!("relay-{:x}.sock", fastrand::u64(..)));
        let service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": name, "annotations": {SOCKET_ANNOTATION: socket}},
            "spec": {"ports": [{"name": "https", "port": 443}]},
        });
        let listening = BACKGROUND.spawn(listen(cluster.clone(), socket)).await.expect("it does not panic");
        let (state, server) = listening.expect("the relay starts");
        let namespace = cluster.namespace_named(RELAY_NAMESPACE).await;
        namespace.apply_json(&service).await;
        let address = namespace.service_address(name, 443).await;
        namespace.eventually("the relay's Service", || cluster.connect(address)).await;
        Self { cluster: cluster.clone(), host: format!("{name}.{RELAY_NAMESPACE}.svc"), state, _server: server }
    }

    /// The variables that lead a container here.
    pub fn env(&self) -> Value {
        json!([{"name": "KUBERNETES_SERVICE_HOST", "value": self.host}])
    }

    pub fn hold_writes(&self) -> HeldWrites {
        let (holder, writes) = mpsc::unbounded_channel();
        *self.state.holder.lock() = Some(holder);
        HeldWrites(writes)
    }

    /// Keeps back the events of each watch whose resource, such as `deployments`, `lags`.
    pub fn lag_watches(&self, lags: impl Fn(&str) -> bool + Send + Sync + 'static) {
        _ = self.state.lag.send_replace(Box::new(lags));
    }

    pub fn catch_up(&self) {
        self.lag_watches(|_| false);
    }

    /// Loses the events that were kept back, and has the API server refuse to go on from any version so far.
    pub async fn expire_watches(&self) {
        let list = self.cluster.api().get("/api/v1/namespaces?limit=1").await.expect("the API server answers");
        *self.state.compacted.lock() = list["metadata"]["resourceVersion"].text().parse().expect("it is a number");
        self.disconnect();
        self.catch_up();
    }

    /// Passes nothing more on the connections that are open now, and does not close them. New ones work.
    pub fn silence(&self) {
        std::mem::take(&mut *self.state.silence.lock()).cancel();
    }

    /// Refuses each request for all of a `resource` with 429 and `Retry-After`, and reports when, while the receiver lives.
    pub fn throttle(&self, resource: &str, seconds: u64) -> mpsc::UnboundedReceiver<Instant> {
        let (refusals, receiver) = mpsc::unbounded_channel();
        *self.state.throttle.lock() = Some(Throttle { resource: resource.into(), seconds, refusals });
        receiver
    }

    /// Closes every connection, and forgets the writes that came on them.
    pub fn disconnect(&self) {
        std::mem::take(&mut *self.state.connections.lock()).cancel();
    }
}

impl HeldWrites {
    pub async fn next(&mut self) -> HeldWrite {
        loop {
            let write = self.0.recv().await.expect("nothing else holds the relay's writes");
            if !write.connection.is_cancelled() {
                return write;
            }
        }
    }
}

impl HeldWrite {
    /// Sends the write to the API server but keeps the answer back, and tells whether it was accepted.
    pub async fn land(&mut self) -> bool {
        let (state, request) = (self.state.clone(), self.request.clone());
        let answer = BACKGROUND.spawn(async move { state.forward(request).await }).await.expect("it does not panic");
        self.answer.insert(answer.expect("the API server answers")).status().is_success()
    }

    /// Lets the write and its answer go their way.
    pub fn release(self) {
        _ = self.release.send(self.answer);
    }
}

async fn listen(cluster: Cluster, socket: std::path::PathBuf) -> Result<(Arc<State>, AbortOnDropHandle<()>)> {
    let kubeconfig = Kubeconfig::read_from(cluster.kubeconfig())?;
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // Each request keeps its sender's credentials.
    config.auth_info = AuthInfo::default();
    config.default_retry = false;
    config.proxy_url = None;
    let state = Arc::new(State {
        server: config.try_into()?,
        connections: Mutex::default(),
        silence: Mutex::default(),
        throttle: Mutex::default(),
        holder: Mutex::default(),
        lag: watch::Sender::new(Box::new(|_: &str| false)),
        compacted: Mutex::default(),
    });

    let folder = cluster.folder();
    let tls = RustlsConfig::from_pem_file(folder.file("serving.crt"), folder.file("serving.key")).await?;
    let mut tls = Arc::unwrap_or_clone(tls.get_inner());
    tls.alpn_protocols = vec![b"http/1.1".into()];
    let tls = RustlsAcceptor::new(RustlsConfig::from_config(Arc::new(tls)));
    let server = tokio::spawn(serve(UnixListener::bind(socket)?, tls, state.clone()));
    Ok((state, AbortOnDropHandle::new(server)))
}

async fn serve(listener: UnixListener, tls: RustlsAcceptor, state: Arc<State>) {
    while let Ok((stream, _)) = listener.accept().await {
        let (handshake, state, connection) = (tls.accept(stream, ()), state.clone(), state.connections.lock().clone());
        let silence = state.silence.lock().clone();
        tokio::spawn(connection.clone().run_until_cancelled_owned(async move {
            let service = service_fn(|request| answer(request, state.clone(), connection.clone()));
            let mut served = http1::Builder::new().serve_connection(TokioIo::new(handshake.await?.0), service);
            match silence.run_until_cancelled(&mut served).await {
                Some(ended) => anyhow::Ok(ended?),
                None => std::future::pending().await,
            }
        }));
    }
}

async fn answer(
    request: Request<Incoming>,
    state: Arc<State>,
    connection: CancellationToken,
) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body.collect().await?.to_bytes());
    if let Some(Throttle { resource, seconds, refusals }) = &*state.throttle.lock()
        && request.uri().path().rsplit('/').next() == Some(resource)
        && refusals.send(Instant::now()).is_ok()
    {
        // As the API server's own flow control answers: in plain text, with the time only in the header.
        return Ok(Response::builder().status(429).header(RETRY_AFTER, *seconds).body("Too many requests".into())?);
    }
    if request.uri().query().is_some_and(|query| query.contains("watch=true")) {
        return state.watch(request).await;
    }
    let is_routine = request.uri().path().split('/').any(|part| matches!(part, "leases" | "events"));
    let holder = state.holder.lock().clone().filter(|_| request.method() != Method::GET && !is_routine);
    if let Some(holder) = holder {
        let (release, released) = oneshot::channel();
        let held = HeldWrite { request: request.clone(), state: state.clone(), connection, answer: None, release };
        if holder.send(held).is_ok()
            && let Some(answer) = released.await?
        {
            return Ok(answer);
        }
    }
    state.forward(request).await
}

impl State {
    async fn forward(&self, request: Request<Bytes>) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let headers = head.headers.iter().filter(|(name, _)| [ACCEPT, AUTHORIZATION, CONTENT_TYPE].contains(name));
        let request = Request::builder().method(&head.method).uri(&head.uri);
        let request = headers.fold(request, |request, (name, value)| request.header(name, value));
        Ok(self.server.send(request.body(body.into())?).await?.map(Body::new))
    }

    async fn watch(&self, mut request: Request<Bytes>) -> Result<Response<Body>> {
        let (uri, compacted) = (request.uri().to_string(), *self.compacted.lock());
        let version = uri.split(['?', '&']).find_map(|parameter| parameter.strip_prefix("resourceVersion="));
        if let Some(old) = version.filter(|version| version.parse().is_ok_and(|version: u64| version < compacted)) {
            // No cache of the API server reaches back that far, so the refusal is its own.
            *request.uri_mut() = uri.replace(&format!("resourceVersion={old}"), "resourceVersion=1").parse()?;
        }
        let resource = request.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
        let lag = self.lag.subscribe();
        let in_time = move |events| {
            let (mut lag, resource) = (lag.clone(), resource.clone());
            async move {
                _ = lag.wait_for(|lags| !lags(&resource)).await;
                events
            }
        };
        Ok(self.forward(request).await?.map(|body| Body::from_stream(body.into_data_stream().then(in_time))))
    }
}
