//! Asks our own container in a pod, on the port of its probes.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, StatusCode, header::HOST};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use shared::Object;
use tokio::net::TcpStream;

use crate::resources::Workload;

/// What a container says changes without any change to its pod.
pub(super) const ASK_EVERY: Duration = Duration::from_secs(5);
/// Short, because a NetworkPolicy may drop the request and other passes wait for their turn.
const ASK_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_ANSWER_BYTES: usize = 32 * 1024;

pub(super) struct Container {
    address: SocketAddr,
    pub(super) is_ready: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    #[serde(rename = "podIP")]
    address: Option<IpAddr>,
    #[serde(rename = "hostIP")]
    node_address: Option<IpAddr>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    ready: bool,
}

impl Container {
    /// That of `workload` in `pod`, if it has an address. A node's own ports are never asked.
    pub(super) fn of(workload: &Workload, pod: &Object) -> Option<Self> {
        let status: PodStatus = pod.parse("status").ok()?;
        let is_ready = status.container_statuses.iter().find(|it| it.name == workload.container)?.ready;
        let address = status.address.filter(|address| Some(*address) != status.node_address)?;
        Some(Self { address: SocketAddr::new(address, workload.port), is_ready })
    }

    /// The body of the answer, if it comes in time and with the `expected` status.
    pub(super) async fn get(&self, path: &str, expected: StatusCode) -> Option<Bytes> {
        let ask = async {
            let stream = TokioIo::new(TcpStream::connect(self.address).await.ok()?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.ok()?;
            let exchange = async move {
                let request = Request::get(path).header(HOST, self.address.to_string()).body(Empty::<Bytes>::new());
                let answer = sender.send_request(request.ok()?).await.ok().filter(|it| it.status() == expected)?;
                Some(Limited::new(answer.into_body(), MAX_ANSWER_BYTES).collect().await.ok()?.to_bytes())
            };
            tokio::join!(exchange, connection).0
        };
        tokio::time::timeout(ASK_TIMEOUT, ask).await.ok()?
    }
}
