//! `render` and `plan`, as users run them.

#![allow(clippy::expect_used, clippy::unwrap_used)]

mod fixture;
mod plan;
mod render;
