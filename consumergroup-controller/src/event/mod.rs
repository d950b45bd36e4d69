//! CloudEvents: how records and replies become events, and the filters on them. It does no I/O.

mod cesql;
mod filter;
mod key;
mod record;

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use delivery::Message;
use http::{HeaderMap, header::CONTENT_TYPE};
use serde_json::value::RawValue;

pub(crate) use self::{
    filter::Filter,
    record::{Mapping, Record},
};

const DATA_CONTENT_TYPE: &str = "datacontenttype";
/// Far more than an HTTP server takes as headers.
const MAX_ATTRIBUTES: usize = 256;

#[derive(Clone, Default)]
pub(crate) struct Event {
    attributes: BTreeMap<Cow<'static, str>, String>,
    pub(crate) data: Bytes,
}

impl Event {
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.attributes.get(name).map(String::as_str)
    }

    fn set(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<String>) {
        self.attributes.insert(name.into(), value.into());
    }

    /// The event in an HTTP response, if there is one.
    pub(crate) fn from_http(headers: &HeaderMap, body: &Bytes) -> Option<Self> {
        let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let attributes = headers.iter().filter_map(|(name, value)| {
            let value = percent_encoding::percent_decode(value.as_bytes()).decode_utf8_lossy();
            Some((name.as_str().strip_prefix("ce-")?, value))
        });
        Self::decode(content_type, attributes, body)
    }

    /// An event in structured or binary mode. `None` for anything else, and for a malformed one.
    fn decode<'a>(
        content_type: Option<&str>,
        attributes: impl Iterator<Item = (&'a str, Cow<'a, str>)>,
        body: &Bytes,
    ) -> Option<Self> {
        let event =
            if content_type.is_some_and(|it| media_type(it).eq_ignore_ascii_case("application/cloudevents+json")) {
                Self::from_json(body)?
            } else {
                let mut event = Self { data: body.clone(), ..Self::default() };
                attributes.for_each(|(name, value)| event.set(name.to_ascii_lowercase(), value));
                event.get("specversion")?;
                content_type.into_iter().for_each(|content_type| event.set(DATA_CONTENT_TYPE, content_type));
                event
            };
        event.is_valid().then_some(event)
    }

    fn from_json(body: &[u8]) -> Option<Self> {
        // Raw values keep the data as it was written, large numbers included.
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(body).ok()?;
        fields.retain(|_, value| value.get() != "null");
        let (data, encoded) = (fields.remove("data"), fields.remove("data_base64"));
        let text = |value: &RawValue| serde_json::from_str::<String>(value.get()).ok();
        let mut event = Self::default();
        for (name, value) in fields {
            let scalar = || (!value.get().starts_with(['{', '[', '"'])).then(|| value.get().to_owned());
            event.set(name.to_ascii_lowercase(), text(value).or_else(scalar)?);
        }
        event.data = match (data, encoded) {
            (Some(_), Some(_)) => return None,
            (None, None) => Bytes::new(),
            (None, Some(encoded)) => BASE64_STANDARD.decode(text(encoded)?).ok()?.into(),
            (Some(data), None) => {
                // JSON is implied in this format, and has to be said in any other.
                let content_type =
                    event.attributes.entry(DATA_CONTENT_TYPE.into()).or_insert("application/json".into());
                let is_json = media_type(content_type).to_ascii_lowercase().ends_with("json");
                text(data).filter(|_| !is_json).unwrap_or_else(|| data.get().to_owned()).into()
            }
        };
        Some(event)
    }

    fn is_valid(&self) -> bool {
        let is_name = |name: &str| (1..=255).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric());
        matches!(self.get("specversion"), Some("1.0" | "0.3"))
            && ["id", "source", "type"].iter().all(|name| self.get(name).is_some_and(|value| !value.is_empty()))
            && self.get("time").is_none_or(|time| time.parse::<jiff::Timestamp>().is_ok())
            && self.attributes.len() <= MAX_ATTRIBUTES
            && self.attributes.keys().all(|name| is_name(name))
    }

    /// The event in HTTP's binary mode.
    pub(crate) fn to_message(&self) -> Message {
        let mut message = Message::new(self.data.clone());
        self.attributes.iter().for_each(|(name, value)| message.set_attribute(name, value));
        message
    }

    /// The headers of the event in Kafka's binary mode.
    pub(crate) fn kafka_headers(&self) -> impl Iterator<Item = (String, &str)> {
        let header = |name: &str| if name == DATA_CONTENT_TYPE { "content-type".into() } else { format!("ce_{name}") };
        self.attributes.iter().map(move |(name, value)| (header(name), value.as_str()))
    }
}

fn media_type(content_type: &str) -> &str {
    content_type.split(';').next().unwrap_or_default().trim()
}

#[cfg(test)]
fn with_attributes(attributes: &[(&'static str, &str)]) -> Event {
    let mut event = Event::default();
    attributes.iter().for_each(|(name, value)| event.set(*name, *value));
    event
}
