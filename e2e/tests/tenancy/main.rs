//! Two teams on one cluster, as users without the admin's rights. The charts have their default values.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod bindings;
mod fixture;
mod kafka;
mod memory;
mod nats;
mod sinks;
mod streams;
