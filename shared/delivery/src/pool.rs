//! The HTTP/1.1 connections to one origin.
//!
//! hyper's own pool keeps a busy connection for ever. A Service balances connections, not requests, so new pods
//! would never get traffic: here every connection retires at a set age.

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
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use parking_lot::Mutex;
use rustls::ClientConfig;
use shared::tenancy::Network;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tower_service::Service;

use crate::{connection::Connection, dns::Resolver, failure::Cause, socket::CoalescingWriter};

/// Below the five seconds of Node.js and Uvicorn: a request that crosses the server's close is lost.
const MAX_IDLE: Duration = Duration::from_secs(4);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection ends when its peer's kernel has been silent for so long, as that of a deleted pod is. A slow sink's
/// kernel answers the keepalive probes. Linux also ends one whose peer takes no byte of a request for so long.
const TCP_USER_TIMEOUT: Duration = Duration::from_secs(45);
const KEEPALIVE: Duration = Duration::from_secs(10);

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
    /// With the time since when, the longest idle first.
    connections: VecDeque<(Instant, Pooled)>,
    has_reaper: bool,
}

pub(crate) struct Pooled {
    pub(crate) connection: Connection,
    expires: Instant,
}

impl Pool {
    pub(crate) fn new(origin: Uri, tls: Option<Arc<ClientConfig>>, max_age: Duration, network: Network) -> Self {
        Self { origin, tls, resolver: Resolver::new(network), max_age, idle: Mutex::default() }
    }

    /// Sends the request at most once. The connection may be given back when the body has been dropped.
    pub(crate) async fn send(
        self: &Arc<Self>,
        mut request: Request<Full<Bytes>>,
        now: Instant,
    ) -> Result<(Response<Incoming>, Pooled), Cause> {
        loop {
            let idle = self.take_idle(now);
            let was_idle = idle.is_some();
            let mut pooled = match idle {
                Some(pooled) => pooled,
                None => self.clone().boxed_connect().await.map_err(|error| Cause::Unsent(describe(&*error)))?,
            };
            match pooled.connection.send(request).await {
                Ok(response) => return Ok((response, pooled)),
                Err(mut error) => match error.take_message() {
                    Some(unsent) if was_idle => request = unsent,
                    Some(_) => return Err(Cause::Unsent(describe(&error.into_error()))),
                    None => return Err(Cause::Transport(describe(&error.into_error()))),
                },
            }
        }
    }

    /// A server may answer before it has read the request, whose rest is then written until `deadline`.
    pub(crate) fn release(self: &Arc<Self>, mut pooled: Pooled, deadline: Instant) {
        if pooled.connection.is_ready() {
            return self.put_idle(pooled);
        }
        let pool = self.clone();
        tokio::spawn(async move {
            if timeout_at(deadline, pooled.connection.finish()).await == Ok(true) {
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

    /// Tells whether any are left to sweep.
    fn close_idle(&self) -> bool {
        let mut idle = self.idle.lock();
        while idle.connections.pop_front_if(|(since, _)| since.elapsed() >= MAX_IDLE).is_some() {}
        idle.has_reaper = !idle.connections.is_empty();
        idle.has_reaper
    }

    /// A handshake is large and rare. The box also keeps hyper's code in this crate, which is built for speed.
    #[inline(never)]
    fn boxed_connect(self: Arc<Self>) -> BoxFuture<'static, Result<Pooled, Error>> {
        // The limit covers the name lookup and the TLS handshake too.
        Box::pin(
            async move { timeout(CONNECT_TIMEOUT * 2, self.connect()).await.map_err(|_| "no connection in time")? },
        )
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
        let connection = match self.tls.clone() {
            Some(tls) => Connection::open(HttpsConnector::from((tcp, tls)).call(origin).await?).await?,
            None => Connection::open(CoalescingWriter(tcp.call(origin).await?)).await?,
        };
        Ok(Pooled { connection, expires: Instant::now() + self.max_age })
    }
}

/// Ends with the last idle connection, so that a pool at rest costs no task.
async fn reap_idle(pool: Weak<Pool>) {
    loop {
        sleep(MAX_IDLE / 2).await;
        if !pool.upgrade().is_some_and(|pool| pool.close_idle()) {
            return;
        }
    }
}

/// The telling part of a transport error is at the end of its chain.
fn describe(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
