//! The direct client: one request that is prepared once, on connections that stay open.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{Request, header::HOST};
use http_body_util::Full;
use hyper::client::conn::http1::handshake;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde::{Deserialize, Serialize};
use tokio::{net::TcpStream, task::JoinHandle};
use tokio_rustls::TlsConnector;

use crate::web::Connection;

static CALLERS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

#[derive(Deserialize, Serialize)]
pub(crate) struct Load {
    pub(crate) sink: SocketAddr,
    pub(crate) run: String,
    /// The sink's authority as PEM, for HTTPS.
    pub(crate) ca: Option<String>,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) concurrency: usize,
}

/// Calls until [`stop`]. A call that fails ends the program, since fewer callers would flatter what is compared.
pub(super) fn start(Load { sink, run, ca, headers, concurrency }: Load) -> Result<()> {
    let request = Request::post(format!("/{run}")).header(HOST, sink.to_string());
    let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
    let request = request.body(Full::from(super::payload(0, 0)))?;
    let tls = ca.as_deref().map(connector).transpose()?;
    CALLERS.lock().extend((0..concurrency).map(|_| {
        let (request, tls) = (request.clone(), tls.clone());
        tokio::spawn(async move {
            if let Err(error) = call(sink, tls, request).await {
                eprintln!("a direct call failed: {error:#}");
                std::process::exit(1);
            }
        })
    }));
    Ok(())
}

pub(super) fn stop() {
    CALLERS.lock().drain(..).for_each(|caller| caller.abort());
}

fn connector(ca: &str) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.as_bytes())?)?;
    let config = ClientConfig::builder_with_provider(super::crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

async fn call(sink: SocketAddr, tls: Option<TlsConnector>, request: Request<Full<Bytes>>) -> Result<()> {
    let stream = TcpStream::connect(sink).await?;
    stream.set_nodelay(true)?;
    match tls {
        Some(tls) => repeat(tls.connect(sink.ip().into(), stream).await?, request).await,
        None => repeat(stream, request).await,
    }
}

async fn repeat(connection: impl Connection, request: Request<Full<Bytes>>) -> Result<()> {
    let (mut sender, driver) = handshake(TokioIo::new(connection)).await?;
    tokio::spawn(driver);
    loop {
        sender.ready().await?;
        let status = sender.send_request(request.clone()).await?.status();
        ensure!(status.is_success(), "the sink answered {status}");
    }
}
