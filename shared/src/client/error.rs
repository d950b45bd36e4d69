//! A request that did not succeed.

use std::fmt::Display;

/// Why the API server did not do what was asked.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    cause: Cause,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    Refused(u16),
    NoResponse,
    NotLeader,
}

impl ApiError {
    /// The object, or its kind, does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// RBAC or an admission policy said no.
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// [`Self::is_not_found`] or [`Self::is_forbidden`]: asking again does not help until an admin acts.
    pub fn is_inaccessible(&self) -> bool {
        self.is_not_found() || self.is_forbidden()
    }

    /// The object has changed since it was read.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self.cause {
            Cause::Refused(code) => Some(code),
            Cause::NoResponse | Cause::NotLeader => None,
        }
    }

    pub(crate) fn is_not_leader(&self) -> bool {
        self.cause == Cause::NotLeader
    }

    pub(crate) fn refused(code: u16, message: impl Into<String>) -> Self {
        Self { cause: Cause::Refused(code), message: message.into() }
    }

    pub(crate) fn no_response(cause: impl Display) -> Self {
        Self { cause: Cause::NoResponse, message: format!("no usable answer from the API server: {cause}") }
    }

    pub(super) fn not_leader() -> Self {
        Self { cause: Cause::NotLeader, message: "this replica does not lead".to_owned() }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::refused(status.code, status.message),
            other => Self::no_response(crate::causes(&other)),
        }
    }
}

impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::no_response(error)
    }
}
