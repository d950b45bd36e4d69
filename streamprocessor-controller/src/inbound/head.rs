//! The limits on a request's head, and the 431 response that names them.

use std::{
    io,
    pin::Pin,
    sync::LazyLock,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite};

use super::metrics;

pub(super) const MAX_HEAD_BYTES: usize = 64 * 1024;
/// Room for the most attributes that an event can have, and for what proxies add.
pub(super) const MAX_HEADERS: usize = 300;

const STATUS: &str = "HTTP/1.1 431 ";
static RESPONSE: LazyLock<String> = LazyLock::new(|| {
    let cause = format!("a request has at most {MAX_HEADERS} headers, of {MAX_HEAD_BYTES} bytes in all\n");
    let headers = format!("connection: close\r\ncontent-type: text/plain\r\ncontent-length: {}", cause.len());
    format!("{STATUS}Request Header Fields Too Large\r\n{headers}\r\n\r\n{cause}")
});

/// Wraps `stream` to replace hyper's own 431 response, which has no body and no hook to add one.
pub(super) fn explain_431(stream: impl AsyncRead + AsyncWrite + Unpin) -> impl AsyncRead + AsyncWrite + Unpin {
    let (reader, writer) = tokio::io::split(stream);
    tokio::io::join(reader, ResponseRewriter { writer, written: 0 })
}

struct ResponseRewriter<W> {
    writer: W,
    /// How much of [`RESPONSE`] is written. It is a connection's last response.
    written: usize,
}

impl<W: AsyncWrite + Unpin> AsyncWrite for ResponseRewriter<W> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !bytes.starts_with(STATUS.as_bytes()) {
            return Pin::new(&mut self.writer).poll_write(context, bytes);
        }
        while self.written < RESPONSE.len() {
            let rest = &RESPONSE.as_bytes()[self.written..];
            match ready!(Pin::new(&mut self.writer).poll_write(context, rest))? {
                0 => return Poll::Ready(Ok(0)),
                count => self.written += count,
            }
        }
        metrics::REQUESTS.with_label_values(&["431"]).inc();
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(context)
    }
}
