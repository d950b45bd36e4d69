//! Why a pass failed, and whether it is retried.

use std::fmt::Display;

use crate::ApiError;

/// A cause that a user can read, with the decision whether to try again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {message}")]
pub struct Failure {
    /// One of a small, fixed set: it is a condition's reason and a metric label.
    pub reason: &'static str,
    /// What is wrong and what to do. It may quote a user's spec, so it goes on the object and not to the log.
    pub message: String,
    pub(crate) next: Next,
    pub(crate) needs_edit: bool,
}

/// What the queue does after a failure. Of several failures in one pass, the greatest decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Next {
    /// No retry: only a change to something that the pass read can help, and that wakes it.
    Stall,
    Retry,
    /// A retry that is reported only if it lasts, as the pass worked from an outdated object or came too early.
    RetrySilently,
}

impl Failure {
    /// The reason of a failed request, and of anything else that has no better one.
    pub const INTERNAL: &str = "InternalError";

    /// A failure that is not retried until the object, or something that the pass read, changes.
    pub fn stalled(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), next: Next::Stall, needs_edit: false }
    }

    /// A failure that is retried with backoff, because no watch will tell when its cause is gone.
    pub fn retry(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), next: Next::Retry, needs_edit: false }
    }

    /// An ordinary wait for `what`, such as "the pods to end". It is retried, and reported only if it lasts, with the
    /// reason `Waiting`. `what` is logged then, so it may hold names but no other part of a spec.
    pub fn waiting(what: impl Display) -> Self {
        Self { next: Next::RetrySilently, ..Self::retry("Waiting", format!("waiting for {what}")) }
    }

    /// A field that the user has to correct.
    pub fn invalid(path: &str, problem: impl Display) -> Self {
        Self::stalled("InvalidSpec", format!("{path}: {problem}")).needing_edit()
    }

    /// Marks a failure that only an edit can end, which makes its object `Stalled` and fails Flux's wait at once.
    ///
    /// Not for something that is missing or not ready, which the same release may be about to bring.
    pub fn needing_edit(self) -> Self {
        Self { needs_edit: true, ..self }
    }

    /// See [`Self::needing_edit`].
    pub fn needs_edit(&self) -> bool {
        self.needs_edit
    }

    /// Whether it may end without any change, so that what worked before is worth keeping.
    pub fn is_transient(&self) -> bool {
        self.next != Next::Stall
    }

    /// The same failure under the reason that a condition documents.
    pub fn with_reason(self, reason: &'static str) -> Self {
        Self { reason, ..self }
    }

    /// As [`Self::with_reason`], but only in place of [`Self::INTERNAL`].
    pub fn or_reason(self, reason: &'static str) -> Self {
        if self.reason == Self::INTERNAL { self.with_reason(reason) } else { self }
    }

    /// Combines two steps: the first failure, unless the second needs a retry that the first would not bring.
    pub fn more_urgent(first: Result<(), Self>, second: Result<(), Self>) -> Result<(), Self> {
        match (first, second) {
            (Err(first), Err(second)) if second.next > first.next => Err(second),
            (first, second) => first.and(second),
        }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        if error.is_not_leader() {
            Self::waiting("the Lease")
        } else if error.is_conflict() {
            Self { next: Next::RetrySilently, ..Self::retry("WriteConflict", error.to_string()) }
        } else {
            Self::retry(Self::INTERNAL, error.to_string())
        }
    }
}
