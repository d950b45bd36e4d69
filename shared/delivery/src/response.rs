//! The response to one attempt.

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

/// An endpoint's HTTP response.
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// As much of the body as was asked for.
    pub body: Bytes,
    /// Whether `body` is all of it: not so if it was too long, too slow or broke off.
    pub complete: bool,
}
