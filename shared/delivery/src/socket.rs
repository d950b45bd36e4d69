//! Coalesces the head and body of a small plain-text request into one write.
//!
//! hyper writes them as separate slices, and `writev` is slower in the kernel than `send`. hyper's own option to join
//! them would keep a copy of the largest body with each connection.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
};

use hyper::rt::{Read, ReadBufCursor, Write};
use smallvec::SmallVec;

const MAX_COALESCED_BYTES: usize = 4096;

pub(crate) struct CoalescingWriter<T>(pub(crate) T);

impl<T: Read + Unpin> Read for CoalescingWriter<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl<T: Write + Unpin> Write for CoalescingWriter<T> {
    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context, parts: &[IoSlice]) -> Poll<io::Result<usize>> {
        if parts.iter().map(|part| part.len()).sum::<usize>() > MAX_COALESCED_BYTES {
            return Pin::new(&mut self.0).poll_write_vectored(cx, parts);
        }
        let mut joined = SmallVec::<[u8; MAX_COALESCED_BYTES]>::new();
        parts.iter().for_each(|part| joined.extend_from_slice(part));
        self.poll_write(cx, &joined)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
