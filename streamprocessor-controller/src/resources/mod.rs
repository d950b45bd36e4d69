//! A validated object and its resolved references in, the wanted children and topics out. Nothing here does I/O.

pub(crate) mod inbound;
pub(crate) mod names;
pub(crate) mod processor;
pub(crate) mod topic;
mod workload;

pub(crate) use self::{inbound::SERVER, processor::ENGINE, workload::Workload};
