//! Request-reply on core NATS: a target's answer goes to the message's reply subject.

use delivery::Outcome;
use http::{StatusCode, header::CONTENT_TYPE};

use super::subscription::Config;

/// The longest answer that is passed on: what a server allows by default.
pub(crate) const REPLY_LIMIT: usize = 1024 * 1024;

/// Publishes the reply. An error says why the requester did not get the target's answer.
pub(super) async fn send(config: &Config, subject: &str, outcome: &Outcome) -> Result<(), &'static str> {
    const OFFLINE: &str = "NATS was not connected";
    const TOO_LARGE: &str = "the answer broke off or is too large for a reply";
    if !config.allowed.may_reply_to(subject) {
        return Err("its reply subject is neither an inbox nor allowed to this namespace");
    }
    let client = config.connection.client().ok_or(OFFLINE)?;
    let publish =
        async |headers: &[(&str, &str)], body: &[u8]| client.publish(subject, None, headers, body).await.is_ok();
    // Errors use the headers of the NATS service API.
    let (code, text, body, result): (_, _, &[u8], _) = match outcome {
        Outcome::Delivered(response) => {
            // An answer that only fits without its headers is better than none.
            let body = &response.body;
            if response.complete
                && (publish(&passed_headers(&response.headers), body).await || publish(&[], body).await)
            {
                return Ok(());
            }
            (StatusCode::BAD_GATEWAY, TOO_LARGE, &[], Err(TOO_LARGE))
        }
        Outcome::DeadLettered(failure) | Outcome::Failed { sink: failure, .. } | Outcome::Interrupted(failure) => {
            // The requester may be outside the cluster, so it is not told the target's address.
            match failure.response() {
                Some(response) => {
                    let text = response.status.canonical_reason().unwrap_or("the target refused the message");
                    (response.status, text, &response.body, Ok(()))
                }
                None => (StatusCode::SERVICE_UNAVAILABLE, "the target did not answer", &[], Ok(())),
            }
        }
    };
    let headers = [("Nats-Service-Error-Code", code.as_str()), ("Nats-Service-Error", text)];
    if publish(&headers, body).await { result } else { Err(OFFLINE) }
}

/// The headers to copy to the reply: those that a CloudEvent needs.
fn passed_headers(all: &http::HeaderMap) -> Vec<(&str, &str)> {
    let passed = all.iter().filter_map(|(name, value)| {
        let name = if name == CONTENT_TYPE {
            "Content-Type"
        } else {
            Some(name.as_str()).filter(|it| it.starts_with("ce-"))?
        };
        Some((name, str::from_utf8(value.as_bytes()).ok()?))
    });
    passed.collect()
}
