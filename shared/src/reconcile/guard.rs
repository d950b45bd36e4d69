//! Checks before a write that cannot be undone, to Kubernetes or to a broker.
//!
//! Caches lag and a Lease does not fence, so each of them asks the API server.

use crate::{ApiError, Cluster, Failure, Key, Kind, Object, children::owner};

/// Waits unless this replica leads and `object` is still as it was read. By now its name may belong to a successor
/// that uses the same topic or subscription, or its spec or annotations may give another deletion policy.
pub async fn confirm(cluster: &Cluster, kind: &Kind, object: &Object) -> Result<(), Failure> {
    let is_same = |live: &Object| {
        (&live.uid, live.generation, &live.annotations) == (&object.uid, object.generation, &object.annotations)
    };
    let live = cluster.get(kind, &object.key).await?;
    live.filter(is_same).ok_or_else(|| Failure::waiting("the cache to show the object's latest version"))?;
    Ok(cluster.check_lease()?)
}

/// Whether the controller of `object` exists and is not being deleted, and so will make `object` again.
pub async fn has_live_controller(cluster: &Cluster, object: &Object) -> Result<bool, ApiError> {
    let Some(owner) = owner::controller(object) else { return Ok(false) };
    let kind = match cluster.discover(&owner.api_version, &owner.kind).await {
        Err(error) if error.is_not_found() => return Ok(false),
        kind => kind?,
    };
    let live = cluster.get(&kind, &Key::new(&object.key.namespace, &owner.name)).await?;
    Ok(live.is_some_and(|live| live.uid == owner.uid && !live.deleting))
}
