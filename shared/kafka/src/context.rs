//! What librdkafka calls back: errors, requests for a token, rebalances and delivery reports.

use std::{
    error::Error,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{
    ClientContext, TopicPartitionList,
    client::OAuthToken,
    consumer::{BaseConsumer, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode},
    message::DeliveryResult,
    producer::ProducerContext,
    types::RDKafkaRespErr,
};

use crate::msk::Signer;

/// librdkafka repeats an unchanged error only every 30 seconds.
const REMEMBERED: Duration = Duration::from_secs(45);

/// Keeps the cause of a client's trouble, because a failed call itself says only that it timed out.
///
/// Its clones know the same trouble.
#[derive(Clone)]
pub struct Context<L = ()> {
    signer: Option<Signer>,
    trouble: Arc<Mutex<Option<Trouble>>>,
    listener: L,
}

/// A listener that answers the rebalances of a consumer's group.
pub trait OnRebalance: Send + Sync + Sized {
    /// The consumer waits until it has been told to take on `partitions` or, without `assigns`, to give them up.
    fn rebalance(&self, consumer: &BaseConsumer<Context<Self>>, assigns: bool, partitions: &TopicPartitionList);
}

/// A listener that hears what became of each of a producer's records.
pub trait OnDelivery: Send + Sync {
    /// `tag` is what the record was sent with.
    fn delivery(&self, result: &DeliveryResult<'_>, tag: usize);
}

struct Trouble {
    at: Instant,
    refused: bool,
    text: String,
}

impl Context {
    pub(crate) fn new(signer: Option<Signer>) -> Self {
        Self { signer, trouble: Arc::default(), listener: () }
    }

    /// Adds an [`OnRebalance`] or an [`OnDelivery`].
    pub fn with<L>(self, listener: L) -> Context<L> {
        Context { signer: self.signer, trouble: self.trouble, listener }
    }
}

impl<L> Context<L> {
    /// What was added [`Context::with`].
    pub fn listener(&self) -> &L {
        &self.listener
    }

    /// The last error that polling the client has brought up, if it is recent.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.lock().as_ref().filter(|t| t.at.elapsed() < REMEMBERED).map(|trouble| trouble.text.clone())
    }

    /// The cause of a call's `error`, as far as it is known.
    pub fn explain(&self, error: &KafkaError) -> String {
        self.trouble().unwrap_or_else(|| error.to_string())
    }

    /// Whether the last error is a failed TLS handshake or login, which waiting does not cure.
    pub fn is_refused(&self) -> bool {
        self.trouble.lock().as_ref().is_some_and(|trouble| trouble.refused && trouble.at.elapsed() < REMEMBERED)
    }
}

impl<L: Send + Sync> ClientContext for Context<L> {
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

impl<L: OnRebalance> ConsumerContext for Context<L> {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, event: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        self.listener.rebalance(consumer, event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS, partitions);
    }
}

impl<L: OnDelivery> ProducerContext for Context<L> {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, tag: usize) {
        self.listener.delivery(result, tag);
    }
}
