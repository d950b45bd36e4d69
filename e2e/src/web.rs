//! One HTTP/1 request over a connection that the caller opened.

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response, header::HOST};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) trait Connection: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Connection for T {}

pub(crate) async fn get(connection: impl Connection, host: &str, path: &str) -> Result<Response<String>> {
    send(connection, Request::get(path).header(HOST, host).body(Bytes::new())?).await
}

pub(crate) async fn send(connection: impl Connection, request: Request<Bytes>) -> Result<Response<String>> {
    let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(connection)).await?;
    tokio::spawn(driver);
    let (head, body) = sender.send_request(request.map(Full::new)).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    Ok(Response::from_parts(head, String::from_utf8_lossy(&body).into()))
}
