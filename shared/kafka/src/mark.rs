//! The mark by which a topic names the object that owns it.
//!
//! A topic has no labels, so the mark is one of its settings: written with the topic, it outlasts any crash and the
//! object itself. The setting limits the age of a record, and each mark is millions of years, as the default is.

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
