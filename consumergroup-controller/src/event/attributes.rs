//! The two forms that a record is mapped to: an event for filters to read, and a message for the sink.

use std::borrow::Cow;

use bytes::Bytes;
use delivery::{Event, Message};

pub(super) trait Attributes {
    fn of_event(event: Event) -> Self;
    /// With no attributes yet.
    fn of_data(data: Bytes) -> Self;
    fn put(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<String> + Into<Bytes>);
    fn has_room_for(&self, name: &str) -> bool;
}

impl Attributes for Event {
    fn of_event(event: Event) -> Self {
        event
    }

    fn of_data(data: Bytes) -> Self {
        Self::new(data)
    }

    fn put(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<String>) {
        self.set(name, value);
    }

    fn has_room_for(&self, name: &str) -> bool {
        self.attributes().len() < Self::MAX_ATTRIBUTES || self.get(name).is_some()
    }
}

impl Attributes for Message {
    fn of_event(event: Event) -> Self {
        event.to_message()
    }

    fn of_data(data: Bytes) -> Self {
        Self::new(data)
    }

    fn put(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<Bytes>) {
        self.take_attribute(&name.into(), value.into());
    }

    fn has_room_for(&self, name: &str) -> bool {
        self.attribute_count() < Event::MAX_ATTRIBUTES || self.headers.contains_key(format!("ce-{name}"))
    }
}
