//! The two ends of a delivery benchmark. They run as pods, so that no relay is in the measured path.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use axum::{
    Router,
    extract::Query,
    routing::{get, post},
};
use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
};

const PAYLOAD: Bytes = Bytes::from_static(&[b'x'; 1024]);
/// How far the publisher runs ahead of the sink: well within the controller's buffer, so that nothing is dropped.
const WINDOW: usize = 4096;
const BATCH: usize = 64;

static RECEIVED: AtomicUsize = AtomicUsize::new(0);

/// On port 8080, is a sink (`POST /`, `/stall`) or makes load (`GET /direct`, `/record`, `/publish`, `/flood`).
#[derive(clap::Args)]
pub struct Args {}

#[derive(Deserialize)]
struct Load {
    count: usize,
    sink: SocketAddr,
    nats: SocketAddr,
    subject: String,
}

#[derive(Deserialize)]
struct Calls {
    count: usize,
    sink: SocketAddr,
    concurrency: usize,
}

pub async fn run(_: Args) -> Result<()> {
    let terminated = super::terminated()?;
    let accept = async |_: Bytes| {
        RECEIVED.fetch_add(1, Relaxed);
        StatusCode::ACCEPTED
    };
    let routes = Router::new()
        .route("/", post(accept))
        .route("/stall", post(async || std::future::pending::<()>().await))
        .route("/count", get(async || RECEIVED.load(Relaxed).to_string()))
        .route("/direct", get(async |Query(load)| timed(direct(load)).await))
        .route("/record", get(async |Query(calls)| timed(record(calls)).await))
        .route("/publish", get(async |Query(load)| timed(publish(load)).await))
        .route("/flood", get(async |Query(load)| timed(flood(load)).await));
    tokio::select! {
        result = axum::serve(TcpListener::bind("0.0.0.0:8080").await?, routes).into_future() => Ok(result?),
        () = terminated => Ok(()),
    }
}

/// Answers with the seconds that the work took.
async fn timed(work: impl Future<Output = Result<()>>) -> Result<String, (StatusCode, String)> {
    let start = Instant::now();
    work.await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")))?;
    Ok(start.elapsed().as_secs_f64().to_string())
}

async fn connect(sink: SocketAddr) -> Result<SendRequest<Full<Bytes>>> {
    let stream = TcpStream::connect(sink).await?;
    stream.set_nodelay(true)?;
    let (sender, driver) = handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    Ok(sender)
}

async fn call(sender: &mut SendRequest<Full<Bytes>>, request: Request<Bytes>) -> Result<Bytes> {
    sender.ready().await?;
    let response = sender.send_request(request.map(Full::new)).await?;
    ensure!(response.status().is_success(), "the sink answered {}", response.status());
    Ok(response.into_body().collect().await?.to_bytes())
}

/// Posts what the NATS controller would post.
async fn direct(calls: Calls) -> Result<()> {
    let event = Request::post("/")
        .header("host", calls.sink.to_string())
        .header("content-type", "application/octet-stream")
        .header("ce-specversion", "1.0")
        .header("ce-type", "dev.weir.nats.message")
        .header("ce-source", "/apis/kubeless.io/v1beta1/namespaces/bench/natstriggers/speed")
        .header("ce-time", "2025-01-01T00:00:00.123456789Z")
        .header("ce-id", "AAAAAAAAAAAAAAA")
        .header("ce-subject", "core")
        .body(PAYLOAD)?;
    repeat(event, calls).await
}

/// Posts what the Kafka dispatcher would post.
async fn record(calls: Calls) -> Result<()> {
    let event = Request::post("/")
        .header("host", calls.sink.to_string())
        .header("ce-specversion", "1.0")
        .header("ce-type", "dev.knative.kafka.event")
        .header("ce-source", "/apis/v1/namespaces/bench/kafkasources/speed#bench")
        .header("ce-time", "2025-01-01T00:00:00.123Z")
        .header("ce-id", "partition:0/offset:10000")
        .header("ce-subject", "partition:0#10000")
        .header("ce-knativekafkapartition", "0")
        .header("ce-knativekafkaoffset", "10000")
        .header("prefer", "reply")
        .header("kn-namespace", "bench")
        .body(PAYLOAD)?;
    repeat(event, calls).await
}

/// Sends a request that is prepared once, on connections that stay open.
async fn repeat(event: Request<Bytes>, Calls { count, sink, concurrency }: Calls) -> Result<()> {
    let caller = |event: Request<Bytes>| async move {
        let mut sender = connect(sink).await?;
        for _ in 0..count / concurrency {
            call(&mut sender, event.clone()).await?;
        }
        anyhow::Ok(())
    };
    for caller in Vec::from_iter((0..concurrency).map(|_| tokio::spawn(caller(event.clone())))) {
        caller.await??;
    }
    Ok(())
}

/// Publishes as fast as the sink receives, and ends when it has everything.
///
/// Like the direct request, the messages are prepared once: their sender shares the processors with what is measured.
async fn publish(Load { count, sink, nats, subject, .. }: Load) -> Result<()> {
    let message = [format!("PUB {subject} {}\r\n", PAYLOAD.len()).as_bytes(), &PAYLOAD, b"\r\n"].concat();
    let (batch, mut server) = (message.repeat(BATCH), TcpStream::connect(nats).await?);
    server.set_nodelay(true)?;
    server.write_all(b"CONNECT {\"verbose\":false}\r\n").await?;
    let mut sink = connect(sink).await?;
    let before = received(&mut sink).await?;
    let (mut sent, mut arrived) = (0, 0);
    while arrived < count {
        while sent < count.min(arrived + WINDOW) {
            let more = BATCH.min(count - sent);
            server.write_all(&batch[..more * message.len()]).await?;
            sent += more;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
        arrived = received(&mut sink).await? - before;
    }
    Ok(())
}

async fn received(sink: &mut SendRequest<Full<Bytes>>) -> Result<usize> {
    let answer = call(sink, Request::get("/count").header("host", "sink").body(Bytes::new())?).await?;
    Ok(str::from_utf8(&answer)?.parse()?)
}

/// Publishes as fast as the server takes it.
async fn flood(Load { count, nats, subject, .. }: Load) -> Result<()> {
    let (client, subject) = (async_nats::connect(nats.to_string()).await?, async_nats::Subject::from(subject));
    for _ in 0..count {
        client.publish(subject.clone(), PAYLOAD).await?;
    }
    // Nobody answers, which the server says once it has read everything before.
    _ = client.request(client.new_inbox(), Bytes::new()).await;
    Ok(())
}
