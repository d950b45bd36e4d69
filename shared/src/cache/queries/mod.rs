//! The queries that passes have made for one kind, and their results, which a watch keeps current.

mod index;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, MutexGuard};

use self::index::{Index, Term};
use super::{quota::Quota, watcher::WatchHandler};
use crate::{
    Key, Object,
    api::selector::{Selector, SelectorExt},
    queue::Notifier,
};

/// A read of one object by name, or of those that match a label selector.
pub(super) enum Query {
    Name(Key),
    Labels { namespace: String, selector: Selector },
}

/// The results of the live queries for one watch.
pub(super) struct QueryCache(Mutex<State>, Arc<Quota>);

/// The live queries. Its lock is taken before that of a [`Content`]. Dropping the last handle to a result takes it too.
#[derive(Default)]
struct State {
    by_name: HashMap<Key, Weak<QueryResult>>,
    /// By namespace and the text of the selector.
    by_selector: HashMap<(String, String), Weak<QueryResult>>,
    /// Those of `by_selector`, each under its [`QueryResult::terms`].
    index: Index<QueryResult>,
    /// The last resource version that the watch has seen.
    revision: u64,
}

/// The objects that match one query. It is kept current until its last handle is dropped.
pub(super) struct QueryResult {
    pub(super) query: Query,
    /// Lets many passes share one read.
    pub(super) reading: tokio::sync::Mutex<()>,
    pub(super) notifier: Notifier<()>,
    cache: Arc<QueryCache>,
    /// For a selector: the index terms of which every matching object has one.
    entry_terms: Vec<Term>,
    content: Mutex<Content>,
}

#[derive(Default)]
struct Content {
    /// By name, with its revision. During a read, `None` records a removal that the read may not know of.
    objects: BTreeMap<String, (u64, Option<Arc<Object>>)>,
    phase: Phase,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    /// The initial phase, also after a failed read or a gap in the watch. The next read will see all changes.
    #[default]
    Unread,
    Reading,
    Complete,
}

impl Query {
    pub(super) fn namespace(&self) -> &str {
        match self {
            Self::Name(Key { namespace, .. }) | Self::Labels { namespace, .. } => namespace,
        }
    }

    fn matches(&self, object: &Object) -> bool {
        match self {
            Self::Name(_) => true,
            Self::Labels { selector, .. } => selector.matches(&object.labels),
        }
    }
}

impl QueryCache {
    pub(super) fn new(quota: Arc<Quota>) -> Self {
        Self(Mutex::default(), quota)
    }

    /// The shared result of `query`. It is new and unread unless somebody still holds it.
    pub(super) fn get_or_insert(self: &Arc<Self>, query: Query) -> Arc<QueryResult> {
        let State { by_name, by_selector, index, .. } = &mut *self.0.lock();
        let slot = match &query {
            Query::Name(key) => by_name.entry(key.clone()).or_default(),
            Query::Labels { namespace, selector } => {
                by_selector.entry((namespace.clone(), selector.to_string())).or_default()
            }
        };
        if let Some(result) = slot.upgrade() {
            return result;
        }
        let entry_terms = match &query {
            Query::Name(_) => Vec::new(),
            Query::Labels { namespace, selector } => index.terms_for(namespace, selector),
        };
        let result = Arc::new(QueryResult {
            query,
            reading: tokio::sync::Mutex::default(),
            notifier: Notifier::default(),
            cache: self.clone(),
            entry_terms,
            content: Mutex::default(),
        });
        *slot = Arc::downgrade(&result);
        result.entry_terms.iter().for_each(|term| index.insert(term.clone(), &result));
        result
    }

    /// Caches the response of a write, unless the watch is already past it.
    pub(super) fn remember(&self, written: Object) {
        let state = self.0.lock();
        if written.revision() > state.revision {
            apply_change(state, &self.1, written, true);
        }
    }
}

/// Applies a change to the results that it affects. It holds the lock, so that a remembered write and the watch cannot
/// overtake each other.
fn apply_change(mut state: MutexGuard<'_, State>, quota: &Arc<Quota>, mut object: Object, exists: bool) {
    let mut results = state.index.candidates_for(&object);
    results.extend(state.by_name.get(&object.key).and_then(Weak::upgrade));
    if !results.is_empty() {
        let held = results.iter().find_map(|result| result.content.lock().objects.get(&object.key.name)?.1.clone());
        quota.admit(&mut object, held.as_deref());
    }
    let object = Arc::new(object);
    for result in &results {
        result.apply_change(&mut state.index, &object, exists);
    }
    // Unlock before the results are dropped, since that takes the lock too.
    drop(state);
}

impl WatchHandler for QueryCache {
    const NEEDS_LIST: bool = false;

    fn restart(&self, _: &str, _: Vec<Object>, revision: u64) {
        let mut state = self.0.lock();
        state.revision = revision;
        let all = Vec::from_iter(state.by_name.values().chain(state.by_selector.values()).filter_map(Weak::upgrade));
        drop(state);
        for result in all {
            result.invalidate();
            result.notifier.notify(&());
        }
    }

    fn changed(&self, object: Object, exists: bool) {
        let mut state = self.0.lock();
        state.revision = object.revision();
        apply_change(state, &self.1, object, exists);
    }
}

impl QueryResult {
    /// The objects, by name, unless they have to be read first.
    pub(super) fn cached(&self) -> Option<Vec<Arc<Object>>> {
        let content = self.content.lock();
        (content.phase == Phase::Complete).then(|| content.present())
    }

    /// Starts to record the changes that a read may miss.
    pub(super) fn begin_read(self: &Arc<Self>) {
        self.reindex(|content| *content = Content { phase: Phase::Reading, ..Content::default() });
    }

    /// Merges what was `read` with the changes since [`Self::begin_read`]. Returns the objects, by name.
    pub(super) fn end_read(self: &Arc<Self>, mut read: Vec<Object>) -> Vec<Arc<Object>> {
        read.iter_mut().for_each(|object| self.cache.1.admit(object, None));
        self.reindex(|content| content.complete_with(read))
    }

    pub(super) fn invalidate(self: &Arc<Self>) {
        self.reindex(|content| *content = Content::default());
    }

    /// The terms under which a selector's result is indexed. Every object whose change can affect it has one of them.
    fn terms(&self, content: &Content) -> Vec<Term> {
        let Query::Labels { namespace, .. } = &self.query else { return Vec::new() };
        let mut terms = self.entry_terms.clone();
        match content.phase {
            Phase::Unread => {}
            // The read may bring any object, in a version whose labels are gone by then.
            Phase::Reading => terms.push(Term::namespace(namespace)),
            Phase::Complete => terms.extend(content.objects.keys().map(|name| Term::name(namespace, name))),
        }
        terms
    }

    fn reindex<T>(self: &Arc<Self>, edit: impl FnOnce(&mut Content) -> T) -> T {
        let mut state = self.cache.0.lock();
        let mut content = self.content.lock();
        self.terms(&content).into_iter().for_each(|term| state.index.remove(term, self));
        let output = edit(&mut content);
        self.terms(&content).into_iter().for_each(|term| state.index.insert(term, self));
        output
    }

    fn apply_change(self: &Arc<Self>, index: &mut Index<Self>, object: &Arc<Object>, exists: bool) {
        let belongs = exists && self.query.matches(object);
        let mut content = self.content.lock();
        if !content.put(object, belongs) {
            return;
        }
        if matches!(self.query, Query::Labels { .. }) && content.phase == Phase::Complete {
            let term = Term::name(&object.key.namespace, &object.key.name);
            if belongs { index.insert(term, self) } else { index.remove(term, self) }
        }
        drop(content);
        self.notifier.notify(&());
    }
}

impl Drop for QueryResult {
    fn drop(&mut self) {
        let mut state = self.cache.0.lock();
        self.terms(&self.content.lock()).into_iter().for_each(|term| state.index.remove(term, self));
        // The same query may have been made again in the meantime.
        let has_ended = |result: &Weak<Self>| result.strong_count() == 0;
        match &self.query {
            Query::Name(key) => {
                if state.by_name.get(key).is_some_and(has_ended) {
                    state.by_name.remove(key);
                }
            }
            Query::Labels { namespace, selector } => {
                let key = (namespace.clone(), selector.to_string());
                if state.by_selector.get(&key).is_some_and(has_ended) {
                    state.by_selector.remove(&key);
                }
            }
        }
    }
}

impl Content {
    /// Stores or removes `object`. Returns whether the result may have changed.
    fn put(&mut self, object: &Arc<Object>, belongs: bool) -> bool {
        let (name, revision) = (&object.key.name, object.revision());
        if self.objects.get(name).is_some_and(|(held, _)| revision != 0 && *held >= revision) {
            return false;
        }
        match self.phase {
            Phase::Unread => belongs,
            Phase::Complete if !belongs => self.objects.remove(name).is_some(),
            Phase::Reading | Phase::Complete => {
                self.objects.insert(name.clone(), (revision, belongs.then(|| object.clone())));
                belongs
            }
        }
    }

    fn complete_with(&mut self, read: Vec<Object>) -> Vec<Arc<Object>> {
        let read: Vec<_> = read.into_iter().map(Arc::new).collect();
        // The watch had a gap during the read.
        if self.phase != Phase::Reading {
            return read;
        }
        for object in &read {
            self.put(object, true);
        }
        self.objects.retain(|_, (_, object)| object.is_some());
        self.phase = Phase::Complete;
        self.present()
    }

    fn present(&self) -> Vec<Arc<Object>> {
        self.objects.values().filter_map(|(_, object)| object.clone()).collect()
    }
}

#[cfg(test)]
mod tests;
