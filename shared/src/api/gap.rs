//! Gaps: events that a broker no longer has, or has damaged, and that a data path therefore could not deliver.
//!
//! They show in the condition `NoGaps`, which does not affect `Ready`. Its message stores them: one entry per gap, the
//! latest first. So no status field is needed, which an upstream CRD would prune, and the record outlasts the pod that
//! found the gap.

use std::{collections::BTreeSet, fmt, ops::Range};

use jiff::{SignedDuration, Timestamp, Unit};
use serde::{Deserialize, Serialize};

use crate::api::conditions::{Condition, ConditionStatus, MAX_MESSAGE_BYTES};

/// The type of the condition. It is present only while it is False.
pub const NO_GAPS: &str = "NoGaps";
/// The reason of the condition, and of the Event for a new entry.
pub const EVENTS_LOST: &str = "EventsLost";

const SHOWN_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
const SEPARATOR: &str = "; ";

/// Why there is a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// Retention or a purge passed the unread position.
    Deleted,
    /// The topic or stream was deleted and made again.
    Recreated,
    /// The log got shorter.
    Truncated,
    /// A checksum did not match.
    Corrupt,
    /// An edit of the object skipped the events.
    Skipped,
}

impl Cause {
    /// Every cause, for the series of a metric.
    pub const ALL: [Self; 5] = [Self::Deleted, Self::Recreated, Self::Truncated, Self::Corrupt, Self::Skipped];

    /// The value of a metric's label.
    pub fn label(self) -> &'static str {
        match self {
            Self::Deleted => "deleted",
            Self::Recreated => "recreated",
            Self::Truncated => "truncated",
            Self::Corrupt => "corrupt",
            Self::Skipped => "skipped",
        }
    }
}

/// A range of offsets or sequence numbers that is missing from one partition or stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    /// When it was found.
    pub time: Timestamp,
    /// Why it is there.
    pub cause: Cause,
    /// Such as `partition 0 of topic orders`, or `stream ORDERS`.
    pub place: String,
    /// Empty if only its start is known.
    pub range: Range<u64>,
}

impl Gap {
    /// A gap that has just been found.
    pub fn new(cause: Cause, place: &str, range: Range<u64>) -> Self {
        let now = Timestamp::now();
        Self { time: now.round(Unit::Second).unwrap_or(now), cause, place: place.to_owned(), range }
    }

    /// The most events that it can have held. Transaction markers, compaction and filters make them fewer.
    pub fn size(&self) -> u64 {
        self.range.end.saturating_sub(self.range.start)
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time, cause, place, range } = self;
        let what = match cause {
            Cause::Deleted => "deleted events before they were read",
            Cause::Recreated => "was made again, and is read from its start",
            Cause::Truncated => "got shorter",
            Cause::Corrupt => "has events whose checksum does not match",
            Cause::Skipped => "has events that an edit passed over",
        };
        write!(f, "{time} {place} {what}: ")?;
        match self.size() {
            0 => write!(f, "whatever it had from {} on", range.start),
            1 => write!(f, "{} (1 event)", range.start),
            size => write!(f, "{} to {} (up to {size} events)", range.start, range.end - 1),
        }
    }
}

/// The condition for these gaps, if there are any. A pass need not repeat those that its object shows already.
pub fn condition(gaps: &[Gap]) -> Option<Condition> {
    of_entries(gaps.iter().map(Gap::to_string).collect())
}

/// Replaces the `NoGaps` conditions among `found` by one that also has the entries of `previous`, without those that
/// are a week old. Returns the new entries.
pub(crate) fn merge(found: &mut Vec<Condition>, previous: &[Condition], now: Timestamp) -> Option<String> {
    let known = entries(previous);
    let mut all = &entries(found) | &known;
    let time = |entry: &str| entry.split(' ').next()?.parse::<Timestamp>().ok();
    all.retain(|entry| time(entry).is_some_and(|time| now.duration_since(time) < SHOWN_FOR));
    found.retain(|condition| condition.type_ != NO_GAPS);
    found.extend(of_entries(all));
    of_entries(&entries(found) - &known).map(|new| new.message)
}

fn entries(conditions: &[Condition]) -> BTreeSet<String> {
    let gaps = conditions.iter().filter(|condition| condition.type_ == NO_GAPS);
    gaps.flat_map(|condition| condition.message.split(SEPARATOR)).map(str::to_owned).collect()
}

/// Keeps the latest entries that fit a message whole. They start with their time, and so sort by it.
fn of_entries(entries: BTreeSet<String>) -> Option<Condition> {
    let mut length = 0;
    let fits = |entry: &String| {
        length += entry.len() + SEPARATOR.len();
        length <= MAX_MESSAGE_BYTES
    };
    let latest = Vec::from_iter(entries.into_iter().rev().take_while(fits));
    (!latest.is_empty()).then(|| Condition::new(NO_GAPS, ConditionStatus::False, EVENTS_LOST, &latest.join(SEPARATOR)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(day: i64) -> Timestamp {
        Timestamp::from_second(day * 86_400).unwrap()
    }

    fn gap(on: i64, range: Range<u64>) -> Gap {
        Gap { time: day(on), ..Gap::new(Cause::Deleted, "stream S", range) }
    }

    #[test]
    fn an_entry_names_the_range_and_its_size() {
        for (range, expected) in
            [(5..8, "5 to 7 (up to 3 events)"), (5..6, "5 (1 event)"), (5..5, "whatever it had from 5 on")]
        {
            let start = "1970-01-01T00:00:00Z stream S deleted events before they were read";
            assert_eq!(gap(0, range).to_string(), format!("{start}: {expected}"));
        }
    }

    #[test]
    fn an_entry_is_news_once_and_stays_for_a_week() {
        let (first, second) = (gap(0, 1..3), gap(2, 7..9));
        let mut shown = Vec::new();
        for (today, found, expected, new) in [
            (0, vec![first.clone()], vec![&first], Some(&first)),
            (1, vec![], vec![&first], None),
            (2, vec![first.clone(), second.clone()], vec![&second, &first], Some(&second)),
            (7, vec![first.clone()], vec![&second], None),
            (9, vec![], vec![], None),
        ] {
            let mut conditions = Vec::from_iter(condition(&found));
            assert_eq!(merge(&mut conditions, &shown, day(today)), new.map(Gap::to_string), "day {today}");
            let expected = Vec::from_iter(expected.into_iter().map(Gap::to_string)).join(SEPARATOR);
            assert_eq!(String::from_iter(conditions.iter().map(|it| &*it.message)), expected, "day {today}");
            shown = conditions;
        }
    }

    #[test]
    fn more_entries_than_fit_settle_on_the_latest() {
        let gaps = Vec::from_iter((0..40).map(|n| gap(1, n * 10..n * 10 + 5)));
        let found = || Vec::from_iter(gaps.chunks(5).filter_map(condition));
        let (mut first, mut second) = (found(), found());
        assert!(merge(&mut first, &[], day(1)).is_some());
        assert_eq!(merge(&mut second, &first, day(1)), None);
        assert!(first == second && first.len() == 1 && !first[0].message.contains('…'));
    }
}
