//! Port forwarding over WebSocket, as client libraries ask for it. `kubectl port-forward` speaks SPDY, and is refused.

use std::{
    fs::{self, File},
    net::Ipv4Addr,
    os::fd::AsFd,
    path::PathBuf,
};

use anyhow::{Context, Result};
use axum::{
    body::Body,
    extract::{Path, Query, Request, State},
    http::{Response, StatusCode, header},
};
use futures::{SinkExt, StreamExt};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::Deserialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::oneshot,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::derive_accept_key, protocol::Role},
};

use crate::folder::Folder;

const PROTOCOL: &str = "v4.channel.k8s.io";
/// The first byte of each message is its channel.
const DATA: u8 = 0;
const ERRORS: u8 = 1;

#[derive(Deserialize)]
pub(super) struct Options {
    port: Option<u16>,
}

pub(super) async fn accept(
    State(folder): State<Folder>,
    Path(names): Path<[String; 2]>,
    Query(options): Query<Options>,
    mut request: Request,
) -> Result<Response<Body>, (StatusCode, &'static str)> {
    let key = request.headers().get(header::SEC_WEBSOCKET_KEY).map(|key| derive_accept_key(key.as_bytes()));
    let is_plain = names.iter().all(|name| !name.contains('/') && !name.starts_with('.'));
    let (Some(key), Some(port), true) = (key, options.port, is_plain) else {
        return Err((StatusCode::BAD_REQUEST, "the local cluster forwards one port over WebSocket, and has no SPDY"));
    };
    tokio::spawn(forward(hyper::upgrade::on(&mut request), folder.pod(&names[0], &names[1]), port));
    let response = Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_ACCEPT, key)
        .header(header::SEC_WEBSOCKET_PROTOCOL, PROTOCOL);
    Ok(response.body(Body::empty()).expect("the headers are valid"))
}

async fn forward(upgrade: OnUpgrade, pod: PathBuf, port: u16) -> Result<()> {
    let message = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    let mut client = WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await?), Role::Server, None).await;
    for channel in [DATA, ERRORS] {
        client.send(message(channel, &port.to_le_bytes())).await?;
    }
    let (mut from_pod, mut to_pod) = match connect(pod, port).await {
        Ok(connection) => connection.into_split(),
        Err(error) => {
            client.send(message(ERRORS, format!("{error:#}").as_bytes())).await?;
            return Ok(client.close(None).await?);
        }
    };
    let (mut to_client, mut from_client) = client.split();
    let inward = async {
        while let Some(received) = from_client.next().await {
            if let Message::Binary(bytes) = received?
                && let [DATA, data @ ..] = &bytes[..]
            {
                to_pod.write_all(data).await?;
            }
        }
        anyhow::Ok(())
    };
    let outward = async {
        let mut buffer = vec![0; 32 * 1024];
        while let length @ 1.. = from_pod.read(&mut buffer).await? {
            to_client.send(message(DATA, &buffer[..length])).await?;
        }
        anyhow::Ok(to_client.close().await?)
    };
    tokio::select! {
        ended = inward => ended,
        ended = outward => ended,
    }
}

/// Connects to the pod's loopback interface, as a container runtime does.
async fn connect(pod: PathBuf, port: u16) -> Result<TcpStream> {
    let dial = move || {
        let pid_file = fs::read_dir(pod)?.flatten().find(|file| file.path().extension() == Some("pid".as_ref()));
        let pid = fs::read_to_string(pid_file.context("the pod runs no container")?.path())?;
        let network = File::open(format!("/proc/{pid}/ns/net"))?;
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
        anyhow::Ok(std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port))?)
    };
    // The thread stays in the pod's network, so it cannot be one of a pool.
    let (done, dialled) = oneshot::channel();
    std::thread::spawn(move || done.send(dial()).is_ok());
    let connection = dialled.await??;
    connection.set_nonblocking(true)?;
    Ok(TcpStream::from_std(connection)?)
}
