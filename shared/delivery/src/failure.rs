//! Why an attempt failed, and what follows from that.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{StatusCode, header::RETRY_AFTER};

use crate::{Message, Response, message::attribute_name};

/// How much of a refusal's body a dead letter carries.
pub(crate) const ERROR_DATA_LIMIT: usize = 1024;

/// A failed attempt. Its text names the endpoint and the cause, and holds no payload or credential.
pub struct Failure {
    pub(crate) endpoint: Arc<str>,
    pub(crate) cause: Cause,
}

pub(crate) enum Cause {
    Refused(Box<Response>),
    TimedOut(Duration),
    Transport(String),
    Unavailable,
}

impl Failure {
    /// The endpoint's answer, if it gave one, with the first 1,024 bytes of its body.
    pub fn response(&self) -> Option<&Response> {
        match &self.cause {
            Cause::Refused(response) => Some(response),
            _ => None,
        }
    }

    pub(crate) fn is_retryable(&self) -> bool {
        self.response().is_none_or(|response| matches!(response.status.as_u16(), 404 | 408 | 409 | 429 | 500..))
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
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

/// A sink may add to the event that it refused, but not rewrite it.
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
            Cause::TimedOut(timeout) => write!(f, "{endpoint} did not answer within {timeout:?}"),
            Cause::Transport(error) => write!(f, "{endpoint} could not be reached: {error}"),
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
