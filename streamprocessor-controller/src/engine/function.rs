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
    machine::{Call, LaneId, Poison, Reason},
    metrics,
    pipeline::{Answer, Pipeline},
};

pub(super) const BUNDLE_TYPE: &str = "application/cloudevents-bundle+json";
pub(super) const MAX_ANSWER_BYTES: usize = 8 << 20;
/// Below the five seconds of Node.js and Uvicorn: a request that crosses the server's close fails.
const MAX_IDLE: Duration = Duration::from_secs(4);

type Sender = SendRequest<Full<Bytes>>;

pub(super) enum Outcome {
    Answered(Bytes),
    /// Another attempt would end the same way.
    Refused(Poison),
    Failed(String),
    /// Its pipeline broke off, and it may be another call that is to blame.
    Unanswered(String),
    /// Nothing listens, so the event is not to blame.
    Unreachable(String),
}

pub(super) struct Function {
    socket: PathBuf,
    timeout: Duration,
    /// The longest idle first.
    idle: RefCell<Vec<(Instant, Sender)>>,
    idle_pipelines: RefCell<Vec<(Instant, Pipeline)>>,
}

impl Function {
    pub(super) fn new(socket: &Path, timeout: Duration) -> Self {
        Self { socket: socket.to_owned(), timeout, idle: RefCell::default(), idle_pipelines: RefCell::default() }
    }

    /// Why the function cannot be reached, if that is so. It also closes idle connections.
    pub(super) async fn probe(&self) -> Option<String> {
        self.idle.borrow_mut().retain(|(since, sender)| since.elapsed() < MAX_IDLE && !sender.is_closed());
        self.idle_pipelines.borrow_mut().retain(is_usable);
        if !self.idle.borrow().is_empty() || !self.idle_pipelines.borrow().is_empty() {
            return None;
        }
        let refusal = UnixStream::connect(&self.socket).await.err().filter(|it| it.kind() != ErrorKind::WouldBlock);
        refusal.map(|error| self.unreachable(&error))
    }

    fn unreachable(&self, error: &io::Error) -> String {
        format!("cannot reach the function at {}: {error}", self.socket.display())
    }

    /// Makes `calls` on one connection, and returns when all have ended.
    pub(super) async fn call(&self, calls: Vec<Call>) -> Vec<(LaneId, Outcome)> {
        match <[Call; 1]>::try_from(calls) {
            Ok([Call { lane, bundle, .. }]) => vec![(lane, self.call_alone(bundle).await)],
            Err(calls) => Box::pin(self.call_together(calls)).await,
        }
    }

    async fn call_together(&self, calls: Vec<Call>) -> Vec<(LaneId, Outcome)> {
        let (started, mut outcomes) = (Instant::now(), Vec::with_capacity(calls.len()));
        let (lanes, bundles): (Vec<_>, Vec<_>) = calls.into_iter().map(|call| (call.lane, call.bundle)).unzip();
        let exchange = async {
            let idle = std::iter::from_fn(|| self.idle_pipelines.borrow_mut().pop()).find(is_usable);
            let mut pipeline = match idle {
                Some((_, pipeline)) => pipeline,
                None => Pipeline(timeout(self.timeout, self.connect()).await??),
            };
            let note = |Answer { status, is_event, body }| outcomes.push(judge(status, is_event, Ok(body)));
            if pipeline.exchange(bundles.into_iter(), self.timeout, note).await? {
                self.idle_pipelines.borrow_mut().push((Instant::now(), pipeline));
            }
            io::Result::Ok(())
        };
        if let Err(error) = exchange.await {
            outcomes.resize_with(lanes.len(), || match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => Outcome::Unreachable(self.unreachable(&error)),
                _ => Outcome::Unanswered(format!("its pipeline broke off: {error}")),
            });
        }
        let (seconds, durations) = (started.elapsed().as_secs_f64(), metrics::CALL_DURATION.local());
        lanes.into_iter().zip(outcomes).inspect(|_| durations.observe(seconds)).collect()
    }

    async fn call_alone(&self, bundle: Vec<u8>) -> Outcome {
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
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(BUNDLE_TYPE));

        let mut sender = self.sender(now).await?;
        let response = sender.send_request(request).await.map_err(|error| Outcome::Failed(error.to_string()))?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
        if body.is_ok() {
            self.idle.borrow_mut().push((Instant::now(), sender));
        }

        let body = body.map(|body| body.to_bytes()).map_err(|error| match error.is::<LengthLimitError>() {
            true => {
                Outcome::Refused(Reason::TooLarge.because(format!("the answer has more than {MAX_ANSWER_BYTES} bytes")))
            }
            false => Outcome::Failed(error.to_string()),
        });
        Ok(judge(head.status, head.headers.contains_key("ce-id"), body))
    }

    async fn sender(&self, now: Instant) -> Result<Sender, Outcome> {
        let take = || self.idle.borrow_mut().pop();
        while let Some((since, mut sender)) = take() {
            if now.duration_since(since) < MAX_IDLE && sender.ready().await.is_ok() {
                return Ok(sender);
            }
        }
        // Boxed, because it is large and rare.
        Box::pin(self.handshake()).await
    }

    async fn connect(&self) -> io::Result<UnixStream> {
        loop {
            match UnixStream::connect(&self.socket).await {
                // The function's backlog is full, and a Unix socket does not say when it has room again.
                Err(error) if error.kind() == ErrorKind::WouldBlock => sleep(Duration::from_millis(2)).await,
                result => return result,
            }
        }
    }

    async fn handshake(&self) -> Result<Sender, Outcome> {
        let stream = self.connect().await.map_err(|error| Outcome::Unreachable(self.unreachable(&error)))?;
        let (sender, connection) =
            handshake(TokioIo::new(stream)).await.map_err(|it| Outcome::Failed(it.to_string()))?;
        // An error reaches the call that it concerns through the sender.
        tokio::spawn(connection);
        Ok(sender)
    }
}

fn is_usable((since, pipeline): &(Instant, Pipeline)) -> bool {
    since.elapsed() < MAX_IDLE && pipeline.is_quiet()
}

fn judge(code: StatusCode, is_event: bool, body: Result<Bytes, Outcome>) -> Outcome {
    let status = || format!("the function answered {code}");
    match code.as_u16() {
        408 | 429 | 500.. => Outcome::Failed(status()),
        400.. => Outcome::Refused(Reason::Rejected.because(status())),
        _ if is_event => {
            Outcome::Refused(Reason::BadAnswer.because("the answer is an event in binary mode, not a bundle"))
        }
        _ => body.map_or_else(|outcome| outcome, Outcome::Answered),
    }
}
