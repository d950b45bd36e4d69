//! Takes keys from a queue and runs their passes.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::sync::Semaphore;
use tracing::Instrument;

use super::{
    Pass, WorkerPool,
    isolation::{DEADLINE, isolated_within},
    keyed::WorkQueue,
    timeout::LastingWaits,
};
use crate::{Failure, Key, Process, failure::Next, process::metrics};

/// Runs one pass. It is boxed, so that all queues of a program share one copy of this module's code.
pub(crate) type Handler = Box<dyn Fn(Pass, Key) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

/// Which replicas run a loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunsOn {
    /// Only the leader. The others queue the keys, and run them if they become leader.
    Leader,
    /// Every replica, for data paths and other state in memory.
    EveryReplica,
}

struct Runner {
    process: Process,
    name: String,
    runs_on: RunsOn,
    queue: Arc<WorkQueue>,
    handler: Handler,
    waits: LastingWaits,
}

/// Runs `handler` for each key that is added to the returned queue, until shutdown.
pub(super) fn start(
    process: &Process,
    name: &str,
    runs_on: RunsOn,
    pools: &[WorkerPool],
    handler: Handler,
) -> Arc<WorkQueue> {
    let queue = WorkQueue::new(name);
    let runner = Arc::new(Runner {
        process: process.clone(),
        name: name.to_owned(),
        runs_on,
        queue,
        handler,
        waits: LastingWaits::new(),
    });
    for &pool in pools {
        process.spawn_until_shutdown(runner.clone().serve(pool));
    }
    runner.queue.clone()
}

impl Runner {
    async fn serve(self: Arc<Self>, pool: WorkerPool) {
        let permits = Arc::new(Semaphore::new(pool.size()));
        let leadership = (self.runs_on == RunsOn::Leader).then(|| self.process.leadership());
        while let Ok(permit) = permits.clone().acquire_owned().await {
            if let Some(leadership) = leadership {
                leadership.writes_allowed().await;
            }
            let (key, pass) = self.queue.next(pool).await;
            let leader_guard = match leadership {
                Some(leadership) => Some(leadership.guard().await),
                None => None,
            };
            let span = tracing::info_span!("pass", queue = %self.name, object = %key);
            let runner = self.clone();
            let run = async move {
                let (retry, cooldown) = pool.run(runner.measured(&key, &pass)).await;
                runner.queue.finish(&key, pass, retry);
                drop(leader_guard);
                if let Some(cooldown) = cooldown {
                    tokio::time::sleep(cooldown).await;
                }
                drop(permit);
            };
            self.process.spawn(run.instrument(span));
        }
    }

    /// Runs one pass, and tells whether it is to be retried.
    async fn measured(&self, key: &Key, pass: &Pass) -> bool {
        let queue = self.name.as_str();
        let timer = metrics::RECONCILE_DURATION.with_label_values(&[queue]).start_timer();
        // The handler is called within the future, because it may panic before it returns one.
        let work = async { (self.handler)(pass.clone(), key.clone()).await };
        // Twice the deadline: `reconcile` needs time of its own to report a missed one.
        let result = isolated_within(DEADLINE * 2, work).await;
        timer.observe_duration();
        metrics::RECONCILES.with_label_values(&[queue]).inc();
        let Err(failure) = result else { return false };
        let is_lasting_wait = failure.next == Next::RetrySilently && self.waits.record(pass, &key.to_string());
        if is_lasting_wait {
            tracing::warn!(reason = failure.reason, "{}", failure.message);
        }
        if is_lasting_wait || failure.next != Next::RetrySilently {
            metrics::RECONCILE_ERRORS.with_label_values(&[queue, failure.reason]).inc();
        }
        failure.next != Next::Stall
    }
}
