//! Runs the controller against the in-process API server.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use futures::future::LocalBoxFuture;

use super::{Preview, server::Server};
use crate::Cluster;

/// How long without a write counts as settled, on the preview's clock, which jumps ahead whenever no task has work. It
/// is longer than the delay of a provisional status.
const QUIET_PERIOD: Duration = Duration::from_secs(12);
const MAX_ROUNDS: usize = 8;

/// Starts the controller on a cluster, given the namespace of the account.
pub(crate) type Start<'a> = Box<dyn FnOnce(Cluster, String) -> LocalBoxFuture<'a, anyhow::Result<()>> + 'a>;

/// Runs the controller until it has nothing more to write.
pub(super) fn settle(server: &Arc<Server>, namespace: String, start: Start<'_>) -> anyhow::Result<Arc<Preview>> {
    let preview = Arc::new(Preview { offline: server.live.is_none(), ..Preview::default() });
    // Without an I/O driver, no asynchronous client can open a connection.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    runtime.block_on(async {
        let cluster = Cluster::for_preview(server.client(), preview.clone());
        let started = tokio::time::timeout(QUIET_PERIOD, start(cluster, namespace)).await;
        started.ok().context("the controller cannot start without what it failed to read")??;
        for _ in 0..MAX_ROUNDS {
            let before = server.storage().version();
            tokio::time::sleep(QUIET_PERIOD).await;
            if server.storage().version() == before && server.storage().is_settled() {
                return Ok(preview);
            }
        }
        bail!("the controller does not come to rest")
    })
}
