//! Builds the inputs of unit tests.

pub(crate) use shared::testing::{object, parse};
