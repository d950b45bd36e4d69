//! The key whose events are kept in order, and where it is found.

use std::{borrow::Cow, collections::HashMap};

use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Event;

const MAX_POINTER_BYTES: usize = 256;
const MAX_POINTER_DEPTH: usize = 8;
const MAX_TOKENS: usize = 16;
/// How many characters of a key a status shows.
const SHOWN_CHARS: usize = 64;

/// A digest of a key, which is the same in every release. Two keys with one digest merely share an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OrderKey(pub u64);

impl OrderKey {
    /// `scope` tells the same key of different partitions apart.
    pub fn new(scope: u64, key: &[u8]) -> Self {
        Self(xxh3_64_with_seed(key, scope))
    }
}

/// The start of a key, quoted and escaped for a status.
pub fn shown_key(key: &[u8]) -> String {
    let text = String::from_utf8_lossy(key);
    let start = String::from_iter(text.chars().take(SHOWN_CHARS));
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}

/// Where an event's key is found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum OrderBy {
    /// The key of a Kafka record, or the subject of a NATS message.
    #[default]
    Broker,
    Attribute(String),
    /// Tokens of a NATS subject, counted from 1.
    Tokens(Vec<usize>),
    /// The steps of a JSON pointer into the data.
    Pointer(Vec<String>),
}

impl OrderBy {
    /// Reads an attribute's name, a JSON pointer such as `/customer/id`, or `tokens:2,3`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(steps) = text.strip_prefix('/') {
            let is_escaped = |step: &str| step.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']));
            if text.len() > MAX_POINTER_BYTES || steps.split('/').count() > MAX_POINTER_DEPTH {
                return Err(format!(
                    "a JSON pointer has at most {MAX_POINTER_DEPTH} steps and {MAX_POINTER_BYTES} bytes"
                ));
            }
            if !steps.split('/').all(is_escaped) {
                return Err("in a JSON pointer, ~ is written as ~0, and / within a name as ~1".into());
            }
            return Ok(Self::Pointer(
                steps.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect(),
            ));
        }
        if let Some(list) = text.strip_prefix("tokens:") {
            let numbers: Option<Vec<_>> = list.split(',').map(|it| it.trim().parse().ok().filter(|n| *n > 0)).collect();
            let numbers = numbers.filter(|numbers| numbers.len() <= MAX_TOKENS);
            return numbers
                .map(Self::Tokens)
                .ok_or_else(|| format!("tokens: takes up to {MAX_TOKENS} positions from 1, as in tokens:2,3"));
        }
        if (1..=255).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Ok(Self::Attribute(text.to_ascii_lowercase()));
        }
        Err("must be an attribute such as subject, a JSON pointer such as /customer/id, or on NATS tokens:2,3".into())
    }

    /// The key of a message whose key or subject is `own`. `None` if it has none, or an empty one.
    pub fn key<'a>(&self, own: &'a [u8], event: impl FnOnce() -> Event) -> Option<Cow<'a, [u8]>> {
        let key: Cow<[u8]> = match self {
            Self::Broker => own.into(),
            Self::Attribute(name) => Vec::from(event().get(name)?).into(),
            Self::Tokens(positions) => {
                let token = |position: &usize| own.split(|byte| *byte == b'.').nth(position - 1);
                positions.iter().map(token).collect::<Option<Vec<_>>>()?.join(&b'.').into()
            }
            Self::Pointer(steps) => Vec::from(scalar_at(&event().data, steps)?).into(),
        };
        Some(key).filter(|key| !key.is_empty())
    }

    /// The key that a JSON pointer finds in `data`, which may also be JSON inside a string.
    pub fn key_in_json(&self, data: &[u8]) -> Option<String> {
        let Self::Pointer(steps) = self else { return None };
        let key = match data.trim_ascii_start().starts_with(b"\"") {
            true => scalar_at(serde_json::from_slice::<String>(data).ok()?.as_bytes(), steps),
            false => scalar_at(data, steps),
        };
        key.filter(|key| !key.is_empty())
    }
}

/// The text, number or boolean at `steps`. A number is taken as it is written, so `7` and `"7"` are one key.
fn scalar_at(json: &[u8], steps: &[String]) -> Option<String> {
    let mut value: &RawValue = serde_json::from_slice(json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(json)).ok()?;
    for step in steps {
        value = match value.get().as_bytes().first()? {
            b'[' => serde_json::from_str::<Vec<&RawValue>>(value.get()).ok()?.get(step.parse::<usize>().ok()?)?,
            _ => serde_json::from_str::<HashMap<String, &RawValue>>(value.get()).ok()?.remove(step)?,
        };
    }
    match value.get().as_bytes().first()? {
        b'"' => serde_json::from_str(value.get()).ok(),
        b'{' | b'[' | b'n' => None,
        _ => Some(value.get().to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_finds_its_key() {
        let data = r#"{"customer": {"id": "c\u00e9", "n": 12345678901234567890123}, "a/b": [true, null], "e": ""}"#;
        let mut event = Event::new(data.into());
        event.set("tenant", "acme");
        for (order_by, expected) in [
            (" Tenant ", Some("acme")),
            ("absent", None),
            ("tokens:3, 2", Some("7.eu")),
            ("tokens:4", None),
            ("/customer/id", Some("cé")),
            ("/customer/n", Some("12345678901234567890123")),
            ("/a~1b/0", Some("true")),
            ("/a~1b/1", None),
            ("/a~1b/x", None),
            ("/customer", None),
            ("/customer/id/more", None),
            ("/e", None),
        ] {
            let key = OrderBy::parse(order_by).unwrap().key(b"orders.eu.7", || event.clone());
            assert_eq!(key.as_deref(), expected.map(str::as_bytes), "{order_by}");
        }
        assert_eq!(OrderBy::Broker.key(b"", Event::default), None);
    }

    #[test]
    fn what_is_no_form_is_refused() {
        for text in ["", "customer.id", "$.id", "tokens:", "tokens:0", "tokens:a", "/a~2", &"/a".repeat(9)] {
            assert!(OrderBy::parse(text).is_err(), "{text}");
        }
    }

    /// Commit metadata holds digests.
    #[test]
    fn the_digest_is_xxh3() {
        assert_eq!(OrderKey::new(0, b""), OrderKey(0x2d06_8005_38d3_94c2));
    }

    #[test]
    fn a_shown_key_is_short_text() {
        assert_eq!(shown_key(b"a\x1b[0m\xff"), "\"a\\u{1b}[0m\u{fffd}\"");
        assert_eq!(shown_key(&[b'x'; 99]), format!("\"{}\"…", "x".repeat(64)));
    }
}
