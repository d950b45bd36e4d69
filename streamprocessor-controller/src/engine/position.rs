//! How far a partition has been read, and what tells whether its log is still the one that was read.
//!
//! A commit has it twice: beside the group's offset, where the next owner finds it at once, and in the changelog,
//! where it does not expire.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use shared::gap::{Cause, Gap};

use super::machine::{Millis, Task};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Position {
    /// Every record below is taken, and none from here on.
    pub(super) offset: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) topic_id: Option<String>,
    /// No record that was read from the offset `since` on has a later time than `newest`.
    pub(super) since: i64,
    pub(super) newest: Millis,
    /// The user has asked for the records below this offset to be read again.
    pub(super) replay_end: i64,
    pub(super) tasks: Task,
    /// The last one, so that it is reported even if whoever found it ends at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) gap: Option<Gap>,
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

    /// The one that was committed with `offset`. There is none if that was set by hand, or by an older engine.
    pub(super) fn of_commit(offset: i64, metadata: &str) -> Option<Self> {
        Self::parse(metadata.as_bytes()).filter(|it| it.offset == offset)
    }

    /// Decides between the group's offset with its metadata, and what the changelog has. Unless it `may_replay`, an
    /// offset that has gone backwards does not count.
    pub(super) fn choose(committed: Option<(i64, &str)>, logged: Option<Self>, may_replay: bool) -> Option<Self> {
        let Some((offset, metadata)) = committed else { return logged };
        Some(match (Self::of_commit(offset, metadata), logged) {
            (Some(noted), Some(logged)) if logged.topic_id == noted.topic_id && logged.offset > offset => logged,
            (Some(noted), _) => noted,
            (None, None) => Self::at(offset),
            (None, Some(logged)) if logged.offset == offset || (logged.offset > offset && !may_replay) => logged,
            (None, Some(logged)) => {
                Self { offset, since: offset, newest: 0, replay_end: logged.replay_end.max(logged.offset), ..logged }
            }
        })
    }

    /// Moves it into `log`, never back over a record that it has taken.
    pub(super) fn fit(&mut self, log: &Log) -> Vec<Loss> {
        let (Range { start, end }, mut losses) = (log.offsets.clone(), Vec::new());
        if self.is_of_another(log.topic_id.as_deref()) {
            losses.push((Cause::Recreated, self.offset..self.offset));
            *self = Self::at(0);
        }
        self.topic_id = log.topic_id.clone().or(self.topic_id.take());
        if self.offset < start {
            losses.push(self.skip(Cause::Deleted, start));
        } else if self.offset > end {
            losses.push(self.cut(end));
        }
        self.since = self.since.max(start);
        losses
    }

    pub(super) fn is_of_another(&self, topic_id: Option<&str>) -> bool {
        self.topic_id.as_deref().zip(topic_id).is_some_and(|(known, present)| known != present)
    }

    pub(super) fn skip(&mut self, cause: Cause, to: i64) -> Loss {
        self.since = to;
        (cause, std::mem::replace(&mut self.offset, to)..to)
    }

    fn cut(&mut self, end: i64) -> Loss {
        (self.since, self.replay_end) = (self.since.min(end), self.replay_end.min(end));
        (Cause::Truncated, end..std::mem::replace(&mut self.offset, end))
    }

    /// A record below [`Self::offset`] with at least this time cannot have been read: the log was cut, and has
    /// grown again.
    pub(super) fn unread_time(&self) -> Option<Millis> {
        (self.newest > 0 && self.since < self.offset).then_some(self.newest + 1)
    }

    /// Goes back to a record that it has not read, although it is past its offset.
    pub(super) fn meet(&mut self, offset: i64, time: Millis) -> Option<Loss> {
        let is_unread = (self.since..self.offset).contains(&offset) && self.unread_time().is_some_and(|it| time >= it);
        is_unread.then(|| self.cut(offset))
    }

    pub(super) fn take(&mut self, offset: i64, time: Millis) {
        (self.offset, self.newest) = (offset + 1, self.newest.max(time));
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
        assert_eq!((replay.replay_end, replay.unread_time()), (9, None));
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
            assert_eq!((position.fit(&log), position.offset), (losses, expected));
            assert_eq!(position.fit(&log), []);
        }
    }

    #[test]
    fn a_log_that_has_grown_again_is_read_from_its_first_new_record() {
        let mut position = read_to(10);
        assert_eq!([position.meet(7, 50), position.meet(10, 51)], [None, None]);
        assert_eq!((position.meet(8, 51), position.offset), (Some((Cause::Truncated, 8..10)), 8));
        position.skip(Cause::Corrupt, 12);
        assert_eq!(position.meet(9, 99), None, "what was skipped is not taken for a cut");
    }

    #[test]
    fn its_stored_form_stays_as_it_is() {
        let stored = r#"{"offset":9,"topicId":"id","since":0,"newest":50,"replayEnd":0,"tasks":0}"#;
        assert_eq!((read_to(9).text(), Position::of_commit(9, stored)), (stored.to_owned(), Some(read_to(9))));
    }
}
