//! Why a session ends early.

use std::fmt::Display;

pub(super) enum Fault {
    /// Going on could lose or repeat results, so the process ends and someone has to look.
    Fatal(anyhow::Error),
    /// A new session may do better. The text is the cause for `/readyz`.
    Passing(String),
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
