//! Wraps a body of plain JSON in a CloudEvent.

use std::fmt;

use bytes::Bytes;
use delivery::Event;
use http::{HeaderMap, header::CONTENT_TYPE};
use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

const TYPE: &str = "dev.weir.inbound.json";
const MAX_ID_BYTES: usize = 255;

/// Whether a request that is no CloudEvent was meant as plain JSON, and not as an event that lacks something.
pub(super) fn is_meant(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    (media_type == "application/json" || media_type.ends_with("+json"))
        && !media_type.starts_with("application/cloudevents")
        && !headers.keys().any(|name| name.as_str().starts_with("ce-"))
}

/// The event whose data is `body`.
pub(super) fn wrap(headers: &HeaderMap, body: &Bytes, source: &str) -> Result<Event, String> {
    let json: &RawValue = serde_json::from_slice(body)
        .map_err(|error| format!("the body is not JSON: see line {}, column {}", error.line(), error.column()))?;
    if json.get() == "null" {
        return Err("the body is null, which an event cannot hold".into());
    }
    if has_specversion(json) {
        let types = "application/cloudevents+json, or application/cloudevents-batch+json for an array";
        return Err(format!("the body has a specversion: send CloudEvents with the content type {types}"));
    }
    let mut event = Event::new(body.clone());
    let fixed =
        [("specversion", "1.0"), ("source", source), ("type", TYPE), (Event::DATA_CONTENT_TYPE, "application/json")];
    fixed.into_iter().for_each(|(name, value)| event.set(name, value));
    match idempotency_key(headers)? {
        // It gets no time, as a retry is a duplicate only if it is the same event.
        Some(id) => event.set("id", id),
        None => {
            event.set("id", format!("{:032x}", fastrand::u128(..)));
            event.set("time", Timestamp::now().to_string());
        }
    }
    Ok(event)
}

/// The header's value. Some senders quote it, as a structured field.
fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>, String> {
    let Some(value) = headers.get("idempotency-key") else { return Ok(None) };
    let text = value.to_str().unwrap_or_default();
    match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text) {
        key if (1..=MAX_ID_BYTES).contains(&key.len()) => Ok(Some(key)),
        _ => Err(format!("an Idempotency-Key has 1 to {MAX_ID_BYTES} characters of ASCII")),
    }
}

/// Whether `json` is an object with a `specversion`, or an array that begins with one. It builds no tree, which could
/// be many times as large as the body.
fn has_specversion(json: &RawValue) -> bool {
    #[derive(Deserialize)]
    struct Envelope {
        specversion: Option<IgnoredAny>,
    }

    struct FirstItem;

    impl<'de> Visitor<'de> for FirstItem {
        type Value = Option<&'de RawValue>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let first = items.next_element()?;
            while items.next_element::<IgnoredAny>()?.is_some() {}
            Ok(first)
        }
    }

    let first = serde_json::Deserializer::from_str(json.get()).deserialize_seq(FirstItem).ok().flatten();
    let text = first.unwrap_or(json).get();
    text.starts_with('{') && serde_json::from_str::<Envelope>(text).is_ok_and(|it| it.specversion.is_some())
}
