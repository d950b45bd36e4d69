//! The offset ranges of a partition that are finished but lie beyond its committed offset.
//!
//! They are encoded in the metadata of the last commit, so that the partition's next owner does not repeat them. The
//! format is `weir:<committed offset>`, then pairs of `,<offsets to deliver>,<offsets to skip>`.

use std::ops::Range;

/// Below the brokers' default `offset.metadata.max.bytes`. What does not fit is delivered again.
const MAX_ENCODED_BYTES: usize = 4000;

#[derive(Default)]
pub(super) struct CompletedRanges {
    /// The ranges that earlier owners have finished, in order.
    inherited: Vec<Range<i64>>,
    /// The lowest offset that may come next.
    expected: i64,
    /// The offset after the last record that has started here.
    started_end: i64,
}

impl CompletedRanges {
    /// Parses a commit's metadata. It gives no ranges unless it is in our format and names this same offset.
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
        Self { inherited: ranges().unwrap_or_default(), expected: committed, started_end: 0 }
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

    /// Records a deliberate seek back to `offset`, so that it is not taken for a truncation.
    pub(super) fn rewind(&mut self, offset: i64) {
        self.expected = offset;
    }

    pub(super) fn start(&mut self, offset: i64) {
        self.started_end = offset + 1;
    }

    /// The metadata for a commit of `position`, empty if there are no ranges. `unfinished` have all started.
    pub(super) fn encode(&self, position: i64, unfinished: impl Iterator<Item = i64>) -> String {
        let mut unfinished: Vec<_> =
            unfinished.filter(|offset| (position..self.started_end).contains(offset)).collect();
        unfinished.sort_unstable();
        let ends = unfinished.iter().skip(1).chain([&self.started_end]);
        let own = unfinished.iter().zip(ends).map(|(offset, end)| offset + 1..*end);
        let inherited = self.inherited.iter().map(|range| range.start.max(self.started_end).max(position)..range.end);
        let (mut encoded, mut at) = (format!("weir:{position}"), position);
        for range in own.chain(inherited).filter(|range| !range.is_empty()) {
            let pair = format!(",{},{}", range.start - at, range.end - range.start);
            if encoded.len() + pair.len() > MAX_ENCODED_BYTES {
                break;
            }
            encoded += &pair;
            at = range.end;
        }
        if at == position { String::new() } else { encoded }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn skipped(mut completed: CompletedRanges, offsets: impl IntoIterator<Item = i64>) -> Vec<i64> {
        offsets.into_iter().filter(|offset| completed.skips(*offset)).collect()
    }

    #[test]
    fn only_valid_metadata_for_the_committed_offset_skips_records() {
        for (encoded, expected) in [
            ("weir:10,1,2,2,1", &[11, 12, 15][..]),
            ("weir:10,1,1 id=a time=1", &[11]),
            ("", &[]),
            ("weir:9,1,2", &[]),
            ("weir:10,1,2,2", &[]),
            ("weir:10,1,-2", &[]),
            ("weir:10,1,9223372036854775807", &[]),
            ("AgAAAZ", &[]),
        ] {
            assert_eq!(skipped(CompletedRanges::read(10, encoded), 10..20), expected, "{encoded}");
        }
    }

    #[test]
    fn ranges_do_not_apply_to_a_recreated_topic() {
        assert_eq!(skipped(CompletedRanges::read(2, "weir:2,1,5"), 0..9), [0; 0]);
        assert_eq!(skipped(CompletedRanges::read(0, "weir:0,1,2"), [0, 1, 0, 1, 2]), [1]);
    }

    #[test]
    fn metadata_that_is_too_long_keeps_the_first_ranges() {
        let mut completed = CompletedRanges::default();
        completed.start(99_999);
        let encoded = completed.encode(0, (0..100_000).step_by(100));
        let skipped = skipped(CompletedRanges::read(0, &encoded), 0..100_000);
        assert!(encoded.len() <= MAX_ENCODED_BYTES && skipped.len() > 700 * 99);
        assert!(skipped.iter().all(|offset| offset % 100 != 0));
    }
}
