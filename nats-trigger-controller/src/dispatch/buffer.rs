//! What a message takes of the buffer while it waits or is being delivered.

use async_nats::Message;
use bytes::Bytes;

/// What a message and each of its headers take beyond their text. This also bounds the number of small messages.
const MESSAGE_OVERHEAD: usize = 384;
const HEADER_OVERHEAD: usize = 192;

pub(super) fn cost(message: &Message) -> usize {
    let headers: usize = message.headers.iter().flat_map(|all| all.iter()).map(|(_, values)| values.len()).sum();
    message.length + MESSAGE_OVERHEAD + headers * HEADER_OVERHEAD
}

/// A payload is a slice of the connection's read buffer, and would keep all of that alive while it waits.
pub(super) fn detach(mut message: Message) -> Message {
    message.payload = Bytes::copy_from_slice(&message.payload);
    message
}
