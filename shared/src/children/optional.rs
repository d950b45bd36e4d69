//! Children of a kind that the cluster may not serve, or that the chart may not grant.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::Children;
use crate::{
    ApiError, Cluster, Kind, Pass,
    cache::{Scope, Store},
    queue::Notifier,
};

/// How often to check for the kind and the right to use it, as no watch event tells when they come.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// A kind that is watched from its first use, and only while it is accessible. So a cluster without it has no failing
/// watch.
pub struct OptionalKind {
    inner: Arc<Inner>,
    /// Owned by the passes that need the kind.
    poller: Mutex<Weak<AbortOnDropHandle<()>>>,
}

struct Inner {
    cluster: Cluster,
    kind: Kind,
    scope: Scope,
    predecessors: &'static [&'static str],
    /// The result of the last check that had a definite answer.
    known: Mutex<Option<Result<Children, ApiError>>>,
    checking: tokio::sync::Mutex<()>,
    changed: Notifier<()>,
}

impl OptionalKind {
    /// Takes the arguments of [`Children::load`], but makes no request yet.
    pub fn new(cluster: &Cluster, kind: Kind, scope: Scope, predecessors: &'static [&'static str]) -> Self {
        let (cluster, (known, checking, changed)) = (cluster.clone(), Default::default());
        let inner = Arc::new(Inner { cluster, kind, scope, predecessors, known, checking, changed });
        Self { inner, poller: Mutex::default() }
    }

    /// The children, or else an error that [is inaccessible](ApiError::is_inaccessible) if the kind is not served or
    /// not granted. `pass` reruns when that changes.
    pub async fn get(&self, pass: &Pass) -> Result<Children, ApiError> {
        let running = self.poller.lock().upgrade();
        let is_polled = running.is_some();
        let poller =
            running.unwrap_or_else(|| Arc::new(AbortOnDropHandle::new(tokio::spawn(self.inner.clone().poll()))));
        *self.poller.lock() = Arc::downgrade(&poller);
        pass.hold(poller);
        self.inner.changed.subscribe(pass, ());
        if is_polled { self.last_known(pass).await } else { self.inner.check().await }
    }

    /// As [`Self::get`], but it does not poll for a kind that was missing. It is for a pass that only removes children.
    pub async fn last_known(&self, pass: &Pass) -> Result<Children, ApiError> {
        self.inner.changed.subscribe(pass, ());
        let missing = self.inner.known.lock().clone().filter(Result::is_err);
        match missing {
            Some(missing) => missing,
            None => self.inner.check().await,
        }
    }
}

impl Inner {
    async fn poll(self: Arc<Self>) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            _ = self.check().await;
        }
    }

    /// Starts or ends the watch. It makes no request while the watch is running.
    async fn check(&self) -> Result<Children, ApiError> {
        let _checking = self.checking.lock().await;
        let known = self.known.lock().clone();
        let found = async {
            let children = match known.clone() {
                Some(Ok(children)) => children,
                _ => {
                    self.cluster.discover(&self.kind.api_version, &self.kind.name).await?;
                    let store = Store::start(&self.cluster, self.kind.clone(), self.scope.clone());
                    Children::new(&self.cluster, store, self.predecessors)
                }
            };
            children.store.health().await.map(|()| children)
        };
        let found = found.await;
        // An outage of the API server says nothing about the kind.
        if found.as_ref().is_err_and(|error| !error.is_inaccessible()) {
            return known.unwrap_or(found);
        }
        *self.known.lock() = Some(found.clone());
        let code = |result: &Result<Children, ApiError>| result.as_ref().err().and_then(ApiError::code);
        if known.is_some_and(|known| code(&known) != code(&found)) {
            self.changed.notify(&());
        }
        found
    }
}
