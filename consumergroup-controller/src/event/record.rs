//! From a Kafka record to an event. Every record has one: what is not a valid CloudEvent is wrapped in one.

use std::borrow::Cow;

use bytes::Bytes;
use delivery::{Attributes, Envelope, InvalidEvent, Message, trace::TraceContext};

use super::{Event, json::JsonWriter, key};
use crate::api::{KeyType, Strings};

/// A Kafka record, copied out of the client's buffers.
#[derive(Clone, Default)]
pub(crate) struct Record {
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) millis: Option<i64>,
    pub(crate) key: Vec<u8>,
    pub(crate) value: Bytes,
    /// Whether the value is null, rather than empty.
    pub(crate) is_tombstone: bool,
    pub(crate) headers: Vec<(String, Vec<u8>)>,
}

impl Record {
    /// Roughly what it takes in memory, with its place in the dispatcher.
    pub(crate) fn memory_size(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| 96 + name.len() + value.len()).sum();
        384 + self.key.len() + self.value.len() + headers
    }

    /// The last header of this name, in any letter case.
    pub(crate) fn header(&self, name: &str) -> Option<Cow<'_, str>> {
        let found = self.headers.iter().rfind(|(found, _)| found.eq_ignore_ascii_case(name));
        found.map(|(_, value)| String::from_utf8_lossy(value))
    }

    /// The trace context in its headers, or else in the extensions of its event.
    pub(crate) fn trace(&self) -> Option<TraceContext> {
        let binary = || TraceContext::parse(&self.header("ce_traceparent")?, self.header("ce_tracestate").as_deref());
        let structured = || self.header("content-type").and_then(|_| TraceContext::from_payload(&self.value));
        TraceContext::extract(|name| self.header(name)).or_else(binary).or_else(structured)
    }

    /// The CloudEvent that it holds, if it holds a valid one.
    fn as_event(&self) -> Option<Event> {
        let attributes = self.headers.iter();
        let attributes =
            attributes.filter_map(|(name, value)| Some((name.strip_prefix("ce_")?, String::from_utf8_lossy(value))));
        Event::decode(self.header("content-type").as_deref(), attributes, &self.value).ok()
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
        self.map(topic, record, record.as_event(), Event::new)
    }

    /// The event in HTTP's binary mode. A record that has to be wrapped is written straight to the headers.
    pub(crate) fn message(&self, topic: &str, record: &Record) -> Message {
        self.map(topic, record, record.as_event().map(|event| event.to_message()), Message::new)
    }

    /// Appends the event in the JSON format. A record that has to be wrapped is written straight to `json`.
    pub(crate) fn write_json(&self, topic: &str, record: &Record, json: &mut Vec<u8>) -> Result<(), InvalidEvent> {
        let event = record.as_event();
        // With these, JSON may be unable to hold the event.
        let is_special = |name: &String| ["data", "specversion"].iter().any(|it| name.eq_ignore_ascii_case(it));
        if event.is_some() || self.overrides.keys().any(is_special) {
            return self.map(topic, record, event, Event::new).write_json(json);
        }
        self.map(topic, record, None, |_| JsonWriter::new(json)).finish(&record.value);
        Ok(())
    }

    /// Completes the record's `own` event, or else wraps it in the one that `of_data` makes.
    fn map<T: Attributes>(&self, topic: &str, record: &Record, own: Option<T>, of_data: impl FnOnce(Bytes) -> T) -> T {
        let mut digits = (itoa::Buffer::new(), itoa::Buffer::new());
        let (partition, offset) = (digits.0.format(record.partition), digits.1.format(record.offset));
        let mut event =
            own.unwrap_or_else(|| self.wrap(of_data(record.value.clone()), [topic, partition, offset], record));
        event.put("knativekafkapartition", &[partition]);
        event.put("knativekafkaoffset", &[offset]);
        self.overrides.iter().for_each(|(name, value)| event.put(name.to_ascii_lowercase(), &[value]));
        event
    }

    fn wrap<T: Attributes>(&self, mut event: T, [topic, partition, offset]: [&str; 3], record: &Record) -> T {
        let key = (!record.key.is_empty()).then(|| key::text(&record.key, self.key_type));
        let (source, millis, content_type) = (&*self.source, record.millis, record.header("content-type"));
        let (key, content_type) = (key.as_deref(), content_type.as_deref());
        let headers = record.headers.iter().map(|(name, value)| (&**name, &**value));
        Envelope { source, topic, partition, offset, millis, key, content_type }.wrap(&mut event, headers);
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
            is_tombstone: false,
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
    fn a_trace_context_is_found_in_headers_and_then_in_extensions() {
        let [a, b] = ["a", "b"].map(|digit| format!("00-{}-{}-01", digit.repeat(32), digit.repeat(16)));
        let structured = json!({"specversion": "1.0", "traceparent": b}).to_string();
        for (headers, value, expected) in [
            (vec![("Traceparent", &*a), ("ce_traceparent", &b)], "", Some(&a)),
            (vec![("traceparent", "x"), ("ce_traceparent", &b)], "", Some(&b)),
            (vec![("traceparent", &a)], &structured, Some(&a)),
            (vec![STRUCTURED], &structured, Some(&b)),
            (vec![("ce_traceparent", "x")], "{}", None),
        ] {
            let headers = headers.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
            let record = Record { headers, value: value.to_owned().into(), ..Record::default() };
            assert_eq!(record.trace().map(|context| context.traceparent()).as_ref(), expected);
        }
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
        fn the_json_is_the_same_with_and_without_the_event_between(
            key: Vec<u8>, millis: Option<i64>,
            value in prop_oneof![any::<Vec<u8>>(), r#" ?(null|\[1, "é"\]|[{"\\\n]?) ?"#.prop_map(String::into_bytes)],
            content_type in proptest::option::of("Application/JSON ; a=b|a/b\\+json|text/plain|a/xml|image/png"),
            others in vec((".{0,3}", vec(any::<u8>(), 0..4)), 0..900),
            overrides in btree_map("Type|key|datacontenttype|new|new|Data", "text/a|[ -~]{0,4}", 0..3),
        ) {
            let headers = content_type.map(|it| ("content-type".to_owned(), it.into())).into_iter().chain(others).collect();
            let record = Record { key, millis, value: value.into(), headers, ..Record::default() };
            let (mapping, mut direct) = (mapping(json!(overrides)), Vec::new());
            let direct = mapping.write_json("t", &record, &mut direct).map(|()| direct);
            // The length shows a member that is there twice.
            let read = |json: Vec<u8>| (json.len(), serde_json::from_slice::<Value>(&json).unwrap());
            prop_assert_eq!(direct.map(read), mapping.event("t", &record).to_json().map(read));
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
