//! The memory that a message is charged while it waits or is being delivered.

use crate::client::Message;

/// The charge for a message on top of its bytes. It also bounds the number of small messages.
const MESSAGE_OVERHEAD: usize = 512;

pub(super) fn cost(message: &Message) -> usize {
    message.size() + MESSAGE_OVERHEAD
}
