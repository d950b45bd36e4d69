//! What a dispatcher commits about the records beyond a partition's offset, so that its backlog can be counted with or
//! without a member.

use std::fmt;

const NOTE: &str = " left=";

/// The offset of a partition stands still behind one unfinished record, while later ones finish.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    /// The offset after the last record that was read.
    pub(crate) frontier: i64,
    /// The records before it that are not finished.
    pub(crate) unfinished: u64,
    /// Those of them that fail, or wait behind another record of their key. No further replica could send these.
    pub(crate) stuck: u64,
}

impl Tally {
    /// Finds it in a commit's metadata.
    pub(crate) fn read(metadata: &str) -> Option<Self> {
        let mut numbers = metadata.split_once(NOTE)?.1.split([' ', ',']);
        let frontier = numbers.next()?.parse().ok()?;
        Some(Self { frontier, unfinished: numbers.next()?.parse().ok()?, stuck: numbers.next()?.parse().ok()? })
    }
}

/// Its part of a commit's metadata.
impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{NOTE}{},{},{}", self.frontier, self.unfinished, self.stuck)
    }
}
