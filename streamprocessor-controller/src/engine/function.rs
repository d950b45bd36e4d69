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
    HeaderValue, Method, Request,
    header::{CONTENT_TYPE, HOST},
    response::Parts,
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
    time::{Sleep, sleep},
};

use super::{
    machine::{Call, CallId, Poison, Reason, excerpt},
    metrics,
};

const BUNDLE_TYPE: &str = "application/cloudevents-bundle+json";
const BATCH_TYPE: &str = "application/cloudevents-bundle-batch+json";
/// The header in which a function says how many calls it takes in a batch.
const BATCH_OFFER: &str = "weir-batch";
const MAX_ANSWER_BYTES: usize = 8 << 20;
/// The largest answer that is read without a reservation from the budget, and the size of a connection's buffer.
const SMALL_ANSWER_BYTES: usize = 64 << 10;
/// The memory budget for all larger answers that are not in a batch yet.
const BUDGET_BYTES: usize = 3 * MAX_ANSWER_BYTES;
/// The idle timeout of a connection. It is below the five seconds of Node.js and Uvicorn, as a request that races with
/// the server's close fails.
const MAX_IDLE: Duration = Duration::from_secs(4);

type Sender = SendRequest<Full<Bytes>>;

/// The body of an answer, with its reservation from the memory budget.
pub(super) struct Body {
    pub(super) bytes: Bytes,
    _reservation: Option<OwnedSemaphorePermit>,
}

pub(super) enum Outcome {
    /// With the number of calls that the function takes in a batch, if the answer tells.
    Answered(Body, Option<usize>),
    /// A permanent failure: a retry would end the same way.
    Refused(Poison),
    Failed(Poison),
    TimedOut(Poison),
    /// Nothing listens on the socket, so the event is not the cause.
    Unreachable(String),
}

fn failed(cause: impl ToString) -> Outcome {
    Outcome::Failed(Reason::Failed.because(cause.to_string()))
}

pub(super) struct Function {
    budget: Arc<Semaphore>,
    socket: PathBuf,
    /// Idle connections, oldest first.
    idle: RefCell<Vec<(Instant, Sender)>>,
}

impl Function {
    pub(super) fn new(socket: &Path) -> Self {
        Self { budget: Arc::new(Semaphore::new(BUDGET_BYTES)), socket: socket.to_owned(), idle: RefCell::default() }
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

    pub(super) async fn call(&self, call: Call) -> (CallId, Outcome) {
        let (id, started) = (call.id, Instant::now());
        let (Ok(outcome) | Err(outcome)) = self.exchange(call, started).await;
        metrics::CALL_DURATION.observe(started.elapsed().as_secs_f64());
        (id, outcome)
    }

    async fn exchange(
        &self,
        Call { body, is_batch, timeout, trace, .. }: Call,
        now: Instant,
    ) -> Result<Outcome, Outcome> {
        let mut request = Request::new(Full::from(body));
        *request.method_mut() = Method::POST;
        request.headers_mut().insert(HOST, HeaderValue::from_static("localhost"));
        request
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(if is_batch { BATCH_TYPE } else { BUNDLE_TYPE }));
        trace.inspect(|context| context.inject(request.headers_mut()));

        let timeout = Duration::from_millis(timeout);
        let mut deadline = Deadline { sleep: pin!(sleep(timeout)), timeout };
        let mut sender = deadline.within(self.sender(now)).await??;
        let response = deadline.within(sender.send_request(request)).await?.map_err(failed)?;
        let (head, mut body) = response.into_parts();
        let body = match head.status.is_success() {
            true => self.read(body, deadline).await?,
            // Only the start of an error's body is needed, and the status counts even if that never arrives.
            false => {
                let first = deadline.within(body.frame()).await.ok().flatten();
                let bytes = first.and_then(|frame| frame.ok()?.into_data().ok()).unwrap_or_default();
                if !body.is_end_stream() {
                    return Ok(classify(&head, is_batch, Body { bytes, _reservation: None }));
                }
                Body { bytes, _reservation: None }
            }
        };
        self.idle.borrow_mut().push((Instant::now(), sender));
        Ok(classify(&head, is_batch, body))
    }

    async fn read(&self, mut body: Incoming, mut deadline: Deadline<'_>) -> Result<Body, Outcome> {
        let announced = body.size_hint().exact().map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        let (mut bytes, mut reservation) = (Vec::new(), None);
        while let Some(frame) = deadline.within(body.frame()).await? {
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
                let later = deadline.sleep.deadline() + since.elapsed();
                deadline.sleep.as_mut().reset(later);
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

struct Deadline<'a> {
    sleep: Pin<&'a mut Sleep>,
    timeout: Duration,
}

impl Deadline<'_> {
    async fn within<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Outcome> {
        tokio::select! {
            biased;
            result = work => Ok(result),
            () = self.sleep.as_mut() => {
                Err(Outcome::TimedOut(Reason::Failed.because(format!("no answer within {:?}", self.timeout))))
            }
        }
    }
}

fn classify(Parts { status: code, headers, .. }: &Parts, is_batch: bool, body: Body) -> Outcome {
    let poison = |reason: Reason, detail: String| Poison {
        answer: excerpt(&body.bytes),
        status: Some(*code).filter(|code| !code.is_success()),
        ..reason.because(detail)
    };
    let status = || format!("the function answered {code}");
    match code.as_u16() {
        ..200 | 300..400 | 408 | 429 | 500.. => Outcome::Failed(poison(Reason::Failed, status())),
        400.. => Outcome::Refused(poison(Reason::Rejected, status())),
        _ if headers.contains_key("ce-id") => {
            Outcome::Refused(poison(Reason::BadAnswer, "the answer is an event in binary mode, not a bundle".into()))
        }
        _ => {
            let offer = headers.get(BATCH_OFFER).and_then(|calls| calls.to_str().ok()?.trim().parse().ok());
            Outcome::Answered(body, offer.or((!is_batch).then_some(1)))
        }
    }
}
