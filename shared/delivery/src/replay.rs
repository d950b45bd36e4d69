//! The annotations that ask for a replay. Each broker reads the target in its own terms.

pub const REPLAY_ID: &str = "weir.dev/replay-id";
pub const REPLAY_TO: &str = "weir.dev/replay-to";
