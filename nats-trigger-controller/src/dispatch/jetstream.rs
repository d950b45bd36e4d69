//! Requests to the JetStream API.
//!
//! A consumer's config is kept as JSON, so that an update sends back the fields that we do not know.

use std::time::Duration;

use serde_json::{Value, json};
use shared::Failure;
use tokio::time::sleep;

use super::{
    Connection,
    connection::ConnectionEvent,
    info::{ConsumerInfo, StreamInfo, strings},
};
use crate::client::Client;

const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) const STREAM_NOT_FOUND: &str = "StreamNotFound";
pub(super) const CONSUMER_NOT_FOUND: &str = "ConsumerNotFound";
pub(super) const REFUSED: &str = "JetStreamRefused";
pub(super) const UNAVAILABLE: &str = "JetStreamUnavailable";

/// Values of `err_code`.
mod code {
    pub(super) const CONSUMER_NOT_FOUND: u64 = 10014;
    pub(super) const STREAM_NOT_FOUND: u64 = 10059;
    pub(super) const STREAM_OFFLINE: u64 = 10118;
    pub(super) const CONSUMER_OFFLINE: u64 = 10119;
    /// Returned on create, after a lagging server has reported the consumer as missing.
    pub(super) const CONSUMER_EXISTS: u64 = 10148;
    pub(super) const CONSUMER_DOES_NOT_EXIST: u64 = 10149;
}

/// The API of one stream.
pub(super) struct Api<'a> {
    connection: &'a Connection,
    client: Client,
    stream: &'a str,
}

impl<'a> Api<'a> {
    pub(super) fn new(connection: &'a Connection, stream: &'a str) -> Result<Self, Failure> {
        let client = connection.client().ok_or_else(|| Failure::retry(UNAVAILABLE, "NATS is not connected"))?;
        Ok(Self { connection, client, stream })
    }

    pub(super) async fn stream(&self) -> Result<StreamInfo, Failure> {
        let info = self.request(format!("STREAM.INFO.{}", self.stream), json!({})).await?;
        StreamInfo::parse(&info)
            .ok_or_else(|| Failure::retry(UNAVAILABLE, format!("stream {} has no leader", self.stream)))
    }

    pub(super) async fn consumer_names(&self) -> Result<Vec<String>, Failure> {
        let mut names = Vec::new();
        loop {
            let page = self.request(format!("CONSUMER.NAMES.{}", self.stream), json!({"offset": names.len()})).await?;
            let more = strings(&page["consumers"]);
            let last = more.is_empty() || page["total"].as_u64() <= Some((names.len() + more.len()) as u64);
            names.extend(more);
            if last {
                return Ok(names);
            }
        }
    }

    pub(super) async fn consumer(&self, name: &str) -> Result<Option<ConsumerInfo>, Failure> {
        match self.request(format!("CONSUMER.INFO.{}.{name}", self.stream), json!({})).await {
            Ok(info) => Ok(Some(ConsumerInfo::parse(info))),
            Err(failure) if failure.reason == CONSUMER_NOT_FOUND => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// `action` is `create` or `update`.
    pub(super) async fn put_consumer(&self, action: &str, name: &str, config: Value) -> Result<ConsumerInfo, Failure> {
        // With the filter in the subject, NATS permissions can limit what a user's consumers read.
        let filter = config["filter_subject"].as_str().map(|filter| format!(".{filter}")).unwrap_or_default();
        let body = json!({"stream_name": self.stream, "config": config, "action": action});
        self.request(format!("CONSUMER.CREATE.{}.{name}{filter}", self.stream), body).await.map(ConsumerInfo::parse)
    }

    pub(super) async fn delete_consumer(&self, name: &str) -> Result<(), Failure> {
        match self.request(format!("CONSUMER.DELETE.{}.{name}", self.stream), Value::Null).await {
            Err(failure) if failure.reason != CONSUMER_NOT_FOUND => Err(failure),
            _ => Ok(()),
        }
    }

    async fn request(&self, endpoint: String, body: Value) -> Result<Value, Failure> {
        let subject = format!("$JS.API.{endpoint}");
        let mut events = self.connection.watch();
        let server_error = async {
            loop {
                match events.next().await {
                    ConnectionEvent::ServerError(text) if text.contains(&format!("\"{subject}\"")) => return text,
                    _ => {}
                }
            }
        };
        let unavailable = |cause: &str| Failure::retry(UNAVAILABLE, format!("JetStream did not answer: {cause}"));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let response = tokio::select! {
            response = self.client.request(&subject, body.as_bytes()) => {
                response.map_err(|_| unavailable("the connection has closed"))?
            }
            text = server_error => return Err(Failure::retry(REFUSED, format!("NATS refused a request: {text}"))),
            () = sleep(TIMEOUT) => return Err(unavailable("is it running, and may this user subscribe to _INBOX.>?")),
        };
        if let Some((503, _)) = response.status() {
            return Err(unavailable("it is not enabled on this server"));
        }
        let response: Value =
            serde_json::from_slice(&response.payload).map_err(|_| unavailable("something else did"))?;
        match response.get("error") {
            Some(error) => Err(self.failure(error)),
            None => Ok(response),
        }
    }

    fn failure(&self, error: &Value) -> Failure {
        let reason = match (error["err_code"].as_u64(), error["code"].as_u64()) {
            (Some(code::STREAM_NOT_FOUND), _) => STREAM_NOT_FOUND,
            (Some(code::CONSUMER_NOT_FOUND | code::CONSUMER_DOES_NOT_EXIST), _) => CONSUMER_NOT_FOUND,
            (Some(code::STREAM_OFFLINE | code::CONSUMER_OFFLINE | code::CONSUMER_EXISTS), _) | (_, Some(503)) => {
                UNAVAILABLE
            }
            _ => REFUSED,
        };
        let description = error["description"].as_str().unwrap_or("an error");
        Failure::retry(reason, format!("JetStream says of stream {}: {description}", self.stream))
    }
}

pub(super) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
