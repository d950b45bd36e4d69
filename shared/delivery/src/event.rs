//! A CloudEvent, read from binary, structured or batch mode and written in the first two.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_TYPE};
use percent_encoding::percent_decode;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::{
    Message,
    message::{BATCH, STRUCTURED, escaped_attributes, has_media_type, header, media_type},
};

const NOT_UTF8: &str = "is not UTF-8: send it in UTF-8, or send the event in structured mode";

/// A CloudEvent: its attributes as text, and its data as bytes.
#[derive(Clone, Default)]
pub struct Event {
    attributes: BTreeMap<Cow<'static, str>, String>,
    pub data: Bytes,
    /// How the data was written, if the event came as JSON. Some receivers understand only that form.
    encoding: Option<DataEncoding>,
}

#[derive(Clone, Copy)]
enum DataEncoding {
    Json,
    Text,
    Base64,
}

/// Why a message is no CloudEvent. It quotes no value.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidEvent {
    #[error("it has neither a ce-specversion header nor the content type {STRUCTURED}")]
    NoEvent,
    #[error("it is not {expected}: see line {line}, column {column}")]
    Json { expected: &'static str, line: usize, column: usize },
    #[error("the attribute {0:.255} {1}")]
    Attribute(String, &'static str),
    #[error("it has more than {} attributes", Event::MAX_ATTRIBUTES)]
    TooManyAttributes,
    #[error("event {0} of the batch: {1}")]
    InBatch(usize, Box<Self>),
}

impl InvalidEvent {
    fn json(expected: &'static str, error: &serde_json::Error) -> Self {
        Self::Json { expected, line: error.line(), column: error.column() }
    }
}

impl Event {
    pub const DATA_CONTENT_TYPE: &str = "datacontenttype";
    /// Far more than an HTTP server takes as headers.
    pub const MAX_ATTRIBUTES: usize = 256;

    /// An event that has no attributes yet.
    pub fn new(data: Bytes) -> Self {
        Self { data, ..Self::default() }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.attributes.get(name).map(String::as_str)
    }

    pub fn set(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<String>) {
        self.attributes.insert(name.into(), value.into());
    }

    /// Names and values, by name.
    pub fn attributes(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.attributes.iter().map(|(name, value)| (&**name, value.as_str()))
    }

    /// The one event of an HTTP request or response. Only the values that one of our senders has escaped are decoded.
    pub fn from_http(headers: &HeaderMap, body: &Bytes) -> Result<Self, InvalidEvent> {
        Self::read_http(headers, body, false)?.validated()
    }

    fn read_http(headers: &HeaderMap, body: &Bytes, percent_encoded: bool) -> Result<Self, InvalidEvent> {
        let content_type = header(headers, CONTENT_TYPE.as_str());
        if has_media_type(content_type, STRUCTURED) {
            return Self::from_json(body);
        }
        let escaped = BTreeSet::from_iter(escaped_attributes(headers));
        let attributes = headers.iter().filter_map(|(name, value)| {
            let name = name.as_str().strip_prefix("ce-")?;
            let text = match percent_encoded || escaped.contains(name) {
                true => percent_decode(value.as_bytes()).decode_utf8(),
                false => str::from_utf8(value.as_bytes()).map(Cow::Borrowed),
            };
            Some(text.map(|text| (name, text)).map_err(|_| InvalidEvent::Attribute(name.to_owned(), NOT_UTF8)))
        });
        Self::from_binary(content_type, attributes.collect::<Result<Vec<_>, _>>()?.into_iter(), body)
    }

    /// The events of an HTTP request, which may be a batch. With `percent_encoded`, every header's value is decoded.
    pub fn all_from_http(headers: &HeaderMap, body: &Bytes, percent_encoded: bool) -> Result<Vec<Self>, InvalidEvent> {
        if !has_media_type(header(headers, CONTENT_TYPE.as_str()), BATCH) {
            return Ok(vec![Self::read_http(headers, body, percent_encoded)?.validated()?]);
        }
        let batch: Vec<&RawValue> =
            serde_json::from_slice(body).map_err(|error| InvalidEvent::json("a JSON array", &error))?;
        let read = |(index, text): (usize, &&RawValue)| {
            let event = Self::from_json(text.get().as_bytes()).and_then(Self::validated);
            event.map_err(|problem| InvalidEvent::InBatch(index, Box::new(problem)))
        };
        batch.iter().enumerate().map(read).collect()
    }

    /// An event in structured or binary mode, from the parts of any protocol's message.
    pub fn decode<'a>(
        content_type: Option<&str>,
        attributes: impl Iterator<Item = (&'a str, Cow<'a, str>)>,
        body: &Bytes,
    ) -> Result<Self, InvalidEvent> {
        if has_media_type(content_type, STRUCTURED) {
            return Self::from_json(body)?.validated();
        }
        Self::from_binary(content_type, attributes, body)?.validated()
    }

    fn from_binary<'a>(
        content_type: Option<&str>,
        attributes: impl Iterator<Item = (&'a str, Cow<'a, str>)>,
        body: &Bytes,
    ) -> Result<Self, InvalidEvent> {
        let mut event = Self::default();
        attributes.for_each(|(name, value)| event.set(name.to_ascii_lowercase(), value));
        event.get("specversion").ok_or(InvalidEvent::NoEvent)?;
        content_type.into_iter().for_each(|content_type| event.set(Self::DATA_CONTENT_TYPE, content_type));
        Ok(Self { data: body.clone(), ..event })
    }

    fn from_json(body: &[u8]) -> Result<Self, InvalidEvent> {
        // Raw values keep the data as it was written, large numbers included.
        let mut fields: BTreeMap<String, &RawValue> =
            serde_json::from_slice(body).map_err(|error| InvalidEvent::json("a JSON object", &error))?;
        fields.retain(|_, value| value.get() != "null");
        let (data, encoded) = (fields.remove("data"), fields.remove("data_base64"));
        let text = |value: &RawValue| serde_json::from_str::<String>(value.get()).ok();
        let invalid = |name: &str, problem| InvalidEvent::Attribute(name.to_owned(), problem);
        let mut event = Self::default();
        for (name, value) in fields {
            let scalar = || (!value.get().starts_with(['{', '[', '"'])).then(|| value.get().to_owned());
            let value = text(value).or_else(scalar).ok_or_else(|| invalid(&name, "is no text, number or boolean"))?;
            event.set(name.to_ascii_lowercase(), value);
        }
        let (encoding, data) = match (data, encoded) {
            (Some(_), Some(_)) => return Err(invalid("data_base64", "cannot stand beside data")),
            (None, None) => return Ok(event),
            (None, Some(encoded)) => {
                let data = text(encoded).and_then(|text| BASE64_STANDARD.decode(text).ok());
                (DataEncoding::Base64, data.ok_or_else(|| invalid("data_base64", "is not Base64"))?)
            }
            (Some(data), None) => {
                // The JSON format implies this content type. Any other format has to state it.
                event.attributes.entry(Self::DATA_CONTENT_TYPE.into()).or_insert("application/json".into());
                match text(data).filter(|_| !is_json(&event.media_type())) {
                    Some(text) => (DataEncoding::Text, text.into_bytes()),
                    None => (DataEncoding::Json, data.get().into()),
                }
            }
        };
        Ok(Self { data: data.into(), encoding: Some(encoding), ..event })
    }

    fn validated(self) -> Result<Self, InvalidEvent> {
        let invalid = |name: &str, problem| Err(InvalidEvent::Attribute(name.to_owned(), problem));
        let is_name = |name: &str| (1..=255).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric());
        if !matches!(self.get("specversion"), Some("1.0" | "0.3")) {
            return invalid("specversion", "must be \"1.0\"");
        }
        if let Some(name) = ["id", "source", "type"].iter().find(|name| self.get(name).is_none_or(str::is_empty)) {
            return invalid(name, "is missing or empty");
        }
        if self.get("time").is_some_and(|time| time.parse::<jiff::Timestamp>().is_err()) {
            return invalid("time", "is not an RFC 3339 time");
        }
        if self.attributes.len() > Self::MAX_ATTRIBUTES {
            return Err(InvalidEvent::TooManyAttributes);
        }
        match self.attributes.keys().find(|name| !is_name(name)) {
            Some(name) => invalid(name, "needs a name of 1 to 255 letters and digits"),
            None => Ok(self),
        }
    }

    /// The event in HTTP's binary mode.
    pub fn to_message(&self) -> Message {
        let mut message = Message::new(self.data.clone());
        // The values share one allocation.
        let mut values = String::with_capacity(self.attributes.values().map(String::len).sum());
        values.extend(self.attributes.values().map(String::as_str));
        let mut values = Bytes::from(values);
        self.attributes().for_each(|(name, value)| message.take_attribute(name, values.split_to(value.len())));
        message
    }

    /// Converts a binary-mode request to structured mode, which has few headers.
    pub(crate) fn to_structured(binary: &Message) -> Option<Message> {
        let json = Self::read_http(&binary.headers, &binary.body, false).and_then(|event| event.to_json()).ok()?;
        let mut message = Message::new(json.into());
        message.set_content_type(STRUCTURED);
        Some(message)
    }

    /// The event in the JSON format of CloudEvents 1.0. Data that came in that format keeps its form.
    pub fn to_json(&self) -> Result<Vec<u8>, InvalidEvent> {
        let mut json = Vec::with_capacity(self.data.len() + 256);
        self.write_json(&mut json).map(|()| json)
    }

    /// Appends [`Self::to_json`] to `json`.
    pub fn write_json(&self, json: &mut Vec<u8>) -> Result<(), InvalidEvent> {
        #[derive(Serialize)]
        enum Data<'a> {
            #[serde(rename = "data")]
            Json(&'a RawValue),
            #[serde(rename = "data")]
            Text(&'a str),
            #[serde(rename = "data_base64")]
            Base64(String),
        }
        #[derive(Serialize)]
        struct Structured<'a> {
            #[serde(flatten)]
            attributes: &'a BTreeMap<Cow<'static, str>, String>,
            #[serde(flatten)]
            data: Option<Data<'a>>,
        }

        if self.get("specversion") != Some("1.0") {
            return Err(InvalidEvent::Attribute("specversion".into(), "must be \"1.0\""));
        }
        if self.get("data").is_some() {
            return Err(InvalidEvent::Attribute("data".into(), "has the name of the event's data"));
        }
        let data = self.encoding.or_else(|| (!self.data.is_empty()).then(|| self.default_encoding())).map(|encoding| {
            let readable = match encoding {
                DataEncoding::Json => serde_json::from_slice(&self.data).ok().map(Data::Json),
                DataEncoding::Text => str::from_utf8(&self.data).ok().map(Data::Text),
                DataEncoding::Base64 => None,
            };
            readable.unwrap_or_else(|| Data::Base64(BASE64_STANDARD.encode(&self.data)))
        });
        serde_json::to_writer(json, &Structured { attributes: &self.attributes, data })
            .map_err(|error| InvalidEvent::json("JSON", &error))
    }

    fn default_encoding(&self) -> DataEncoding {
        match self.media_type() {
            // The JSON format takes `null` for no data.
            json if is_json(&json) && self.data.trim_ascii() != b"null" => DataEncoding::Json,
            text if text.starts_with("text/") || text.ends_with("xml") => DataEncoding::Text,
            _ => DataEncoding::Base64,
        }
    }

    fn media_type(&self) -> String {
        media_type(self.get(Self::DATA_CONTENT_TYPE).unwrap_or_default()).to_ascii_lowercase()
    }

    /// The headers of the event in Kafka's binary mode.
    pub fn kafka_headers(&self) -> impl Iterator<Item = (String, &str)> {
        self.attributes().map(|(name, value)| match name {
            Self::DATA_CONTENT_TYPE => ("content-type".into(), value),
            name => (format!("ce_{name}"), value),
        })
    }
}

/// Whether data of this media type is one JSON value. That of `application/x-ndjson` is not.
fn is_json(media_type: &str) -> bool {
    media_type.ends_with("/json") || media_type.ends_with("+json")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const REQUIRED: &str = r#""id":"1","source":"s","specversion":"1.0","type":"t""#;
    const BINARY: [(&str, &str); 4] = [("ce-specversion", "1.0"), ("ce-id", "1"), ("ce-source", "s"), ("ce-type", "t")];

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    fn as_json(pairs: &[(&str, &str)], body: impl AsRef<[u8]>) -> Result<Vec<String>, InvalidEvent> {
        let events = Event::all_from_http(&headers(pairs), &Bytes::copy_from_slice(body.as_ref()), false)?;
        events.iter().map(|event| Ok(String::from_utf8(event.to_json()?).unwrap())).collect()
    }

    #[test]
    fn structured_data_keeps_its_form() {
        for (content_type, data) in [
            ("application/json", r#""data":"{\"due\":5}""#),
            ("application/json", r#""data":{"n": 12345678901234567890123}"#),
            ("application/json", r#""data_base64":"e30=""#),
            ("application/x-mine", r#""data":"text""#),
            ("application/x-mine", r#""data":[1]"#),
            ("text/plain", r#""data":"""#),
        ] {
            let event = format!(r#"{{"datacontenttype":"{content_type}",{REQUIRED},{data}}}"#);
            assert_eq!(as_json(&[("content-type", STRUCTURED)], &event).unwrap(), [event.as_str()]);
            assert_eq!(as_json(&[("content-type", BATCH)], format!("[{event},{event}]")).unwrap(), [event.as_str(); 2]);
        }
    }

    #[test]
    fn binary_data_takes_the_form_of_its_content_type() {
        for (content_type, body, data) in [
            ("Application/JSON; charset=utf-8", &b" {\"a\":1}\n"[..], r#","data":{"a":1}"#),
            ("application/json", b"{", r#","data_base64":"ew==""#),
            ("application/json", b"", ""),
            ("application/json", b"null", r#","data_base64":"bnVsbA==""#),
            ("application/x-ndjson", b"{}\n", r#","data_base64":"e30K""#),
            ("text/plain", b"a\n", r#","data":"a\n""#),
            ("text/plain", b"\xff", r#","data_base64":"/w==""#),
            ("image/png", b"hi", r#","data_base64":"aGk=""#),
        ] {
            let expected = format!(r#"{{"datacontenttype":"{content_type}",{REQUIRED}{data}}}"#);
            assert_eq!(as_json(&[&BINARY[..], &[("content-type", content_type)]].concat(), body).unwrap(), [expected]);
        }
    }

    #[test]
    fn a_refusal_names_its_cause() {
        let (structured, batch) = ([("content-type", STRUCTURED)], [("content-type", BATCH)]);
        let with = |header| [&BINARY[..], &[header]].concat();
        for (headers, body, cause) in [
            (&[][..], "{}".to_owned(), "neither a ce-specversion"),
            (&BINARY[..3], String::new(), "type is missing"),
            (&[&BINARY[1..], &[("ce-specversion", "0.3")]].concat(), String::new(), "specversion must be"),
            (&with(("ce-time", "noon")), String::new(), "time is not"),
            (&with(("ce-data", "x")), String::new(), "name of the event's data"),
            (&structured, "\"secret\"".to_owned(), "it is not a JSON object: see line 1, column 8"),
            (&structured, format!(r#"{{{REQUIRED},"a":{{}}}}"#), "a is no text"),
            (&structured, format!(r#"{{{REQUIRED},"a-b":1}}"#), "a-b needs a name"),
            (&structured, format!(r#"{{{REQUIRED},"data":1,"data_base64":""}}"#), "beside data"),
            (&batch, "{}".to_owned(), "not a JSON array"),
            (&batch, format!("[{{{REQUIRED}}},{{}}]"), "event 1 of the batch: the attribute specversion"),
        ] {
            let refusal = as_json(headers, body).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }

    #[test]
    fn a_value_is_decoded_only_on_request_and_must_be_utf8() {
        for (sent, percent_encoded, expected) in [
            (&b"a%20b"[..], false, Some("a%20b")),
            (b"a%20b", true, Some("a b")),
            ("Müller".as_bytes(), false, Some("Müller")),
            (b"M\xfcller", false, None),
            (b"M%FCller", true, None),
        ] {
            let mut headers = headers(&BINARY);
            headers.insert("ce-subject", http::HeaderValue::from_bytes(sent).unwrap());
            let events = Event::all_from_http(&headers, &Bytes::new(), percent_encoded);
            let expected = expected.ok_or(InvalidEvent::Attribute("subject".into(), NOT_UTF8));
            assert_eq!(events.map(|all| all[0].get("subject").unwrap().to_owned()), expected.map(str::to_owned));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_survives_binary_mode(value in any::<Vec<char>>().prop_map(String::from_iter), other in "[ %0-2a]{0,4}") {
            let mut event = Event::from_http(&headers(&BINARY), &Bytes::new()).unwrap();
            event.set("x", value);
            event.set("y", other);
            let message = event.to_message();
            prop_assert_eq!(Event::from_http(&message.headers, &message.body).unwrap().attributes, event.attributes);
        }

        #[test]
        fn any_data_survives_the_json_format(data: Vec<u8>, content_type in "text/plain|image/png") {
            let json = as_json(&[&BINARY[..], &[("content-type", content_type.as_str())]].concat(), &data).unwrap();
            prop_assert_eq!(Event::from_json(json[0].as_bytes()).unwrap().data, data);
        }
    }
}
