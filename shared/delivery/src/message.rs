//! What is sent: headers and a body, with the HTTP binding of CloudEvents.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use serde_json::value::{RawValue, to_raw_value};

/// The content type of an event whose attributes are in its body.
pub(crate) const STRUCTURED: &str = "application/cloudevents+json";

/// The content type of an array of such events.
pub(crate) const BATCH: &str = "application/cloudevents-batch+json";

/// What the HTTP binding escapes in an attribute, besides everything outside ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

/// The header that lists the attributes whose values are percent-encoded, so that an Inbound can restore them.
const ESCAPED_ATTRIBUTES: HeaderName = HeaderName::from_static("weir-escaped");

/// The most headers of a message. A publisher chooses them, and a `HeaderMap` that overflows panics.
const MAX_HEADERS: usize = 1024;
/// The initial capacity: enough for a usual event and its request, so that the map need not grow.
const USUAL_HEADERS: usize = 24;

/// The headers and body of a POST request.
#[derive(Clone, Default)]
pub struct Message {
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Whether `headers` has [`ESCAPED_ATTRIBUTES`], which spares each attribute a lookup.
    has_escapes: bool,
}

impl Message {
    pub fn new(body: Bytes) -> Self {
        Self { headers: HeaderMap::with_capacity(USUAL_HEADERS), body, has_escapes: false }
    }

    /// Sets an attribute of a CloudEvent in binary mode, in place of any earlier value.
    ///
    /// The name is lower-cased and reduced to `a-z0-9`. The value is sent as it is, because the Go, Java, JavaScript
    /// and first Python SDK decode none; only one that no header can carry is percent-encoded. So any text is safe in
    /// either. An attribute is left out if nothing remains of its name, or if the message has 1,024 headers.
    pub fn set_attribute(&mut self, name: &str, value: &str) {
        self.take_attribute(name, Bytes::copy_from_slice(value.as_bytes()));
    }

    /// As [`Self::set_attribute`], without a copy of the value.
    pub fn take_attribute(&mut self, name: &str, mut value: Bytes) {
        let Some(name) = attribute_header(name).filter(|_| self.headers.len() < MAX_HEADERS) else { return };
        let name = if name == "ce-datacontenttype" {
            CONTENT_TYPE
        } else {
            let is_escaped = !fits_a_header(&value);
            if is_escaped {
                value = percent_encode(&value, ESCAPED).to_string().into();
            }
            if is_escaped || self.has_escapes {
                self.list_as_escaped(&name.as_str()["ce-".len()..], is_escaped);
            }
            name
        };
        if let Ok(value) = HeaderValue::from_maybe_shared(value) {
            self.headers.insert(name, value);
        }
    }

    fn list_as_escaped(&mut self, attribute: &str, is_escaped: bool) {
        let mut names = BTreeSet::from_iter(escaped_attributes(&self.headers).filter(|name| *name != attribute));
        names.extend(is_escaped.then_some(attribute));
        let list = HeaderValue::try_from(Vec::from_iter(names).join(",")).ok().filter(|list| !list.is_empty());
        self.has_escapes = list.is_some();
        match list {
            Some(list) => self.headers.insert(ESCAPED_ATTRIBUTES, list),
            None => self.headers.remove(ESCAPED_ATTRIBUTES),
        };
    }

    /// How many attributes it has, while it has no other headers.
    pub fn attribute_count(&self) -> usize {
        self.headers.len() - usize::from(self.has_escapes)
    }

    /// Sets `Content-Type`, unless no header can hold the text.
    pub fn set_content_type(&mut self, content_type: &str) {
        if let Ok(value) = HeaderValue::from_str(content_type) {
            self.headers.insert(CONTENT_TYPE, value);
        }
    }

    /// Adds extensions where a receiver looks for them: in the body of a structured event, else in the headers.
    pub(crate) fn extend(&mut self, extensions: &[(String, String)]) {
        match self.extended_body(extensions) {
            Some(body) => self.body = body.into(),
            None => extensions.iter().for_each(|(name, value)| self.set_attribute(name, value)),
        }
    }

    fn extended_body(&self, extensions: &[(String, String)]) -> Option<Vec<u8>> {
        if !has_media_type(header(&self.headers, CONTENT_TYPE.as_str()), STRUCTURED) {
            return None;
        }
        // Raw values keep the data as it was written, large numbers included.
        let mut event: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(&self.body).ok()?;
        for (name, value) in extensions {
            event.insert(attribute_name(name), to_raw_value(value).ok()?);
        }
        serde_json::to_vec(&event).ok()
    }
}

/// Whether a header can carry `value` unchanged. It holds no control character, and loses the spaces at its ends.
fn fits_a_header(value: &[u8]) -> bool {
    // Unlike `any`, a fold has no early exit and so checks many bytes at a time.
    let has_control = value.iter().fold(false, |found, byte| found | byte.is_ascii_control());
    !has_control && !value.starts_with(b" ") && !value.ends_with(b" ")
}

/// The attributes that one of our senders had to percent-encode.
pub(crate) fn escaped_attributes(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    headers.get(ESCAPED_ATTRIBUTES).and_then(|list| list.to_str().ok()).into_iter().flat_map(|list| list.split(','))
}

/// The `ce-` header for an attribute. The common names need no allocation.
fn attribute_header(name: &str) -> Option<HeaderName> {
    Some(match name {
        "specversion" => const { HeaderName::from_static("ce-specversion") },
        "id" => const { HeaderName::from_static("ce-id") },
        "source" => const { HeaderName::from_static("ce-source") },
        "type" => const { HeaderName::from_static("ce-type") },
        "subject" => const { HeaderName::from_static("ce-subject") },
        "time" => const { HeaderName::from_static("ce-time") },
        "knativekafkapartition" => const { HeaderName::from_static("ce-knativekafkapartition") },
        "knativekafkaoffset" => const { HeaderName::from_static("ce-knativekafkaoffset") },
        other => {
            let name = Some(attribute_name(other)).filter(|name| !name.is_empty())?;
            HeaderName::try_from(["ce-", &name].concat()).ok()?
        }
    })
}

pub(crate) fn attribute_name(text: &str) -> String {
    let mut name = text.to_ascii_lowercase();
    name.retain(|c| c.is_ascii_alphanumeric());
    name
}

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(crate) fn media_type(content_type: &str) -> &str {
    content_type.split(';').next().unwrap_or_default().trim()
}

pub(crate) fn has_media_type(content_type: Option<&str>, expected: &str) -> bool {
    content_type.is_some_and(|content_type| media_type(content_type).eq_ignore_ascii_case(expected))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_no_header_can_carry_is_escaped() {
        for (name, value, header, expected, listed) in [
            ("subject", "Jane Roe € 😀", "ce-subject", "Jane Roe € 😀", None),
            ("source", "https://example.test/a%20b", "ce-source", "https://example.test/a%20b", None),
            ("id", "\"100%\"", "ce-id", "\"100%\"", None),
            ("My-Ext_1", "a\r\nHost: 1%", "ce-myext1", "a%0D%0AHost:%201%25", Some("myext1")),
            ("id", "a ", "ce-id", "a%20", Some("id")),
            ("datacontenttype", "text/plain; charset=utf-8", "content-type", "text/plain; charset=utf-8", None),
        ] {
            let mut message = Message::default();
            message.set_attribute(name, "earlier\n");
            message.set_attribute(name, value);
            assert_eq!(message.headers[header].as_bytes(), expected.as_bytes());
            assert_eq!(Vec::from_iter(escaped_attributes(&message.headers)), Vec::from_iter(listed));
            assert_eq!(message.attribute_count(), 1);
        }
    }

    #[test]
    fn too_many_attributes_are_left_out() {
        let mut message = Message::default();
        (0..40_000).for_each(|n| message.set_attribute(&format!("a{n}"), ""));
        assert_eq!(message.headers.len(), MAX_HEADERS);
    }

    #[test]
    fn a_structured_event_is_extended_in_its_body() {
        let mut message = Message::new(r#"{"data":{"n": 123456789012345678901234567890},"id":"1"}"#.into());
        message.set_content_type("application/cloudevents+json; charset=utf-8");
        message.extend(&[("note".into(), "a \"b\"".into())]);
        assert_eq!(message.body, r#"{"data":{"n": 123456789012345678901234567890},"id":"1","note":"a \"b\""}"#);
        assert_eq!(message.headers.len(), 1);
    }
}
