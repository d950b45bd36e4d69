//! The socket through which a cluster's users reach into it. A request is one line; the answer is one line, empty
//! for success. After a successful `Dial`, the connection carries that TCP stream.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpStream, UnixListener, UnixStream},
};

use super::control_plane::ControlPlane;
use crate::folder::Folder;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Dial(SocketAddr),
    StopApiServer,
    StartApiServer,
    StopControllerManager,
}

impl Request {
    /// Sends the request from outside the cluster.
    pub(crate) async fn send(&self, folder: &Folder) -> Result<BufReader<UnixStream>> {
        let mut stream = BufReader::new(UnixStream::connect(folder.control_socket()).await?);
        stream.write_all(format!("{}\n", serde_json::to_string(self)?).as_bytes()).await?;
        let mut answer = String::new();
        stream.read_line(&mut answer).await?;
        ensure!(answer == "\n", "{}", answer.trim_end());
        Ok(stream)
    }
}

pub(super) fn serve(folder: &Folder, plane: Arc<ControlPlane>) -> Result<impl Future<Output = Result<()>> + use<>> {
    let listener = UnixListener::bind(folder.control_socket())?;
    Ok(async move {
        loop {
            tokio::spawn(answer(BufReader::new(listener.accept().await?.0), plane.clone()));
        }
    })
}

async fn answer(mut stream: BufReader<UnixStream>, plane: Arc<ControlPlane>) -> Result<()> {
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    let outcome = match serde_json::from_str(&line)? {
        Request::Dial(address) => TcpStream::connect(address).await.map(Some).map_err(Into::into),
        Request::StopApiServer => plane.stop_api_server().await.map(|()| None),
        Request::StartApiServer => plane.start_api_server().await.map(|()| None),
        Request::StopControllerManager => plane.stop_controller_manager().await.map(|()| None),
    };
    // A stream must not keep the servers alive when the host ends.
    drop(plane);
    let error = outcome.as_ref().err().map(|error| format!("{error:#}").replace('\n', " ")).unwrap_or_default();
    stream.write_all(format!("{error}\n").as_bytes()).await?;
    if let Ok(Some(mut target)) = outcome {
        target.set_nodelay(true)?;
        copy_bidirectional(&mut stream, &mut target).await?;
    }
    Ok(())
}
