//! Checkpoints in commit metadata: they identify the log that an offset belongs to, and decide where to resume when
//! that log has changed. It does no I/O.
//!
//! A commit's metadata is the text of [`super::progress`] and a [`crate::api::Tally`], if any, then ` id=<topic id>`,
//! ` time=<ms>` and ` last=<offset>@<ms>`.

use std::ops::Range;

use shared::api::gap::Cause;

use crate::api::{TOPIC_ID_NOTE, topic_id_in};

const TIME_NOTE: &str = " time=";
const LAST_NOTE: &str = " last=";

/// A record's offset and timestamp, which distinguish it from one that took its offset after a truncation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct RecordStamp {
    pub(super) offset: i64,
    millis: i64,
}

/// The part of a commit's metadata that identifies the log.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Checkpoint {
    pub(super) topic_id: Option<String>,
    /// The latest timestamp among the records that were fetched.
    pub(super) millis: Option<i64>,
    /// The record that was fetched last. Between it and a later position, the log had none to deliver.
    pub(super) last: Option<RecordStamp>,
}

/// What to commit for a partition.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Position {
    pub(super) offset: i64,
    /// What is finished beyond `offset`, for the partition's next owner.
    pub(super) progress: String,
    pub(super) checkpoint: Checkpoint,
}

/// A partition's log as the brokers report it now. What they have not reported is `None`.
#[derive(Default)]
pub(super) struct LogState {
    pub(super) topic_id: Option<String>,
    pub(super) start: Option<i64>,
    pub(super) end: Option<i64>,
    /// The first record that is later than the checkpoint's time.
    pub(super) first_newer: Option<i64>,
    /// The first records found by reading again from the offset of the checkpoint's last record.
    pub(super) reread: Vec<RecordStamp>,
    /// The offsets that the leader epochs show to be truncated.
    pub(super) truncation: Option<Range<i64>>,
    /// Whether `truncation` may be that of another partition, which stood at the same offset.
    pub(super) is_ambiguous: bool,
    /// The log end offset when the log was last seen intact.
    pub(super) previous_end: Option<i64>,
}

impl RecordStamp {
    pub(super) fn new(offset: i64, millis: Option<i64>) -> Self {
        Self { offset, millis: millis.unwrap_or(-1) }
    }

    fn read(text: &str) -> Option<Self> {
        let (offset, millis) = text.split_once('@')?;
        let offset = offset.parse().ok().filter(|offset| (0..i64::MAX).contains(offset))?;
        Some(Self { offset, millis: millis.parse().ok()? })
    }
}

impl Checkpoint {
    pub(super) fn read(metadata: &str) -> Self {
        let value = |name| metadata.split_once(name)?.1.split(' ').next();
        Self {
            topic_id: topic_id_in(metadata).map(str::to_owned),
            millis: value(TIME_NOTE).and_then(|millis| millis.parse().ok()),
            last: value(LAST_NOTE).and_then(RecordStamp::read),
        }
    }

    /// Whether `reread` shows that the log still has its record at `offset`.
    pub(super) fn confirms(&self, offset: i64, reread: &[RecordStamp]) -> bool {
        self.last.is_some_and(|last| last.offset >= offset && reread.first() == Some(&last))
    }

    /// Whether the topic was recreated: its present `id` differs from the one that was read.
    pub(super) fn is_outdated_by(&self, id: Option<&str>) -> bool {
        self.topic_id.as_deref().zip(id).is_some_and(|(read, now)| read != now)
    }
}

impl Position {
    pub(super) fn metadata(&self) -> String {
        let id = self.checkpoint.topic_id.as_ref().map(|id| format!("{TOPIC_ID_NOTE}{id}"));
        let time = self.checkpoint.millis.map(|millis| format!("{TIME_NOTE}{millis}"));
        let last = self.checkpoint.last.map(|last| format!("{LAST_NOTE}{}@{}", last.offset, last.millis));
        String::from_iter([Some(self.progress.clone()), id, time, last].into_iter().flatten())
    }

    /// The offset after all that was fetched.
    pub(super) fn fetched(&self) -> i64 {
        self.checkpoint.last.map_or(self.offset, |last| self.offset.max(last.offset + 1))
    }

    /// The truncated offsets of a log that has grown again. Only a record that was not there before proves a
    /// truncation. A later timestamp does not: transaction markers and aborted records have them too, as may records
    /// from before the group's start.
    fn replaced(&self, log: &LogState) -> Option<Range<i64>> {
        let last = self.checkpoint.last?;
        let unseen = log.reread.iter().find(|record| **record != last && record.offset < self.fetched())?;
        let cut = match log.reread.first() == Some(&last) {
            true => unseen.offset,
            false => log.first_newer.map_or(last.offset, |newer| newer.min(last.offset)),
        };
        Some(cut..self.fetched())
    }

    /// The offset to resume at and the gap, if the log's end or its records show a truncation.
    fn after_truncation(&self, log: &LogState) -> Option<(i64, Range<i64>)> {
        let at = self.offset;
        let Some(end) = log.end.filter(|end| *end < at) else {
            return self.replaced(log).map(|cut| (at.min(cut.start), cut));
        };
        // Records written after the truncation have offsets that we have passed, but later timestamps. Without a
        // timestamp to compare, only the log's start is safe.
        let cut = if self.checkpoint.millis.is_some() { log.first_newer } else { log.start };
        let cut = cut.map_or(end, |cut| cut.min(end));
        Some((cut, if self.checkpoint.millis.is_some() { cut..at } else { end..at }))
    }

    /// If this position is no longer valid in `log`, moves it to where reading can resume, and returns the gap.
    pub(super) fn relocate(&mut self, log: LogState) -> Option<(Cause, Range<i64>)> {
        let at = self.offset;
        let from_epoch = log.truncation.clone().map(|cut| (at.min(cut.start), cut));
        let from_records = self.after_truncation(&log).filter(|_| from_epoch.is_none() || log.is_ambiguous);
        let cut = from_epoch.into_iter().chain(from_records).min_by_key(|(offset, _)| *offset);
        let (offset, gap) = if self.checkpoint.is_outdated_by(log.topic_id.as_deref()) {
            self.checkpoint = Checkpoint { topic_id: log.topic_id, ..Checkpoint::default() };
            (log.start.unwrap_or(0), (Cause::Recreated, at..log.previous_end.map_or(at, |end| end.max(at))))
        } else if let Some((offset, cut)) = cut {
            (offset, (Cause::Truncated, cut))
        } else {
            let start = log.start.filter(|start| at < *start)?;
            (start, (Cause::Deleted, at..start))
        };
        self.offset = offset;
        self.progress.clear();
        self.checkpoint.last = None;
        Some(gap)
    }
}

#[cfg(test)]
mod tests {
    use super::{Cause::*, *};

    fn checkpoint(topic_id: Option<&str>, millis: Option<i64>) -> Checkpoint {
        Checkpoint { topic_id: topic_id.map(str::to_owned), millis, last: None }
    }

    fn stamp((offset, millis): (i64, i64)) -> RecordStamp {
        RecordStamp { offset, millis }
    }

    #[test]
    fn a_checkpoint_round_trips_beside_completed_ranges() {
        for (progress, checkpoint, metadata) in [
            ("", checkpoint(None, None), ""),
            ("weir:5,1,2", checkpoint(None, None), "weir:5,1,2"),
            ("", checkpoint(Some("a+/b"), None), " id=a+/b"),
            ("weir:5,1,2", checkpoint(Some("ab"), Some(17)), "weir:5,1,2 id=ab time=17"),
            ("", Checkpoint { last: Some(stamp((4, 16))), ..checkpoint(None, Some(17)) }, " time=17 last=4@16"),
        ] {
            assert_eq!(
                Position { offset: 5, progress: progress.into(), checkpoint: checkpoint.clone() }.metadata(),
                metadata
            );
            assert_eq!(Checkpoint::read(metadata), checkpoint);
        }
    }

    #[test]
    fn reading_goes_on_at_the_first_record_that_it_may_not_have_seen() {
        let log = |start, end| LogState {
            topic_id: Some("a".into()),
            start: Some(start),
            end: Some(end),
            ..LogState::default()
        };
        let other = |log| LogState { topic_id: Some("b".into()), ..log };
        for (millis, log, offset, gap) in [
            (Some(1), log(100, 100), 100, None),
            (Some(1), LogState::default(), 100, None),
            (Some(1), log(250, 300), 250, Some((Deleted, 100..250))),
            (Some(1), log(0, 99), 99, Some((Truncated, 99..100))),
            (Some(1), LogState { first_newer: Some(80), ..log(0, 90) }, 80, Some((Truncated, 80..100))),
            (None, log(7, 90), 7, Some((Truncated, 90..100))),
            (Some(1), LogState { truncation: Some(95..100), ..log(0, 300) }, 95, Some((Truncated, 95..100))),
            (Some(1), LogState { truncation: Some(105..110), ..log(0, 300) }, 100, Some((Truncated, 105..110))),
            (Some(1), other(log(0, 300)), 0, Some((Recreated, 100..100))),
            (Some(1), LogState { previous_end: Some(120), ..other(log(0, 3)) }, 0, Some((Recreated, 100..120))),
        ] {
            let id = log.topic_id.clone().or(Some("a".into()));
            let mut position =
                Position { offset: 100, checkpoint: checkpoint(Some("a"), millis), progress: String::new() };
            assert_eq!((position.relocate(log), position.offset), (gap, offset));
            assert_eq!(position.checkpoint.topic_id, id);
        }
    }

    #[test]
    fn a_log_that_has_grown_again_is_cut_only_if_it_has_a_record_that_was_not_there() {
        for (case, last, first_newer, reread, truncation, offset, gap) in [
            ("a later time before the start", 99, 3, &[(99, 5), (100, 9)][..], None, 100, None),
            ("a marker at the end", 98, 99, &[(98, 5), (100, 9)], None, 100, None),
            ("compacted", 98, 99, &[(100, 9)], None, 100, None),
            ("no answer", 99, 80, &[], None, 100, None),
            ("replaced", 99, 80, &[(99, 9), (100, 9)], None, 80, Some(80..100)),
            ("replaced by a marker", 98, 80, &[(99, 9)], None, 80, Some(80..100)),
            ("a marker was replaced", 98, 3, &[(98, 5), (99, 9)], None, 99, Some(99..100)),
            ("cut past the position", 119, 110, &[(119, 9)], None, 100, Some(110..120)),
            ("the epoch knows better", 99, 3, &[(99, 9)], Some((90..100, false)), 90, Some(90..100)),
            ("another partition's epoch", 99, 80, &[(99, 9)], Some((90..100, true)), 80, Some(80..100)),
        ] {
            let checkpoint = Checkpoint { last: Some(stamp((last, 5))), ..checkpoint(None, Some(5)) };
            let mut position = Position { offset: 100, checkpoint, progress: String::new() };
            let log = LogState {
                first_newer: Some(first_newer),
                reread: reread.iter().copied().map(stamp).collect(),
                is_ambiguous: truncation.as_ref().is_some_and(|(_, is_ambiguous)| *is_ambiguous),
                truncation: truncation.map(|(cut, _)| cut),
                ..LogState::default()
            };
            assert_eq!((position.relocate(log), position.offset), (gap.map(|gap| (Truncated, gap)), offset), "{case}");
        }
    }

    #[test]
    fn the_last_record_confirms_the_log_up_to_itself() {
        let checkpoint = Checkpoint { last: Some(stamp((98, 5))), ..Checkpoint::default() };
        for (offset, millis, expected) in [(90, 5, true), (90, 9, false), (99, 5, false)] {
            assert_eq!(checkpoint.confirms(offset, &[stamp((98, millis))]), expected, "{offset} {millis}");
        }
    }
}
