//! From a NATS message to an HTTP request: as Kubeless calls a function, or as a CloudEvent.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use delivery::{Event, InvalidEvent, Message as Request, trace::TraceContext};
use http::{
    HeaderName, HeaderValue,
    header::{CONTENT_TYPE, IntoHeaderName},
};
use jiff::{Timestamp, fmt::temporal::DateTimePrinter};
use serde::{Deserialize, de::IgnoredAny};

use super::metadata::MessageMetadata;
use crate::client::Message;

const EVENT_TYPE: &str = "dev.weir.nats.message";
// Constants, so that no name is parsed for each message.
const CE_SPECVERSION: HeaderName = HeaderName::from_static("ce-specversion");
const CE_TYPE: HeaderName = HeaderName::from_static("ce-type");
const CE_SOURCE: HeaderName = HeaderName::from_static("ce-source");
const CE_TIME: HeaderName = HeaderName::from_static("ce-time");
const JSON: &str = "application/json";
const BYTES: &str = "application/octet-stream";
const STRUCTURED: &str = "application/cloudevents";
/// A message with more headers than this is never taken for a binary event, as not all could be passed on.
const MAX_EVENT_HEADERS: usize = 1000;

/// The id and the time of a message's event, which every attempt and every redelivery repeats.
pub(super) struct EventIdentity {
    pub id: String,
    pub time: Timestamp,
    pub is_redelivery: bool,
}

impl EventIdentity {
    pub(super) fn new(metadata: Option<&MessageMetadata>) -> Self {
        match metadata {
            // The time is part of the id because a stream that is made anew counts from 1 again.
            Some(&MessageMetadata { stream, sequence, time, delivery_count, .. }) => Self {
                id: format!("{stream}:{sequence}:{}", time.as_nanosecond()),
                time,
                is_redelivery: delivery_count > 1,
            },
            None => Self { id: random_id(), time: Timestamp::now(), is_redelivery: false },
        }
    }
}

pub(super) fn function_call(message: &Message, identity: &EventIdentity) -> Request {
    let payload = message.payload.trim_ascii();
    let json = (payload.starts_with(b"{") || payload == b"null") && is_json(&message.payload);
    let content_type = HeaderValue::from_static(if json { JSON } else { "application/x-www-form-urlencoded" });
    let mut request = Request::new(message.payload.clone());
    request.headers.insert(CONTENT_TYPE, content_type.clone());
    request.headers.insert("event-type", content_type);
    request.headers.insert("event-namespace", HeaderValue::from_static("natstriggers.kubeless.io"));
    insert(&mut request, "event-id", identity.id.clone());
    insert(&mut request, "event-time", go_time(identity.time));
    request
}

/// A message that is already a CloudEvent stays as it is; any other becomes the data of a new one.
pub(super) fn cloud_event(message: &Message, identity: &EventIdentity, source: &HeaderValue) -> Request {
    let mut event = Request::new(message.payload.clone());
    match form(message) {
        Form::Structured(content_type) => event.set_content_type(content_type),
        Form::Binary => {
            header(message, "content-type").inspect(|content_type| event.set_content_type(content_type));
            // Backwards, so that the first of a repeated header counts.
            for (name, value) in Vec::from_iter(message.headers()).into_iter().rev() {
                pass_attribute(&mut event, name, value);
            }
        }
        Form::Data(content_type) => {
            match content_type {
                JSON => set_static_type(&mut event, JSON),
                BYTES => set_static_type(&mut event, BYTES),
                other => event.set_content_type(other),
            }
            set_event_attributes(&mut event, message, identity, source);
        }
    }
    event
}

/// The event that [`cloud_event`] sends. It fails for a message that claims to be an event and is no valid one.
pub(super) fn event(message: &Message, identity: &EventIdentity, source: &HeaderValue) -> Result<Event, InvalidEvent> {
    if let Form::Data(content_type) = form(message) {
        return Ok(data_event(message, identity, source, content_type));
    }
    let request = cloud_event(message, identity, source);
    Event::from_http(&request.headers, &request.body)
}

/// As [`event`], but a message that is no valid event is taken for data.
pub(super) fn event_or_data(message: &Message, identity: &EventIdentity, source: &HeaderValue) -> Event {
    event(message, identity, source).unwrap_or_else(|_| data_event(message, identity, source, BYTES))
}

fn data_event(message: &Message, identity: &EventIdentity, source: &HeaderValue, content_type: &str) -> Event {
    let mut event = Event::new(message.payload.clone());
    event.set("specversion", "1.0");
    event.set("type", EVENT_TYPE);
    event.set("source", source.to_str().unwrap_or_default());
    event.set("time", rfc3339(identity.time));
    event.set("id", &identity.id);
    event.set("subject", &message.subject);
    event.set(Event::DATA_CONTENT_TYPE, content_type);
    for (name, value) in header_attributes(message) {
        event.set(name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), ""), value);
    }
    event
}

/// How a message carries its event, with the content type.
enum Form<'a> {
    Structured(&'a str),
    Binary,
    /// It is no event, and becomes the data of one.
    Data(&'a str),
}

fn form(message: &Message) -> Form<'_> {
    let content_type = header(message, "content-type");
    if let Some(structured) = content_type.filter(|text| strip_prefix(text, STRUCTURED).is_some()) {
        return Form::Structured(structured);
    }
    if is_binary_event(message) {
        return Form::Binary;
    }
    match sniff(&message.payload) {
        Payload::Event => Form::Structured("application/cloudevents+json"),
        Payload::Json => Form::Data(content_type.unwrap_or(JSON)),
        Payload::Other => Form::Data(content_type.unwrap_or(BYTES)),
    }
}

fn set_event_attributes(event: &mut Request, message: &Message, identity: &EventIdentity, source: &HeaderValue) {
    event.headers.insert(CE_SPECVERSION, const { HeaderValue::from_static("1.0") });
    event.headers.insert(CE_TYPE, const { HeaderValue::from_static(EVENT_TYPE) });
    event.headers.insert(CE_SOURCE, source.clone());
    insert(event, CE_TIME, rfc3339(identity.time));
    event.set_attribute("id", &identity.id);
    event.set_attribute("subject", &message.subject);
    header_attributes(message).for_each(|(name, value)| event.set_attribute(&name, &value));
}

fn header_attributes(message: &Message) -> impl Iterator<Item = (String, String)> {
    // Sorted, so that the same header wins each time two reduce to one name.
    let mut sorted = BTreeMap::<_, Vec<_>>::new();
    message.headers().for_each(|(name, value)| sorted.entry(name).or_default().push(value));
    sorted.into_iter().map(|(name, values)| (format!("natsheader{name}"), values.join(",")))
}

fn is_binary_event(message: &Message) -> bool {
    let has = |name| header(message, name).is_some_and(|value| !value.is_empty());
    ["ce-specversion", "ce-id", "ce-source", "ce-type"].into_iter().all(has)
        && message.headers().count() <= MAX_EVENT_HEADERS
}

/// Copies a `ce-` header. A name such as `ce-my-extension` is not a valid attribute, but a sink may expect it, so it
/// passes unchanged.
fn pass_attribute(event: &mut Request, name: &str, value: &str) {
    let Some(attribute) = strip_prefix(name, "ce-") else { return };
    let is_valid = attribute.bytes().all(|byte| byte.is_ascii_alphanumeric());
    match (HeaderName::try_from(name), HeaderValue::from_str(value)) {
        (Ok(name), Ok(verbatim)) if !is_valid => _ = event.headers.insert(name, verbatim),
        _ => event.set_attribute(attribute, value),
    }
}

enum Payload {
    Event,
    Json,
    Other,
}

/// Detects the kind of payload. Publishers that follow version 1.0 of the NATS binding send structured events without
/// any header.
fn sniff(payload: &[u8]) -> Payload {
    #[derive(Deserialize)]
    struct Required<'a> {
        #[serde(borrow)]
        specversion: Option<Cow<'a, str>>,
        id: Option<IgnoredAny>,
        source: Option<IgnoredAny>,
        r#type: Option<IgnoredAny>,
    }
    let object = payload.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(payload).ok());
    match object.flatten() {
        Some(Required { specversion: Some(version), id: Some(_), source: Some(_), r#type: Some(_) })
            if matches!(&*version, "1.0" | "0.3") =>
        {
            Payload::Event
        }
        Some(_) => Payload::Json,
        None if is_json(payload) => Payload::Json,
        None => Payload::Other,
    }
}

fn is_json(payload: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(payload).is_ok()
}

/// The trace context in a message's headers, or else in the extensions of its event.
pub(super) fn trace(message: &Message) -> Option<TraceContext> {
    let binary = || TraceContext::parse(header(message, "ce-traceparent")?, header(message, "ce-tracestate"));
    let structured = || TraceContext::from_payload(&message.payload);
    TraceContext::extract(|name| header(message, name)).or_else(binary).or_else(structured)
}

fn set_static_type(request: &mut Request, content_type: &'static str) {
    request.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
}

fn insert(request: &mut Request, name: impl IntoHeaderName, value: String) {
    if let Ok(value) = HeaderValue::try_from(value) {
        request.headers.insert(name, value);
    }
}

/// Finds a header, ignoring case: NATS preserves the case of names, and publishers differ in it.
pub(super) fn header<'a>(message: &'a Message, wanted: &str) -> Option<&'a str> {
    message.headers().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
}

pub(super) fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(head, _)| head.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

fn random_id() -> String {
    let mut bytes = [0; 11];
    fastrand::fill(&mut bytes);
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn rfc3339(time: Timestamp) -> String {
    DateTimePrinter::new().timestamp_to_string(&time)
}

/// Formats a time as Go's `Time.String` does.
fn go_time(time: Timestamp) -> String {
    rfc3339(time).replace('T', " ").replace('Z', " +0000 UTC")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    static SOURCE: HeaderValue = HeaderValue::from_static("/source");
    const TRACE: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    const EVENT: &str = r#"{"specversion":"1.0","id":"1","source":"/s","type":"t"}"#;

    fn message(headers: &[(&str, &str)], payload: impl AsRef<[u8]>) -> Message {
        let lines = String::from_iter(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        Message::new(b"orders.new", None, format!("NATS/1.0\r\n{lines}\r\n").as_bytes(), payload.as_ref())
    }

    #[test]
    fn a_trace_context_is_found_in_headers_and_then_in_extensions() {
        let other = TRACE.replace("4bf9", "0000");
        let structured = |parent| format!(r#"{{"specversion":"1.0","traceparent":"{parent}"}}"#);
        for (headers, payload, is_found) in [
            (&[("Traceparent", TRACE), ("ce-traceparent", &other)][..], structured(&*other), true),
            (&[("traceparent", "x"), ("ce-traceparent", TRACE)], String::new(), true),
            (&[], structured(TRACE), true),
            (&[("traceparent", "x")], structured("x"), false),
        ] {
            let found = trace(&message(headers, payload)).map(|context| context.traceparent());
            assert_eq!(found.as_deref(), is_found.then_some(TRACE));
        }
    }

    fn identity(message: &Message) -> EventIdentity {
        EventIdentity::new(MessageMetadata::of(message).as_ref())
    }

    fn function_call(message: &Message) -> Request {
        super::function_call(message, &identity(message))
    }

    fn cloud_event(message: &Message, source: &HeaderValue) -> Request {
        super::cloud_event(message, &identity(message), source)
    }

    fn names(request: &Request) -> String {
        let mut names: Vec<_> = request.headers.keys().map(HeaderName::as_str).collect();
        names.sort();
        names.join(" ")
    }

    #[test]
    fn only_an_object_or_null_is_json_to_a_function() {
        let form = ["", "[1]", "\"a\"", "1", "true", "{", "{} x", "nullx", "a=b"].map(|payload| (payload, false));
        for (payload, json) in [("{}", true), (" {\"a\":[1]}\n", true), (" null ", true)].into_iter().chain(form) {
            let call = function_call(&message(&[], payload));
            let expected = if json { "application/json" } else { "application/x-www-form-urlencoded" };
            assert_eq!(call.headers["content-type"], expected, "{payload}");
            assert_eq!(call.headers["event-type"], expected);
            assert_eq!(call.body, payload);
        }
    }

    #[test]
    fn a_function_gets_upstreams_headers() {
        let message = message(&[("Authorization", "x")], "");
        let call = function_call(&message);
        assert_eq!(names(&call), "content-type event-id event-namespace event-time event-type");
        assert_eq!(call.headers["event-id"].len(), 15);
        assert_ne!(call.headers["event-id"], function_call(&message).headers["event-id"]);
    }

    #[test]
    fn times_are_printed_as_go_prints_them() {
        for (time, expected) in [
            ("2024-03-09T07:05:01.250Z", "2024-03-09 07:05:01.25 +0000 UTC"),
            ("2024-03-09T07:05:01Z", "2024-03-09 07:05:01 +0000 UTC"),
            ("2024-03-09T07:05:01.000000001Z", "2024-03-09 07:05:01.000000001 +0000 UTC"),
        ] {
            assert_eq!(go_time(time.parse().unwrap()), expected);
        }
    }

    #[test]
    fn a_plain_message_becomes_an_event() {
        let mut message = message(&[("X-Tag", "a b"), ("X-Tag", "c"), ("ce-id", "alone")], "[1]");
        for reply in
            ["$JS.ACK.ORDERS.c.2.17.5.1700000000000000000.0", "$JS.ACK._.H.ORDERS.c.2.17.5.1700000000000000000.0"]
        {
            message.reply = Some(reply.into());
            let event = cloud_event(&message, &SOURCE);
            for (name, value) in [
                ("ce-specversion", "1.0"),
                ("ce-type", "dev.weir.nats.message"),
                ("ce-source", "/source"),
                ("ce-subject", "orders.new"),
                ("ce-id", "ORDERS:17:1700000000000000000"),
                ("ce-time", "2023-11-14T22:13:20Z"),
                ("ce-natsheaderxtag", "a b,c"),
                ("ce-natsheaderceid", "alone"),
                ("content-type", "application/json"),
            ] {
                assert_eq!(event.headers[name], value);
            }
            assert_eq!(function_call(&message).headers["event-id"], event.headers["ce-id"]);
            message.reply = Some(reply.replace(".2.17.5.", ".3.17.9."));
            assert_eq!(cloud_event(&message, &SOURCE).headers, event.headers, "a redelivery is the same event");
        }
    }

    #[test]
    fn the_content_type_tells_events_from_data() {
        for (given, payload, expected, passes) in [
            (None, EVENT, "application/cloudevents+json", true),
            (Some("application/json"), EVENT, "application/cloudevents+json", true),
            (Some("Application/CloudEvents+avro"), "x", "Application/CloudEvents+avro", true),
            (None, r#"{"specversion":"1.0","id":"1"}"#, "application/json", false),
            (None, r#"{"specversion":1}"#, "application/json", false),
            (None, r#"["1.0","1","/s","t"]"#, "application/json", false),
            (Some("text/plain"), "1", "text/plain", false),
            (None, "", "application/octet-stream", false),
        ] {
            let headers: Vec<_> = given.map(|given| ("Content-Type", given)).into_iter().collect();
            let event = cloud_event(&message(&headers, payload), &SOURCE);
            assert_eq!(event.headers["content-type"], expected, "{payload}");
            assert_eq!(names(&event) == "content-type", passes, "{payload}");
        }
    }

    #[test]
    fn filters_and_batches_see_the_event_that_is_sent_alone() {
        for message in [message(&[("X-Tag", "a"), ("X-Tag", "b")], "[1]"), message(&[], "text"), message(&[], EVENT)] {
            let identity = identity(&message);
            let request = super::cloud_event(&message, &identity, &SOURCE);
            let sent = Event::from_http(&request.headers, &request.body).unwrap();
            assert_eq!(event(&message, &identity, &SOURCE).unwrap().to_json(), sent.to_json());
        }
    }

    #[test]
    fn a_binary_event_passes_through() {
        let headers = [
            ("CE-SpecVersion", "1.0"),
            ("ce-id", "a%20b"),
            ("ce-source", "/s"),
            ("ce-type", "größe"),
            ("ce-datacontenttype", "text/csv"),
            ("Host", "elsewhere"),
        ];
        let event = cloud_event(&message(&headers, "a,b"), &SOURCE);
        assert_eq!(names(&event), "ce-id ce-source ce-specversion ce-type content-type");
        let values = ["ce-id", "ce-type", "content-type"].map(|name| event.headers[name].clone());
        assert_eq!(values, ["a%20b", "größe", "text/csv"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_publisher_sets_no_http_header_of_its_own(
            headers in prop::collection::vec(("(ce-)?[!-9;-~]{1,8}", ".*"), 0..8),
            payload: Vec<u8>,
            reply in r"\$JS\.ACK(\.[-0-9a]{0,22}){5,11}",
        ) {
            let headers: Vec<_> = headers.iter().map(|(name, value)| (&**name, &**value)).collect();
            let mut message = message(&headers, &payload);
            message.reply = Some(reply);
            let event = cloud_event(&message, &SOURCE);
            prop_assert!(event.headers.keys().all(|name| name.as_str().starts_with("ce-") || name == CONTENT_TYPE || name == "weir-escaped"));
            prop_assert_eq!(event.body, payload);
        }
    }
}
