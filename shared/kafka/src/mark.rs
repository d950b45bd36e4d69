//! The ownership mark, which records on a topic the object that owns it.
//!
//! A topic has no labels, so the mark is a topic config. It is written when the topic is created, and so outlasts any
//! crash and the object itself. The config limits the age of a record, but every mark amounts to millions of years, as
//! the default does.

use md5::{Digest, Md5};
use shared::Key;

/// The topic setting that holds it.
pub const SETTING: &str = "message.timestamp.before.max.ms";
const PREFIX: &str = "91";
const DIGITS: usize = 17;

/// The mark of the object `owner` of this `kind`, such as `Stream`.
pub fn of(kind: &str, owner: &Key) -> String {
    let digest = u128::from_be_bytes(Md5::digest(format!("{kind}/{owner}")).into());
    format!("{PREFIX}{:0DIGITS$}", digest % 10u128.pow(DIGITS as u32))
}

/// Whether a value of [`SETTING`] is the mark of any object.
pub fn is_mark(value: &str) -> bool {
    value.strip_prefix(PREFIX).is_some_and(|digits| digits.len() == DIGITS)
}
