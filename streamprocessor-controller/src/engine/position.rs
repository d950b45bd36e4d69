//! A partition's read position, with what is needed to detect that its log was truncated or recreated.
//!
//! Each commit writes it twice: as the metadata of the group's offset, where the next owner finds it at once, and to
//! the changelog, where it does not expire.

use std::ops::Range;

use kafka::{
    damage::Defect,
    rdkafka::{Message, Offset, TopicPartitionList, error::KafkaResult, message::BorrowedMessage},
};
use serde::{Deserialize, Serialize};
use shared::api::gap::{Cause, Gap};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::machine::{Millis, Task};

/// The value of [`Position::unchecked_end`] that stands for the log's end offset when that is next fetched.
pub(super) const WHOLE_LOG: i64 = i64::MAX;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Position {
    /// The offset of the next record to consume.
    pub(super) offset: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) topic_id: Option<String>,
    /// No record that was read from the offset `since` on has a later time than `newest`.
    pub(super) since: i64,
    pub(super) newest: Millis,
    /// The record with the highest offset that was read. In the repartition topic that can be above `offset`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) last: Option<Fingerprint>,
    /// Records below this offset are not checked for duplicates. The user has asked for them to be read again, or
    /// they may be outputs of the first release, which did not mark them.
    pub(super) unchecked_end: i64,
    /// The defect of the unreadable batch that blocks the partition, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) held: Option<Defect>,
    /// The offset that the user has set to skip that batch.
    #[serde(skip)]
    pub(super) skip_to: Option<i64>,
    pub(super) tasks: Task,
    /// How many partitions its topic had when it was first read. That tells older partitions from newer ones.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) among: i32,
    /// Whether it is a new partition that must wait for the older ones, which may have earlier events of its keys.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) follows: bool,
    /// When a replay last set it, in Unix milliseconds.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) replayed: Millis,
    /// In task 0's repartition partition, the inputs that do not have a partition for each task.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) unaligned: Vec<String>,
    /// The last gap, stored so that it is reported even if the replica that found it exits at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) gap: Option<Gap>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A record's offset and hash, to detect that another record has replaced it at that offset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    pub(super) offset: i64,
    pub(super) hash: u64,
}

pub(super) fn fingerprint(record: &BorrowedMessage) -> Fingerprint {
    let headers = kafka::headers(record).map(|(_, value)| value);
    let parts = record.key().into_iter().chain(record.payload()).chain(headers);
    let time = record.timestamp().to_millis().unwrap_or_default() as u64;
    Fingerprint { offset: record.offset(), hash: parts.fold(time, |hash, part| xxh3_64_with_seed(part, hash)) }
}

/// A partition as Kafka has it now.
pub(super) struct Log {
    pub(super) topic_id: Option<String>,
    pub(super) offsets: Range<i64>,
}

/// Offsets that could not be read, or are no longer what was read.
pub(super) type Loss = (Cause, Range<i64>);

impl Position {
    pub(super) fn at(offset: i64) -> Self {
        Self { offset, since: offset, ..Self::default() }
    }

    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        serde_json::from_slice(text).ok()
    }

    pub(super) fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Adds it to the `offsets` of a commit as that of an input's partition, and returns its text.
    pub(super) fn add_to(&self, offsets: &mut TopicPartitionList, topic: &str, index: i32) -> KafkaResult<String> {
        let (mut entry, text) = (offsets.add_partition(topic, index), self.text());
        entry.set_offset(Offset::Offset(self.offset))?;
        entry.set_metadata(&text);
        Ok(text)
    }

    /// Parses the position that was committed with `offset`. There is none if the offset was set by hand, or by an
    /// older engine.
    pub(super) fn of_commit(offset: i64, metadata: &str) -> Option<Self> {
        Self::parse(metadata.as_bytes()).filter(|it| it.offset == offset)
    }

    /// Chooses between the group's committed offset and the changelog's position. An offset that has gone backwards is
    /// ignored unless `may_replay`.
    pub(super) fn choose(committed: Option<(i64, &str)>, logged: Option<Self>, may_replay: bool) -> Option<Self> {
        let Some((offset, metadata)) = committed else { return logged };
        Some(match (Self::of_commit(offset, metadata), logged) {
            (Some(noted), Some(logged))
                if (logged.replayed, logged.offset) > (noted.replayed, offset)
                    || logged.is_for_other_topic(noted.topic_id.as_deref()) =>
            {
                logged
            }
            (Some(noted), _) => noted,
            (None, None) => Self { unchecked_end: WHOLE_LOG, ..Self::at(offset) },
            (None, Some(logged)) if logged.offset == offset || (logged.offset > offset && !may_replay) => logged,
            (None, Some(logged)) if logged.offset < offset && logged.held.is_some() => {
                Self { skip_to: Some(offset), ..logged }
            }
            (None, Some(logged)) => {
                let unchecked_end = logged.unchecked_end.max(logged.offset);
                Self { offset, since: offset, newest: 0, last: None, unchecked_end, ..logged }
            }
        })
    }

    /// Moves the position into `log`, never back over a consumed record, and returns what was lost.
    pub(super) fn clamp_to(&mut self, log: &Log) -> Vec<Loss> {
        let (Range { start, end }, mut losses) = (log.offsets.clone(), Vec::new());
        if self.is_for_other_topic(log.topic_id.as_deref()) {
            losses.push((Cause::Recreated, self.offset..self.offset));
            *self = Self::at(0);
        }
        self.topic_id = log.topic_id.clone().or(self.topic_id.take());
        if let Some(to) = self.skip_to.take().map(|to| to.min(end)).filter(|to| *to > self.offset) {
            losses
                .push(self.skip(if self.held == Some(Defect::Checksum) { Cause::Corrupt } else { Cause::Skipped }, to));
        }
        if self.offset < start {
            losses.push(self.skip(Cause::Deleted, start));
        } else if self.read_offset() > end {
            losses.push(self.truncate(end));
        }
        (self.since, self.unchecked_end) = (self.since.max(start), self.unchecked_end.min(end));
        losses
    }

    pub(super) fn is_for_other_topic(&self, topic_id: Option<&str>) -> bool {
        self.topic_id.as_deref().zip(topic_id).is_some_and(|(known, present)| known != present)
    }

    fn skip(&mut self, cause: Cause, to: i64) -> Loss {
        self.since = to;
        (cause, std::mem::replace(&mut self.offset, to)..to)
    }

    /// The offset that reading has reached.
    pub(super) fn read_offset(&self) -> i64 {
        self.last.map_or(self.offset, |last| self.offset.max(last.offset + 1))
    }

    /// Records that the log was truncated at `end`, and returns the lost range.
    pub(super) fn truncate(&mut self, end: i64) -> Loss {
        let lost = end..self.read_offset();
        self.last.take_if(|last| last.offset >= end);
        for offset in [&mut self.offset, &mut self.since, &mut self.unchecked_end] {
            *offset = end.min(*offset);
        }
        (Cause::Truncated, lost)
    }

    /// The earliest timestamp that no record read so far has reached. A record below [`Self::offset`] with this
    /// timestamp or a later one shows that the log was truncated and has grown again.
    pub(super) fn unread_time(&self) -> Option<Millis> {
        (self.newest > 0 && self.since < self.read_offset()).then_some(self.newest + 1)
    }

    /// Rewinds to `offset` if the record there is below the position but was never read, and returns the lost range.
    pub(super) fn detect_truncation(&mut self, offset: i64, time: Millis) -> Option<Loss> {
        let is_new = self.unread_time().is_some_and(|it| time >= it) || self.last.is_some_and(|it| offset > it.offset);
        let is_unread = is_new && (self.since..self.read_offset()).contains(&offset);
        is_unread.then(|| self.truncate(offset))
    }

    pub(super) fn advance(&mut self, record: Fingerprint, time: Millis) {
        (self.offset, self.newest) = (record.offset + 1, self.newest.max(time));
        self.last = self.last.filter(|last| last.offset > record.offset).or(Some(record));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It has read from 0 to `offset`, and the latest record was of the time 50.
    fn read_to(offset: i64) -> Position {
        Position { offset, topic_id: Some("id".into()), newest: 50, ..Position::default() }
    }

    #[test]
    fn only_the_user_of_a_stateless_processor_takes_it_back() {
        let (five, nine) = (read_to(5).text(), read_to(9).text());
        // The group's offset, the changelog's, and where processors with and without state go on.
        for (committed, logged, expected) in [
            (None, None, [None, None]),
            (None, Some(9), [Some(9); 2]),
            (Some((5, "")), None, [Some(5); 2]),
            (Some((5, "weir:1:3:7")), None, [Some(5); 2]),
            (Some((5, &*five)), Some(9), [Some(9); 2]),
            (Some((9, &*nine)), Some(5), [Some(9); 2]),
            (Some((9, "")), Some(5), [Some(9); 2]),
            (Some((5, "")), Some(9), [Some(9), Some(5)]),
            (Some((5, &*nine)), Some(9), [Some(9), Some(5)]),
        ] {
            let chosen = [false, true].map(|may_replay| Position::choose(committed, logged.map(read_to), may_replay));
            assert_eq!(chosen.map(|it| it.map(|it| it.offset)), expected, "{committed:?}, {logged:?}");
        }
        let replay = Position::choose(Some((5, "")), Some(read_to(9)), true).unwrap();
        assert_eq!((replay.unchecked_end, replay.unread_time()), (9, None));
    }

    #[test]
    fn a_commit_for_a_topic_that_is_gone_does_not_count() {
        let logged = Position { topic_id: Some("new".into()), ..read_to(2) };
        assert_eq!(Position::choose(Some((9, &read_to(9).text())), Some(logged.clone()), true), Some(logged));
    }

    #[test]
    fn only_a_commit_without_any_position_leaves_the_log_unchecked() {
        for (metadata, logged, expected) in [("", None, 20), ("", Some(5), 0), (&*read_to(5).text(), None, 0)] {
            let mut position = Position::choose(Some((5, metadata)), logged.map(read_to), false).unwrap();
            position.clamp_to(&Log { topic_id: None, offsets: 0..20 });
            assert_eq!(position.unchecked_end, expected, "{metadata:?}, {logged:?}");
        }
    }

    #[test]
    fn an_offset_that_is_set_past_an_unreadable_batch_is_a_gap() {
        for (held, offset, expected, losses) in [
            (Some(Defect::Checksum), 5, 5, vec![]),
            (Some(Defect::Checksum), 8, 8, vec![(Cause::Corrupt, 5..8)]),
            (Some(Defect::Compression), 99, 20, vec![(Cause::Skipped, 5..20)]),
            (None, 8, 8, vec![]),
        ] {
            let mut position =
                Position::choose(Some((offset, "")), Some(Position { held, ..read_to(5) }), false).unwrap();
            assert_eq!(
                (position.clamp_to(&Log { topic_id: None, offsets: 0..20 }), position.offset),
                (losses, expected)
            );
        }
    }

    #[test]
    fn a_cut_above_events_that_were_passed_over_is_named() {
        let mut position = read_to(0);
        [9, 3].into_iter().for_each(|offset| position.advance(Fingerprint { offset, hash: 1 }, 50));
        assert_eq!(position.clamp_to(&Log { topic_id: None, offsets: 0..7 }), [(Cause::Truncated, 7..10)]);
        assert_eq!((position.offset, position.last), (4, None));
    }

    #[test]
    fn what_a_log_lacks_is_named() {
        use Cause::*;
        for (id, offsets, expected, losses) in [
            (Some("id"), 0..10, 10, vec![]),
            (None, 10..20, 10, vec![]),
            (Some("id"), 13..20, 13, vec![(Deleted, 10..13)]),
            (Some("id"), 0..9, 9, vec![(Truncated, 9..10)]),
            (Some("new"), 0..300, 0, vec![(Recreated, 10..10)]),
            (Some("new"), 2..3, 2, vec![(Recreated, 10..10), (Deleted, 0..2)]),
        ] {
            let (mut position, log) = (read_to(10), Log { topic_id: id.map(str::to_owned), offsets });
            assert_eq!((position.clamp_to(&log), position.offset), (losses, expected));
            assert_eq!(position.clamp_to(&log), []);
        }
    }

    #[test]
    fn a_log_that_has_grown_again_is_read_from_its_first_new_record() {
        let mut position = read_to(10);
        assert_eq!([position.detect_truncation(7, 50), position.detect_truncation(10, 51)], [None, None]);
        assert_eq!((position.detect_truncation(8, 51), position.offset), (Some((Cause::Truncated, 8..10)), 8));
        position.skip(Cause::Corrupt, 12);
        assert_eq!(position.detect_truncation(9, 99), None, "what was skipped is not taken for a cut");
    }

    #[test]
    fn a_record_where_a_marker_was_is_new_whatever_its_time() {
        let mut position = Position { last: Some(Fingerprint { offset: 8, hash: 1 }), ..read_to(10) };
        assert_eq!(
            [position.detect_truncation(8, 1), position.detect_truncation(9, 1)],
            [None, Some((Cause::Truncated, 9..10))]
        );
    }

    #[test]
    fn its_stored_form_stays_as_it_is() {
        let stored = r#"{"offset":9,"topicId":"id","since":0,"newest":50,"uncheckedEnd":0,"tasks":0}"#;
        assert_eq!((read_to(9).text(), Position::of_commit(9, stored)), (stored.to_owned(), Some(read_to(9))));
    }
}
