//! The keyed work loop: bounded concurrency, a deadline and backoff for each key, and no shared fate.

mod pass;
mod patience;
mod queue;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::sync::Semaphore;
use tracing::Instrument;

use self::queue::Queue;
pub(crate) use self::queue::backoff;
pub use self::{
    pass::{Notifier, Pass},
    patience::Patience,
};
use crate::{Failure, Key, Object, Process, failure::Next, metrics, watch::Mirror};

const CONCURRENT_PASSES: usize = 16;
const DEADLINE: Duration = Duration::from_secs(60);

/// Which replicas run a loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunsOn {
    /// Others collect the keys, and run them if they come to lead.
    Leader,
    /// For data paths and other state in memory.
    EveryReplica,
}

/// Runs `handler` for each object of `mirror`, again when it changes, and with `None` once it is gone.
///
/// `name` is the `queue` label of the metrics. Failure messages are logged, so they must hold no secret.
pub fn for_each<F>(
    process: &Process,
    name: &str,
    runs_on: RunsOn,
    mirror: &Mirror,
    handler: impl Fn(Pass, Key, Option<Arc<Object>>) -> F + Send + Sync + 'static,
) where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let objects = mirror.clone();
    let add = start(process, name, runs_on, move |pass, key| {
        let object = objects.peek(&key);
        logged(handler(pass, key, object))
    });
    mirror.on_change(move |change| add(change.key));
}

/// Runs `handler` now, and again whenever something that it read changes.
pub fn singleton<F>(process: &Process, name: &str, runs_on: RunsOn, handler: impl Fn(Pass) -> F + Send + Sync + 'static)
where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    start(process, name, runs_on, move |pass, _| logged(handler(pass)))(&Key::default());
}

async fn logged(pass: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    pass.await.inspect_err(|failure| match failure.next {
        Next::Stall | Next::Retry => tracing::warn!(reason = failure.reason, "{}", failure.message),
        Next::Redo => {}
    })
}

/// Starts the loop, and returns the function that adds a key to it.
pub(crate) fn start<F, H>(
    process: &Process,
    name: &str,
    runs_on: RunsOn,
    handler: H,
) -> impl Fn(&Key) + Send + Sync + use<F, H>
where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
    H: Fn(Pass, Key) -> F + Send + Sync + 'static,
{
    let queue = Queue::new(name);
    let (inbox, name, owner) = (queue.clone(), Arc::<str>::from(name), process.clone());
    let (handler, slots) = (Arc::new(handler), Arc::new(Semaphore::new(CONCURRENT_PASSES)));
    process.spawn_until_shutdown(async move {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            if runs_on == RunsOn::Leader {
                owner.leadership().unlimited().await;
            }
            let (key, pass) = queue.next().await;
            let duty = if runs_on == RunsOn::Leader { Some(owner.leadership().duty().await) } else { None };
            let span = tracing::info_span!("pass", queue = %name, object = %key);
            let (queue, name, handler) = (queue.clone(), name.clone(), handler.clone());
            let task = async move {
                let retry = measured(&name, async { handler(pass.clone(), key.clone()).await }).await;
                queue.finish(&key, pass, retry);
                drop((slot, duty));
            };
            owner.spawn(task.instrument(span));
        }
    });
    move |key: &Key| inbox.add(key)
}

/// Runs one pass, and tells whether it is to be retried.
async fn measured(queue: &str, pass: impl Future<Output = Result<(), Failure>>) -> bool {
    let timer = metrics::RECONCILE_DURATION.with_label_values(&[queue]).start_timer();
    // Twice the deadline: `reconcile` needs time of its own to report a missed one.
    let result = bounded(DEADLINE * 2, pass).await;
    timer.observe_duration();
    metrics::RECONCILES.with_label_values(&[queue]).inc();
    let Err(failure) = result else { return false };
    if failure.next != Next::Redo {
        metrics::RECONCILE_ERRORS.with_label_values(&[queue, failure.reason]).inc();
    }
    failure.next != Next::Stall
}

/// Turns a panic or a missed deadline into a failure of this one object.
pub(crate) async fn contained<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    bounded(DEADLINE, work).await
}

async fn bounded<T>(deadline: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    match tokio::time::timeout(deadline, AssertUnwindSafe(Box::pin(work)).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(Failure::retry(Failure::INTERNAL, "the controller hit a bug: its log has the details")),
        Err(_) => Err(Failure::retry("DeadlineExceeded", format!("the work did not finish within {deadline:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_hang_or_a_panic_becomes_a_failure_to_retry() {
        let hung = contained::<()>(std::future::pending()).await.unwrap_err();
        assert_eq!((hung.reason, hung.next), ("DeadlineExceeded", Next::Retry));
        let panicked = contained::<()>(async { panic!("a bug") }).await.unwrap_err();
        assert_eq!((panicked.reason, panicked.next), ("InternalError", Next::Retry));
    }
}
