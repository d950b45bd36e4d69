//! Builds the inputs of unit tests.

pub(crate) use shared::testing::{merged, object};

use crate::settings::Settings;

pub(crate) fn settings(flags: &[&str]) -> Settings {
    shared::testing::flags(flags)
}
