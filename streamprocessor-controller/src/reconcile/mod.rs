//! The reconcilers of the three kinds.

pub(crate) mod claims;
mod inbound;
mod migration;
mod pods;
mod processor;
mod reports;
mod stream;
mod workloads;

use serde_json::Value;
use shared::{
    Failure, Key, Object, Pass,
    cache::Store,
    children::{Applied, Children},
};

pub(crate) use self::{
    inbound::InboundReconciler, migration::MigrationNotes, processor::ProcessorReconciler, reports::Reports,
    stream::StreamReconciler, workloads::Workloads,
};
use crate::{api::StreamStatus, status};

/// The statuses of the Streams that `dependant` names, if all are ready.
fn ready_streams<'a>(
    pass: &Pass,
    streams: &Store,
    dependant: &Object,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<StreamStatus>, Failure> {
    let find = |name| (name, streams.get(pass, &Key::new(&dependant.key.namespace, name)));
    status::ready_streams(&Vec::from_iter(names.into_iter().map(find)))
}

/// Applies one child. `reason` is the failure's reason if the API server rejects it.
async fn apply(
    pass: &Pass,
    children: &Children,
    parent: &Object,
    wanted: Value,
    reason: &'static str,
) -> Result<Applied, Failure> {
    let live = children.live(pass, parent, wanted["metadata"]["name"].as_str().unwrap_or_default()).await?;
    children.apply(live, wanted).await.map_err(|failure| failure.or_reason(reason))
}

/// One Event for all that a pass changed.
fn change(reason: &'static str, changes: impl IntoIterator<Item = Option<String>>) -> Option<(&'static str, String)> {
    let changes = Vec::from_iter(changes.into_iter().flatten());
    (!changes.is_empty()).then(|| (reason, changes.join("; ")))
}
