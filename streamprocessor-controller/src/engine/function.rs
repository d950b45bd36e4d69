//! Calls to the function: HTTP/1.1 over its Unix socket.

use std::{
    cell::RefCell,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    pin::{Pin, pin},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, StatusCode,
    header::{CONTENT_TYPE, HOST},
};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Body as _, Incoming},
    client::conn::http1::{Builder, SendRequest},
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::UnixStream,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Sleep, sleep, timeout},
};

use super::{
    machine::{Call, LaneId, Poison, Reason, excerpt},
    metrics,
    pipeline::{Answer, Pipeline},
};

pub(super) const BUNDLE_TYPE: &str = "application/cloudevents-bundle+json";
pub(super) const MAX_ANSWER_BYTES: usize = 8 << 20;
/// A larger answer is read only when there is room for it. It is also the most that a connection buffers.
pub(super) const SMALL_ANSWER_BYTES: usize = 64 << 10;
/// For all the larger answers that are not in a batch yet.
const ROOM_BYTES: usize = 3 * MAX_ANSWER_BYTES;
/// Below the five seconds of Node.js and Uvicorn: a request that crosses the server's close fails.
const MAX_IDLE: Duration = Duration::from_secs(4);

type Sender = SendRequest<Full<Bytes>>;

/// Of an answer.
pub(super) struct Body {
    pub(super) bytes: Bytes,
    pub(super) _room: Option<OwnedSemaphorePermit>,
}

pub(super) enum Outcome {
    Answered(Body),
    /// Another attempt would end the same way.
    Refused(Poison),
    Failed(Poison),
    /// Its pipeline broke off, and it may be another call that is to blame.
    Unanswered(String),
    /// Nothing listens, so the event is not to blame.
    Unreachable(String),
}

fn failed(cause: impl ToString) -> Outcome {
    Outcome::Failed(Reason::Failed.because(cause.to_string()))
}

pub(super) struct Function {
    room: Arc<Semaphore>,
    socket: PathBuf,
    timeout: Duration,
    /// The longest idle first.
    idle: RefCell<Vec<(Instant, Sender)>>,
    idle_pipelines: RefCell<Vec<(Instant, Pipeline)>>,
}

impl Function {
    pub(super) fn new(socket: &Path, timeout: Duration) -> Self {
        let room = Arc::new(Semaphore::new(ROOM_BYTES));
        Self { room, socket: socket.to_owned(), timeout, idle: RefCell::default(), idle_pipelines: RefCell::default() }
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
            let note = |Answer { status, is_event, body }| outcomes.push(judge(status, is_event, body));
            if pipeline.exchange(bundles.into_iter(), self.timeout, &self.room, note).await? {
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
        let (Ok(outcome) | Err(outcome)) = self.exchange(bundle, started).await;
        metrics::CALL_DURATION.observe(started.elapsed().as_secs_f64());
        outcome
    }

    async fn exchange(&self, bundle: Vec<u8>, now: Instant) -> Result<Outcome, Outcome> {
        let mut request = Request::new(Full::from(bundle));
        *request.method_mut() = Method::POST;
        request.headers_mut().insert(HOST, HeaderValue::from_static("localhost"));
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(BUNDLE_TYPE));

        let mut deadline = pin!(sleep(self.timeout));
        let mut sender = self.before(deadline.as_mut(), self.sender(now)).await??;
        let response = self.before(deadline.as_mut(), sender.send_request(request)).await?.map_err(failed)?;
        let (head, mut body) = response.into_parts();
        let body = match head.status.is_success() {
            true => self.read(body, deadline).await?,
            // Only its start is wanted, and the status counts even without.
            false => {
                let first = self.before(deadline, body.frame()).await.ok().flatten();
                let bytes = first.and_then(|frame| frame.ok()?.into_data().ok()).unwrap_or_default();
                if !body.is_end_stream() {
                    return Ok(judge(head.status, false, Body { bytes, _room: None }));
                }
                Body { bytes, _room: None }
            }
        };
        self.idle.borrow_mut().push((Instant::now(), sender));
        Ok(judge(head.status, head.headers.contains_key("ce-id"), body))
    }

    async fn before<T>(&self, deadline: Pin<&mut Sleep>, work: impl Future<Output = T>) -> Result<T, Outcome> {
        tokio::select! {
            biased;
            result = work => Ok(result),
            () = deadline => Err(failed(format!("no answer within {:?}", self.timeout))),
        }
    }

    async fn read(&self, mut body: Incoming, mut deadline: Pin<&mut Sleep>) -> Result<Body, Outcome> {
        let announced = body.size_hint().exact().map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        let (mut bytes, mut room) = (Vec::new(), None);
        while let Some(frame) = self.before(deadline.as_mut(), body.frame()).await? {
            let data = frame.map_err(failed)?.into_data().unwrap_or_default();
            let least = announced.unwrap_or(bytes.len() + data.len());
            if least > MAX_ANSWER_BYTES {
                let problem = format!("the answer has more than {MAX_ANSWER_BYTES} bytes");
                return Err(Outcome::Refused(Reason::TooLarge.because(problem)));
            }
            if least > SMALL_ANSWER_BYTES && room.is_none() {
                // All at once, or answers that are half read could wait for each other.
                let (most, since) = (announced.unwrap_or(MAX_ANSWER_BYTES), Instant::now());
                room = Some(self.room.clone().acquire_many_owned(most as u32).await.map_err(failed)?);
                bytes.reserve_exact(most - bytes.len());
                // The wait is no fault of the function's.
                let later = deadline.deadline() + since.elapsed();
                deadline.as_mut().reset(later);
            }
            bytes.extend_from_slice(&data);
        }
        bytes.shrink_to_fit();
        Ok(Body { _room: room.and_then(|mut room| room.split(bytes.len())), bytes: bytes.into() })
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
        let handshake = Builder::new().max_buf_size(SMALL_ANSWER_BYTES).handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(failed)?;
        // An error reaches the call that it concerns through the sender.
        tokio::spawn(connection);
        Ok(sender)
    }
}

fn is_usable((since, pipeline): &(Instant, Pipeline)) -> bool {
    since.elapsed() < MAX_IDLE && pipeline.is_quiet()
}

fn judge(code: StatusCode, is_event: bool, body: Body) -> Outcome {
    let poison = |reason: Reason, detail: String| Poison { answer: excerpt(&body.bytes), ..reason.because(detail) };
    let status = || format!("the function answered {code}");
    match code.as_u16() {
        ..200 | 300..400 | 408 | 429 | 500.. => Outcome::Failed(poison(Reason::Failed, status())),
        400.. => Outcome::Refused(poison(Reason::Rejected, status())),
        _ if is_event => {
            Outcome::Refused(poison(Reason::BadAnswer, "the answer is an event in binary mode, not a bundle".into()))
        }
        _ => Outcome::Answered(body),
    }
}
