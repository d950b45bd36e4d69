//! The reconcilers of the three kinds.

mod connections;
mod consumer;
mod deletion;
mod grants;
mod group;
mod identity;
mod keda;
mod offsets;
mod owned_topics;
mod source;

use serde_json::Value;
use shared::{Failure, Object, Pass, children::Children};

pub(crate) use self::{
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

/// Makes `wanted` the parent's only child of its kind.
async fn sync_only_child(
    children: &Children,
    pass: &Pass,
    parent: &Object,
    wanted: Option<Value>,
) -> Result<(), Failure> {
    let name = wanted.as_ref().and_then(|wanted| wanted["metadata"]["name"].as_str()).unwrap_or_default().to_owned();
    if let Some(wanted) = wanted {
        children.apply(children.live(pass, parent, &name).await?, wanted).await?;
    }
    children.prune(pass, parent, &[&name]).await.map(drop)
}
