//! consumergroup-controller and its dispatchers, installed from the chart, against a real Kafka broker.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod auth;
mod backlog;
mod dead_letters;
mod delivery;
mod faults;
mod fixture;
mod gaps;
mod groups;
mod keda;
mod keys;
mod logins;
mod offsets;
mod records;
mod scheduling;
mod sources;
mod takeover;
mod tenancy;
