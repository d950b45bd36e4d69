//! The annotations that ask for a pause or a replay, and the ids of requests. Each broker reads a replay's target in its
//! own terms.

pub const PAUSED: &str = "weir.dev/paused";
pub const REPLAY_ID: &str = "weir.dev/replay-id";
pub const REPLAY_TO: &str = "weir.dev/replay-to";
/// With the value `discard`, it permits a replay that cannot rebuild a processor's state.
pub const REPLAY_STATE: &str = "weir.dev/replay-state";
pub const MAX_ID_BYTES: usize = 63;
/// How many ids of past replays, and of past redrives, an object keeps so that none runs again.
pub const REMEMBERED_IDS: usize = 32;

/// Fails unless `id` can name a request. The error reads on from the annotation's name.
pub fn check_request_id(id: &str) -> Result<(), String> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
    match id.len() <= MAX_ID_BYTES && id.bytes().all(is_legal) {
        true => Ok(()),
        false => Err(format!("must be up to {MAX_ID_BYTES} letters, digits and -_.:")),
    }
}
