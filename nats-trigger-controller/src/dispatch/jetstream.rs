//! Requests to the JetStream API.
//!
//! A consumer's config is kept as JSON, so that an update sends back the fields that we do not know. The client's
//! typed calls would drop those, and would wait out their timeout where the server has refused a permission.

use std::time::Duration;

use async_nats::{Client, RequestErrorKind, jetstream::ErrorCode};
use serde_json::{Value, json};
use shared::Failure;
use tokio::time::sleep;

use super::{Connection, connection::ConnectionEvent};

const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) const STREAM_NOT_FOUND: &str = "StreamNotFound";
pub(super) const CONSUMER_NOT_FOUND: &str = "ConsumerNotFound";
pub(super) const REFUSED: &str = "JetStreamRefused";
pub(super) const UNAVAILABLE: &str = "JetStreamUnavailable";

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

    /// The subjects that the stream's messages may have.
    pub(super) async fn subjects(&self) -> Result<Vec<String>, Failure> {
        let config = &self.request(format!("STREAM.INFO.{}", self.stream), json!({})).await?["config"];
        let from_elsewhere = ["mirror", "sources", "subject_transform"].iter().any(|key| !config[key].is_null());
        Ok(if from_elsewhere { vec![">".into()] } else { strings(&config["subjects"]) })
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

    pub(super) async fn consumer(&self, name: &str) -> Result<Option<Value>, Failure> {
        match self.request(format!("CONSUMER.INFO.{}.{name}", self.stream), json!({})).await {
            Ok(info) => Ok(info.get("config").cloned()),
            Err(failure) if failure.reason == CONSUMER_NOT_FOUND => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// `action` is `create` or `update`.
    pub(super) async fn put_consumer(&self, action: &str, name: &str, config: Value) -> Result<(), Failure> {
        // With the filter in the subject, NATS permissions can limit what a user's consumers read.
        let filter = config["filter_subject"].as_str().map(|filter| format!(".{filter}")).unwrap_or_default();
        let body = json!({"stream_name": self.stream, "config": config, "action": action});
        self.request(format!("CONSUMER.CREATE.{}.{name}{filter}", self.stream), body).await.map(drop)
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
        let refusal = async {
            loop {
                match events.next().await {
                    ConnectionEvent::Refusal(text) if text.contains(&format!("\"{subject}\"")) => return text,
                    _ => {}
                }
            }
        };
        let unavailable = |cause: &str| Failure::retry(UNAVAILABLE, format!("JetStream did not answer: {cause}"));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer = tokio::select! {
            answer = self.client.request(subject.clone(), body.into()) => answer.map_err(|error| match error.kind() {
                RequestErrorKind::NoResponders => unavailable("it is not enabled on this server"),
                _ => unavailable(&error.to_string()),
            })?,
            text = refusal => return Err(Failure::retry(REFUSED, format!("NATS refused a request: {text}"))),
            () = sleep(TIMEOUT) => return Err(unavailable("is it running, and may this user subscribe to _INBOX.>?")),
        };
        let answer: Value = serde_json::from_slice(&answer.payload).map_err(|_| unavailable("something else did"))?;
        match answer.get("error") {
            Some(error) => Err(self.failure(error)),
            None => Ok(answer),
        }
    }

    fn failure(&self, error: &Value) -> Failure {
        let reason = match (error["err_code"].as_u64().map(ErrorCode), error["code"].as_u64()) {
            (Some(ErrorCode::STREAM_NOT_FOUND), _) => STREAM_NOT_FOUND,
            (Some(ErrorCode::CONSUMER_NOT_FOUND), _) => CONSUMER_NOT_FOUND,
            (_, Some(503)) => UNAVAILABLE,
            _ => REFUSED,
        };
        let description = error["description"].as_str().unwrap_or("an error");
        Failure::retry(reason, format!("JetStream says of stream {}: {description}", self.stream))
    }
}

pub(super) fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}

pub(super) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
