//! A record as it is read, and CloudEvents' binding for Kafka.

use std::borrow::Cow;

use bytes::Bytes;
use delivery::Envelope;
use serde_json::value::RawValue;

use super::{
    config::Millis,
    members::Members,
    poison::{Poison, Reason},
};

pub(crate) const CONTENT_TYPE: &str = "content-type";
pub(crate) const STRUCTURED: &str = "application/cloudevents+json";
/// The header that marks an engine's output, which is written exactly once. Its value is the topic, as a copy in
/// another topic may be a duplicate.
pub(crate) const OUTPUT: &str = "weir-output";

#[derive(Default)]
pub(crate) struct Incoming<'a> {
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) time: Millis,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: Vec<(&'a str, &'a [u8])>,
    /// Whether it is exempt from deduplication, as in a replay.
    pub(crate) is_unchecked: bool,
}

/// A copy of an [`Incoming`], for a record that has to wait.
pub(crate) struct OwnedRecord {
    partition: i32,
    offset: i64,
    time: Millis,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(String, Vec<u8>)>,
}

impl OwnedRecord {
    pub(crate) fn new(Incoming { partition, offset, time, key, value, headers, .. }: Incoming) -> Self {
        let headers = headers.iter().map(|(name, value)| ((*name).to_owned(), value.to_vec())).collect();
        Self { partition, offset, time, key: key.map(Vec::from), value: value.map(Vec::from), headers }
    }

    pub(crate) fn record(&self) -> Incoming<'_> {
        let Self { partition, offset, time, .. } = *self;
        let headers = self.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        let (key, value) = (self.key.as_deref(), self.value.as_deref());
        Incoming { partition, offset, time, key, value, headers, is_unchecked: false }
    }
}

impl<'a> Incoming<'a> {
    pub(super) fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers.iter().rfind(|(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, value)| *value)
    }

    /// Whether a duplicate of it in `stream` is removed.
    pub(super) fn is_checked(&self, stream: &str) -> bool {
        !self.is_unchecked && self.header(OUTPUT) != Some(stream.as_bytes())
    }

    fn names_a_format(&self) -> bool {
        let family = b"application/cloudevents";
        self.header(CONTENT_TYPE)
            .and_then(|it| it.get(..family.len()))
            .is_some_and(|it| it.eq_ignore_ascii_case(family))
    }

    /// Whether its headers are the attributes, and its value is the data.
    pub(super) fn is_binary(&self) -> bool {
        self.header("ce_specversion").is_some() && !self.names_a_format()
    }

    /// Whether it is a JSON object that does not claim to be an event. A broken event must not pass as data.
    pub(super) fn is_plain(&self) -> bool {
        let has_attributes =
            self.headers.iter().any(|(name, _)| name.get(..3).is_some_and(|it| it.eq_ignore_ascii_case("ce_")));
        let is_data = |json| Members::parse(json).is_ok_and(|members| !members.has("specversion"));
        !has_attributes && !self.names_a_format() && self.unmarked_value().is_some_and(is_data)
    }

    /// The value without a byte order mark.
    fn unmarked_value(&self) -> Option<&'a [u8]> {
        self.value.map(|value| value.strip_prefix(b"\xef\xbb\xbf").unwrap_or(value))
    }

    /// The JSON event that has the record's value as its data.
    pub(super) fn wrapped(&self, source: &str, topic: &str) -> Result<Vec<u8>, Poison> {
        let value = self.unmarked_value().ok_or_else(|| Reason::Tombstone.because("the record has no value"))?;
        serde_json::from_slice::<&RawValue>(value).map_err(|_| Reason::NotAnEvent.because("the value is not JSON"))?;
        let mut event = delivery::Event::new(Bytes::copy_from_slice(value));
        let (partition, offset) = (&*self.partition.to_string(), &*self.offset.to_string());
        let key = self.key.filter(|key| !key.is_empty()).map(String::from_utf8_lossy);
        let (millis, key, content_type) = (self.time.try_into().ok(), key.as_deref(), Some("application/json"));
        event.set("knativekafkapartition", partition);
        event.set("knativekafkaoffset", offset);
        Envelope { source, topic, partition, offset, millis, key, content_type }
            .wrap(&mut event, self.headers.iter().copied());
        event.to_json().map_err(|it| Reason::NotAnEvent.because(format!("the record cannot be wrapped: {it}")))
    }

    /// The record as a JSON event, converted from binary mode if necessary. A structured value is not validated.
    pub(super) fn json(&self) -> Result<Cow<'a, [u8]>, Poison> {
        if !self.is_binary() {
            return self.value.map(Cow::from).ok_or_else(|| Reason::Tombstone.because("the record has no value"));
        }
        let text = |value| str::from_utf8(value).map_err(|_| Reason::NotAnEvent.because("a header is not UTF-8"));
        let attributes = self.headers.iter().filter_map(|(name, value)| {
            let (_, name) = name.split_at_checked(3).filter(|(prefix, _)| prefix.eq_ignore_ascii_case("ce_"))?;
            Some(text(value).map(|value| (name, Cow::from(value))))
        });
        let attributes = attributes.collect::<Result<Vec<_>, _>>()?;
        let content_type = self.header(CONTENT_TYPE).map(text).transpose()?;
        let data = Bytes::copy_from_slice(self.value.unwrap_or_default());
        let json = delivery::Event::decode(content_type, attributes.into_iter(), &data).and_then(|it| it.to_json());
        json.map(Cow::from).map_err(|it| Reason::NotAnEvent.because(format!("the headers are no CloudEvent: {it}")))
    }
}
