//! From a Kafka record to an event. Every record has one: what is not a valid CloudEvent is wrapped in one.

use std::borrow::Cow;

use bytes::Bytes;
use delivery::Message;
use jiff::{Timestamp, fmt::temporal::DateTimePrinter};

use super::{Event, attributes::Attributes, key};
use crate::api::{KeyType, Strings};

const MILLISECONDS: DateTimePrinter = DateTimePrinter::new().precision(Some(3));

/// A Kafka record, copied out of the client's buffers.
#[derive(Default)]
pub(crate) struct Record {
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) millis: Option<i64>,
    pub(crate) key: Vec<u8>,
    pub(crate) value: Bytes,
    pub(crate) headers: Vec<(String, Vec<u8>)>,
}

impl Record {
    /// Roughly what it takes in memory.
    pub(crate) fn memory_size(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| 96 + name.len() + value.len()).sum();
        192 + self.key.len() + self.value.len() + headers
    }

    /// The last header of this name, in any letter case.
    pub(crate) fn header(&self, name: &str) -> Option<Cow<'_, str>> {
        let found = self.headers.iter().rfind(|(found, _)| found.eq_ignore_ascii_case(name));
        found.map(|(_, value)| String::from_utf8_lossy(value))
    }
}

/// How one Consumer maps its records to events.
pub(crate) struct Mapping {
    /// The attribute `source`, without the topic.
    pub(crate) source: String,
    pub(crate) key_type: KeyType,
    pub(crate) overrides: Strings,
}

impl Mapping {
    pub(crate) fn event(&self, topic: &str, record: &Record) -> Event {
        self.map(topic, record)
    }

    /// The event in HTTP's binary mode. A record that has to be wrapped is written straight to the headers.
    pub(crate) fn message(&self, topic: &str, record: &Record) -> Message {
        self.map(topic, record)
    }

    fn map<T: Attributes>(&self, topic: &str, record: &Record) -> T {
        let content_type = record.header("content-type");
        let attributes = record.headers.iter();
        let attributes =
            attributes.filter_map(|(name, value)| Some((name.strip_prefix("ce_")?, String::from_utf8_lossy(value))));
        let mut digits = (itoa::Buffer::new(), itoa::Buffer::new());
        let (partition, offset) = (digits.0.format(record.partition), digits.1.format(record.offset));
        let mut event = match Event::decode(content_type.as_deref(), attributes, &record.value) {
            Ok(event) => T::of_event(event),
            Err(_) => self.wrap([topic, partition, offset], record, content_type.as_deref()),
        };
        event.put("knativekafkapartition", partition.to_owned());
        event.put("knativekafkaoffset", offset.to_owned());
        self.overrides.iter().for_each(|(name, value)| event.put(name.to_ascii_lowercase(), value.clone()));
        event
    }

    fn wrap<T: Attributes>(&self, place: [&str; 3], record: &Record, content_type: Option<&str>) -> T {
        let [topic, partition, offset] = place;
        let mut event = T::of_data(record.value.clone());
        event.put("specversion", "1.0");
        event.put("type", "dev.knative.kafka.event");
        // `format!` would grow each of these texts several times.
        event.put("id", ["partition:", partition, "/offset:", offset].concat());
        event.put("subject", ["partition:", partition, "#", offset].concat());
        event.put("source", [&self.source, "#", topic].concat());
        if let Some(time) = record.millis.filter(|ms| *ms >= 0).and_then(|ms| Timestamp::from_millisecond(ms).ok()) {
            event.put("time", MILLISECONDS.timestamp_to_string(&time));
        }
        if let Some(content_type) = content_type {
            // Receivers would take it for a structured event and refuse it, and so would the dead-letter sink.
            let misleads = content_type.trim_start().to_ascii_lowercase().starts_with("application/cloudevents");
            let content_type = if misleads { "application/octet-stream" } else { content_type };
            event.put(Event::DATA_CONTENT_TYPE, content_type.to_owned());
        }
        if !record.key.is_empty() {
            let key = key::text(&record.key, self.key_type);
            event.put("partitionkey", key.clone());
            event.put("key", key);
        }
        for (name, value) in record.headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("content-type")) {
            let name = name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase());
            let name: String = "kafkaheader".chars().chain(name).collect();
            if event.has_room_for(&name) {
                event.put(name, String::from_utf8_lossy(value).into_owned());
            }
        }
        event
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::{btree_map, vec},
        prelude::*,
        test_runner::RngSeed,
    };
    use serde_json::{Value, json};

    use super::*;

    const STRUCTURED: (&str, &str) = ("content-type", "application/cloudevents+json; charset=UTF-8");
    const BINARY: [(&str, &str); 4] = [("ce_specversion", "1.0"), ("ce_id", "1"), ("ce_source", "s"), ("ce_type", "t")];

    fn mapping(overrides: Value) -> Mapping {
        Mapping {
            source: "/s".into(),
            key_type: KeyType::String,
            overrides: serde_json::from_value(overrides).unwrap(),
        }
    }

    fn event(headers: &[(&str, &str)], value: &str, overrides: Value) -> Event {
        let headers = headers.iter().map(|(name, value)| ((*name).to_owned(), value.as_bytes().to_vec())).collect();
        let record = Record {
            partition: 2,
            offset: 7,
            millis: Some(1000),
            key: b"k".into(),
            value: value.to_owned().into(),
            headers,
        };
        mapping(overrides).event("topic", &record)
    }

    fn attributes(event: &Event) -> Value {
        event.attributes().collect()
    }

    fn structured(rest: &str) -> Event {
        event(&[STRUCTURED], &format!(r#"{{"specversion":"1.0","id":"1","source":"s","type":"t"{rest}}}"#), json!({}))
    }

    #[test]
    fn a_plain_record_is_wrapped() {
        let headers = [("Content-Type", "multipart/mixed; boundary=aB"), ("My-Header", "first"), ("my_header", "last")];
        let event = event(&headers, "hello", json!({"Route": "a", "type": "mine"}));
        let expected = json!({
            "specversion": "1.0", "type": "mine", "id": "partition:2/offset:7", "subject": "partition:2#7",
            "source": "/s#topic", "time": "1970-01-01T00:00:01.000Z", "datacontenttype": "multipart/mixed; boundary=aB",
            "key": "k", "partitionkey": "k", "kafkaheadermyheader": "last", "route": "a",
            "knativekafkapartition": "2", "knativekafkaoffset": "7",
        });
        assert_eq!((attributes(&event), &event.data[..]), (expected, &b"hello"[..]));
    }

    #[test]
    fn an_event_keeps_its_attributes_and_gains_only_its_position() {
        let expected = json!({
            "specversion": "1.0", "id": "1", "source": "s", "type": "t", "n": "5",
            "knativekafkapartition": "2", "knativekafkaoffset": "7",
        });
        assert_eq!(
            attributes(&event(&[&BINARY[..], &[("ce_n", "5"), ("other", "x")]].concat(), "", json!({}))),
            expected
        );
        assert_eq!(attributes(&structured(r#","n":5,"gone":null"#)), expected);
    }

    #[test]
    fn structured_data_is_unpacked() {
        for (rest, data, content_type) in [
            (
                r#","data":{"n": 12345678901234567890123}"#,
                r#"{"n": 12345678901234567890123}"#,
                Some("application/json"),
            ),
            (r#","data":"a\n","datacontenttype":"a/b+json""#, r#""a\n""#, Some("a/b+json")),
            (r#","data":"a\n","datacontenttype":"text/plain""#, "a\n", Some("text/plain")),
            (r#","data_base64":"aGk=""#, "hi", None),
        ] {
            let event = structured(rest);
            assert_eq!((&event.data[..], event.get(Event::DATA_CONTENT_TYPE)), (data.as_bytes(), content_type));
        }
    }

    #[test]
    fn a_malformed_event_is_wrapped_whole() {
        for event in [
            event(&[STRUCTURED], "", json!({})),
            event(&[STRUCTURED], &"[".repeat(100_000), json!({})),
            event(&BINARY[..3], "x", json!({})),
            event(&[&BINARY[..], &[("ce_time", "noon")]].concat(), "x", json!({})),
            structured(r#","a-b":1"#),
            structured(r#","a":{}"#),
            structured(r#","data_base64":"?""#),
        ] {
            assert_eq!(event.get("type"), Some("dev.knative.kafka.event"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Default::default() })]

        #[test]
        fn any_record_becomes_a_request_with_the_required_attributes(
            key: Vec<u8>, value: Vec<u8>, millis: Option<i64>, headers in vec((".{0,6}", vec(any::<u8>(), 0..4)), 0..400),
        ) {
            let record = Record { key, value: value.clone().into(), millis, headers, ..Record::default() };
            let message = mapping(json!({})).message("t", &record);
            prop_assert!(["ce-specversion", "ce-id", "ce-source", "ce-type"].iter().all(|name| message.headers.contains_key(*name)));
            prop_assert_eq!(message.body, value);
        }

        #[test]
        fn a_request_is_the_same_with_and_without_the_event_between(
            key: Vec<u8>, millis: Option<i64>, is_event: bool, content_type in "[ -~]{0,8}",
            others in vec((".{0,6}", vec(any::<u8>(), 0..4)), 0..800),
            overrides in btree_map("Type|key|datacontenttype|kafkaheader|new", "[ -~]{0,4}", 0..3),
        ) {
            let own = BINARY.into_iter().filter(|_| is_event).chain([("content-type", content_type.as_str())]);
            let headers = own.map(|(name, value)| (name.to_owned(), value.into())).chain(others).collect();
            let (record, mapping) = (Record { key, millis, headers, ..Record::default() }, mapping(json!(overrides)));
            prop_assert_eq!(mapping.message("t", &record).headers, mapping.event("t", &record).to_message().headers);
        }
    }
}
