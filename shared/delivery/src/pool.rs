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
use tokio::time::{Instant, sleep, timeout_at};
use tower_service::Service;

use crate::{connection::Connection, dns::Resolver, socket::Joining};

/// Below the five seconds of Node.js and Uvicorn: a request that crosses the server's close is lost.
const MAX_IDLE: Duration = Duration::from_secs(4);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type Error = Box<dyn std::error::Error + Send + Sync>;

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
    is_swept: bool,
}

pub(crate) struct Pooled {
    pub(crate) connection: Connection,
    retires: Instant,
}

impl Pool {
    pub(crate) fn new(origin: Uri, tls: Option<Arc<ClientConfig>>, max_age: Duration) -> Self {
        Self { origin, tls, resolver: Resolver::default(), max_age, idle: Mutex::default() }
    }

    /// Sends the request at most once. The connection may be given back when the body has been dropped.
    pub(crate) async fn send(
        self: &Arc<Self>,
        mut request: Request<Full<Bytes>>,
        now: Instant,
    ) -> Result<(Response<Incoming>, Pooled), Error> {
        loop {
            let idle = self.take(now);
            let was_idle = idle.is_some();
            let mut pooled = match idle {
                Some(pooled) => pooled,
                None => self.clone().boxed_connect().await?,
            };
            match pooled.connection.send(request).await {
                Ok(response) => return Ok((response, pooled)),
                Err(mut error) => {
                    request = error.take_message().filter(|_| was_idle).ok_or_else(|| error.into_error())?;
                }
            }
        }
    }

    /// A server may answer before it has read the request, whose rest is then written until `deadline`.
    pub(crate) fn give_back(self: &Arc<Self>, mut pooled: Pooled, deadline: Instant) {
        if pooled.connection.is_ready() {
            return self.keep(pooled);
        }
        let pool = self.clone();
        tokio::spawn(async move {
            if timeout_at(deadline, pooled.connection.finish()).await == Ok(true) {
                pool.keep(pooled);
            }
        });
    }

    fn keep(self: &Arc<Self>, pooled: Pooled) {
        let mut idle = self.idle.lock();
        idle.connections.push_back((Instant::now(), pooled));
        if !mem::replace(&mut idle.is_swept, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }

    fn take(&self, now: Instant) -> Option<Pooled> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.connections.pop_back())
            .find(|(since, pooled)| now < pooled.retires && now < *since + MAX_IDLE)
            .map(|(_, pooled)| pooled)
    }

    /// Tells whether any are left to sweep.
    fn close_idle(&self) -> bool {
        let mut idle = self.idle.lock();
        while idle.connections.pop_front_if(|(since, _)| since.elapsed() >= MAX_IDLE).is_some() {}
        idle.is_swept = !idle.connections.is_empty();
        idle.is_swept
    }

    /// A handshake is large and rare. The box also keeps hyper's code in this crate, which is built for speed.
    #[inline(never)]
    fn boxed_connect(self: Arc<Self>) -> BoxFuture<'static, Result<Pooled, Error>> {
        Box::pin(async move { self.connect().await })
    }

    async fn connect(&self) -> Result<Pooled, Error> {
        let mut tcp = HttpConnector::new_with_resolver(self.resolver.clone());
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let origin = self.origin.clone();
        let connection = match self.tls.clone() {
            Some(tls) => Connection::open(HttpsConnector::from((tcp, tls)).call(origin).await?).await?,
            None => Connection::open(Joining(tcp.call(origin).await?)).await?,
        };
        Ok(Pooled { connection, retires: Instant::now() + self.max_age })
    }
}

/// Ends with the last idle connection, so that a pool at rest costs no task.
async fn sweep(pool: Weak<Pool>) {
    loop {
        sleep(MAX_IDLE / 2).await;
        if !pool.upgrade().is_some_and(|pool| pool.close_idle()) {
            return;
        }
    }
}
