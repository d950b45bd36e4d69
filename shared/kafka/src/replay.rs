//! The point from which a replay reads, as users write it.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;

/// An offset for each of some partitions, by topic.
pub type Offsets = BTreeMap<String, BTreeMap<i32, i64>>;

/// Where a replay begins.
#[derive(Clone, Debug, PartialEq)]
pub enum ReplayTarget {
    /// The first record that each partition has.
    Earliest,
    /// The end of each partition.
    Latest,
    /// The first record with this timestamp or a later one.
    Time(Timestamp),
    /// Offsets for some partitions. The others stay where they are.
    Offsets(Offsets),
}

impl ReplayTarget {
    /// Reads the text form. The error reads on from the name of the setting.
    pub fn parse(text: &str) -> Result<Self, String> {
        match (text, text.parse::<Timestamp>()) {
            ("earliest", _) => Ok(Self::Earliest),
            ("latest", _) => Ok(Self::Latest),
            // Kafka gives negative times other meanings.
            (_, Ok(time)) if time >= Timestamp::UNIX_EPOCH => Ok(Self::Time(time)),
            _ => offsets(text).map(Self::Offsets).ok_or_else(|| {
                "must be earliest, latest, a time such as 2026-01-31T12:00:00Z, or offsets such as \
                 orders:0=17,orders:3=5, each partition once"
                    .into()
            }),
        }
    }
}

impl fmt::Display for ReplayTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Earliest => f.write_str("earliest"),
            Self::Latest => f.write_str("latest"),
            Self::Time(time) => time.fmt(f),
            Self::Offsets(offsets) => {
                let entries = offsets.iter().flat_map(|(topic, partitions)| {
                    partitions.iter().map(move |(partition, offset)| format!("{topic}:{partition}={offset}"))
                });
                f.write_str(&Vec::from_iter(entries).join(","))
            }
        }
    }
}

/// Entries of the form `topic:partition=offset`, separated by commas or lines.
pub fn positions(text: &str) -> Option<Vec<(String, i32, i64)>> {
    let position = |entry: &str| {
        let (place, offset) = entry.split_once('=')?;
        let (topic, partition) = place.split_once(':')?;
        let (partition, offset) = (partition.trim().parse().ok()?, offset.trim().parse().ok()?);
        (partition >= 0 && offset >= 0).then(|| (topic.trim().to_owned(), partition, offset))
    };
    text.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty()).map(position).collect()
}

fn offsets(text: &str) -> Option<Offsets> {
    let mut offsets = Offsets::new();
    for (topic, partition, offset) in positions(text)? {
        if offsets.entry(topic).or_default().insert(partition, offset).is_some() {
            return None;
        }
    }
    (!offsets.is_empty()).then_some(offsets)
}
