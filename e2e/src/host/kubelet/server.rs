//! The kubelet's endpoints that the API server passes requests on to: logs, and port forwarding.

use std::net::SocketAddr;

use anyhow::Result;
use axum::{
    Router,
    routing::{any, get},
};
use axum_server::tls_rustls::RustlsConfig;

use super::{logs, port_forward};
use crate::{folder::Folder, host::network::GATEWAY};

pub(super) const PORT: u16 = 10250;

pub(super) async fn serve(folder: &Folder) -> Result<()> {
    let tls = RustlsConfig::from_pem_file(folder.file("serving.crt"), folder.file("serving.key")).await?;
    let routes = Router::new()
        .route("/containerLogs/{namespace}/{pod}/{container}", get(logs::logs))
        .route("/portForward/{namespace}/{pod}", any(port_forward::accept));
    let server = axum_server::bind_rustls(SocketAddr::from((GATEWAY, PORT)), tls);
    Ok(server.serve(routes.with_state(folder.clone()).into_make_service()).await?)
}
