//! Connections to pods through the API server's port forwarding, which needs no route to the cluster's network.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, header::HOST};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use kube::api::Portforwarder;
use serde_json::Value;
use tokio::{io::DuplexStream, time::timeout};

use crate::{
    api::{Api, Error, PODS, encode},
    json::Json,
    kinds::Object,
};

/// Above the size of a controller's metrics for ten thousand objects, and of any state.
const MAX_BODY: usize = 64 << 20;

/// Ends its connection when dropped.
pub(crate) struct Tunnel(Portforwarder);

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Connects to a port on the loopback interface of `pod`.
pub(crate) async fn connect(api: &Api, pod: &Value, port: u16) -> Result<(Tunnel, DuplexStream)> {
    let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(api.client.clone(), &encode(pod.namespace()));
    let what = format!("pod {}", pod.name());
    let mut tunnel = Tunnel(api.call(&what, pods.portforward(&encode(pod.name()), &[port])).await?);
    let stream = tunnel.0.take_stream(port).context("the port is not forwarded")?;
    Ok((tunnel, stream))
}

/// Makes one HTTP request to a port of `pod`.
pub(crate) async fn request(
    api: &Api,
    pod: &Value,
    port: u16,
    mut request: Request<Bytes>,
    deadline: Duration,
) -> Result<Response<Bytes>> {
    let (_tunnel, stream) = connect(api, pod, port).await?;
    request.headers_mut().insert(HOST, HeaderValue::from_static("localhost"));
    let exchange = async {
        let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        let (head, body) = sender.send_request(request.map(Full::new)).await?.into_parts();
        let body = Limited::new(body, MAX_BODY).collect().await.map_err(|error| anyhow!("{error}"))?;
        anyhow::Ok(Response::from_parts(head, body.to_bytes()))
    };
    let answer = timeout(deadline, exchange).await.map_err(anyhow::Error::from).flatten();
    answer.with_context(|| format!("pod {} does not answer on port {port}", pod.name()))
}

pub(crate) fn is_running(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running"
}

/// The running pods of an Inbound or a StreamProcessor, the ready ones first.
pub(crate) async fn pods_of(api: &Api, object: &Object) -> Result<Vec<Value>, Error> {
    let Some(selector) = object.status()["selector"].filled() else { return Ok(Vec::new()) };
    let mut pods = api.list(PODS, Some(&api.namespace), selector).await?;
    pods.retain(is_running);
    pods.sort_by_key(|pod| {
        (pod["metadata"]["deletionTimestamp"].is_string(), pod.condition("Ready")["status"] != "True")
    });
    Ok(pods)
}
