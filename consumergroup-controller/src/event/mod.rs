//! How records become CloudEvents, and the filters on them. It does no I/O.

mod attributes;
mod cesql;
mod filter;
mod key;
mod record;

pub(crate) use delivery::Event;

pub(crate) use self::{
    filter::Filter,
    record::{Mapping, Record},
};

#[cfg(test)]
fn with_attributes(attributes: &[(&'static str, &str)]) -> Event {
    let mut event = Event::default();
    attributes.iter().for_each(|(name, value)| event.set(*name, *value));
    event
}
