//! The request handler: it turns a request into records, and their delivery into a response.

use std::{fmt::Display, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
    routing::post,
};
use bytes::Bytes;
use delivery::{Event, InvalidEvent, OrderBy};
use http::{
    HeaderMap, StatusCode,
    header::{ACCEPT_ENCODING, RETRY_AFTER},
};

use super::{
    Rejection,
    budget::BodyBudget,
    encoding, metrics, parse_key, plain,
    trace::Spans,
    writer::{Record, WriteError, Writer},
};

/// The size limit of a key and its event. With a batch's overhead, it is within a broker's default limit.
const MAX_RECORD_BYTES: usize = 1_000_000;

pub(super) struct Handler {
    writer: Arc<Writer>,
    converter: Converter,
    budget: BodyBudget,
}

/// Turns requests into records.
pub(super) struct Converter {
    key: OrderBy,
    /// The key as the user wrote it.
    key_text: String,
    source: String,
    percent_encoded: bool,
}

pub(super) fn routes(handler: Arc<Handler>) -> Router {
    Router::new().route("/", post(handle)).route("/{*path}", post(handle)).with_state(handler)
}

async fn handle(State(handler): State<Arc<Handler>>, headers: HeaderMap, body: Body) -> Response {
    let _timer = metrics::DURATION.start_timer();
    let mut spans = Spans::new(handler.writer.topic());
    let response = match handler.ingest(&headers, body, &mut spans).await {
        Ok(()) => StatusCode::ACCEPTED.into_response(),
        Err((code @ StatusCode::SERVICE_UNAVAILABLE, cause)) => {
            (code, [(RETRY_AFTER, "1")], cause + "\n").into_response()
        }
        Err((code @ StatusCode::UNSUPPORTED_MEDIA_TYPE, cause)) => {
            (code, [(ACCEPT_ENCODING, "gzip")], cause + "\n").into_response()
        }
        Err((code, cause)) => (code, cause + "\n").into_response(),
    };
    spans.end(response.status());
    metrics::REQUESTS.with_label_values(&[response.status().as_str()]).inc();
    response
}

impl Handler {
    pub(super) fn new(writer: Arc<Writer>, converter: Converter) -> Self {
        Self { writer, converter, budget: BodyBudget::new() }
    }

    async fn ingest(&self, headers: &HeaderMap, body: Body, spans: &mut Spans<'_>) -> Result<(), Rejection> {
        let (mut body, mut reservation) = self.budget.read(body).await?;
        if encoding::is_gzip(headers)? {
            body = encoding::gunzip(body, &mut reservation).await?;
        }
        let records = self.converter.records(headers, &body, spans)?;
        drop(body);
        self.writer.write(records).await.map_err(|error| match error {
            WriteError::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "the event is larger than the topic allows".into()),
            WriteError::Failed(cause) => {
                (StatusCode::SERVICE_UNAVAILABLE, format!("Kafka did not acknowledge: {cause}"))
            }
        })
    }
}

impl Converter {
    pub(super) fn new(key: String, source: String, percent_encoded: bool) -> Result<Self, String> {
        Ok(Self { key: parse_key(&key)?, key_text: key, source, percent_encoded })
    }

    fn events(&self, headers: &HeaderMap, body: &Bytes) -> Result<Vec<Event>, String> {
        match Event::all_from_http(headers, body, self.percent_encoded) {
            Err(InvalidEvent::NoEvent) if plain::is_meant(headers) => {
                Ok(vec![plain::wrap(headers, body, &self.source)?])
            }
            Err(problem @ InvalidEvent::NoEvent) => {
                Err(format!("not a CloudEvent: {problem}. Plain JSON needs application/json, and no ce- header"))
            }
            events => events.map_err(|problem| format!("not a CloudEvent: {problem}")),
        }
    }

    /// The key of `event`, or what it lacks.
    fn key_of(&self, event: &Event) -> Result<String, String> {
        match &self.key {
            OrderBy::Attribute(name) => {
                event.get(name).map(str::to_owned).ok_or_else(|| format!("the attribute {name}"))
            }
            pointer => pointer
                .key_in_json(&event.data)
                .ok_or_else(|| format!("a text, number or boolean at {} in its data", self.key_text)),
        }
    }

    /// Converts a request into records. It is all or nothing, so that a rejected batch leaves nothing in the Stream.
    fn records(&self, headers: &HeaderMap, body: &Bytes, spans: &mut Spans) -> Result<Vec<Record>, Rejection> {
        let mut events = self.events(headers, body).map_err(bad)?;
        spans.start(headers, &mut events);
        let is_single = events.len() == 1;
        let record = |(index, event): (usize, Event)| {
            let which = || if is_single { "the event".to_owned() } else { format!("event {index} of the batch") };
            let key = self.key_of(&event).map_err(|lacked| bad(format!("{} lacks {lacked}, its key", which())))?;
            let value = event.to_json().map_err(|problem| bad(format!("{}: {problem}", which())))?;
            if key.len() + value.len() > MAX_RECORD_BYTES {
                let message = format!("{} has more than {MAX_RECORD_BYTES} bytes as JSON", which());
                return Err((StatusCode::PAYLOAD_TOO_LARGE, message));
            }
            Ok(Record { key, value })
        };
        events.into_iter().enumerate().map(record).collect()
    }
}

fn bad(cause: impl Display) -> Rejection {
    (StatusCode::BAD_REQUEST, cause.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const JSON: (&str, &str) = ("content-type", "application/json; charset=utf-8");
    const STRUCTURED: (&str, &str) = ("content-type", "application/cloudevents+json");

    fn convert(key: &str, headers: &[(&str, &str)], body: &str) -> Result<(String, Value), String> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let converter = Converter::new(key.into(), "/in".into(), false)?;
        let record = converter
            .records(&headers, &body.to_owned().into(), &mut Spans::default())
            .map_err(|(_, cause)| cause)?
            .remove(0);
        Ok((record.key, serde_json::from_slice(&record.value).unwrap()))
    }

    #[test]
    fn a_key_comes_from_an_attribute_or_from_the_data() {
        let event = |data: Value| json!({"specversion": "1.0", "id": "1", "source": "s", "type": "t", "data": data});
        for (key, data, expected) in [
            ("ID", json!({}), Ok("1")),
            ("/customerId", json!({"customerId": 7}), Ok("7")),
            ("/a/0", json!(r#"{"a": ["in a string"]}"#), Ok("in a string")),
            ("/a", json!({"a": {}}), Err("the event lacks a text, number or boolean at /a in its data, its key")),
            ("/a", json!({"a": ""}), Err("the event lacks")),
            ("/a~2", json!({}), Err("in a JSON pointer")),
            ("tokens:1", json!({}), Err("must name an attribute")),
            ("data", json!({}), Err("must name an attribute")),
        ] {
            match (convert(key, &[STRUCTURED], &event(data).to_string()), expected) {
                (Err(cause), Err(start)) => assert!(cause.starts_with(start), "{cause}"),
                (found, _) => assert_eq!(found.map(|(key, _)| key).ok().as_deref(), expected.ok(), "{key}"),
            }
        }
    }

    #[test]
    fn plain_json_is_the_same_event_only_with_an_idempotency_key() {
        let send = |headers: &[(&str, &str)]| convert("/id", headers, r#"{"id": 7, "type": "own"}"#).unwrap();
        let expected = json!({
            "specversion": "1.0", "id": "k", "source": "/in", "type": "dev.weir.inbound.json",
            "datacontenttype": "application/json", "data": {"id": 7, "type": "own"},
        });
        for key in ["k", "\"k\""] {
            assert_eq!(send(&[JSON, ("idempotency-key", key)]), ("7".to_owned(), expected.clone()));
        }
        let ((_, one), (_, other)) = (send(&[JSON]), send(&[JSON]));
        assert!(one["id"] != other["id"] && one["time"].is_string());
    }

    #[test]
    fn a_half_formed_event_is_not_taken_for_plain_json() {
        for (headers, body, cause) in [
            (&[JSON, ("ce-id", "1")][..], "{}", "neither a ce-specversion"),
            (&[JSON, ("ce-specversion", "1.0")], "{}", "id is missing"),
            (&[STRUCTURED], "{}", "specversion must be"),
            (&[("content-type", "application/cloudevents-bundle+json")], "{}", "neither a ce-specversion"),
            (&[("content-type", "text/plain")], "{}", "Plain JSON needs application/json"),
            (&[JSON], r#"{"specversion": "1.0"}"#, "has a specversion"),
            (&[JSON], r#" [{"specversion": "1.0"}]"#, "has a specversion"),
            (&[JSON], "{", "not JSON: see line 1"),
            (&[JSON], "", "not JSON"),
            (&[JSON], "null", "is null"),
            (&[JSON, ("idempotency-key", "")], "{}", "Idempotency-Key"),
        ] {
            let found = convert("id", headers, body).unwrap_err();
            assert!(found.contains(cause), "{body}: {found}");
        }
    }
}
