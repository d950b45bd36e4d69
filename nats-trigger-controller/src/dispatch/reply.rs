//! Request-reply on core NATS: a target's answer goes to the message's reply subject.

use async_nats::{HeaderMap, Subject};
use bytes::Bytes;
use delivery::{Failure, Outcome};
use http::{StatusCode, header::CONTENT_TYPE};

use super::subscription::Config;

/// The longest answer that is passed on: what a server allows by default.
pub(crate) const REPLY_LIMIT: usize = 1024 * 1024;

/// An error is the cause of a requester not getting the target's answer.
pub(super) async fn send(config: &Config, subject: Subject, outcome: Outcome) -> Result<(), &'static str> {
    const OFFLINE: &str = "NATS was not connected";
    const TOO_LARGE: &str = "the answer broke off or is too large for a reply";
    if !config.allowed.may_reply_to(&subject) {
        return Err("its reply subject is neither an inbox nor allowed to this namespace");
    }
    let client = config.connection.client().ok_or(OFFLINE)?;
    let publish = async |headers, body| client.publish_with_headers(subject.clone(), headers, body).await;
    match outcome {
        Outcome::Delivered(response) => {
            // An answer that only fits without its headers is better than none.
            for headers in [passed_headers(&response.headers), HeaderMap::new()] {
                if response.complete && publish(headers, response.body.clone()).await.is_ok() {
                    return Ok(());
                }
            }
            publish(error_headers(StatusCode::BAD_GATEWAY, TOO_LARGE), Bytes::new()).await.map_err(|_| OFFLINE)?;
            Err(TOO_LARGE)
        }
        Outcome::DeadLettered(failure) | Outcome::Failed { sink: failure, .. } | Outcome::Interrupted(failure) => {
            let (headers, body) = error(&failure);
            publish(headers, body).await.map_err(|_| OFFLINE)
        }
    }
}

/// Enough for an answer that is a CloudEvent to stay one.
fn passed_headers(all: &http::HeaderMap) -> HeaderMap {
    let mut passed = HeaderMap::new();
    for (name, value) in all {
        match value.to_str() {
            Ok(value) if name == CONTENT_TYPE => passed.insert("Content-Type", value),
            Ok(value) if name.as_str().starts_with("ce-") => passed.insert(name.as_str(), value),
            _ => {}
        }
    }
    passed
}

/// The requester may be outside the cluster, so it is not told the target's address.
fn error(failure: &Failure) -> (HeaderMap, Bytes) {
    match failure.response() {
        Some(response) => {
            let text = response.status.canonical_reason().unwrap_or("the target refused the message");
            (error_headers(response.status, text), response.body.clone())
        }
        None => (error_headers(StatusCode::SERVICE_UNAVAILABLE, "the target did not answer"), Bytes::new()),
    }
}

/// As NATS services report errors.
fn error_headers(code: StatusCode, text: &str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Service-Error-Code", code.as_str());
    headers.insert("Nats-Service-Error", text);
    headers
}
