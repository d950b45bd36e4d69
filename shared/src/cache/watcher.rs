//! Keeps one watch going, with its own backoff.
//!
//! kube's `watcher` always begins with a full list, which a lookup of one Secret must not cause, and it
//! does not tell when a broken watch is back, which the health metric needs.

use std::{ops::RangeInclusive, pin::pin, sync::Weak, time::Duration};

use futures::{TryStreamExt, future::select_all};
use kube::api::WatchEvent;
use prometheus::IntGauge;
use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{Scope, quota::BoundedList};
use crate::{ApiError, Cluster, Kind, Object, process::metrics, queue::backoff};

/// Objects per list page. It is small, because a page is in memory twice while it is parsed.
const PAGE_SIZE: u32 = 250;
const SMALL_BYTES: usize = 16 << 10;
/// The server-side timeout of a watch. Its end is the only timely sign that the connection is alive: bookmarks come
/// once a minute at best. The next watch resumes from the same version, so it costs one request however many objects
/// there are.
const WATCH_SECONDS: RangeInclusive<u32> = 30..=40;
/// A watch that is silent for this long past its end has lost its connection unnoticed.
const GRACE: Duration = Duration::from_secs(10);
/// The cap on a watch's backoff. It is lower than an object's, because a cache is stale while its watch is down.
const MAX_DELAY: Duration = Duration::from_secs(5);

/// Receives the events of a [`Watcher`]. Each cache implements it.
pub(super) trait WatchHandler: Send + Sync + 'static {
    /// Whether [`Self::restart`] needs the objects that exist.
    const NEEDS_LIST: bool;

    /// Resets the cache, as changes may have been missed. The watch of `namespace`, empty for all, resumes from
    /// `revision`.
    fn restart(&self, namespace: &str, objects: Vec<Object>, revision: u64);

    fn changed(&self, object: Object, exists: bool);
}

/// The state of a watch. `None` until the first attempt has ended.
type Health = Option<Result<(), ApiError>>;

/// A running watch, which stops when this is dropped.
pub(super) struct Watcher {
    health: watch::Receiver<Health>,
    /// Whether the cache is unhealthy without this watch, even if its others are up.
    essential: bool,
    _task: AbortOnDropHandle<()>,
}

impl Watcher {
    pub(super) fn start<C: WatchHandler>(cluster: Cluster, kind: Kind, scope: Scope, handler: Weak<C>) -> Self {
        let (sender, health) = watch::channel(None);
        let failing = metrics::WATCHES_FAILING.with_label_values(&[&kind.plural]);
        let essential = scope.also_in.as_ref() == Some(&scope.namespace);
        let task = Task { cluster, kind, scope, handler, health: sender, failing, version: None };
        Self { health, essential, _task: AbortOnDropHandle::new(tokio::spawn(task.run())) }
    }

    /// Whether the watch is up, once its first attempt has ended.
    pub(super) async fn health(&self) -> Result<(), ApiError> {
        let mut health = self.health.clone();
        let settled = health.wait_for(Option::is_some).await.map_err(ApiError::no_response)?;
        settled.clone().unwrap_or(Ok(()))
    }
}

/// Whether the watchers of one cache are up, once their first attempts have ended.
pub(super) async fn health(watchers: &[Watcher]) -> Result<(), ApiError> {
    let mut healths = Vec::new();
    for watcher in watchers {
        match watcher.health().await {
            Err(error) if watcher.essential => return Err(error),
            health => healths.push(health),
        }
    }
    combined_health(healths)
}

/// Waits until [`health`] is good.
pub(super) async fn wait_until_healthy(watchers: &[Watcher]) {
    loop {
        let mut changes: Vec<_> = watchers.iter().map(|watcher| watcher.health.clone()).collect();
        changes.iter_mut().for_each(watch::Receiver::mark_unchanged);
        if health(watchers).await.is_ok() {
            return;
        }
        if select_all(changes.iter_mut().map(|health| Box::pin(health.changed()))).await.0.is_err() {
            return;
        }
    }
}

/// Combines the health of several watches. A namespace in which we have lost our permissions must not hold up the
/// others.
fn combined_health(healths: Vec<Result<(), ApiError>>) -> Result<(), ApiError> {
    let any_up = healths.iter().any(Result::is_ok);
    healths.into_iter().filter_map(Result::err).find(|error| !(any_up && error.is_forbidden())).map_or(Ok(()), Err)
}

pub(super) async fn list(cluster: &Cluster, kind: &Kind, scope: &Scope) -> Result<(Vec<Object>, String), ApiError> {
    let (mut objects, mut next, mut size) = (BoundedList::new(cluster.namespace_cache_bytes), None, PAGE_SIZE);
    loop {
        let Some(page) = cluster.page(kind, scope, size, next.clone()).await? else {
            size = size.div_ceil(8);
            continue;
        };
        // Back to full pages only after small objects, as each page that is too large is read in vain.
        if page.items.iter().all(|object| object.bytes() < SMALL_BYTES) {
            size = PAGE_SIZE.min(size * 2);
        }
        page.items.into_iter().for_each(|object| objects.push(scope.reduce(object)));
        next = page.metadata.continue_.filter(|token| !token.is_empty());
        if next.is_none() {
            return Ok((objects.finish(), page.metadata.resource_version.unwrap_or_default()));
        }
    }
}

struct Task<C> {
    cluster: Cluster,
    kind: Kind,
    scope: Scope,
    handler: Weak<C>,
    health: watch::Sender<Health>,
    failing: IntGauge,
    version: Option<String>,
}

impl<C: WatchHandler> Task<C> {
    async fn run(mut self) {
        let mut delays = backoff();
        loop {
            let started = Instant::now();
            let outcome = self.watch_once().await;
            let ended_well = outcome.is_ok();
            if let Err(error) = outcome {
                // 410: our version is too old. 504: it is too new, as after a restore of etcd.
                if matches!(error.code(), Some(404 | 410 | 504)) {
                    self.version = None;
                }
                // The objects of a deleted namespace are going too, and finalizers may be waiting to see that.
                if error.is_forbidden() && self.cluster.has_lost(&self.scope.namespace).await {
                    self.version = None;
                    if let Some(handler) = self.handler.upgrade() {
                        handler.restart(&self.scope.namespace, Vec::new(), 0);
                    }
                }
                if error.code() != Some(410) {
                    metrics::WATCH_ERRORS.with_label_values(&[&self.kind.plural]).inc();
                    self.report(Err(error));
                }
            }
            if started.elapsed() > MAX_DELAY {
                delays = backoff();
                if ended_well {
                    continue;
                }
            }
            tokio::time::sleep(delays.next().map_or(MAX_DELAY, |delay| delay.min(MAX_DELAY))).await;
        }
    }

    async fn watch_once(&mut self) -> Result<(), ApiError> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => self.restart().await?,
        };
        let seconds = fastrand::u32(WATCH_SECONDS);
        let mut events = pin!(self.cluster.watch(&self.kind, &self.scope, &version, seconds).await?);
        self.report(Ok(()));
        let end = Instant::now() + Duration::from_secs(seconds.into());
        loop {
            let event = match tokio::time::timeout_at(end.max(Instant::now()) + GRACE, events.try_next()).await {
                Ok(event) => event?,
                // A preview has no connection to lose, and its clock jumps ahead.
                Err(_) if self.cluster.preview().is_some() => continue,
                Err(_) => return Err(ApiError::no_response("the watch has gone silent")),
            };
            let Some(event) = event else { return Ok(()) };
            let (object, exists) = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
                WatchEvent::Deleted(object) => (object, false),
                WatchEvent::Bookmark(bookmark) => {
                    self.version = Some(bookmark.metadata.resource_version);
                    continue;
                }
                WatchEvent::Error(status) => return Err(ApiError::refused(status.code, status.message)),
            };
            self.version = Some(object.resource_version.clone());
            if let Some(handler) = self.handler.upgrade() {
                handler.changed(self.scope.reduce(object), exists);
            }
        }
    }

    async fn restart(&mut self) -> Result<String, ApiError> {
        let (objects, version) = if C::NEEDS_LIST {
            list(&self.cluster, &self.kind, &self.scope).await?
        } else {
            let page = self.cluster.page(&self.kind, &self.scope, 1, None).await?;
            (Vec::new(), page.and_then(|page| page.metadata.resource_version).unwrap_or_default())
        };
        self.version = Some(version.clone());
        // Report before the handler wakes its readers, who would otherwise still see the last error.
        if !C::NEEDS_LIST {
            self.report(Ok(()));
        }
        if let Some(handler) = self.handler.upgrade() {
            handler.restart(&self.scope.namespace, objects, version.parse().unwrap_or(0));
        }
        Ok(version)
    }
}

impl<C> Task<C> {
    fn is_failing(&self) -> bool {
        matches!(*self.health.borrow(), Some(Err(_)))
    }

    fn report(&self, health: Result<(), ApiError>) {
        match (&health, self.is_failing()) {
            (Err(error), false) => {
                tracing::warn!(resource = %self.kind.plural, %error, "cannot watch; retrying");
                self.failing.inc();
            }
            (Ok(()), true) => {
                tracing::info!(resource = %self.kind.plural, "watching again");
                self.failing.dec();
            }
            _ => {}
        }
        self.health.send_replace(Some(health));
    }
}

impl<C> Drop for Task<C> {
    fn drop(&mut self) {
        if self.is_failing() {
            self.failing.dec();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_is_up_unless_every_namespace_is_closed_or_one_has_another_fault() {
        for (codes, failure) in
            [(&[200][..], None), (&[403, 200], None), (&[403, 403], Some(403)), (&[200, 403, 500], Some(500))]
        {
            let health = |code: &u16| if *code == 200 { Ok(()) } else { Err(ApiError::refused(*code, "")) };
            assert_eq!(
                combined_health(codes.iter().map(health).collect()).err().and_then(|error| error.code()),
                failure
            );
        }
    }
}
