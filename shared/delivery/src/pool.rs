//! The HTTP/1.1 connections to one origin.
//!
//! hyper's own pool keeps a busy connection for ever. A Service balances connections, not requests, so new pods
//! would never get traffic: here every connection retires at a set age.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Uri};
use http_body_util::Full;
use hyper::{
    body::Incoming,
    client::conn::http1::{Builder, SendRequest},
    rt::{Read, Write},
};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::time::{Instant, sleep};
use tower_service::Service;

use crate::dns::Resolver;

/// Below the five seconds of Node.js and Uvicorn: a request that crosses the server's close is lost.
const MAX_IDLE: Duration = Duration::from_secs(4);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Bounds the head of a response, and the buffer of each connection.
const MAX_BUFFER: usize = 64 * 1024;

pub(crate) type Error = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct Pool {
    origin: Uri,
    tls: Option<Arc<ClientConfig>>,
    resolver: Resolver,
    max_age: Duration,
    /// The longest idle first.
    idle: Mutex<VecDeque<Idle>>,
}

struct Idle {
    since: Instant,
    connection: Connection,
}

/// Dropping a connection closes it.
pub(crate) struct Connection {
    sender: SendRequest<Full<Bytes>>,
    retires: Instant,
}

impl Pool {
    pub(crate) fn new(origin: Uri, tls: Option<Arc<ClientConfig>>, max_age: Duration) -> Self {
        Self { origin, tls, resolver: Resolver::default(), max_age, idle: Mutex::default() }
    }

    /// Sends the request at most once. The connection may be given back when the body has been read to its end.
    pub(crate) async fn send(
        self: &Arc<Self>,
        mut request: Request<Full<Bytes>>,
    ) -> Result<(http::Response<Incoming>, Connection), Error> {
        while let Some(mut connection) = self.take() {
            if connection.sender.ready().await.is_err() {
                continue;
            }
            match connection.sender.try_send_request(request).await {
                Ok(response) => return Ok((response, connection)),
                // The request comes back only if none of it was written.
                Err(mut error) => request = error.take_message().ok_or_else(|| error.into_error())?,
            }
        }
        let mut connection = self.clone().boxed_connect().await?;
        Ok((connection.sender.send_request(request).await?, connection))
    }

    pub(crate) fn give_back(&self, connection: Connection) {
        self.idle.lock().push_back(Idle { since: Instant::now(), connection });
    }

    fn take(&self) -> Option<Connection> {
        let now = Instant::now();
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.pop_back())
            .find(|idle| now < idle.connection.retires && now < idle.since + MAX_IDLE)
            .map(|idle| idle.connection)
    }

    fn close_idle(&self) {
        let mut idle = self.idle.lock();
        while idle.pop_front_if(|idle| idle.since.elapsed() >= MAX_IDLE).is_some() {}
    }

    /// A handshake is large and rare. The box also keeps hyper's code in this crate, which is built for speed.
    #[inline(never)]
    fn boxed_connect(self: Arc<Self>) -> BoxFuture<'static, Result<Connection, Error>> {
        Box::pin(async move { self.connect().await })
    }

    async fn connect(self: &Arc<Self>) -> Result<Connection, Error> {
        let mut tcp = HttpConnector::new_with_resolver(self.resolver.clone());
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let (origin, pool) = (self.origin.clone(), Arc::downgrade(self));
        let sender = match self.tls.clone() {
            Some(tls) => handshake(HttpsConnector::from((tcp, tls)).call(origin).await?, pool).await?,
            None => handshake(tcp.call(origin).await?, pool).await?,
        };
        Ok(Connection { sender, retires: Instant::now() + self.max_age })
    }
}

async fn handshake<T>(io: T, pool: Weak<Pool>) -> hyper::Result<SendRequest<Full<Bytes>>>
where
    T: Read + Write + Unpin + Send + 'static,
{
    let (sender, mut connection) = Builder::new().max_buf_size(MAX_BUFFER).handshake(io).await?;
    // Open connections do the sweeping, so that a pool at rest costs no task.
    let sweep = async move {
        loop {
            sleep(MAX_IDLE / 2).await;
            if let Some(pool) = pool.upgrade() {
                pool.close_idle();
            }
        }
    };
    tokio::spawn(async move {
        // An error reaches the request that it concerns through the sender.
        tokio::select! {
            biased;
            _ = &mut connection => {}
            _ = sweep => {}
        }
    });
    Ok(sender)
}
