//! Why an attempt failed, and what follows from that.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{StatusCode, header::RETRY_AFTER};

use crate::{
    Message, Response,
    message::attribute_name,
    scheduler::{Attempt, Fault},
};

/// How many bytes of an error response's body a dead letter carries.
pub(crate) const ERROR_DATA_LIMIT: usize = 1024;
/// How many characters of that body a status shows.
const SHOWN_BODY_CHARS: usize = 200;
/// Headers up to this size are within the limits of every common server.
const SMALL_HEADERS: usize = 4096;

/// A failed attempt. Its text names the endpoint and the cause, and holds no payload or credential.
#[derive(Clone)]
pub struct Failure {
    pub(crate) endpoint: Arc<str>,
    pub(crate) cause: Cause,
}

#[derive(Clone)]
pub(crate) enum Cause {
    Refused(Arc<Response>),
    /// The answer to a batch does not say which events were accepted.
    UnreadableAnswer(&'static str),
    TimedOut(Duration),
    /// None of the request was written.
    Unsent(String),
    Transport(String),
    Unavailable,
}

impl Failure {
    /// A failure that is no endpoint's, with `text` as its whole description.
    pub fn other(text: &str) -> Self {
        Self { endpoint: text.into(), cause: Cause::Unavailable }
    }

    /// The endpoint's response, if it gave one, with the first 1,024 bytes of its body.
    pub fn response(&self) -> Option<&Response> {
        match &self.cause {
            Cause::Refused(response) => Some(response),
            _ => None,
        }
    }

    /// The cause, with the start of the response body. That may quote the event, so it must not be logged.
    pub fn with_answer(&self) -> String {
        let body = self.response().map(|response| String::from_utf8_lossy(&response.body)).unwrap_or_default();
        match String::from_iter(body.trim().chars().take(SHOWN_BODY_CHARS)) {
            start if start.is_empty() => self.to_string(),
            start => format!("{self}: {start:?}"),
        }
    }

    /// Whether the endpoint cannot have acted on the message: it never got it, or answered 429 or 503.
    pub fn is_unprocessed(&self) -> bool {
        match &self.cause {
            Cause::Unavailable | Cause::Unsent(_) => true,
            Cause::Refused(response) => matches!(response.status.as_u16(), 429 | 503),
            Cause::TimedOut(_) | Cause::Transport(_) | Cause::UnreadableAnswer(_) => false,
        }
    }

    /// Whether the size of the headers of `message` may be the cause. nginx says that with 400.
    pub(crate) fn may_refuse_size_of(&self, message: &Message) -> bool {
        let size: usize = message.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        let status = self.response().map(|response| response.status.as_u16());
        status == Some(431) || (matches!(status, Some(400 | 413)) && size > SMALL_HEADERS)
    }

    pub(crate) fn is_retryable(&self) -> bool {
        self.response().is_none_or(|response| matches!(response.status.as_u16(), 404 | 408 | 409 | 429 | 500..))
    }

    /// What the scheduler needs to know of it.
    pub(crate) fn attempt(&self) -> Attempt {
        let fault = match &self.cause {
            Cause::Unavailable | Cause::Unsent(_) => Fault::Unreached,
            Cause::TimedOut(_) => Fault::TimedOut,
            Cause::Transport(_) | Cause::UnreadableAnswer(_) => Fault::Unclear { is_retryable: true },
            Cause::Refused(response) => match response.status.as_u16() {
                429 | 503 => Fault::Overloaded,
                401 | 403 | 407 => Fault::Unauthorized,
                // A wrong address or format gets these for every event.
                ..=399 | 402 | 404 | 405 | 408..=410 | 415 | 421 | 426 | 500.. => {
                    Fault::Unclear { is_retryable: self.is_retryable() }
                }
                _ => Fault::Rejected,
            },
        };
        Attempt { fault, retry_after: self.retry_after() }
    }

    /// Whether the two differ at most in their responses' headers and bodies.
    pub(crate) fn has_cause_of(&self, other: &Self) -> bool {
        let status = |failure: &Self| failure.response().map(|response| response.status);
        let kind = |failure: &Self| std::mem::discriminant(&failure.cause);
        (&self.endpoint, kind(self), status(self)) == (&other.endpoint, kind(other), status(other))
    }

    /// The wait that a 429 or 503 has asked for.
    pub fn retry_after(&self) -> Option<Duration> {
        let response = self.response()?;
        if !matches!(response.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            return None;
        }
        let text = response.headers.get(RETRY_AFTER)?.to_str().ok()?;
        match text.parse() {
            Ok(seconds) => Some(Duration::from_secs(seconds)),
            Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
        }
    }

    /// Turns an event into its dead letter.
    pub(crate) fn annotate(&self, mut event: Message) -> Message {
        let mut extensions = Vec::new();
        if let Some(response) = self.response() {
            for (name, value) in &response.headers {
                if let (Some(name), Ok(value)) = (name.as_str().strip_prefix("kne-"), value.to_str())
                    && is_extension(&attribute_name(name))
                {
                    extensions.push((name.to_owned(), value.to_owned()));
                }
            }
            extensions.push(("knativeerrorcode".into(), response.status.as_str().into()));
            extensions.push(("knativeerrordata".into(), BASE64_STANDARD.encode(&response.body)));
        }
        if !matches!(self.cause, Cause::Unavailable) {
            extensions.push(("knativeerrordest".into(), self.endpoint.to_string()));
        }
        event.extend(&extensions);
        event
    }
}

/// Whether `name` is an extension attribute. A sink may add those to an event that it refused, but not rewrite core
/// ones.
fn is_extension(name: &str) -> bool {
    let core = ["", "specversion", "id", "source", "type", "subject", "time", "data", "datacontenttype", "dataschema"];
    !core.contains(&name)
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A query often holds a key.
        let endpoint = self.endpoint.split('?').next().unwrap_or_default();
        match &self.cause {
            Cause::Refused(response) => write!(f, "{endpoint} answered {}", response.status),
            Cause::UnreadableAnswer(problem) => write!(f, "the answer of {endpoint} to a batch {problem}"),
            Cause::TimedOut(timeout) => write!(f, "{endpoint} did not answer within {timeout:?}"),
            Cause::Unsent(error) | Cause::Transport(error) => write!(f, "{endpoint} could not be reached: {error}"),
            Cause::Unavailable => f.write_str(&self.endpoint),
        }
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
