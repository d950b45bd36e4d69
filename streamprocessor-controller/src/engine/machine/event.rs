//! CloudEvents as JSON text. Only the top level is read, so `data` stays as it is.

use std::borrow::Cow;

use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_128;

use super::{
    config::{Blob, Key},
    members::{Members, Text},
    poison::{Poison, Reason},
};
use crate::wiring::Binding;

/// The longest key. It is bounded because every store entry for a key contains it.
pub(super) const MAX_KEY_BYTES: usize = 4096;

pub(super) fn is_null(value: &RawValue) -> bool {
    value.get() == "null"
}

pub(super) fn is_string(value: &RawValue) -> bool {
    value.get().starts_with('"')
}

/// Whether a function gets the member as it is.
fn is_plain(name: &Text, value: &RawValue) -> bool {
    is_string(value) || (name.0 == "data" && !is_null(value))
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Whether an attribute is transport metadata, which may differ when the sender retries.
fn is_transport(name: &str) -> bool {
    matches!(name, "specversion" | "traceparent" | "tracestate" | "baggage" | "knativearrivaltime" | "knativebrokerttl")
        || name.starts_with("knativekafka")
        || name.starts_with("knativeerror")
}

/// Adds `specversion` if it is missing. Functions may omit it, but a conforming reader requires it.
pub(super) fn with_version(event: &Event, json: &[u8]) -> Blob {
    match json.trim_ascii_start().strip_prefix(b"{").filter(|_| !event.members.has("specversion")) {
        Some(members) => [br#"{"specversion":"1.0","#, members].concat().into(),
        None => json.into(),
    }
}

pub(super) struct Event<'a> {
    json: &'a [u8],
    members: Members<'a>,
}

impl<'a> Event<'a> {
    /// Parses an event. The error reads on from "it is".
    pub(super) fn parse(json: &'a [u8]) -> Result<Self, String> {
        let members = Members::parse(json)?;
        let has = |name: &str| members.get(name).is_some_and(|value| is_string(value) && value.get() != r#""""#);
        match ["id", "source", "type"].into_iter().find(|name| !has(name)) {
            Some(name) => Err(format!("not a CloudEvent: {name} must be a string that is not empty")),
            None => Ok(Self { json, members }),
        }
    }

    /// The text that `binding` names as the key, or else the `usual` key.
    pub(super) fn key(&self, binding: &Binding, usual: impl FnOnce() -> Key) -> Result<Key, Poison> {
        let read = |name: &str| {
            if let Some(pointer) = &binding.pointer {
                let key = self.members.get("data").and_then(|data| pointer.key_in_json(data.get().as_bytes()));
                let missing =
                    || Reason::MissingKey.because(format!("the data has no text, number or boolean at {name}"));
                return Ok(Some(Blob::from(key.ok_or_else(missing)?.as_bytes())));
            }
            // An Inbound writes names in lower case, as CloudEvents asks, however a binding spells them.
            let value = self.members.get(name).or_else(|| self.members.get(&name.to_ascii_lowercase()));
            let text = value.filter(|value| !is_null(value)).and_then(|value| match is_string(value) {
                true => serde_json::from_str::<Text>(value.get()).ok().map(|text| text.0),
                false => Some(value.get().into()),
            });
            let text =
                text.ok_or_else(|| Reason::MissingKey.because(format!("the event has no attribute {name:?}")))?;
            Ok(Some(Blob::from(text.as_bytes())))
        };
        match binding.key.as_deref().map_or_else(|| Ok(usual()), read)? {
            Some(key) if key.len() > MAX_KEY_BYTES => {
                Err(Reason::TooLarge.because(format!("the key has more than {MAX_KEY_BYTES} bytes")))
            }
            key => Ok(key),
        }
    }

    /// The event without nulls and with every attribute as a string, as upstream's function library requires.
    pub(super) fn for_function(&self) -> Blob {
        if self.members.iter().all(|(name, value)| is_plain(name, value)) {
            return self.json.into();
        }
        let members = self.members.iter().filter(|(_, value)| !is_null(value)).map(|(name, value)| {
            let value = if is_plain(name, value) { value.get().into() } else { quoted(value.get()) };
            format!("{}:{value}", quoted(&name.0))
        });
        format!("{{{}}}", Vec::from_iter(members).join(",")).as_bytes().into()
    }

    /// The event as it is stored and given to the next call.
    pub(super) fn as_state(&self) -> Blob {
        let event = self.for_function();
        if self.members.has("specversion") { event } else { with_version(self, &event) }
    }

    /// The digest for deduplication. It covers source, id and content, and the key, as one event may be sent for
    /// several.
    ///
    /// It is stored, so the algorithm must never change. [`Self::for_function`] does not alter it.
    pub(super) fn digest(&self, key: &Key, buffer: &mut Vec<u8>) -> u128 {
        buffer.clear();
        buffer.extend(key.as_ref().map_or(u16::MAX, |key| key.len() as u16).to_be_bytes());
        buffer.extend_from_slice(key.as_deref().unwrap_or_default());
        for (name, value) in self.members.iter().filter(|(name, value)| !is_null(value) && !is_transport(&name.0)) {
            let value = if is_plain(name, value) { Cow::from(value.get()) } else { quoted(value.get()).into() };
            // 0xff is the separator, as it never occurs in UTF-8.
            [name.0.as_bytes(), &[0xff], value.as_bytes(), &[0xff]].iter().for_each(|it| buffer.extend_from_slice(it));
        }
        xxh3_128(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(members: &str) -> String {
        format!(r#"{{{members}"id":"1","source":"/s","type":"t"}}"#)
    }

    #[test]
    fn what_is_no_event_is_refused_without_a_quote() {
        for (json, expected) in [
            (&b""[..], "not JSON at line 1, column 0"),
            (b"{\"secret", "not JSON at line 1, column 8"),
            (b"{\"a\":\"\xff\"}", "not JSON"),
            (br#""secret""#, "not a JSON object"),
            (br#"{"id":1,"source":"s","type":"t"}"#, "not a CloudEvent: id"),
            (br#"{"id":"1","source":"","type":"t"}"#, "not a CloudEvent: source"),
            (br#"{"id":"1","source":"s"}"#, "not a CloudEvent: type"),
        ] {
            let refusal = Event::parse(json).err().unwrap();
            assert!(refusal.starts_with(expected) && !refusal.contains("secret"), "{refusal}");
        }
    }

    #[test]
    fn any_attribute_or_part_of_the_data_is_a_key() {
        let json = with(&format!(
            r#""data":"{{\"c\":{{\"id\":5}}}}","subject":"a\u00e9","n":7,"b":true,"z":null,"long":"{}","#,
            "x".repeat(4097)
        ));
        let event = Event::parse(json.as_bytes()).unwrap();
        for (attribute, expected) in [
            (None, Ok("usual")),
            (Some("id"), Ok("1")),
            (Some("source"), Ok("/s")),
            (Some("subject"), Ok("aé")),
            (Some("Subject"), Ok("aé")),
            (Some("n"), Ok("7")),
            (Some("b"), Ok("true")),
            (Some("/c/id"), Ok("5")),
            (Some("/c"), Err(Reason::MissingKey)),
            (Some("z"), Err(Reason::MissingKey)),
            (Some("absent"), Err(Reason::MissingKey)),
            (Some("long"), Err(Reason::TooLarge)),
        ] {
            let key = event
                .key(&Binding::new("s", "", attribute.unwrap_or_default()), || Some(b"usual"[..].into()))
                .map_err(|poison| poison.reason);
            assert_eq!(key, expected.map(|key| Some(key.as_bytes().into())), "{attribute:?}");
        }
    }

    #[test]
    fn only_how_an_event_has_travelled_leaves_its_digest_alone() {
        let digest =
            |json: &str| Event::parse(json.as_bytes()).unwrap().digest(&Some(b"k"[..].into()), &mut Vec::new());
        let original = digest(&with(r#""n":1,"data":{"a":1},"#));
        let stored = b"\0\x01kdata\xff{\"a\":1}\xffid\xff\"1\"\xffn\xff\"1\"\xffsource\xff\"/s\"\xfftype\xff\"t\"\xff";
        assert_eq!(original, xxh3_128(stored));
        for (members, is_duplicate) in [
            (r#" "data" : {"a":1}, "n":"1", "z":null,"#, true),
            (r#""n":1,"data":{"a":1},"traceparent":"x","tracestate":"y","knativearrivaltime":"z","#, true),
            (r#""n":1,"data":{"a":1},"knativekafkaoffset":7,"knativekafkapartition":"1","#, true),
            (r#""n":1,"data":{"a":2},"#, false),
            (r#""n":2,"data":{"a":1},"#, false),
            (r#""n":1,"data":{"a":1},"time":"2026-01-01T00:00:00Z","#, false),
        ] {
            assert_eq!(digest(&with(members)) == original, is_duplicate, "{members}");
        }
    }

    #[test]
    fn functions_get_strings_and_the_data_as_it_is() {
        let deep = format!(r#""data":{}{},"#, "[".repeat(100_000), "]".repeat(100_000));
        for (given, expected) in [
            (r#" "data" : "{\"a\":1}","#, None),
            (r#""data":{"n":1e999,"z":null},"#, None),
            (&deep, None),
            (r#""data":null,"e":null,"#, Some("")),
            (r#""a":1.50,"b":false,"data":[ 1 ],"#, Some(r#""a":"1.50","b":"false","data":[ 1 ],"#)),
        ] {
            let sent = Event::parse(with(given).as_bytes()).unwrap().for_function();
            assert_eq!(str::from_utf8(&sent).unwrap(), with(expected.unwrap_or(given)));
        }
    }
}
