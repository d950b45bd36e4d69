//! One HTTP/1.1 connection. The task that awaits a response also drives the I/O, which is cheaper than a task per
//! connection.

use std::{
    future::poll_fn,
    pin::pin,
    task::{Context, Waker},
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use http_body_util::Full;
use hyper::{
    body::Incoming,
    client::conn::{
        TrySendError,
        http1::{Builder, SendRequest},
    },
    rt::{Read, Write},
};
use tokio::task::unconstrained;

/// Bounds the head of a response, and the buffer of each connection.
const MAX_BUFFER: usize = 64 * 1024;

/// An open connection, which is closed on drop.
pub(crate) struct Connection {
    sender: SendRequest<Full<Bytes>>,
    io: Io,
}

struct Io(BoxFuture<'static, ()>);

impl Connection {
    pub(crate) async fn open(stream: impl Read + Write + Unpin + Send + 'static) -> hyper::Result<Self> {
        let (sender, io) = Builder::new().max_buf_size(MAX_BUFFER).handshake(stream).await?;
        // An error reaches the request that it concerns through the sender.
        Ok(Self { sender, io: Io(io.map(drop).fuse().boxed()) })
    }

    /// Sends `request`. The error returns it if none of it was written, as when the server has closed an idle
    /// connection.
    pub(crate) fn send(
        &mut self,
        request: Request<Full<Bytes>>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Full<Bytes>>>>> {
        let response = self.sender.try_send_request(request);
        async { self.io.drive(pin!(response)).await }
    }

    /// Runs `work`, which may wait only for the body of this connection's response.
    pub(crate) async fn read<T>(&mut self, work: impl Future<Output = T>) -> T {
        self.io.drive(pin!(work)).await
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.sender.is_ready()
    }

    /// Writes what is left of the last request. Tells whether the connection can take another, which it cannot if
    /// more of the response is to come.
    pub(crate) async fn finish(&mut self) -> bool {
        self.io.drive(pin!(self.sender.ready())).await.is_ok()
    }
}

impl Io {
    fn drive<F: Future + Unpin>(&mut self, mut work: F) -> impl Future<Output = F::Output> {
        // One task drives many connections. Under Tokio's cooperative budget most of them would be polled in vain.
        unconstrained(poll_fn(move |cx| {
            _ = self.0.poll_unpin(cx);
            // `work` makes progress only when the connection is polled above, so it needs no waker.
            work.poll_unpin(&mut Context::from_waker(Waker::noop()))
        }))
    }
}

impl Drop for Io {
    /// Polls once more. The sender was dropped first, so hyper now shuts TLS down cleanly.
    fn drop(&mut self) {
        self.drive(std::future::ready(())).now_or_never();
    }
}
