//! Work queues with bounded concurrency, and a deadline and backoff for each key. One key's failure affects no other.

mod edits;
mod isolation;
mod keyed;
mod pass;
mod priority;
mod runner;
mod timeout;
mod worker_pool;

use std::sync::Arc;

use futures::FutureExt;

pub(crate) use self::{edits::RecentEdits, isolation::isolated, keyed::backoff, timeout::LastingWaits};
pub use self::{
    pass::{Notifier, Pass},
    runner::RunsOn,
    timeout::WaitTimeout,
};
use self::{runner::Handler, worker_pool::WorkerPool};
use crate::{
    Failure, Key, Object, Process,
    cache::{Change, Store},
    failure::Next,
};

type Filter = Box<dyn Fn(&Change<'_>) -> bool + Send>;

/// Runs `handler` for each object of `store`, again when it changes, and with `None` once it is gone.
///
/// `name` is the `queue` label of the metrics. Failure messages are logged, so they must hold no secret.
pub fn for_each<F>(
    process: &Process,
    name: &str,
    runs_on: RunsOn,
    store: &Store,
    handler: impl Fn(Pass, Key, Option<Arc<Object>>) -> F + Send + Sync + 'static,
) where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let objects = store.clone();
    let handler = move |pass, key| {
        let object = objects.peek(&key);
        logged(handler(pass, key, object)).boxed()
    };
    run_on_changes(process, name, runs_on, store, Box::new(|_| true), Box::new(handler));
}

/// Runs `handler` for the key of each change in `store` that passes `filter`. Edited objects and their children
/// have priority.
pub(crate) fn run_on_changes(
    process: &Process,
    name: &str,
    runs_on: RunsOn,
    store: &Store,
    filter: Filter,
    handler: Handler,
) {
    let queue = runner::start(process, name, runs_on, &[WorkerPool::General, WorkerPool::Edits], handler);
    let edits = process.recent_edits().clone();
    store.on_change(move |change| {
        let edited = edits.lock().cause_of(change);
        edited.into_iter().for_each(|edited| queue.prioritize(change.key, edited));
        if filter(change) {
            queue.add(change.key);
        }
    });
}

/// Runs `handler` now, and again whenever something that it read changes.
///
/// It may read all objects of a kind. Each pass is followed by a cooldown in proportion to its work, so the more
/// objects there are, the more changes are batched into the next pass.
pub fn singleton<F>(process: &Process, name: &str, runs_on: RunsOn, handler: impl Fn(Pass) -> F + Send + Sync + 'static)
where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let handler = move |pass, _| logged(handler(pass)).boxed();
    runner::start(process, name, runs_on, &[WorkerPool::Singleton], Box::new(handler)).add(&Key::default());
}

async fn logged(pass: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    pass.await.inspect_err(|failure| match failure.next {
        Next::Stall | Next::Retry => tracing::warn!(reason = failure.reason, "{}", failure.message),
        Next::RetrySilently => {}
    })
}
