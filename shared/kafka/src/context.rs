//! What librdkafka calls back: errors, and requests for a token.

use std::{
    error::Error,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{
    ClientContext,
    client::OAuthToken,
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode},
};

use crate::msk::Signer;

/// librdkafka repeats an unchanged error only every 30 seconds.
const REMEMBERED: Duration = Duration::from_secs(45);

/// Keeps the cause of a client's trouble, because a failed call itself says only that it timed out.
pub struct Context {
    signer: Option<Signer>,
    trouble: Mutex<Option<Trouble>>,
}

struct Trouble {
    at: Instant,
    refused: bool,
    text: String,
}

impl Context {
    pub(crate) fn new(signer: Option<Signer>) -> Self {
        Self { signer, trouble: Mutex::default() }
    }

    /// The last error that polling the client has brought up, if it is recent.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.lock().as_ref().filter(|t| t.at.elapsed() < REMEMBERED).map(|trouble| trouble.text.clone())
    }

    /// Whether that error is a failed TLS handshake or login, which waiting does not cure.
    pub fn is_refused(&self) -> bool {
        self.trouble.lock().as_ref().is_some_and(|trouble| trouble.refused && trouble.at.elapsed() < REMEMBERED)
    }
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        let refused = matches!(code, Some(RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL));
        // A lost connection follows every refusal, and "all brokers are down" every lost connection.
        if code == Some(RDKafkaErrorCode::AllBrokersDown) || (!refused && self.is_refused()) {
            return;
        }
        // The timing at the end differs each time, and would cause a write of status each time.
        let text = reason.split(" (after ").next().unwrap_or(reason).to_owned();
        *self.trouble.lock() = Some(Trouble { at: Instant::now(), refused, text });
    }

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        Ok(self.signer.as_ref().ok_or("no token provider is set")?.token()?)
    }
}

impl ConsumerContext for Context {}
