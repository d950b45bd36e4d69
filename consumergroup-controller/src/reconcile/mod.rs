//! The reconcilers of the three kinds.

mod backlog;
mod connections;
mod consumer;
mod deletion;
mod grants;
mod group;
mod identity;
mod keda;
mod offsets;
mod owned_topics;
mod redrive;
mod source;

pub(crate) use self::{
    backlog::GroupBacklogs,
    connections::Connections,
    consumer::ConsumerReconciler,
    deletion::{Deletion, group_id_term},
    grants::Grants,
    group::GroupReconciler,
    identity::Identities,
    keda::Keda,
    owned_topics::OwnedTopics,
    source::SourceReconciler,
};

/// The field managers of Knative's controller.
pub(crate) const PREDECESSORS: &[&str] = &["kafka-controller", "kafka-source-controller"];
