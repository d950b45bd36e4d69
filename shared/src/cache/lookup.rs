//! A cache of only those objects that some pass asks for.
//!
//! Each kind in use has one watch, whose events are dropped unless they match a query. A new query costs one read. Its
//! result, and the watch, end with the last pass that used them.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{
    Scope,
    queries::{Query, QueryCache, QueryResult},
    quota::Quota,
    watcher::{self, Watcher},
};
use crate::{ApiError, Cluster, Key, Kind, Object, Pass, api::selector::Selector};

/// Finds objects of any kind by name or by selector.
///
/// Cached results are still served while the API server is unreachable.
#[derive(Clone)]
pub struct Lookup {
    cluster: Cluster,
    granularity: Granularity,
    quota: Arc<Quota>,
    watches: Arc<Mutex<Watches>>,
}

/// How much one watch covers.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Granularity {
    Object,
    Namespace,
    Cluster,
}

/// By kind, namespace and name. The last two are empty for all.
type Watches = HashMap<(Kind, Key), Weak<ActiveWatch>>;

struct ActiveWatch {
    watcher: Watcher,
    queries: Arc<QueryCache>,
}

impl Lookup {
    /// Watches each kind across the cluster, on one connection, unless this process serves only some namespaces.
    pub fn new(cluster: &Cluster) -> Self {
        let granularity = if cluster.namespaces().is_empty() { Granularity::Cluster } else { Granularity::Namespace };
        Self {
            cluster: cluster.clone(),
            granularity,
            quota: Quota::new(cluster.namespace_cache_bytes),
            watches: Arc::default(),
        }
    }

    /// Watches each namespace that is asked about by itself, and so needs no cluster-wide permission.
    pub fn per_namespace(cluster: &Cluster) -> Self {
        Self { granularity: Granularity::Namespace, ..Self::new(cluster) }
    }

    /// Watches each object that is asked about by itself, and so needs a permission for its name only.
    pub fn per_object(cluster: &Cluster) -> Self {
        Self { granularity: Granularity::Object, ..Self::new(cluster) }
    }

    /// One object. A kind that the cluster does not serve is a "not found" error, and wakes `pass` when it comes.
    pub async fn get(&self, pass: &Pass, kind: &Kind, key: &Key) -> Result<Option<Arc<Object>>, ApiError> {
        Ok(self.run_query(pass, kind, Query::Name(key.clone())).await?.pop())
    }

    /// The objects of a namespace that match `selector`, by name.
    pub async fn select(
        &self,
        pass: &Pass,
        kind: &Kind,
        namespace: &str,
        selector: &Selector,
    ) -> Result<Vec<Arc<Object>>, ApiError> {
        self.run_query(pass, kind, Query::Labels { namespace: namespace.to_owned(), selector: selector.clone() }).await
    }

    /// Whether objects of `kind` in `namespace` can be watched now.
    pub async fn health(&self, pass: &Pass, kind: &Kind, namespace: &str) -> Result<(), ApiError> {
        let active_watch = self.active_watch(kind, &Key::new(namespace, ""));
        pass.hold(active_watch.clone());
        active_watch.watcher.health().await
    }

    /// Caches the response of a write, so that the next pass need not wait for the watch.
    pub fn remember(&self, kind: &Kind, written: Object) {
        let active_watch = self.watches.lock().get(&self.watch_key(kind, &written.key)).and_then(Weak::upgrade);
        if let Some(active_watch) = active_watch {
            active_watch.queries.remember(written);
        }
    }

    fn watch_key(&self, kind: &Kind, key: &Key) -> (Kind, Key) {
        let part = |granularity, text| if self.granularity <= granularity { text } else { "" };
        (kind.clone(), Key::new(part(Granularity::Namespace, &key.namespace), part(Granularity::Object, &key.name)))
    }

    fn active_watch(&self, kind: &Kind, key: &Key) -> Arc<ActiveWatch> {
        let key = self.watch_key(kind, key);
        let mut watches = self.watches.lock();
        if let Some(active_watch) = watches.get(&key).and_then(Weak::upgrade) {
            return active_watch;
        }
        let queries = Arc::new(QueryCache::new(self.quota.clone()));
        let scope = Scope::default().in_namespace(&key.1.namespace);
        let scope = if key.1.name.is_empty() { scope } else { scope.named(&key.1.name) };
        let watcher = Watcher::start(self.cluster.clone(), kind.clone(), scope, Arc::downgrade(&queries));
        let active_watch = Arc::new(ActiveWatch { watcher, queries });
        watches.retain(|_, active_watch| active_watch.strong_count() > 0);
        watches.insert(key, Arc::downgrade(&active_watch));
        active_watch
    }

    async fn run_query(&self, pass: &Pass, kind: &Kind, query: Query) -> Result<Vec<Arc<Object>>, ApiError> {
        let active_watch = match &query {
            Query::Name(key) => self.active_watch(kind, key),
            Query::Labels { namespace, .. } => self.active_watch(kind, &Key::new(namespace, "")),
        };
        let result = active_watch.queries.get_or_insert(query);
        result.notifier.subscribe(pass, ());
        pass.hold((active_watch.clone(), result.clone()));

        let _reading = result.reading.lock().await;
        let objects = match result.cached() {
            Some(objects) => objects,
            None => match self.read(&active_watch.watcher, kind, &result).await {
                Err(error) if error.is_forbidden() && self.cluster.has_lost(result.query.namespace()).await => {
                    Vec::new()
                }
                objects => objects?,
            },
        };
        // The retry reads again, and the namespace's quota may have room by then.
        if let Err(omitted) = objects.iter().try_for_each(|object| object.check_not_omitted()) {
            result.invalidate();
            return Err(ApiError::refused(413, format!("{} {}", kind.name, omitted.message)));
        }
        Ok(objects)
    }

    async fn read(
        &self,
        watcher: &Watcher,
        kind: &Kind,
        result: &Arc<QueryResult>,
    ) -> Result<Vec<Arc<Object>>, ApiError> {
        // The watch must be running first, or a change just after the read would be lost.
        watcher.health().await?;
        let scope = Scope::default().in_namespace(result.query.namespace());
        // A list even for one name: the roles that Knative's add-ons bring allow `list` but not always `get`.
        let scope = match &result.query {
            Query::Name(key) => scope.named(&key.name),
            Query::Labels { selector, .. } => scope.labelled(selector.to_string()),
        };
        result.begin_read();
        let (objects, _) = watcher::list(&self.cluster, kind, &scope).await.inspect_err(|_| result.invalidate())?;
        Ok(result.end_read(objects))
    }
}
