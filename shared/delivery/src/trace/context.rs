//! The W3C trace context, in headers and in the extensions of a CloudEvent.

use std::{
    borrow::Cow,
    io::Write,
    sync::{Arc, LazyLock},
};

use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem::Finder;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::Event;

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";
const PARENT_HEADER: HeaderName = HeaderName::from_static(PARENT);
const STATE_HEADER: HeaderName = HeaderName::from_static(STATE);
/// As much as the specification asks everybody to pass on.
const MAX_STATE_BYTES: usize = 512;

static PARENT_MEMBER: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\"traceparent\""));
static EITHER_MEMBER: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\"trace"));

/// A valid `traceparent`, with its `tracestate`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    pub(super) trace_id: [u8; 16],
    pub(super) span_id: [u8; 8],
    pub(super) flags: u8,
    /// Printable ASCII, and not empty.
    pub(super) state: Option<Arc<str>>,
}

/// The members of an event in the JSON format. One that is `null` counts as present.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Members<'a> {
    #[serde(borrow, deserialize_with = "present")]
    specversion: Option<&'a RawValue>,
    #[serde(borrow, deserialize_with = "present")]
    traceparent: Option<&'a RawValue>,
    #[serde(borrow, deserialize_with = "present")]
    tracestate: Option<&'a RawValue>,
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

impl<'a> Members<'a> {
    /// Parses only text in which `mention` is found, so that other events cost one fast search.
    fn of(json: &'a [u8], mention: &Finder) -> Option<Self> {
        if mention.find(json).is_none() {
            return Some(Self::default());
        }
        json.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(json).ok())?
    }

    fn context(&self) -> Option<TraceContext> {
        TraceContext::parse(&text(self.traceparent?)?, self.tracestate.and_then(text).as_deref())
    }
}

fn text(member: &RawValue) -> Option<Cow<'_, str>> {
    let json = member.get();
    serde_json::from_str(json).map(Cow::Borrowed).or_else(|_| serde_json::from_str(json).map(Cow::Owned)).ok()
}

impl TraceContext {
    /// `None` if `parent` is malformed. A `state` that no header can carry is left out, and a long one loses its last
    /// entries.
    pub fn parse(parent: &str, state: Option<&str>) -> Option<Self> {
        let mut fields = parent.split('-');
        let ([version], trace_id, span_id, [flags]) =
            (hex(fields.next()?)?, hex(fields.next()?)?, hex(fields.next()?)?, hex(fields.next()?)?);
        // Later versions may add fields.
        let ends_well = version != 0 || fields.next().is_none();
        let is_valid = version != 0xff && trace_id != [0; 16] && span_id != [0; 8] && ends_well;
        is_valid.then(|| Self { trace_id, span_id, flags, state: state.and_then(usable_state).map(Into::into) })
    }

    /// Reads `traceparent` and `tracestate` through `get`.
    pub fn extract<T: AsRef<str>>(get: impl Fn(&'static str) -> Option<T>) -> Option<Self> {
        Self::parse(get(PARENT)?.as_ref(), get(STATE).as_ref().map(T::as_ref))
    }

    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let get = |name: HeaderName| headers.get(name)?.to_str().ok();
        Self::parse(get(PARENT_HEADER)?, get(STATE_HEADER))
    }

    pub fn from_event(event: &Event) -> Option<Self> {
        Self::extract(|name| event.get(name))
    }

    /// That of an event in the JSON format.
    pub fn from_json(json: &[u8]) -> Option<Self> {
        Members::of(json, &PARENT_MEMBER)?.context()
    }

    /// That of a message's payload, if it is such an event. Other data may well have a member of the same name.
    pub fn from_payload(payload: &[u8]) -> Option<Self> {
        Members::of(payload, &PARENT_MEMBER).filter(|members| members.specversion.is_some())?.context()
    }

    /// A fast test of whether any event in `json` may have one.
    pub fn may_be_in(json: &[u8]) -> bool {
        PARENT_MEMBER.find(json).is_some()
    }

    pub fn is_sampled(&self) -> bool {
        self.flags & 1 == 1
    }

    pub fn has_trace_of(&self, other: &Self) -> bool {
        self.trace_id == other.trace_id
    }

    pub fn without_state(&self) -> Self {
        Self { state: None, ..*self }
    }

    pub fn traceparent(&self) -> String {
        let (trace, span) = (u128::from_be_bytes(self.trace_id), u64::from_be_bytes(self.span_id));
        format!("00-{trace:032x}-{span:016x}-{:02x}", self.flags)
    }

    pub fn tracestate(&self) -> Option<&str> {
        self.state.as_deref()
    }

    /// Sets the two headers, in place of earlier values.
    pub fn inject(&self, headers: &mut HeaderMap) {
        if let Ok(parent) = HeaderValue::try_from(self.traceparent()) {
            headers.insert(PARENT_HEADER, parent);
        }
        match self.tracestate().and_then(|state| HeaderValue::from_str(state).ok()) {
            Some(state) => headers.insert(STATE_HEADER, state),
            None => headers.remove(STATE_HEADER),
        };
    }

    /// Sets the two extensions, unless the event has a `traceparent`.
    pub fn add_to_event(&self, event: &mut Event) {
        if event.get(PARENT).is_none() {
            event.set(PARENT, self.traceparent());
            self.tracestate().into_iter().for_each(|state| event.set(STATE, state));
        }
    }

    /// As [`Self::add_to_event`], for the event in the JSON format that takes up `json` from `start` on.
    pub fn add_to_json(&self, json: &mut Vec<u8>, start: usize) {
        let event = json[start..].trim_ascii_end();
        let Some(members) = event.strip_suffix(b"}") else { return };
        let Some(Members { traceparent: None, tracestate: own_state, .. }) = Members::of(event, &EITHER_MEMBER) else {
            return;
        };
        let (end, state) = (start + members.len(), self.tracestate().filter(|_| own_state.is_none()));
        let comma = if members.trim_ascii() == b"{" { "" } else { "," };
        json.truncate(end);
        _ = write!(json, r#"{comma}"{PARENT}":"{}""#, self.traceparent());
        if let Some(state) = state {
            _ = write!(json, r#","{STATE}":"#);
            _ = serde_json::to_writer(&mut *json, state);
        }
        json.push(b'}');
    }
}

/// Decodes exactly `N` bytes from lower-case hexadecimal digits.
fn hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let digit = |digit: u8| match digit {
        b'0'..=b'9' => Some(digit - b'0'),
        b'a'..=b'f' => Some(digit - b'a' + 10),
        _ => None,
    };
    let mut bytes = (text.len() == 2 * N).then_some([0; N])?;
    for (byte, digits) in bytes.iter_mut().zip(text.as_bytes().chunks_exact(2)) {
        *byte = (digit(digits[0])? << 4) | digit(digits[1])?;
    }
    Some(bytes)
}

fn usable_state(state: &str) -> Option<&str> {
    let end = match state.as_bytes().get(..=MAX_STATE_BYTES) {
        Some(start) => memchr::memrchr(b',', start)?,
        None => state.len(),
    };
    let state = state.get(..end)?.trim_ascii();
    (!state.is_empty() && state.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t'))).then_some(state)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;

    const VALID: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

    #[test]
    fn only_a_well_formed_traceparent_passes() {
        for (parent, passes) in [
            (VALID, true),
            ("01-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01-more", true),
            ("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01-more", false),
            ("ff-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01", false),
            ("00-00000000000000000000000000000000-00f067aa0ba902b7-01", false),
            ("00-4bf92f3577b34da6a3ce929d0e0e4736-0000000000000000-01", false),
            ("00-4BF92F3577B34DA6A3CE929D0E0E4736-00f067aa0ba902b7-01", false),
            ("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-é", false),
            ("", false),
        ] {
            let read = TraceContext::parse(parent, None).map(|context| context.traceparent());
            assert_eq!(read.as_deref(), passes.then_some(VALID), "{parent}");
        }
    }

    #[test]
    fn a_tracestate_is_cut_between_entries_or_left_out() {
        let long = format!("a={}", "x".repeat(MAX_STATE_BYTES - 2));
        for (sent, expected) in [
            ("a=1, b=2", Some("a=1, b=2")),
            (" ", None),
            ("a=1\r\nhost: x", None),
            ("a=é", None),
            (&long, Some(&long)),
            (&format!("{long},b=2"), Some(&long)),
            (&format!("b=2,{long}"), Some("b=2")),
            (&format!("{long}x"), None),
        ] {
            assert_eq!(TraceContext::parse(VALID, Some(sent)).unwrap().tracestate(), expected, "{sent}");
        }
    }

    #[test]
    fn only_an_events_own_members_count() {
        for (json, found) in [
            (json!({"specversion": "1.0", "traceparent": VALID, "tracestate": 5}), true),
            (json!({"traceparent": VALID}), false),
            (json!({"specversion": "1.0", "data": {"traceparent": VALID}}), false),
            (json!({"specversion": "1.0", "traceparent": 5}), false),
            (json!(["1.0", VALID, "traceparent"]), false),
        ] {
            assert_eq!(TraceContext::from_payload(json.to_string().as_bytes()).is_some(), found, "{json}");
        }
    }

    #[test]
    fn an_event_in_json_gains_only_what_it_lacks() {
        let context = TraceContext::parse(VALID, Some(r#"a="\"#)).unwrap();
        let both = format!(r#""traceparent":"{VALID}","tracestate":"a=\"\\""#);
        for (event, expected) in [
            ("{ }", Some(format!("{{ {both}}}"))),
            (r#"{"data":{"traceparent":1}} "#, Some(format!(r#"{{"data":{{"traceparent":1}},{both}}}"#))),
            (r#"{"tracestate":"b=2"}"#, Some(format!(r#"{{"tracestate":"b=2","traceparent":"{VALID}"}}"#))),
            (r#"{"traceparent":"own"}"#, None),
            (r#"{"traceparent":null}"#, None),
            ("null", None),
        ] {
            let mut json = format!("[{event}").into_bytes();
            context.add_to_json(&mut json, 1);
            assert_eq!(str::from_utf8(&json[1..]).unwrap(), expected.as_deref().unwrap_or(event));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_context_reads_the_same_from_every_carrier(
            parent in "00-[0-9a-f]{31}1-[0-9a-f]{15}1-[0-9a-f]{2}", state in "[ -~]{0,20}|[a=,é]{400,600}|.{0,4}",
        ) {
            let context = TraceContext::parse(&parent, Some(&state)).unwrap();
            prop_assert_eq!(context.traceparent(), parent);
            let (mut headers, mut event, mut json) = (HeaderMap::new(), Event::default(), br#"{"specversion":"1.0"}"#.to_vec());
            TraceContext::parse(VALID, Some("old=1")).unwrap().inject(&mut headers);
            context.inject(&mut headers);
            context.add_to_event(&mut event);
            context.add_to_json(&mut json, 0);
            prop_assert!(serde_json::from_slice::<Value>(&json).is_ok());
            for read in [TraceContext::from_headers(&headers), TraceContext::from_event(&event), TraceContext::from_json(&json)] {
                prop_assert_eq!(read.as_ref(), Some(&context));
            }
        }
    }
}
