//! A cache of every object in a scope.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Scope,
    quota::Quota,
    watcher::{self, WatchHandler, Watcher},
};
use crate::{ApiError, Cluster, Key, Kind, Object, Pass, children::owner, queue::Notifier};

/// How often omitted objects are tried again. Passes hold a deleted object, and its part of the [`Quota`], a little
/// longer.
const READMIT_EVERY: Duration = Duration::from_secs(3);

/// Every object of one kind in a [`Scope`].
#[derive(Clone)]
pub struct Store {
    kind: Kind,
    scope: Arc<Scope>,
    inner: Arc<Inner>,
    watchers: Arc<[Watcher]>,
    _readmission: Arc<AbortOnDropHandle<()>>,
}

pub(crate) struct Change<'a> {
    pub(crate) key: &'a Key,
    pub(crate) old: Option<&'a Object>,
    pub(crate) new: Option<&'a Object>,
}

type Listener = Box<dyn Fn(&Change<'_>) + Send>;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Dependency {
    Object(Key),
    Namespace(String),
    Term(String),
}

struct Inner {
    state: Mutex<State>,
    terms: fn(&Object) -> Vec<String>,
    notifier: Notifier<Dependency>,
    quota: Arc<Quota>,
    has_omitted: Arc<Notify>,
}

#[derive(Default)]
struct State {
    objects: BTreeMap<Key, Arc<Object>>,
    index: BTreeSet<(String, Key)>,
    /// The last resource version of each watch, by its namespace, which is empty for all.
    revisions: BTreeMap<String, u64>,
    listeners: Vec<Listener>,
}

impl Store {
    /// Starts to watch, and waits until the objects are loaded. The watch ends with the last clone.
    pub async fn load(cluster: &Cluster, kind: Kind, scope: Scope) -> Self {
        Self::load_indexed(cluster, kind, scope, |_| Vec::new()).await
    }

    /// As [`Self::load`], with the terms under which [`Self::find`] finds an object.
    pub async fn load_indexed(cluster: &Cluster, kind: Kind, scope: Scope, terms: fn(&Object) -> Vec<String>) -> Self {
        let store = Self::start_indexed(cluster, kind, scope, terms);
        store.synced().await;
        store
    }

    /// As [`Self::load`], but returns at once. Wait for [`Self::synced`] or [`Self::health`] before the first read.
    pub fn start(cluster: &Cluster, kind: Kind, scope: Scope) -> Self {
        Self::start_indexed(cluster, kind, scope, |_| Vec::new())
    }

    /// As [`Self::load_indexed`], but returns at once.
    pub fn start_indexed(cluster: &Cluster, kind: Kind, scope: Scope, terms: fn(&Object) -> Vec<String>) -> Self {
        let inner = Arc::new(Inner::new(terms, cluster.namespace_cache_bytes));
        let start = |scope| Watcher::start(cluster.clone(), kind.clone(), scope, Arc::downgrade(&inner));
        let watchers = scope.clone().split(cluster.namespaces()).into_iter().map(start).collect();
        let readmission = readmit(cluster.clone(), kind.clone(), scope.clone(), Arc::downgrade(&inner));
        let _readmission = Arc::new(AbortOnDropHandle::new(tokio::spawn(readmission)));
        Self { kind, scope: Arc::new(scope), inner, watchers, _readmission }
    }

    /// The kind that it holds.
    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// Waits, through any errors, until the objects are loaded.
    pub async fn synced(&self) {
        watcher::wait_until_healthy(&self.watchers).await;
    }

    /// Waits for the first attempt to load the objects, and fails while the watch is down.
    pub async fn health(&self) -> Result<(), ApiError> {
        watcher::health(&self.watchers).await
    }

    /// One object.
    pub fn get(&self, pass: &Pass, key: &Key) -> Option<Arc<Object>> {
        self.inner.notifier.subscribe(pass, Dependency::Object(key.clone()));
        self.peek(key)
    }

    /// One object, without subscribing to it.
    pub fn peek(&self, key: &Key) -> Option<Arc<Object>> {
        self.inner.state.lock().objects.get(key).cloned()
    }

    /// The objects of a namespace, by name.
    pub fn list(&self, pass: &Pass, namespace: &str) -> Vec<Arc<Object>> {
        self.inner.notifier.subscribe(pass, Dependency::Namespace(namespace.to_owned()));
        self.peek_list(namespace)
    }

    /// The objects of a namespace, without subscribing to them.
    pub fn peek_list(&self, namespace: &str) -> Vec<Arc<Object>> {
        let state = self.inner.state.lock();
        let from_namespace = state.objects.range(Key::new(namespace, "")..);
        from_namespace.take_while(|(key, _)| key.namespace == namespace).map(|(_, object)| object.clone()).collect()
    }

    /// The objects indexed under `term`, by key. Each is also indexed under the UID of its controller.
    pub fn find(&self, pass: &Pass, term: &str) -> Vec<Arc<Object>> {
        self.inner.notifier.subscribe(pass, Dependency::Term(term.to_owned()));
        self.inner.find(term)
    }

    /// The [omitted](Object::is_omitted) objects of a namespace. Each might have any term, were its content known.
    pub fn omitted(&self, pass: &Pass, namespace: &str) -> Vec<Arc<Object>> {
        self.find(pass, &omitted_term(namespace))
    }

    /// Caches the response of a write, so that the next pass need not wait for the watch.
    pub fn remember(&self, written: Object) -> Arc<Object> {
        self.inner.remember(self.scope.reduce(written))
    }

    /// Reads an object from the server, for one that the cache holds without its content.
    pub(crate) async fn read(&self, cluster: &Cluster, key: &Key) -> Result<Option<Object>, ApiError> {
        read(cluster, &self.kind, &self.scope, key).await
    }

    /// Calls `listener` for the objects that are there, then for each change. It must not read this store.
    pub(crate) fn on_change(&self, listener: impl Fn(&Change<'_>) + Send + 'static) {
        let mut state = self.inner.state.lock();
        for (key, object) in &state.objects {
            listener(&Change { key, old: None, new: Some(object) });
        }
        state.listeners.push(Box::new(listener));
    }
}

fn omitted_term(namespace: &str) -> String {
    format!("omitted in {namespace}")
}

/// Reads one object from the server. It lists, because an account that may watch a kind need not be allowed to get it.
async fn read(cluster: &Cluster, kind: &Kind, scope: &Scope, key: &Key) -> Result<Option<Object>, ApiError> {
    let scope = scope.clone().in_namespace(&key.namespace).named(&key.name);
    let page = cluster.page(kind, &scope, 1, None).await?;
    Ok(page.and_then(|mut page| page.items.pop()).map(|object| scope.reduce(object)))
}

/// Loads the content of omitted objects when their namespace has room again.
async fn readmit(cluster: Cluster, kind: Kind, scope: Scope, inner: Weak<Inner>) {
    let Some(has_omitted) = inner.upgrade().map(|inner| inner.has_omitted.clone()) else { return };
    loop {
        has_omitted.notified().await;
        tokio::time::sleep(READMIT_EVERY).await;
        let Some(inner) = inner.upgrade() else { return };
        let omitted = inner.state.lock().omitted();
        for key in &omitted {
            let fits = inner.state.lock().objects.get(key).is_some_and(|held| inner.quota.has_room_for(held));
            if fits && let Ok(Some(full)) = read(&cluster, &kind, &scope, key).await {
                let mut state = inner.state.lock();
                // Any other version comes by the watch.
                if state.same_version(&full).is_some() {
                    inner.put(&mut state, key, Some(full));
                }
            }
        }
        if !omitted.is_empty() {
            has_omitted.notify_one();
        }
    }
}

impl Inner {
    fn new(terms: fn(&Object) -> Vec<String>, namespace_bytes: usize) -> Self {
        let quota = Quota::new(namespace_bytes);
        Self { state: Mutex::default(), terms, notifier: Notifier::default(), quota, has_omitted: Arc::default() }
    }

    fn find(&self, term: &str) -> Vec<Arc<Object>> {
        let state = self.state.lock();
        let found = state.index.range((term.to_owned(), Key::default())..).take_while(|(found, _)| found == term);
        found.filter_map(|(_, key)| state.objects.get(key).cloned()).collect()
    }

    fn remember(&self, written: Object) -> Arc<Object> {
        let mut state = self.state.lock();
        // If the watch is past the write, the object may have been deleted since.
        if written.revision() > *state.revision(&written.key) && !state.has_newer(&written) {
            self.put(&mut state, &written.key, Some(written.clone()));
        }
        state.same_version(&written).filter(|held| !held.is_omitted()).unwrap_or_else(|| Arc::new(written))
    }

    fn terms_of(&self, object: Option<&Object>) -> Vec<String> {
        let Some(object) = object else { return Vec::new() };
        let mut terms = (self.terms)(object);
        terms.extend(object.is_omitted().then(|| omitted_term(&object.key.namespace)));
        terms.extend(owner::controller(object).map(|reference| reference.uid.clone()));
        terms
    }

    fn put(&self, state: &mut State, key: &Key, mut new: Option<Object>) {
        if let Some(new) = &mut new {
            let same = state.same_version(new);
            // Keep the copy that passes hold, because it records whether one of them has written the next version.
            if same.as_ref().is_some_and(|held| !held.is_omitted()) {
                return;
            }
            self.quota.admit(new, state.objects.get(key).map(Arc::as_ref));
            if same.is_some() && new.is_omitted() {
                return;
            }
        }
        if new.as_ref().is_some_and(Object::is_omitted) {
            self.has_omitted.notify_one();
        }
        let new = new.map(Arc::new);
        let old = match &new {
            Some(new) => state.objects.insert(key.clone(), new.clone()),
            None => state.objects.remove(key),
        };
        let (old, new) = (old.as_deref(), new.as_deref());
        if old.is_none() && new.is_none() {
            return;
        }
        let (old_terms, new_terms) = (self.terms_of(old), self.terms_of(new));
        for term in &old_terms {
            state.index.remove(&(term.clone(), key.clone()));
        }
        state.index.extend(new_terms.iter().map(|term| (term.clone(), key.clone())));

        state.listeners.iter().for_each(|listener| listener(&Change { key, old, new }));
        self.notifier.notify(&Dependency::Object(key.clone()));
        self.notifier.notify(&Dependency::Namespace(key.namespace.clone()));
        for term in old_terms.into_iter().chain(new_terms) {
            self.notifier.notify(&Dependency::Term(term));
        }
    }
}

impl State {
    /// The keys of the omitted objects of all namespaces.
    fn omitted(&self) -> Vec<Key> {
        let prefix = omitted_term("");
        let from_prefix = self.index.range((prefix.clone(), Key::default())..);
        let keys = from_prefix.take_while(|(term, _)| term.starts_with(&prefix)).map(|(_, key)| key);
        keys.filter(|key| self.objects.get(key).is_some_and(|object| object.is_omitted())).cloned().collect()
    }

    /// The last resource version of the watch that covers `key`.
    fn revision(&mut self, key: &Key) -> &mut u64 {
        let namespace = if self.revisions.contains_key(&key.namespace) { &key.namespace } else { "" };
        self.revisions.entry(namespace.to_owned()).or_default()
    }

    fn same_version(&self, object: &Object) -> Option<Arc<Object>> {
        self.objects.get(&object.key).filter(|held| held.resource_version == object.resource_version).cloned()
    }

    fn has_newer(&self, object: &Object) -> bool {
        self.objects.get(&object.key).is_some_and(|held| held.revision() > object.revision())
    }
}

impl WatchHandler for Inner {
    const NEEDS_LIST: bool = true;

    fn restart(&self, namespace: &str, objects: Vec<Object>, revision: u64) {
        let mut state = self.state.lock();
        state.revisions.insert(namespace.to_owned(), revision);
        let listed: HashSet<_> = objects.iter().map(|object| &object.key).collect();
        let covered = state.objects.keys().filter(|key| namespace.is_empty() || key.namespace == namespace);
        let gone: Vec<_> = covered.filter(|key| !listed.contains(key)).cloned().collect();
        for key in gone {
            self.put(&mut state, &key, None);
        }
        for object in objects {
            self.put(&mut state, &object.key.clone(), Some(object));
        }
    }

    fn changed(&self, object: Object, exists: bool) {
        let mut state = self.state.lock();
        *state.revision(&object.key) = object.revision();
        if !state.has_newer(&object) {
            self.put(&mut state, &object.key.clone(), exists.then_some(object));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(name: &str, revision: u64, colour: &str) -> Object {
        let metadata = json!({"name": name, "resourceVersion": revision.to_string(), "labels": {"c": colour}});
        serde_json::from_str(&format!(r#"{{"metadata": {metadata}}}"#)).unwrap()
    }

    fn inner() -> Inner {
        Inner::new(|object| object.labels.values().cloned().collect(), usize::MAX)
    }

    fn found(inner: &Inner, term: &str) -> Vec<(String, u64)> {
        inner.find(term).iter().map(|object| (object.key.name.clone(), object.revision())).collect()
    }

    #[test]
    fn a_lagging_watch_does_not_undo_a_remembered_write() {
        let inner = inner();
        inner.remember(object("a", 5, "red"));
        inner.changed(object("a", 3, "blue"), true);
        inner.changed(object("a", 4, "blue"), false);
        assert_eq!((found(&inner, "red"), found(&inner, "blue")), (vec![("a".into(), 5)], vec![]));
    }

    #[test]
    fn a_repeated_version_keeps_the_copy_that_passes_hold() {
        let inner = inner();
        let read = inner.remember(object("a", 1, "red"));
        inner.changed(object("a", 1, "red"), true);
        assert!(Arc::ptr_eq(&read, &inner.find("red")[0]));
    }

    #[test]
    fn a_late_response_does_not_revive_a_deleted_object() {
        let inner = inner();
        inner.changed(object("a", 5, "red"), true);
        inner.changed(object("a", 6, "red"), false);
        inner.remember(object("a", 5, "red"));
        assert_eq!(found(&inner, "red"), vec![]);
    }

    #[test]
    fn the_watch_of_one_namespace_says_nothing_about_another() {
        let inner = inner();
        let within = |namespace: &str, name, revision| {
            let mut object = object(name, revision, "red");
            object.key.namespace = namespace.to_owned();
            object
        };
        inner.restart("slow", vec![within("slow", "old", 1)], 2);
        inner.restart("fast", Vec::new(), 3);
        inner.changed(within("fast", "deleted", 9), false);
        inner.remember(within("slow", "written", 5));
        inner.remember(within("fast", "deleted", 6));
        assert_eq!(found(&inner, "red"), [("old".into(), 1), ("written".into(), 5)]);
    }

    #[test]
    fn a_new_list_reports_exactly_what_the_watch_missed() {
        let inner = inner();
        inner.restart("", vec![object("gone", 1, "red"), object("same", 2, "red"), object("edited", 3, "red")], 3);
        let changed = Arc::new(Mutex::new(Vec::new()));
        let log = changed.clone();
        inner.state.lock().listeners.push(Box::new(move |change| log.lock().push(change.key.name.clone())));
        inner.restart("", vec![object("same", 2, "red"), object("edited", 8, "blue"), object("new", 9, "red")], 9);
        assert_eq!(*changed.lock(), ["gone", "edited", "new"]);
        assert_eq!(found(&inner, "red"), [("new".into(), 9), ("same".into(), 2)]);
    }
}
