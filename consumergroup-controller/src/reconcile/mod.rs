//! The passes of the three kinds.

mod consumer;
mod deletion;
mod group;
mod identity;
mod keda;
mod offsets;
mod source;

pub(crate) use self::{
    consumer::ConsumerReconciler,
    deletion::{Deletion, claim},
    group::GroupReconciler,
    identity::Identities,
    keda::Keda,
    source::SourceReconciler,
};

/// The field managers of Knative's controller.
pub(crate) const PREDECESSORS: &[&str] = &["kafka-controller", "kafka-source-controller"];
