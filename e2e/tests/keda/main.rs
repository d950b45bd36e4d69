//! Autoscaling with the real KEDA. It runs only by name, and the variable `KEDA` gives the path of a build.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod fixture;
mod functions;
mod processors;
mod sources;
mod triggers;
