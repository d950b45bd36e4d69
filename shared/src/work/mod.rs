//! The keyed work loop: bounded concurrency, a deadline and backoff for each key, and no shared fate.

mod lane;
mod line;
mod lull;
mod pass;
mod patience;
mod queue;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::OptionFuture};
use tokio::{sync::Semaphore, time::Instant};
use tracing::Instrument;

use self::{lane::Lane, queue::Queue};
pub(crate) use self::{lull::Lull, queue::backoff};
pub use self::{
    pass::{Notifier, Pass},
    patience::Patience,
};
use crate::{
    Failure, Key, Object, Process,
    failure::Next,
    metrics,
    watch::{Change, Mirror},
};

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
    let handler = move |pass, key| {
        let object = objects.peek(&key);
        logged(handler(pass, key, object))
    };
    follow(process, name, runs_on, mirror, |_| true, handler);
}

/// Runs `handler` for the key of each change in `mirror` that `matters`. Edits, and what they need, go ahead.
pub(crate) fn follow<F>(
    process: &Process,
    name: &str,
    runs_on: RunsOn,
    mirror: &Mirror,
    matters: impl Fn(&Change<'_>) -> bool + Send + 'static,
    handler: impl Fn(Pass, Key) -> F + Send + Sync + 'static,
) where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let queue = start(process, name, runs_on, &[Lane::Common, Lane::Edits], handler);
    let (needed, lull) = (queue.clone(), process.lull().clone());
    mirror.on_need(move |key, edited| needed.favour(key, edited));
    mirror.on_change(move |change| {
        if change.is_edit() {
            queue.favour(change.key, Instant::now());
            lull.begin();
        }
        if matters(change) {
            queue.add(change.key);
        }
    });
}

/// Runs `handler` now, and again whenever something that it read changes.
///
/// It may read all objects of a kind: after each pass it rests in proportion, so that the more there are, the more
/// changes share the next pass.
pub fn singleton<F>(process: &Process, name: &str, runs_on: RunsOn, handler: impl Fn(Pass) -> F + Send + Sync + 'static)
where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    start(process, name, runs_on, &[Lane::Single], move |pass, _| logged(handler(pass))).add(&Key::default());
}

async fn logged(pass: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    pass.await.inspect_err(|failure| match failure.next {
        Next::Stall | Next::Retry => tracing::warn!(reason = failure.reason, "{}", failure.message),
        Next::Redo => {}
    })
}

fn start<F>(
    process: &Process,
    name: &str,
    runs_on: RunsOn,
    lanes: &[Lane],
    handler: impl Fn(Pass, Key) -> F + Send + Sync + 'static,
) -> Arc<Queue>
where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let (queue, name, handler) = (Queue::new(name), Arc::<str>::from(name), Arc::new(handler));
    for &lane in lanes {
        let (queue, name, handler, owner) = (queue.clone(), name.clone(), handler.clone(), process.clone());
        let slots = Arc::new(Semaphore::new(lane.slots()));
        process.spawn_until_shutdown(async move {
            while let Ok(slot) = slots.clone().acquire_owned().await {
                if runs_on == RunsOn::Leader {
                    owner.leadership().unlimited().await;
                }
                if lane == Lane::Common && queue.has_backlog() {
                    owner.lull().over().await;
                }
                let (key, pass) = queue.next(lane).await;
                let duty = if runs_on == RunsOn::Leader { Some(owner.leadership().duty().await) } else { None };
                let span = tracing::info_span!("pass", queue = %name, object = %key);
                let (queue, name, handler) = (queue.clone(), name.clone(), handler.clone());
                let task = async move {
                    let work = Box::pin(async { handler(pass.clone(), key.clone()).await });
                    let (retry, rest) = lane.run(measured(&name, work)).await;
                    queue.finish(&key, pass, retry);
                    drop(duty);
                    OptionFuture::from(rest.map(tokio::time::sleep)).await;
                    drop(slot);
                };
                owner.spawn(task.instrument(span));
            }
        });
    }
    queue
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
