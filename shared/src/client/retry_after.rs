//! Holds requests back for as long as the API server has asked with `Retry-After`.

use std::{collections::HashMap, time::Duration};

use http::{HeaderMap, header::RETRY_AFTER};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::ApiError;

/// The longest that a request waits. Beyond that it fails unsent, so that its pass can report why.
const MAX_WAIT: Duration = Duration::from_secs(15);
/// The cap on `Retry-After`, so that one absurd value cannot stop a controller for good.
const MAX_PAUSE: Duration = Duration::from_secs(300);

/// The end of each `Retry-After`, by resource. The server also sends one for a single kind whose cache is not ready,
/// which must hold up neither the other kinds nor the Lease.
#[derive(Default)]
pub(super) struct Throttle(Mutex<HashMap<String, (Instant, ApiError)>>);

impl Throttle {
    /// Takes note of a `refusal` that came with these `headers`.
    pub(super) fn observe(&self, resource: &str, headers: &HeaderMap, refusal: &ApiError) {
        let Some(seconds) = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok()) else {
            return;
        };
        let (now, mut pauses) = (Instant::now(), self.0.lock());
        let until = now + Duration::from_secs(seconds).min(MAX_PAUSE);
        pauses.retain(|_, (until, _)| *until > now);
        if pauses.get(resource).is_none_or(|(earlier, _)| *earlier < until) {
            pauses.insert(resource.to_owned(), (until, refusal.clone()));
        }
    }

    /// Waits until a request for `resource` may be sent, or repeats the refusal if that is far off.
    pub(super) async fn wait(&self, resource: &str) -> Result<(), ApiError> {
        let limit = Instant::now() + MAX_WAIT;
        loop {
            let pause = self.0.lock().get(resource).filter(|(until, _)| *until > Instant::now()).cloned();
            match pause {
                None => return Ok(()),
                Some((until, refusal)) if until > limit => return Err(refusal),
                Some((until, _)) => tokio::time::sleep_until(until).await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pause_is_waited_out_if_short_and_holds_up_only_its_resource() {
        for (headers, waited, sent) in [
            (&["10"][..], 10, true),
            (&["10", "1"], 10, true),
            (&["16"], 0, false),
            (&["18446744073709551615"], 0, false),
            (&["soon"], 0, true),
        ] {
            let (throttle, start) = (Throttle::default(), Instant::now());
            for header in headers {
                let headers = HeaderMap::from_iter([(RETRY_AFTER, header.parse().unwrap())]);
                throttle.observe("pods", &headers, &ApiError::refused(429, "busy"));
            }
            assert!(throttle.wait("leases").await.is_ok() && start.elapsed().is_zero());
            assert_eq!((throttle.wait("pods").await.is_ok(), start.elapsed().as_secs()), (sent, waited), "{headers:?}");
            tokio::time::advance(MAX_PAUSE).await;
            assert!(throttle.wait("pods").await.is_ok());
        }
    }
}
