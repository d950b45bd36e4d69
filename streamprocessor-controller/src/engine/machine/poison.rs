//! Why an event is dead-lettered.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    Tombstone,
    NotAnEvent,
    MissingKey,
    TooLarge,
    /// The function rejected it.
    Rejected,
    /// Every attempt failed.
    Failed,
    BadAnswer,
    Expired,
    /// The user has set its failing call aside.
    Skipped,
}

impl Reason {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Tombstone => "tombstone",
            Self::NotAnEvent => "not_an_event",
            Self::MissingKey => "missing_key",
            Self::TooLarge => "too_large",
            Self::Rejected => "rejected",
            Self::Failed => "failed",
            Self::BadAnswer => "bad_answer",
            Self::Expired => "expired",
            Self::Skipped => "skipped",
        }
    }

    pub(crate) fn because(self, detail: impl Into<String>) -> Poison {
        Poison { reason: self, detail: detail.into(), answer: String::new(), status: None }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Poison {
    pub(crate) reason: Reason,
    /// What was wrong. It is logged, so it quotes no payload.
    pub(crate) detail: String,
    /// The start of what the function said. It is not logged.
    pub(crate) answer: String,
    /// The status with which the function failed the call.
    pub(crate) status: Option<http::StatusCode>,
}
