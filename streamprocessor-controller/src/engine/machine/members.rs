//! The top level of a JSON object, with the values left as text.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// A JSON string, copied only if it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Text<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

/// The members in the order of their names. Of several with one name, the last counts. A list is faster than a map for
/// so few.
pub(super) struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'a> Members<'a> {
    /// The error reads on from "it is", and replaces the parser's, which could quote a value.
    pub(super) fn parse(json: &'a [u8]) -> Result<Self, String> {
        let json = str::from_utf8(json).map_err(|_| "not JSON, which is UTF-8")?;
        serde_json::from_str(json).map_err(|error| match error.is_data() {
            true => "not a JSON object".to_owned(),
            false => format!("not JSON at line {}, column {}", error.line(), error.column()),
        })
    }

    pub(super) fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.iter().find(|(it, _)| it.0 == name).map(|(_, value)| *value)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &(Text<'a>, &'a RawValue)> {
        self.0.iter()
    }
}

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(8)))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        self.0.reverse();
        // Byte by byte, as names are short and mostly differ in the first.
        self.0.sort_by(|(one, _), (other, _)| one.0.bytes().cmp(other.0.bytes()));
        self.0.dedup_by(|(one, _), (other, _)| one.0 == other.0);
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_sorted_and_the_last_of_a_name_counts() {
        let members = Members::parse(br#"{"b":1,"ab":2,"\u0062":3,"a":4}"#).unwrap();
        let found = Vec::from_iter(members.iter().map(|(name, value)| (&*name.0, value.get())));
        assert_eq!(found, [("a", "4"), ("ab", "2"), ("b", "3")]);
    }
}
