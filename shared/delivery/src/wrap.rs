//! The event in which a Kafka record that is no CloudEvent is wrapped, as Knative does it.

use std::borrow::Cow;

use jiff::{Timestamp, fmt::temporal::DateTimePrinter};

use crate::{Event, Message};

const MILLISECONDS: DateTimePrinter = DateTimePrinter::new().precision(Some(3));

/// What a record has beside its value and headers.
pub struct Envelope<'a> {
    /// The attribute `source`, without the topic.
    pub source: &'a str,
    pub topic: &'a str,
    pub partition: &'a str,
    pub offset: &'a str,
    pub millis: Option<i64>,
    pub key: Option<&'a str>,
    pub content_type: Option<&'a str>,
}

impl Envelope<'_> {
    /// Sets the attributes of `event`, whose data is the record's value.
    pub fn wrap<'h>(&self, event: &mut impl Attributes, headers: impl Iterator<Item = (&'h str, &'h [u8])>) {
        let Self { source, topic, partition, offset, millis, key, content_type } = *self;
        event.put("specversion", &["1.0"]);
        event.put("type", &["dev.knative.kafka.event"]);
        event.put("id", &["partition:", partition, "/offset:", offset]);
        event.put("subject", &["partition:", partition, "#", offset]);
        event.put("source", &[source, "#", topic]);
        if let Some(time) = millis.filter(|ms| *ms >= 0).and_then(|ms| Timestamp::from_millisecond(ms).ok()) {
            event.put("time", &[&MILLISECONDS.timestamp_to_string(&time)]);
        }
        if let Some(content_type) = content_type {
            // Receivers would take it for a structured event and refuse it, and so would the dead-letter sink.
            let misleads = content_type.trim_start().to_ascii_lowercase().starts_with("application/cloudevents");
            let content_type = if misleads { "application/octet-stream" } else { content_type };
            event.put(Event::DATA_CONTENT_TYPE, &[content_type]);
        }
        if let Some(key) = key {
            event.put("partitionkey", &[key]);
            event.put("key", &[key]);
        }
        for (name, value) in headers.filter(|(name, _)| !name.eq_ignore_ascii_case("content-type")) {
            let name = name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase());
            let name: String = "kafkaheader".chars().chain(name).collect();
            if event.has_room_for(&name) {
                event.put(name, &[&String::from_utf8_lossy(value)]);
            }
        }
    }
}

/// Where an event's attributes are written, so that a record is mapped straight to the form that is sent.
pub trait Attributes {
    /// Sets an attribute to the concatenation of `value`.
    fn put(&mut self, name: impl Into<Cow<'static, str>>, value: &[&str]);
    /// Whether `name` can be set within the limit on attributes.
    fn has_room_for(&self, name: &str) -> bool;
}

impl Attributes for Event {
    fn put(&mut self, name: impl Into<Cow<'static, str>>, value: &[&str]) {
        self.set(name, value.concat());
    }

    fn has_room_for(&self, name: &str) -> bool {
        self.attributes().len() < Self::MAX_ATTRIBUTES || self.get(name).is_some()
    }
}

impl Attributes for Message {
    fn put(&mut self, name: impl Into<Cow<'static, str>>, value: &[&str]) {
        self.take_attribute(&name.into(), value.concat().into());
    }

    fn has_room_for(&self, name: &str) -> bool {
        self.attribute_count() < Event::MAX_ATTRIBUTES || self.headers.contains_key(format!("ce-{name}"))
    }
}
