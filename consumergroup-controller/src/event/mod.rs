//! How records become CloudEvents. It does no I/O.

mod json;
mod key;
mod record;

pub(crate) use delivery::{Event, Filter};

pub(crate) use self::record::{Mapping, Record};
