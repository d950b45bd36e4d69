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
    sync::Semaphore,
    time::{Sleep, sleep, timeout},
};

use super::{
    body::{BUNDLE_TYPE, Body, MAX_ANSWER_BYTES, SMALL_ANSWER_BYTES},
    machine::{Call, KeyQueueId, Poison, Reason, excerpt},
    metrics,
    pipeline::{Pipeline, Response},
};

/// The memory budget for all larger answers that are not in a batch yet.
const BUDGET_BYTES: usize = 3 * MAX_ANSWER_BYTES;
/// The idle timeout of a connection. It is below the five seconds of Node.js and Uvicorn, as a request that races with
/// the server's close fails.
const MAX_IDLE: Duration = Duration::from_secs(4);

type Sender = SendRequest<Full<Bytes>>;

pub(super) enum Outcome {
    Answered(Body),
    /// A permanent failure: a retry would end the same way.
    Refused(Poison),
    Failed(Poison),
    /// Its pipeline broke, possibly because of another call.
    Unanswered(String),
    /// Nothing listens on the socket, so the event is not the cause.
    Unreachable(String),
}

fn failed(cause: impl ToString) -> Outcome {
    Outcome::Failed(Reason::Failed.because(cause.to_string()))
}

pub(super) struct Function {
    budget: Arc<Semaphore>,
    socket: PathBuf,
    timeout: Duration,
    /// Idle connections, oldest first.
    idle: RefCell<Vec<(Instant, Sender)>>,
    idle_pipelines: RefCell<Vec<(Instant, Pipeline)>>,
}

impl Function {
    pub(super) fn new(socket: &Path, timeout: Duration) -> Self {
        let budget = Arc::new(Semaphore::new(BUDGET_BYTES));
        Self {
            budget,
            socket: socket.to_owned(),
            timeout,
            idle: RefCell::default(),
            idle_pipelines: RefCell::default(),
        }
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
    pub(super) async fn call(&self, calls: Vec<Call>) -> Vec<(KeyQueueId, Outcome)> {
        match <[Call; 1]>::try_from(calls) {
            Ok([Call { queue_id, bundle, .. }]) => vec![(queue_id, self.call_single(bundle).await)],
            Err(calls) => Box::pin(self.call_pipelined(calls)).await,
        }
    }

    async fn call_pipelined(&self, calls: Vec<Call>) -> Vec<(KeyQueueId, Outcome)> {
        let (started, mut outcomes) = (Instant::now(), Vec::with_capacity(calls.len()));
        let (queue_ids, bundles): (Vec<_>, Vec<_>) = calls.into_iter().map(|call| (call.queue_id, call.bundle)).unzip();
        let exchange = async {
            let idle = std::iter::from_fn(|| self.idle_pipelines.borrow_mut().pop()).find(is_usable);
            let mut pipeline = match idle {
                Some((_, pipeline)) => pipeline,
                None => Pipeline(timeout(self.timeout, self.connect()).await??),
            };
            let collect = |Response { status, is_event, body }| outcomes.push(classify(status, is_event, body));
            if pipeline.exchange(bundles.into_iter(), self.timeout, &self.budget, collect).await? {
                self.idle_pipelines.borrow_mut().push((Instant::now(), pipeline));
            }
            io::Result::Ok(())
        };
        if let Err(error) = exchange.await {
            outcomes.resize_with(queue_ids.len(), || match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => Outcome::Unreachable(self.unreachable(&error)),
                _ => Outcome::Unanswered(format!("its pipeline broke off: {error}")),
            });
        }
        let (seconds, durations) = (started.elapsed().as_secs_f64(), metrics::CALL_DURATION.local());
        queue_ids.into_iter().zip(outcomes).inspect(|_| durations.observe(seconds)).collect()
    }

    async fn call_single(&self, bundle: Vec<u8>) -> Outcome {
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
            // Only the start of an error's body is needed, and the status counts even if that never arrives.
            false => {
                let first = self.before(deadline, body.frame()).await.ok().flatten();
                let bytes = first.and_then(|frame| frame.ok()?.into_data().ok()).unwrap_or_default();
                if !body.is_end_stream() {
                    return Ok(classify(head.status, false, Body { bytes, _reservation: None }));
                }
                Body { bytes, _reservation: None }
            }
        };
        self.idle.borrow_mut().push((Instant::now(), sender));
        Ok(classify(head.status, head.headers.contains_key("ce-id"), body))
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
        let (mut bytes, mut reservation) = (Vec::new(), None);
        while let Some(frame) = self.before(deadline.as_mut(), body.frame()).await? {
            let data = frame.map_err(failed)?.into_data().unwrap_or_default();
            let least = announced.unwrap_or(bytes.len() + data.len());
            if least > MAX_ANSWER_BYTES {
                let problem = format!("the answer has more than {MAX_ANSWER_BYTES} bytes");
                return Err(Outcome::Refused(Reason::TooLarge.because(problem)));
            }
            if least > SMALL_ANSWER_BYTES && reservation.is_none() {
                // Reserve it all at once, or half-read answers could deadlock.
                let (most, since) = (announced.unwrap_or(MAX_ANSWER_BYTES), Instant::now());
                reservation = Some(self.budget.clone().acquire_many_owned(most as u32).await.map_err(failed)?);
                bytes.reserve_exact(most - bytes.len());
                // Time spent waiting for the budget does not count toward the call's timeout.
                let later = deadline.deadline() + since.elapsed();
                deadline.as_mut().reset(later);
            }
            bytes.extend_from_slice(&data);
        }
        bytes.shrink_to_fit();
        Ok(Body { _reservation: reservation.and_then(|mut permit| permit.split(bytes.len())), bytes: bytes.into() })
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
                // The function's listen backlog is full, and a Unix socket does not signal when it drains.
                Err(error) if error.kind() == ErrorKind::WouldBlock => sleep(Duration::from_millis(2)).await,
                result => return result,
            }
        }
    }

    async fn handshake(&self) -> Result<Sender, Outcome> {
        let stream = self.connect().await.map_err(|error| Outcome::Unreachable(self.unreachable(&error)))?;
        let handshake = Builder::new().max_buf_size(SMALL_ANSWER_BYTES).handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(failed)?;
        // A connection error reaches the affected call through the sender.
        tokio::spawn(connection);
        Ok(sender)
    }
}

fn is_usable((since, pipeline): &(Instant, Pipeline)) -> bool {
    since.elapsed() < MAX_IDLE && pipeline.is_idle()
}

fn classify(code: StatusCode, is_event: bool, body: Body) -> Outcome {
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
