//! Which log a committed offset belongs to, and where to go on when that log has changed. It does no I/O.
//!
//! A commit's metadata is the note of [`super::ahead`], if there is one, then ` id=<topic id>` and ` time=<ms>`.

use std::ops::Range;

use shared::gap::Cause;

use crate::api::{TOPIC_ID_NOTE, topic_id_in};

const TIME_NOTE: &str = " time=";

/// What a commit says beside its offset.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Checkpoint {
    pub(super) topic_id: Option<String>,
    /// The latest timestamp among the records that were fetched.
    pub(super) millis: Option<i64>,
}

/// What to commit for a partition.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Position {
    pub(super) offset: i64,
    /// For the partition's next owner.
    pub(super) note: String,
    pub(super) checkpoint: Checkpoint,
}

/// What the brokers say of a partition now. What they have not said is `None`.
#[derive(Default)]
pub(super) struct Log {
    pub(super) topic_id: Option<String>,
    pub(super) start: Option<i64>,
    pub(super) end: Option<i64>,
    /// The first record that is later than the checkpoint's time.
    pub(super) first_newer: Option<i64>,
    /// What the leader's epochs show to have been cut off.
    pub(super) truncation: Option<Range<i64>>,
    /// Where it ended when it was last seen whole.
    pub(super) former_end: Option<i64>,
}

impl Checkpoint {
    pub(super) fn read(metadata: &str) -> Self {
        let millis = metadata.split_once(TIME_NOTE).and_then(|(_, rest)| rest.parse().ok());
        Self { topic_id: topic_id_in(metadata).map(str::to_owned), millis }
    }

    /// Whether the topic that has `id` now is another than the one that was read.
    pub(super) fn is_outdated_by(&self, id: Option<&str>) -> bool {
        self.topic_id.as_deref().zip(id).is_some_and(|(read, now)| read != now)
    }
}

impl Position {
    pub(super) fn metadata(&self) -> String {
        let id = self.checkpoint.topic_id.as_ref().map(|id| format!("{TOPIC_ID_NOTE}{id}"));
        let time = self.checkpoint.millis.map(|millis| format!("{TIME_NOTE}{millis}"));
        [self.note.clone(), id.unwrap_or_default(), time.unwrap_or_default()].concat()
    }

    /// Moves to where reading can go on in `log`, if it cannot here, and returns the gap.
    pub(super) fn relocate(&mut self, log: Log) -> Option<(Cause, Range<i64>)> {
        let at = self.offset;
        let (offset, gap) = if self.checkpoint.is_outdated_by(log.topic_id.as_deref()) {
            self.checkpoint = Checkpoint { topic_id: log.topic_id, millis: None };
            (log.start.unwrap_or(0), (Cause::Recreated, at..log.former_end.map_or(at, |end| end.max(at))))
        } else if let Some(cut) = log.truncation {
            (at.min(cut.start), (Cause::Truncated, cut))
        } else if let Some(end) = log.end.filter(|end| *end < at) {
            // What was written after the cut has offsets that we have passed, but later times. Without a time to go
            // by, only the start is safe.
            let cut = if self.checkpoint.millis.is_some() { log.first_newer } else { log.start };
            let cut = cut.map_or(end, |cut| cut.min(end));
            (cut, (Cause::Truncated, if self.checkpoint.millis.is_some() { cut..at } else { end..at }))
        } else {
            let start = log.start.filter(|start| at < *start)?;
            (start, (Cause::Deleted, at..start))
        };
        self.offset = offset;
        self.note.clear();
        Some(gap)
    }
}

#[cfg(test)]
mod tests {
    use super::{Cause::*, *};

    fn checkpoint(topic_id: Option<&str>, millis: Option<i64>) -> Checkpoint {
        Checkpoint { topic_id: topic_id.map(str::to_owned), millis }
    }

    #[test]
    fn a_checkpoint_survives_the_metadata_beside_a_note() {
        for (note, checkpoint, metadata) in [
            ("", checkpoint(None, None), ""),
            ("weir:5,1,2", checkpoint(None, None), "weir:5,1,2"),
            ("", checkpoint(Some("a+/b"), None), " id=a+/b"),
            ("weir:5,1,2", checkpoint(Some("ab"), Some(17)), "weir:5,1,2 id=ab time=17"),
        ] {
            assert_eq!(Position { offset: 5, note: note.into(), checkpoint: checkpoint.clone() }.metadata(), metadata);
            assert_eq!(Checkpoint::read(metadata), checkpoint);
        }
    }

    #[test]
    fn reading_goes_on_at_the_first_record_that_it_may_not_have_seen() {
        let log = |start, end| Log { topic_id: Some("a".into()), start: Some(start), end: Some(end), ..Log::default() };
        let other = |log| Log { topic_id: Some("b".into()), ..log };
        for (millis, log, offset, gap) in [
            (Some(1), log(100, 100), 100, None),
            (Some(1), Log::default(), 100, None),
            (Some(1), log(250, 300), 250, Some((Deleted, 100..250))),
            (Some(1), log(0, 99), 99, Some((Truncated, 99..100))),
            (Some(1), Log { first_newer: Some(80), ..log(0, 90) }, 80, Some((Truncated, 80..100))),
            (None, log(7, 90), 7, Some((Truncated, 90..100))),
            (Some(1), Log { truncation: Some(95..100), ..log(0, 300) }, 95, Some((Truncated, 95..100))),
            (Some(1), Log { truncation: Some(105..110), ..log(0, 300) }, 100, Some((Truncated, 105..110))),
            (Some(1), other(log(0, 300)), 0, Some((Recreated, 100..100))),
            (Some(1), Log { former_end: Some(120), ..other(log(0, 3)) }, 0, Some((Recreated, 100..120))),
        ] {
            let id = log.topic_id.clone().or(Some("a".into()));
            let mut position = Position { offset: 100, checkpoint: checkpoint(Some("a"), millis), note: String::new() };
            assert_eq!((position.relocate(log), position.offset), (gap, offset));
            assert_eq!(position.checkpoint.topic_id, id);
        }
    }
}
