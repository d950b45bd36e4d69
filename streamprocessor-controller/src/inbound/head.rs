//! The limits on a request's head, and the answer that names them.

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
static ANSWER: LazyLock<String> = LazyLock::new(|| {
    let cause = format!("a request has at most {MAX_HEADERS} headers, of {MAX_HEAD_BYTES} bytes in all\n");
    let headers = format!("connection: close\r\ncontent-type: text/plain\r\ncontent-length: {}", cause.len());
    format!("{STATUS}Request Header Fields Too Large\r\n{headers}\r\n\r\n{cause}")
});

/// hyper refuses a head by itself, with no body and no hook for one. So this replaces that answer on its way out.
pub(super) fn naming_limits(stream: impl AsyncRead + AsyncWrite + Unpin) -> impl AsyncRead + AsyncWrite + Unpin {
    let (reader, writer) = tokio::io::split(stream);
    tokio::io::join(reader, Answers { writer, written: 0 })
}

struct Answers<W> {
    writer: W,
    /// Of [`ANSWER`], which is a connection's last.
    written: usize,
}

impl<W: AsyncWrite + Unpin> AsyncWrite for Answers<W> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !bytes.starts_with(STATUS.as_bytes()) {
            return Pin::new(&mut self.writer).poll_write(context, bytes);
        }
        while self.written < ANSWER.len() {
            let rest = &ANSWER.as_bytes()[self.written..];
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
