//! The annotations that ask for a replay. Each broker reads the target in its own terms.

pub const REPLAY_ID: &str = "weir.dev/replay-id";
pub const REPLAY_TO: &str = "weir.dev/replay-to";
/// How many ids of past replays, and of past redrives, an object keeps so that none runs again.
pub const REMEMBERED_IDS: usize = 32;
