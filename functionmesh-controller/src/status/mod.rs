//! Computes conditions from the observed children. Nothing here does I/O.

pub(crate) mod mesh;
pub(crate) mod pods;

use shared::Failure;

/// The one failure that `Ready` shows. The others are in the condition maps.
pub(crate) fn most_urgent(failures: Vec<Failure>) -> Option<Failure> {
    failures.into_iter().map(Err).reduce(Failure::more_urgent)?.err()
}
