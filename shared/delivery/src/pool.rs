//! The HTTP/1.1 connections to one origin.
//!
//! hyper's own pool keeps a busy connection for ever. A Service balances connections, not requests, so new pods would
//! never get traffic. Here every connection expires at a set age.

use std::{
    collections::VecDeque,
    mem,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::{
    body::Incoming,
    client::conn::http1::{Builder, SendRequest},
};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use parking_lot::Mutex;
use rustls::ClientConfig;
use shared::tenancy::Network;
use tokio::{
    task::AbortHandle,
    time::{Instant, sleep, timeout_at},
};
use tower_service::Service;

use crate::{dns::Resolver, failure::Cause};

/// The idle timeout. It is below the five seconds of Node.js and Uvicorn, as a request that races with the server's
/// close is lost.
const MAX_IDLE: Duration = Duration::from_secs(4);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Ends a connection whose peer acknowledges nothing for this long, as a deleted pod does. A slow sink's kernel still
/// answers the keepalive probes. Linux also ends one whose peer reads no byte of a request for this long.
const TCP_USER_TIMEOUT: Duration = Duration::from_secs(45);
const KEEPALIVE: Duration = Duration::from_secs(10);
/// Bounds the head of a response, and the buffer of each connection.
const MAX_BUFFER: usize = 64 * 1024;

type Error = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct Pool {
    origin: Uri,
    tls: Option<Arc<ClientConfig>>,
    resolver: Resolver,
    max_age: Duration,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// Each with the time at which it became idle, oldest first.
    connections: VecDeque<(Instant, Pooled)>,
    has_reaper: bool,
}

/// An open connection, which is closed on drop.
pub(crate) struct Pooled {
    connection: SendRequest<Full<Bytes>>,
    io: AbortHandle,
    expires: Instant,
}

impl Drop for Pooled {
    /// An idle connection ends cleanly by itself. A busy one would go on writing a request that nobody awaits.
    fn drop(&mut self) {
        if !self.connection.is_ready() {
            self.io.abort();
        }
    }
}

impl Pool {
    pub(crate) fn new(origin: Uri, tls: Option<Arc<ClientConfig>>, max_age: Duration, network: Network) -> Self {
        Self { origin, tls, resolver: Resolver::new(network), max_age, idle: Mutex::default() }
    }

    pub(crate) fn origin(&self) -> &Uri {
        &self.origin
    }

    /// Sends the request at most once. It is unsent if there is no connection by `deadline`. Drop the response body
    /// before the connection is released.
    pub(crate) async fn send(
        self: &Arc<Self>,
        mut request: Request<Full<Bytes>>,
        now: Instant,
        deadline: Instant,
    ) -> Result<(Response<Incoming>, Pooled), Cause> {
        loop {
            let idle = self.take_idle(now);
            let was_idle = idle.is_some();
            let mut pooled = match idle {
                Some(pooled) => pooled,
                None => self.clone().boxed_connect(deadline).await.map_err(|error| Cause::Unsent(describe(&*error)))?,
            };
            match pooled.connection.try_send_request(request).await {
                Ok(response) => return Ok((response, pooled)),
                Err(mut error) => match error.take_message() {
                    Some(unsent) if was_idle => request = unsent,
                    Some(_) => return Err(Cause::Unsent(describe(&error.into_error()))),
                    None => return Err(Cause::Transport(describe(&error.into_error()))),
                },
            }
        }
    }

    /// Returns a connection to the pool. If the server responded before it read the whole request, the rest is written
    /// first, until `deadline`.
    pub(crate) fn release(self: &Arc<Self>, mut pooled: Pooled, deadline: Instant) {
        if pooled.connection.is_ready() {
            return self.put_idle(pooled);
        }
        let pool = self.clone();
        tokio::spawn(async move {
            if timeout_at(deadline, pooled.connection.ready()).await.is_ok_and(|ready| ready.is_ok()) {
                pool.put_idle(pooled);
            }
        });
    }

    fn put_idle(self: &Arc<Self>, pooled: Pooled) {
        let mut idle = self.idle.lock();
        idle.connections.push_back((Instant::now(), pooled));
        if !mem::replace(&mut idle.has_reaper, true) {
            tokio::spawn(reap_idle(Arc::downgrade(self)));
        }
    }

    fn take_idle(&self, now: Instant) -> Option<Pooled> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.connections.pop_back())
            .find(|(since, pooled)| now < pooled.expires && now < *since + MAX_IDLE)
            .map(|(_, pooled)| pooled)
    }

    /// Closes the connections that have been idle too long. Returns whether any idle ones remain.
    fn close_idle(&self) -> bool {
        let mut idle = self.idle.lock();
        while idle.connections.pop_front_if(|(since, _)| since.elapsed() >= MAX_IDLE).is_some() {}
        idle.has_reaper = !idle.connections.is_empty();
        idle.has_reaper
    }

    /// Connects in a boxed future, as a handshake's state is large and seldom needed.
    fn boxed_connect(self: Arc<Self>, deadline: Instant) -> BoxFuture<'static, Result<Pooled, Error>> {
        // The limit covers the name lookup and the TLS handshake too.
        let deadline = deadline.min(Instant::now() + CONNECT_TIMEOUT * 2);
        Box::pin(async move { timeout_at(deadline, self.connect()).await.map_err(|_| "no connection in time")? })
    }

    async fn connect(&self) -> Result<Pooled, Error> {
        let mut tcp = HttpConnector::new_with_resolver(self.resolver.clone());
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        tcp.set_tcp_user_timeout(Some(TCP_USER_TIMEOUT));
        let origin = self.origin.clone();
        let stream = match self.tls.clone() {
            Some(tls) => HttpsConnector::from((tcp, tls)).call(origin).await?,
            None => MaybeHttpsStream::Http(tcp.call(origin).await?),
        };
        let (connection, io) = Builder::new().max_buf_size(MAX_BUFFER).handshake(stream).await?;
        // An error reaches the request that it concerns.
        let io = tokio::spawn(io).abort_handle();
        Ok(Pooled { connection, io, expires: Instant::now() + self.max_age })
    }
}

/// Closes idle connections periodically. It ends with the last of them, so an unused pool costs no task.
async fn reap_idle(pool: Weak<Pool>) {
    loop {
        sleep(MAX_IDLE / 2).await;
        if !pool.upgrade().is_some_and(|pool| pool.close_idle()) {
            return;
        }
    }
}

/// The whole chain of a transport error, whose last source is the informative one.
fn describe(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
