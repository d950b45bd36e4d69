//! Support for the controllers' unit tests: builders, and table tests of reconcilers.
//!
//! Only dev-dependencies turn on the feature `testing`, so no release holds this. `docs/local-cluster.md` describes a
//! table.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a panic is how a test fails")]

mod actions;
mod builders;
mod expectation;
mod recorder;
mod rows;
mod status_rules;
mod table;

pub use self::{
    builders::{flags, merged, object, parse, yaml},
    table::Table,
};
