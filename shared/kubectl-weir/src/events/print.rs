//! Prints records.

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::{
    agent::protocol::{Blob, Record},
    cli::Format,
    output::{self, escape},
};

pub(super) fn record(record: &Record, format: Format) -> Result<()> {
    match format {
        Format::Text => output::lines(text(record)),
        Format::Json => output::json_line(&json(record)),
    }
}

/// Only the first line is not indented, so no payload can pass for another record.
fn text(Record { time, topic, position, key, headers, value }: &Record) -> Vec<String> {
    let place = match position {
        Some(position) if position.contains(':') => position.clone(),
        Some(sequence) => format!("{topic} sequence {sequence}"),
        None => topic.clone(),
    };
    let first =
        [time.map(|time| format!("{time:.3}")), Some(place), key.as_ref().map(|key| format!("key {}", escape(&key.0)))];
    let mut lines = vec![Vec::from_iter(first.into_iter().flatten()).join(" ")];
    lines.extend(headers.iter().map(|(name, value)| format!("  {name}: {}", escape(&value.0))));
    lines.push(format!("  {}", value.as_ref().map_or_else(|| "(no value)".into(), |value| escape(&value.0))));
    lines
}

fn json(Record { time, topic, position, key, headers, value }: &Record) -> Value {
    /// Text under `name`, or else base64 under `<name>Base64`.
    fn bytes(name: &str, blob: &Blob) -> (String, Value) {
        str::from_utf8(&blob.0)
            .map_or_else(|_| (format!("{name}Base64"), json!(blob)), |text| (name.into(), text.into()))
    }
    let header = |(name, value): &(String, Blob)| Map::from_iter([("name".into(), json!(name)), bytes("value", value)]);
    let headers = Vec::from_iter(headers.iter().map(header));
    let fields =
        [("time", json!(time)), ("topic", json!(topic)), ("position", json!(position)), ("headers", json!(headers))];
    let content =
        [("key", key), ("value", value)].into_iter().filter_map(|(name, blob)| Some(bytes(name, blob.as_ref()?)));
    Value::Object(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(content).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_that_are_no_text_stay_exact_in_json() {
        let (key, value) = (Some(Blob(b"k\n".into())), Some(Blob(vec![0xff])));
        let headers = vec![("h".into(), Blob(b"\x1b".into()))];
        let record = Record { time: None, topic: "t".into(), position: Some("t:0=7".into()), key, headers, value };
        assert_eq!(text(&record), [r"t:0=7 key k\n", r"  h: \u{1b}", r"  \xff"]);
        let expected = json!({
            "time": null, "topic": "t", "position": "t:0=7", "key": "k\n", "valueBase64": "/w==",
            "headers": [{"name": "h", "value": "\u{1b}"}],
        });
        assert_eq!(json(&record), expected);
    }
}
