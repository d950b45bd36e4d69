//! The three data paths on brokers as they are run in production: replicated, or with ACLs.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod acls;
mod pipeline;
mod replicated;
