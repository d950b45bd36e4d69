//! ContainerSource and SinkBinding, through the real chart.

#![allow(clippy::unwrap_used)]

mod bad_input;
mod bindings;
mod fixture;
mod jobs;
mod knative_leases;
mod oidc;
mod operation;
mod sinks;
mod sources;
mod takeover;
mod trust_bundles;
