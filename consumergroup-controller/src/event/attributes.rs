//! The forms that a record is mapped to: an event for filters to read, a message for the sink, or JSON for a batch.

use std::borrow::Cow;

use delivery::{Event, Message};

pub(super) trait Attributes {
    /// Sets an attribute to the concatenation of `value`.
    fn put(&mut self, name: impl Into<Cow<'static, str>>, value: &[&str]);
    fn has_room_for(&self, name: &str) -> bool;
}

impl Attributes for Event {
    fn put(&mut self, name: impl Into<Cow<'static, str>>, value: &[&str]) {
        self.set(name, value.concat());
    }

    fn has_room_for(&self, name: &str) -> bool {
        self.attributes().len() < Self::MAX_ATTRIBUTES || self.get(name).is_some()
    }
}

impl Attributes for Message {
    fn put(&mut self, name: impl Into<Cow<'static, str>>, value: &[&str]) {
        self.take_attribute(&name.into(), value.concat().into());
    }

    fn has_room_for(&self, name: &str) -> bool {
        self.attribute_count() < Event::MAX_ATTRIBUTES || self.headers.contains_key(format!("ce-{name}"))
    }
}
