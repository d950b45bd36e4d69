//! What identifies an event for deduplication. Its encoding is part of the stored format.

use super::config::Millis;

pub(super) const IDENTITY_BYTES: usize = 24;

/// An event's digest, which only its duplicates share, and its record's timestamp.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Identity {
    pub(super) digest: u128,
    pub(super) time: Millis,
}

impl Identity {
    /// The header that carries it in the repartition topic.
    pub(crate) const HEADER: &str = "weir-identity";
    /// The timestamp that marks an event as dead-lettered, and so no longer remembered.
    pub(super) const WITHDRAWN: Millis = 0;

    pub(crate) fn encode(self) -> [u8; IDENTITY_BYTES] {
        let mut bytes = [0; IDENTITY_BYTES];
        bytes[..16].copy_from_slice(&self.digest.to_be_bytes());
        bytes[16..].copy_from_slice(&self.time.to_be_bytes());
        bytes
    }

    pub(super) fn decode(bytes: &[u8; IDENTITY_BYTES]) -> Self {
        let ([digest @ .., _, _, _, _, _, _, _, _], time) = (bytes, bytes.last_chunk().unwrap_or(&[0; 8]));
        Self { digest: u128::from_be_bytes(*digest), time: Millis::from_be_bytes(*time) }
    }
}
