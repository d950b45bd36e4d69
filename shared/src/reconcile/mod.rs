//! The life cycle of a custom resource: finalizer, reconciliation, and one exit for status and Events.

pub mod guard;
mod ready_gauge;
mod reconciler;
mod report;

use std::sync::Arc;

use futures::FutureExt;

pub use self::reconciler::{Outcome, Reconciler};
use self::report::Reporter;
use crate::{
    Cluster, Failure, Key, Object, Pass, Process,
    cache::{Change, Store},
    queue::{self, RunsOn},
};

/// Reconciles every object of `store` until shutdown. The stores that `reconciler` reads must be synced.
pub fn start<R: Reconciler>(process: &Process, store: &Store, reconciler: R) {
    let reporter = Reporter::new(process, store);
    let own_write = reporter.own_writes();
    let driver = Arc::new(Driver {
        cluster: process.cluster().clone(),
        store: store.clone(),
        reporter,
        reconciler,
        omitted_lock: Default::default(),
    });
    // Ignore our own status writes, or a failure whose message varies would requeue itself and never back off.
    let filter = move |change: &Change<'_>| !own_write(change);
    let handler = move |pass, key| {
        let driver = driver.clone();
        async move { driver.run(&pass, &key).await }.boxed()
    };
    queue::run_on_changes(process, &store.kind().name, RunsOn::Leader, store, Box::new(filter), Box::new(handler));
    ready_gauge::track::<R>(store);
}

struct Driver<R> {
    cluster: Cluster,
    store: Store,
    reporter: Reporter,
    reconciler: R,
    /// Held while an omitted object is loaded in full, so that only one at a time exceeds the quota.
    omitted_lock: tokio::sync::Mutex<()>,
}

impl<R: Reconciler> Driver<R> {
    async fn run(&self, pass: &Pass, key: &Key) -> Result<(), Failure> {
        let mut object = self.store.peek(key);
        let (fits_cache, mut _omitted_guard) =
            (object.as_ref().map_or(Ok(()), |object| object.check_not_omitted()), None);
        // Load an omitted object in full: its status must keep its fields, and its deletion must complete.
        if fits_cache.is_err() {
            // Waiting for the lock would tie up workers that other namespaces need.
            _omitted_guard =
                Some(self.omitted_lock.try_lock().map_err(|_| Failure::waiting("memory to load the object"))?);
            object = self.store.read(&self.cluster, key).await?.map(Arc::new);
        }
        let Some(mut object) = object.filter(|object| self.reconciler.manages(object)) else { return Ok(()) };
        let result = if object.deleting {
            match queue::isolated(self.finalize(pass, &object)).await {
                Ok(()) => return Ok(()),
                Err(failure) => Err(failure),
            }
        } else if let Err(failure) = fits_cache {
            Err(failure)
        } else {
            match self.with_finalizer(&object).await {
                Ok(guarded) => {
                    object = guarded;
                    queue::isolated(async { self.reconciler.reconcile(pass, &object, object.parse("spec")?).await })
                        .await
                }
                Err(failure) => Err(failure),
            }
        };
        self.reporter.report::<R>(pass, &object, result).await
    }

    async fn with_finalizer(&self, object: &Arc<Object>) -> Result<Arc<Object>, Failure> {
        let Some(ours) = R::FINALIZER else { return Ok(object.clone()) };
        let needed = self.reconciler.needs_finalizer(object);
        if needed == object.has_finalizer(ours) {
            return Ok(object.clone());
        }
        let others = object.finalizers.iter().map(String::as_str).filter(|finalizer| *finalizer != ours);
        let all = Vec::from_iter(others.chain(needed.then_some(ours)));
        Ok(self.store.remember(self.cluster.set_finalizers(self.store.kind(), object, &all).await?))
    }

    async fn finalize(&self, pass: &Pass, object: &Arc<Object>) -> Result<(), Failure> {
        let others: Vec<_> =
            object.finalizers.iter().map(String::as_str).filter(|f| Some(*f) != R::FINALIZER).collect();
        if others.len() == object.finalizers.len() {
            return Ok(());
        }
        if self.reconciler.needs_finalizer(object) {
            self.reconciler.finalize(pass, object).await?;
        }
        match self.cluster.set_finalizers(self.store.kind(), object, &others).await {
            Err(error) if !error.is_not_found() => Err(error.into()),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests;
