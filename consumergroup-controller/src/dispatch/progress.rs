//! The records of a partition that are finished but lie beyond its committed offset. It does no I/O.
//!
//! They are encoded in the metadata of commits, so that the partition's next owner does not repeat them. The format is
//! `weir:<committed offset>`, then pairs of `,<offsets to deliver>,<offsets to skip>`.
//!
//! A key's records finish in order, so one entry stands for all its unfinished ones. With such entries the format is
//! `weir2:`, the same numbers, `;<key rule>`, and for each key `,<digest><offsets since the previous key>`.

use std::{collections::HashMap, ops::Range};

use base64::{Engine, prelude::BASE64_STANDARD};
use delivery::OrderKey;

/// Below the brokers' default `offset.metadata.max.bytes`. What does not fit is delivered again.
const MAX_ENCODED_BYTES: usize = 3900;
/// The most that the start of the metadata, its key rule and one more pair take.
const RESERVED_BYTES: usize = 80;
const DIGEST_CHARS: usize = 8;

/// 48 bits of a key's hash. Two keys with one digest share their order, and may repeat each other's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Digest(u64);

impl Digest {
    pub(super) fn of(key: &[u8]) -> Self {
        Self(OrderKey::new(0, key).0 >> 16)
    }

    /// The scheduler's key. No two `scope`s share one.
    pub(super) fn within(self, scope: u16) -> OrderKey {
        OrderKey(self.0 << 16 | u64::from(scope))
    }

    fn encode(self) -> String {
        BASE64_STANDARD.encode(&self.0.to_be_bytes()[2..])
    }

    fn read(text: &str) -> Option<Self> {
        let bytes = <[u8; 6]>::try_from(BASE64_STANDARD.decode(text).ok()?).ok()?;
        Some(Self(bytes.into_iter().fold(0, |digest, byte| digest << 8 | u64::from(byte))))
    }
}

/// An unfinished record's offset, and in key order its key. With a key, it stands for that key's later records too.
pub(super) type Unfinished = (i64, Option<Digest>);

#[derive(Default)]
pub(super) struct Progress {
    /// The finished offsets, in order, apart from those of `keys`.
    ranges: Vec<Range<i64>>,
    /// The offset from which each of these keys is unfinished.
    keys: HashMap<Digest, i64>,
}

impl Progress {
    /// Parses a commit's metadata. Nothing counts as finished unless that is in our format and names this same offset.
    /// `key_rule` identifies how keys are found now, if they are.
    pub(super) fn read(committed: i64, metadata: &str, key_rule: Option<Digest>) -> Self {
        Self::parse(committed, metadata.split(' ').next().unwrap_or_default(), key_rule).unwrap_or_default()
    }

    fn parse(committed: i64, text: &str, key_rule: Option<Digest>) -> Option<Self> {
        let (lengths, keys) = match text.strip_prefix(&format!("weir:{committed},")) {
            Some(lengths) => (lengths, ""),
            None => text.strip_prefix(&format!("weir2:{committed},"))?.split_once(';')?,
        };
        let (mut progress, mut lengths, mut at) = (Self::default(), lengths.split(','), committed);
        while let Some(to_deliver) = lengths.next() {
            let start = at.checked_add_unsigned(to_deliver.parse().ok()?)?;
            at = start.checked_add_unsigned(lengths.next()?.parse().ok()?)?;
            progress.ranges.push(start..at);
        }
        let (mut keys, mut at) = (keys.split(','), committed);
        let rule = keys.next().and_then(Digest::read);
        for key in keys {
            let (digest, distance) = key.split_at_checked(DIGEST_CHARS)?;
            at = at.checked_add_unsigned(distance.parse().ok()?)?;
            progress.keys.entry(Digest::read(digest)?).or_insert(at);
        }
        // Under another rule, any record from the first unfinished key on may be one of that key.
        if let Some(first) = progress.keys.values().copied().min().filter(|_| rule.is_none() || rule != key_rule) {
            progress.ranges.iter_mut().for_each(|range| range.end = range.end.min(first));
            progress.ranges.retain(|range| !range.is_empty());
            progress.keys.clear();
        }
        Some(progress)
    }

    pub(super) fn contains(&self, offset: i64, key: Option<Digest>) -> bool {
        let next = self.ranges.partition_point(|range| range.end <= offset);
        self.ranges.get(next).is_some_and(|range| range.contains(&offset))
            && key.and_then(|key| self.keys.get(&key)).is_none_or(|from| offset < *from)
    }

    /// Adds the present owner's progress: all of `read` is finished, apart from the `unfinished` records.
    pub(super) fn with(&self, read: Range<i64>, unfinished: &[Unfinished]) -> Self {
        let (end, mut keys, mut holes) = (read.end.max(read.start), HashMap::new(), Vec::new());
        let inherited = self.keys.iter().map(|(key, from)| (end.max(*from), Some(*key)));
        for (offset, key) in unfinished.iter().copied().filter(|(offset, _)| *offset < end).chain(inherited) {
            match key {
                Some(key) => _ = keys.entry(key).and_modify(|from| *from = offset.min(*from)).or_insert(offset),
                None => holes.push(offset),
            }
        }
        holes.sort_unstable();
        let starts = [read.start].into_iter().chain(holes.iter().map(|hole| hole + 1));
        let own = starts.zip(holes.iter().chain([&end])).map(|(start, end)| start..*end);
        let inherited = self.ranges.iter().map(|range| range.start.max(end)..range.end);
        Self { ranges: own.chain(inherited).filter(|range| !range.is_empty()).collect(), keys }
    }

    /// The metadata for a commit of `position`, as far as it fits. It is empty if nothing is finished beyond that.
    pub(super) fn encode(&self, position: i64, key_rule: Option<Digest>) -> String {
        let mut keys = Vec::from_iter(self.keys.iter().map(|(key, from)| (*from, *key)));
        keys.sort_unstable();
        let mut keys = keys.into_iter().peekable();
        let (mut pairs, mut entries, mut at, mut key_at) = (String::new(), String::new(), position, position);
        let is_full = |pairs: &str, entries: &str| pairs.len() + entries.len() + RESERVED_BYTES > MAX_ENCODED_BYTES;
        for range in &self.ranges {
            while let Some((from, key)) = keys.next_if(|(from, _)| *from < range.end && !is_full(&pairs, &entries)) {
                entries += &format!(",{}{}", key.encode(), from - key_at);
                key_at = from;
            }
            let end = keys.peek().map_or(range.end, |(from, _)| range.end.min(*from));
            if range.start < end {
                pairs += &format!(",{},{}", range.start - at, end - range.start);
                at = end;
            }
            if is_full(&pairs, &entries) {
                break;
            }
        }
        match key_rule {
            _ if pairs.is_empty() => String::new(),
            _ if entries.is_empty() => format!("weir:{position}{pairs}"),
            Some(rule) => format!("weir2:{position}{pairs};{}{entries}", rule.encode()),
            None => String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: i64) -> Option<Digest> {
        Some(Digest::of(&number.to_be_bytes()))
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
            ("weir2:10,1,2", &[]),
            ("weir2:10,1,2;AAAAAAAA,é", &[]),
            ("AgAAAZ", &[]),
        ] {
            let progress = Progress::read(10, encoded, None);
            assert_eq!(Vec::from_iter((10..20).filter(|it| progress.contains(*it, None))), expected, "{encoded}");
        }
    }

    #[test]
    fn one_entry_stands_for_a_key_and_counts_only_under_its_rule() {
        let encoded = Progress::default().with(10..1_000_000, &[(10, None), (14, key(0))]).encode(10, key(-1));
        assert!(encoded.len() < 50, "{encoded}");
        for (rule, expected) in [(key(-1), &[11, 12, 13, 15, 17][..]), (key(-2), &[11, 12, 13]), (None, &[11, 12, 13])]
        {
            let progress = Progress::read(10, &encoded, rule);
            let finished = (10..19).filter(|offset| progress.contains(*offset, rule.and(key(offset % 2))));
            assert_eq!(Vec::from_iter(finished), expected);
        }
    }

    #[test]
    fn metadata_that_is_too_long_keeps_the_start() {
        for (rule, at_least) in [(None, 700), (key(-1), 300)] {
            let key = |offset| rule.and(key(offset));
            let unfinished = Vec::from_iter((0..100_000).step_by(100).map(|offset| (offset, key(offset))));
            let encoded = Progress::default().with(0..100_000, &unfinished).encode(0, rule);
            let progress = Progress::read(0, &encoded, rule);
            let finished = Vec::from_iter((0..100_000).filter(|offset| progress.contains(*offset, key(*offset))));
            assert!(encoded.len() <= MAX_ENCODED_BYTES && finished.len() > at_least * 99, "{}", finished.len());
            assert!(finished.iter().all(|offset| offset % 100 != 0));
        }
    }
}
