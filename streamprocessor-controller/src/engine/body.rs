//! The bodies of calls and answers: what the plain and the pipelined client share.

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

pub(super) const BUNDLE_TYPE: &str = "application/cloudevents-bundle+json";
pub(super) const MAX_ANSWER_BYTES: usize = 8 << 20;
/// The largest answer that is read without a reservation from the budget, and the size of a connection's buffer.
pub(super) const SMALL_ANSWER_BYTES: usize = 64 << 10;

/// The body of an answer, with its reservation from the memory budget.
pub(super) struct Body {
    pub(super) bytes: Bytes,
    pub(super) _reservation: Option<OwnedSemaphorePermit>,
}
