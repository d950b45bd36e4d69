//! Why a session ends early.

use std::fmt::Display;

pub(super) enum Fault {
    /// Going on could lose or repeat results, so the process ends and someone has to look.
    Fatal(anyhow::Error),
    /// A new session may do better. The text is the cause for `/readyz`.
    Passing(String),
    /// As [`Self::Passing`], but the cause holds until a commit has succeeded.
    Denied(String),
}

impl Fault {
    /// Kafka's error does not say which of `topics` it is.
    pub(super) fn unreadable<'a>(topics: impl IntoIterator<Item = &'a str>) -> Self {
        let topics = Vec::from_iter(topics).join(" or ");
        Self::Denied(format!("Kafka does not let the engine read {topics}: grant Read on each"))
    }
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self::Fatal(error)
    }
}

pub(super) trait OrPassing<T> {
    /// Makes the error a passing fault that reads "cannot `action`: error".
    fn cannot(self, action: &str) -> Result<T, Fault>;
}

impl<T, E: Display> OrPassing<T> for Result<T, E> {
    fn cannot(self, action: &str) -> Result<T, Fault> {
        self.map_err(|error| Fault::Passing(format!("cannot {action}: {error}")))
    }
}
