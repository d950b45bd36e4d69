//! Calls to the function: HTTP/1.1 over its Unix socket.

use std::{
    cell::RefCell,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, StatusCode,
    header::{CONTENT_TYPE, HOST},
};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::{
    net::UnixStream,
    time::{sleep, timeout},
};

use super::{
    machine::{Poison, Reason},
    metrics,
};

const MAX_ANSWER_BYTES: usize = 8 << 20;
/// Below the five seconds of Node.js and Uvicorn: a request that crosses the server's close fails.
const MAX_IDLE: Duration = Duration::from_secs(4);

type Sender = SendRequest<Full<Bytes>>;

pub(super) enum Outcome {
    Answered(Bytes),
    /// Another attempt would end the same way.
    Refused(Poison),
    Failed(String),
    /// Nothing listens, so the event is not to blame.
    Unreachable(String),
}

pub(super) struct Function {
    socket: PathBuf,
    timeout: Duration,
    /// The longest idle first.
    idle: RefCell<Vec<(Instant, Sender)>>,
}

impl Function {
    pub(super) fn new(socket: &Path, timeout: Duration) -> Self {
        Self { socket: socket.to_owned(), timeout, idle: RefCell::default() }
    }

    /// Why the function cannot be reached, if that is so. It also closes idle connections.
    pub(super) async fn probe(&self) -> Option<String> {
        self.idle.borrow_mut().retain(|(since, sender)| since.elapsed() < MAX_IDLE && !sender.is_closed());
        if !self.idle.borrow().is_empty() {
            return None;
        }
        let refusal = UnixStream::connect(&self.socket).await.err().filter(|it| it.kind() != ErrorKind::WouldBlock);
        refusal.map(|error| self.unreachable(&error))
    }

    fn unreachable(&self, error: &io::Error) -> String {
        format!("cannot reach the function at {}: {error}", self.socket.display())
    }

    pub(super) async fn call(&self, bundle: Vec<u8>) -> Outcome {
        let started = Instant::now();
        let outcome = match timeout(self.timeout, self.exchange(bundle, started)).await {
            Ok(Ok(outcome) | Err(outcome)) => outcome,
            Err(_) => Outcome::Failed(format!("no answer within {:?}", self.timeout)),
        };
        metrics::CALL_DURATION.observe(started.elapsed().as_secs_f64());
        outcome
    }

    async fn exchange(&self, bundle: Vec<u8>, now: Instant) -> Result<Outcome, Outcome> {
        let mut request = Request::new(Full::from(bundle));
        *request.method_mut() = Method::POST;
        request.headers_mut().insert(HOST, HeaderValue::from_static("localhost"));
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/cloudevents-bundle+json"));

        let mut sender = self.sender(now).await?;
        let response = sender.send_request(request).await.map_err(|error| Outcome::Failed(error.to_string()))?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
        if body.is_ok() {
            self.idle.borrow_mut().push((Instant::now(), sender));
        }

        let status = || format!("the function answered {}", head.status);
        let refused = |reason, detail| Outcome::Refused(Poison { reason, detail });
        Ok(match (head.status, body) {
            (StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS, _) => Outcome::Failed(status()),
            (code, _) if code.is_client_error() => refused(Reason::Rejected, status()),
            (code, _) if code.as_u16() >= 500 => Outcome::Failed(status()),
            _ if head.headers.contains_key("ce-id") => {
                refused(Reason::BadAnswer, "the answer is an event in binary mode, not a bundle".into())
            }
            (_, Ok(body)) => Outcome::Answered(body.to_bytes()),
            (_, Err(error)) if error.is::<LengthLimitError>() => {
                refused(Reason::TooLarge, format!("the answer has more than {MAX_ANSWER_BYTES} bytes"))
            }
            (_, Err(error)) => Outcome::Failed(error.to_string()),
        })
    }

    async fn sender(&self, now: Instant) -> Result<Sender, Outcome> {
        let take = || self.idle.borrow_mut().pop();
        while let Some((since, mut sender)) = take() {
            if now.duration_since(since) < MAX_IDLE && sender.ready().await.is_ok() {
                return Ok(sender);
            }
        }
        // Boxed, because it is large and rare.
        Box::pin(self.connect()).await
    }

    async fn connect(&self) -> Result<Sender, Outcome> {
        let stream = loop {
            match UnixStream::connect(&self.socket).await {
                Ok(stream) => break stream,
                // The function's backlog is full, and a Unix socket does not say when it has room again.
                Err(error) if error.kind() == ErrorKind::WouldBlock => sleep(Duration::from_millis(2)).await,
                Err(error) => return Err(Outcome::Unreachable(self.unreachable(&error))),
            }
        };
        let (sender, connection) =
            handshake(TokioIo::new(stream)).await.map_err(|it| Outcome::Failed(it.to_string()))?;
        // An error reaches the call that it concerns through the sender.
        tokio::spawn(connection);
        Ok(sender)
    }
}
