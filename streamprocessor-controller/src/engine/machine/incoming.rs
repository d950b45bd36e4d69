//! A record as it is read, and CloudEvents' binding for Kafka.

use std::borrow::Cow;

use bytes::Bytes;

use super::{
    config::Millis,
    poison::{Poison, Reason},
};

pub(crate) const CONTENT_TYPE: &str = "content-type";
pub(crate) const STRUCTURED: &str = "application/cloudevents+json";
/// The header that marks an engine's output, which is written exactly once. Its value is the topic, as a copy in
/// another topic may be a duplicate.
pub(crate) const OUTPUT: &str = "weir-output";

#[derive(Default)]
pub(crate) struct Incoming<'a> {
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) time: Millis,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: Vec<(&'a str, &'a [u8])>,
    /// Whether it is exempt from deduplication, as in a replay.
    pub(crate) is_unchecked: bool,
}

impl<'a> Incoming<'a> {
    pub(super) fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers.iter().rfind(|(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, value)| *value)
    }

    /// Whether its headers are the attributes, and its value is the data.
    pub(super) fn is_binary(&self) -> bool {
        let family = b"application/cloudevents";
        let names_a_format = |it: &[u8]| it.get(..family.len()).is_some_and(|it| it.eq_ignore_ascii_case(family));
        self.header("ce_specversion").is_some() && !self.header(CONTENT_TYPE).is_some_and(names_a_format)
    }

    /// The record as a JSON event, converted from binary mode if necessary. A structured value is not validated.
    pub(super) fn json(&self) -> Result<Cow<'a, [u8]>, Poison> {
        if !self.is_binary() {
            return self.value.map(Cow::from).ok_or_else(|| Reason::Tombstone.because("the record has no value"));
        }
        let text = |value| str::from_utf8(value).map_err(|_| Reason::NotAnEvent.because("a header is not UTF-8"));
        let attributes = self.headers.iter().filter_map(|(name, value)| {
            let (_, name) = name.split_at_checked(3).filter(|(prefix, _)| prefix.eq_ignore_ascii_case("ce_"))?;
            Some(text(value).map(|value| (name, Cow::from(value))))
        });
        let attributes = attributes.collect::<Result<Vec<_>, _>>()?;
        let content_type = self.header(CONTENT_TYPE).map(text).transpose()?;
        let data = Bytes::copy_from_slice(self.value.unwrap_or_default());
        let json = delivery::Event::decode(content_type, attributes.into_iter(), &data).and_then(|it| it.to_json());
        json.map(Cow::from).map_err(|it| Reason::NotAnEvent.because(format!("the headers are no CloudEvent: {it}")))
    }
}
