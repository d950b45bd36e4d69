//! `kubectl weir`, run by the real kubectl on one pipeline. The charts for ContainerSource and Function Mesh are absent.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod events;
mod fixture;
mod repair;
mod status;
