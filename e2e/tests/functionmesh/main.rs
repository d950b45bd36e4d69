//! FunctionMesh and its components, through the real chart.

#![allow(clippy::unwrap_used)]

mod cleanup;
mod components;
mod fixture;
mod meshes;
mod pulsar;
mod settings;
mod takeover;
