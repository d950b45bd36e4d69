//! A record as a dead letter in Kafka, and back. It does no I/O.

use delivery::dead_letter::{HEADER_PREFIX, OWNER};

use crate::event::Record;

const TOPIC: &str = "weir-dead-letter-topic";
const PARTITION: &str = "weir-dead-letter-partition";
const OFFSET: &str = "weir-dead-letter-offset";
/// The original's, in milliseconds. The dead letter has its own, or retention would count from the original's.
const TIMESTAMP: &str = "weir-dead-letter-timestamp";

fn is_ours(name: &str) -> bool {
    name.get(..HEADER_PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(HEADER_PREFIX))
}

/// The dead letter of a `record` from `topic`. `cause` comes from [`delivery::dead_letter::headers`].
pub(super) fn from_record(mut record: Record, topic: &str, cause: Vec<(&str, String)>) -> Record {
    let origin =
        [(TOPIC, topic.to_owned()), (PARTITION, record.partition.to_string()), (OFFSET, record.offset.to_string())];
    let ours = cause.into_iter().chain(origin).chain(record.millis.map(|millis| (TIMESTAMP, millis.to_string())));
    record.headers.retain(|(name, _)| !is_ours(name));
    // Ours go first, because a reader takes only so many.
    record.headers.splice(..0, ours.map(|(name, value)| (name.to_owned(), value.into_bytes())));
    record
}

/// What a dead letter has beside the original record.
pub(super) struct Origin {
    pub(super) topic: String,
    headers: Vec<(String, Vec<u8>)>,
}

impl Origin {
    /// Turns a dead letter into the original record. `None` if it is not one of `owner`.
    pub(super) fn restore(letter: &mut Record, owner: &str) -> Option<Self> {
        letter.header(OWNER).filter(|found| found == owner)?;
        let topic = letter.header(TOPIC)?.into_owned();
        let place = (letter.header(PARTITION)?.parse().ok()?, letter.header(OFFSET)?.parse().ok()?);
        (letter.partition, letter.offset) = place;
        letter.millis = letter.header(TIMESTAMP).and_then(|millis| millis.parse().ok());
        Some(Self { topic, headers: letter.headers.extract_if(.., |(name, _)| is_ours(name)).collect() })
    }

    /// The dead letter that `record` was restored from.
    pub(super) fn letter(&self, mut record: Record) -> Record {
        record.headers.splice(..0, self.headers.iter().cloned());
        record
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_owner_gets_the_original_back() {
        let headers = vec![("a".to_owned(), vec![255]), ("Weir-Dead-Letter-Owner".to_owned(), b"other".to_vec())];
        let record = Record { partition: 2, offset: 7, millis: Some(5), headers, ..Record::default() };
        let letter = from_record(record, "t", vec![(OWNER, "mine".into())]);
        let mut read = Record { partition: 0, offset: 0, millis: Some(9), ..letter.clone() };
        assert!(Origin::restore(&mut read.clone(), "other").is_none());
        let origin = Origin::restore(&mut read, "mine").unwrap();
        assert_eq!((&*origin.topic, read.partition, read.offset, read.millis), ("t", 2, 7, Some(5)));
        assert_eq!(read.headers, [("a".to_owned(), vec![255])]);
        assert_eq!(origin.letter(read).headers, letter.headers);
    }
}
