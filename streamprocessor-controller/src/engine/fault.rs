//! Why a session ends early.

use std::fmt::Display;

use kafka::damage::ReadError;

pub(super) enum Fault {
    /// Continuing could lose or duplicate results, so the process exits and an operator has to step in.
    Fatal(anyhow::Error),
    /// A new session may succeed. The text is the cause for `/readyz`.
    Transient(String),
    /// An authorization failure. Like [`Self::Transient`], but `/readyz` shows the cause until a commit succeeds.
    Denied(String),
}

impl Fault {
    /// The fault for a missing Read ACL. It names all `topics`, as Kafka's error does not say which one.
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

impl From<ReadError> for Fault {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Denied(topic) => Self::unreadable([&*topic]),
            ReadError::Failed(cause) => Self::Transient(cause),
        }
    }
}

pub(super) trait OrTransient<T> {
    /// Turns the error into a transient fault that reads "cannot `action`: error".
    fn cannot(self, action: &str) -> Result<T, Fault>;
}

impl<T, E: Display> OrTransient<T> for Result<T, E> {
    fn cannot(self, action: &str) -> Result<T, Fault> {
        self.map_err(|error| Fault::Transient(format!("cannot {action}: {error}")))
    }
}
