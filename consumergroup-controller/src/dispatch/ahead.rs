//! The records of a partition that are finished although a commit cannot pass them yet.
//!
//! They go to the partition's next owner as a note in the metadata of the last commit, so that it does not repeat
//! them. The note is `weir:<offset of the commit>`, then pairs of `,<offsets to deliver>,<offsets to skip>`.

use std::ops::Range;

/// Below the brokers' default `offset.metadata.max.bytes`. What does not fit is delivered again.
const MAX_NOTE_BYTES: usize = 4000;

#[derive(Default)]
pub(super) struct Ahead {
    /// What earlier owners have finished, in order.
    inherited: Vec<Range<i64>>,
    /// The lowest offset that may come next.
    expected: i64,
    /// The offset after the last record that has started here.
    frontier: i64,
}

impl Ahead {
    /// What a commit says. Metadata that is not our note for this very offset says nothing.
    pub(super) fn read(committed: i64, metadata: &str) -> Self {
        let ranges = || {
            let mut lengths = metadata.split(' ').next()?.strip_prefix(&format!("weir:{committed},"))?.split(',');
            let (mut ranges, mut at) = (Vec::new(), committed);
            while let Some(to_deliver) = lengths.next() {
                let start = at.checked_add_unsigned(to_deliver.parse().ok()?)?;
                at = start.checked_add_unsigned(lengths.next()?.parse().ok()?)?;
                ranges.push(start..at);
            }
            Some(ranges)
        };
        Self { inherited: ranges().unwrap_or_default(), expected: committed, frontier: 0 }
    }

    /// Whether the record that has just been fetched is finished already.
    pub(super) fn skips(&mut self, offset: i64) -> bool {
        // The topic was recreated or truncated, so its offsets name other records now.
        if offset < self.expected {
            *self = Self::default();
        }
        self.expected = offset;
        let next = self.inherited.partition_point(|range| range.end <= offset);
        self.inherited.get(next).is_some_and(|range| range.contains(&offset))
    }

    /// Fetching goes back to `offset` on purpose.
    pub(super) fn rewind(&mut self, offset: i64) {
        self.expected = offset;
    }

    pub(super) fn start(&mut self, offset: i64) {
        self.frontier = offset + 1;
    }

    /// The note for a commit of `position`, empty if there is nothing to say. `unfinished` have all started.
    pub(super) fn note(&self, position: i64, unfinished: impl Iterator<Item = i64>) -> String {
        let mut unfinished: Vec<_> = unfinished.filter(|offset| (position..self.frontier).contains(offset)).collect();
        unfinished.sort_unstable();
        let ends = unfinished.iter().skip(1).chain([&self.frontier]);
        let own = unfinished.iter().zip(ends).map(|(offset, end)| offset + 1..*end);
        let inherited = self.inherited.iter().map(|range| range.start.max(self.frontier).max(position)..range.end);
        let (mut note, mut at) = (format!("weir:{position}"), position);
        for range in own.chain(inherited).filter(|range| !range.is_empty()) {
            let pair = format!(",{},{}", range.start - at, range.end - range.start);
            if note.len() + pair.len() > MAX_NOTE_BYTES {
                break;
            }
            note += &pair;
            at = range.end;
        }
        if at == position { String::new() } else { note }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn skipped(mut ahead: Ahead, offsets: impl IntoIterator<Item = i64>) -> Vec<i64> {
        offsets.into_iter().filter(|offset| ahead.skips(*offset)).collect()
    }

    #[test]
    fn only_a_whole_note_for_the_committed_offset_skips_records() {
        for (note, expected) in [
            ("weir:10,1,2,2,1", &[11, 12, 15][..]),
            ("weir:10,1,1 id=a time=1", &[11]),
            ("", &[]),
            ("weir:9,1,2", &[]),
            ("weir:10,1,2,2", &[]),
            ("weir:10,1,-2", &[]),
            ("weir:10,1,9223372036854775807", &[]),
            ("AgAAAZ", &[]),
        ] {
            assert_eq!(skipped(Ahead::read(10, note), 10..20), expected, "{note}");
        }
    }

    #[test]
    fn a_note_does_not_hold_for_a_topic_that_began_again() {
        assert_eq!(skipped(Ahead::read(2, "weir:2,1,5"), 0..9), [0; 0]);
        assert_eq!(skipped(Ahead::read(0, "weir:0,1,2"), [0, 1, 0, 1, 2]), [1]);
    }

    #[test]
    fn a_note_that_is_too_long_keeps_its_beginning() {
        let mut ahead = Ahead::default();
        ahead.start(99_999);
        let note = ahead.note(0, (0..100_000).step_by(100));
        let skipped = skipped(Ahead::read(0, &note), 0..100_000);
        assert!(note.len() <= MAX_NOTE_BYTES && skipped.len() > 700 * 99);
        assert!(skipped.iter().all(|offset| offset % 100 != 0));
    }
}
