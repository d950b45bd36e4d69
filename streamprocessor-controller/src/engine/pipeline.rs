//! HTTP pipelining: several calls in one write, answered in order. It saves both sides most of their system calls.
//!
//! hyper's client cannot pipeline. This client handles only the common case: a call without a plain response is retried
//! alone through hyper, which shows whether that call was the cause.

use std::{
    io::{self, ErrorKind, Write},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use futures::future::{Either, select};
use http::StatusCode;
use httparse::Status::Complete;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixStream, unix::ReadHalf},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use super::body::{BUNDLE_TYPE, Body, MAX_ANSWER_BYTES, SMALL_ANSWER_BYTES};

/// The same limit as hyper's.
const MAX_HEADERS: usize = 100;
const READ_BYTES: usize = 32 << 10;
/// The size limit of a response head, and of the lines between chunks.
const MAX_FRAMING_BYTES: usize = 16 << 10;

pub(super) struct Response {
    pub(super) status: StatusCode,
    /// It is a CloudEvent in binary mode.
    pub(super) is_event: bool,
    pub(super) body: Body,
}

pub(super) struct Pipeline(pub(super) UnixStream);

impl Pipeline {
    /// Whether the function has neither closed the connection nor sent unsolicited bytes.
    pub(super) fn is_idle(&self) -> bool {
        self.0.try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Sends `bundles`, and passes each response to `on_answer` until one fails. Returns whether the connection can be
    /// reused.
    pub(super) async fn exchange(
        &mut self,
        bundles: impl ExactSizeIterator<Item = Vec<u8>>,
        timeout: Duration,
        budget: &Arc<Semaphore>,
        mut on_answer: impl FnMut(Response),
    ) -> io::Result<bool> {
        let (count, mut requests) = (bundles.len(), Vec::with_capacity(bundles.len() * 512));
        for bundle in bundles {
            let length = bundle.len();
            write!(
                &mut requests,
                "POST / HTTP/1.1\r\nhost: localhost\r\ncontent-type: {BUNDLE_TYPE}\r\ncontent-length: {length}\r\n\r\n"
            )?;
            requests.extend(bundle);
        }
        let (socket, mut writer) = self.0.split();
        let read = async {
            let mut reader = Reader { socket, budget, buffer: BytesMut::new(), deadline: Instant::now() };
            for _ in 0..count {
                reader.deadline = Instant::now() + timeout;
                on_answer(reader.answer().await?);
            }
            Ok(reader.buffer.is_empty())
        };
        // Write and read concurrently, as the function may block until its first responses are read.
        match select(pin!(writer.write_all(&requests)), pin!(read)).await {
            Either::Left((written, read)) => Ok(read.await? && written.is_ok()),
            Either::Right((read, _)) => read.map(|_| false),
        }
    }
}

/// A parse result, with the number of bytes consumed.
type Parsed<T> = io::Result<httparse::Status<(usize, T)>>;

struct Reader<'a> {
    socket: ReadHalf<'a>,
    budget: &'a Arc<Semaphore>,
    buffer: BytesMut,
    deadline: Instant,
}

struct Head {
    status: StatusCode,
    is_event: bool,
    /// The content length, or `None` for a chunked body.
    length: Option<u64>,
}

impl Reader<'_> {
    async fn answer(&mut self) -> io::Result<Response> {
        let Head { status, is_event, length } = self.parse(head).await?;
        let response = |bytes, _reservation| Response { status, is_event, body: Body { bytes, _reservation } };
        let mut reservation = None;
        if let Some(length) = length {
            self.reserve(&mut reservation, length)?;
            return Ok(response(self.take(length, 0).await?, reservation));
        }
        let mut body = BytesMut::new();
        loop {
            let length = self.parse(|bytes| httparse::parse_chunk_size(bytes).map_err(|_| unsupported("a bad chunk")));
            let length = length.await?;
            self.reserve(&mut reservation, length.saturating_add(body.len() as u64))?;
            body.extend_from_slice(&self.take(length, body.len()).await?);
            if *self.take(2, 0).await? != *b"\r\n" {
                return Err(unsupported("a bad chunk, or trailers"));
            }
            if length == 0 {
                return Ok(response(body.freeze(), reservation));
            }
        }
    }

    /// Grows `held` to cover a body of `length`. It must not wait, as earlier responses keep their reservations until
    /// the last arrives.
    fn reserve(&self, held: &mut Option<OwnedSemaphorePermit>, length: u64) -> io::Result<()> {
        if (SMALL_ANSWER_BYTES as u64 + 1..=MAX_ANSWER_BYTES as u64).contains(&length) {
            *held = None;
            *held =
                Some(self.budget.clone().try_acquire_many_owned(length as u32).map_err(|_| unsupported("no room"))?);
        }
        Ok(())
    }

    async fn parse<T>(&mut self, parse: fn(&[u8]) -> Parsed<T>) -> io::Result<T> {
        loop {
            match parse(&self.buffer)? {
                Complete((used, parsed)) => {
                    self.buffer.advance(used);
                    return Ok(parsed);
                }
                _ if self.buffer.len() > MAX_FRAMING_BYTES => return Err(unsupported("a very long head")),
                _ => self.fill().await?,
            }
        }
    }

    /// Reads the next `length` bytes of a body, of which `before` bytes are already read.
    async fn take(&mut self, length: u64, before: usize) -> io::Result<Bytes> {
        let length = usize::try_from(length).ok().filter(|length| *length <= MAX_ANSWER_BYTES - before);
        let length = length.ok_or_else(|| unsupported("too large a body"))?;
        while self.buffer.len() < length {
            self.fill().await?;
        }
        Ok(self.buffer.split_to(length).freeze())
    }

    async fn fill(&mut self) -> io::Result<()> {
        if self.buffer.capacity() == self.buffer.len() {
            self.buffer.reserve(READ_BYTES);
        }
        match timeout_at(self.deadline, self.socket.read_buf(&mut self.buffer)).await?? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
}

fn head(bytes: &[u8]) -> Parsed<Head> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    let Complete(used) = response.parse(bytes).map_err(io::Error::other)? else { return Ok(httparse::Status::Partial) };
    let all = |name| response.headers.iter().filter(move |it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value);
    let status = StatusCode::from_u16(response.code.unwrap_or_default()).map_err(io::Error::other)?;
    let (mut lengths, mut codings) = (all("content-length"), all("transfer-encoding"));
    let number = |digits| str::from_utf8(digits).ok()?.parse().ok();
    let length = match (status.as_u16(), [lengths.next(), codings.next(), lengths.chain(codings).next()]) {
        (..200, _) => return Err(unsupported("an interim status")),
        (204 | 304, _) => Some(0),
        (_, [Some(digits), None, None]) => Some(number(digits).ok_or_else(|| unsupported("a bad length"))?),
        (_, [None, Some(coding), None]) if coding.eq_ignore_ascii_case(b"chunked") => None,
        _ => return Err(unsupported("no one length")),
    };
    Ok(Complete((used, Head { status, is_event: all("ce-id").next().is_some(), length })))
}

fn unsupported(what: &str) -> io::Error {
    io::Error::other(format!("an answer has {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}";

    /// What three calls get from a function that writes `answers` in pieces of `step` bytes, and hangs up.
    async fn exchange(answers: &str, step: usize) -> (Vec<(u16, bool, Bytes)>, io::Result<bool>) {
        let ((ours, mut theirs), mut got) = (UnixStream::pair().unwrap(), Vec::new());
        let answer = async {
            for piece in answers.as_bytes().chunks(step) {
                _ = theirs.write_all(piece).await;
                tokio::task::yield_now().await;
            }
            theirs.shutdown().await.unwrap();
        };
        let (bundles, mut pipeline) = (vec![b"{}".to_vec(); 3].into_iter(), Pipeline(ours));
        let collect = |it: Response| got.push((it.status.as_u16(), it.is_event, it.body.bytes));
        let budget = Arc::new(Semaphore::new(1 << 20));
        let (result, ()) = tokio::join!(pipeline.exchange(bundles, Duration::from_secs(600), &budget, collect), answer);
        (got, result)
    }

    #[tokio::test]
    async fn answers_are_told_apart_however_they_arrive() {
        let chunked =
            "HTTP/1.1 400 Bad\r\nTransfer-Encoding: Chunked\r\n\r\n1;x=y\r\na\r\nA\r\n0123456789\r\n0\r\n\r\n";
        let all = format!("{chunked}HTTP/1.1 204 No Content\r\nCe-Id: 1\r\n\r\n{PLAIN}");
        for step in [1, 7, all.len()] {
            let (got, result) = exchange(&all, step).await;
            assert_eq!(got, [(400, false, "a0123456789".into()), (204, true, "".into()), (200, false, "{}".into())]);
            assert!(result.unwrap());
        }
        assert!(!exchange(&PLAIN.repeat(4), 1000).await.1.unwrap(), "one answer too many");
    }

    #[tokio::test]
    async fn nothing_counts_from_an_unusual_answer_on() {
        let long = format!("200 OK\r\nx: {}", "y".repeat(MAX_FRAMING_BYTES * 3));
        for (second, expected) in [
            ("200 OK\r\n", "no one length"),
            ("100 Continue\r\n", "interim"),
            ("200 OK\r\ncontent-length: 2\r\ncontent-length: 3\r\n", "no one length"),
            ("200 OK\r\ncontent-length: 2\r\ntransfer-encoding: chunked\r\n", "no one length"),
            ("200 OK\r\ntransfer-encoding: gzip, chunked\r\n", "no one length"),
            ("200 OK\r\ncontent-length: -1\r\n", "bad length"),
            ("200 OK\r\ncontent-length: 8388609\r\n", "too large"),
            ("200 OK\r\ncontent-length: 2000000\r\n", "no room"),
            ("200 OK\r\ncontent-length: 999\r\n", "end of file"),
            ("200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\nffffffffffffffff", "too large"),
            ("200 OK\r\ntransfer-encoding: chunked\r\n\r\n0\r\nx: y\r\n", "trailers"),
            ("two hundred\r\n", "status"),
            (&long, "long head"),
        ] {
            let (got, result) = exchange(&format!("{PLAIN}HTTP/1.1 {second}\r\n{PLAIN}"), 1 << 20).await;
            let error = result.unwrap_err().to_string();
            assert!(got.len() == 1 && error.contains(expected), "{second:.60}: {error}");
        }
    }
}
