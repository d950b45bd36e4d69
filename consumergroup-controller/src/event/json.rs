//! Writes a wrapped record in the JSON format of CloudEvents, with no event between. Batches spend most time here.

use std::{borrow::Cow, ops::Range};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::value::RawValue;
use smallvec::SmallVec;

use delivery::Attributes;

use super::Event;

/// An object that is being appended to `json`.
pub(super) struct JsonWriter<'a> {
    json: &'a mut Vec<u8>,
    /// Where each attribute is, with its comma, and how long its name is.
    members: SmallVec<[(Range<usize>, usize); 16]>,
    encoding: Encoding,
}

/// The form that the data takes if it can.
#[derive(Clone, Copy)]
enum Encoding {
    Json,
    Text,
    Base64,
}

impl Encoding {
    fn of(content_type: &str) -> Self {
        match content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase() {
            json if json.ends_with("/json") || json.ends_with("+json") => Self::Json,
            text if text.starts_with("text/") || text.ends_with("xml") => Self::Text,
            _ => Self::Base64,
        }
    }
}

impl<'a> JsonWriter<'a> {
    pub(super) fn new(json: &'a mut Vec<u8>) -> Self {
        json.push(b'{');
        Self { json, members: SmallVec::new(), encoding: Encoding::Base64 }
    }

    /// Writes the data, and closes the object.
    pub(super) fn finish(self, data: &[u8]) {
        let json = self.json;
        // The JSON format takes `null` for no data.
        let as_json = || serde_json::from_slice::<&RawValue>(data).ok().filter(|value| value.get() != "null");
        if data.is_empty() {
            json.pop();
        } else if let Some(value) = matches!(self.encoding, Encoding::Json).then(as_json).flatten() {
            json.extend_from_slice(br#""data":"#);
            json.extend_from_slice(value.get().as_bytes());
        } else if let Some(text) = matches!(self.encoding, Encoding::Text).then(|| str::from_utf8(data).ok()).flatten()
        {
            json.extend_from_slice(br#""data":"#);
            write_text(json, &[text]);
        } else {
            json.extend_from_slice(br#""data_base64":""#);
            let start = json.len();
            json.resize(start + data.len().div_ceil(3) * 4, 0);
            // It fails only for want of room.
            _ = BASE64_STANDARD.encode_slice(data, &mut json[start..]);
            json.push(b'"');
        }
        json.push(b'}');
    }

    fn position(&self, name: &str) -> Option<usize> {
        let is_named = |(member, length): &(Range<usize>, usize)| {
            *length == name.len() && self.json[member.start + 1..].starts_with(name.as_bytes())
        };
        self.members.iter().position(is_named)
    }
}

impl Attributes for JsonWriter<'_> {
    fn put(&mut self, name: impl Into<Cow<'static, str>>, value: &[&str]) {
        let name = name.into();
        if let Some(position) = self.position(&name) {
            let (earlier, _) = self.members.remove(position);
            for (later, _) in &mut self.members[position..] {
                *later = later.start - earlier.len()..later.end - earlier.len();
            }
            self.json.drain(earlier);
        }
        if name == Event::DATA_CONTENT_TYPE {
            self.encoding = Encoding::of(&value.concat());
        }
        let start = self.json.len();
        write_text(self.json, &[&name]);
        self.json.push(b':');
        write_text(self.json, value);
        self.json.push(b',');
        self.members.push((start..self.json.len(), name.len()));
    }

    fn has_room_for(&self, name: &str) -> bool {
        self.members.len() < Event::MAX_ATTRIBUTES || self.position(name).is_some()
    }
}

/// Writes `parts` as one string.
fn write_text(json: &mut Vec<u8>, parts: &[&str]) {
    let start = json.len();
    json.push(b'"');
    parts.iter().for_each(|part| json.extend_from_slice(part.as_bytes()));
    // Unlike `any`, a fold has no early exit and so checks many bytes at a time.
    if json[start + 1..].iter().fold(false, |found, byte| found | (*byte < b' ') | (*byte == b'"') | (*byte == b'\\')) {
        json.truncate(start);
        // Text always serializes.
        _ = serde_json::to_writer(json, &parts.concat());
    } else {
        json.push(b'"');
    }
}
