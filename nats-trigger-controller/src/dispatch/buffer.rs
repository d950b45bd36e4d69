//! What a message takes of the buffer while it waits or is being delivered.

use crate::client::Message;

/// What a message takes beyond its text. This also bounds the number of small messages.
const MESSAGE_OVERHEAD: usize = 384;

pub(super) fn cost(message: &Message) -> usize {
    message.size() + MESSAGE_OVERHEAD
}
