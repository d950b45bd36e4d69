//! A cache of only those objects that some pass asks for.
//!
//! One watch for each kind in use streams the changes by, and those that answer no question are dropped.
//! A new question costs one read. Its answer, and the watch, end with the last pass that asked.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{
    Scope,
    feed::{self, Consumer, Feed},
};
use crate::{
    ApiError, Cluster, Key, Kind, Object, Pass,
    selector::{Selector, SelectorExt},
    work::Notifier,
};

/// Finds objects of any kind by name or by selector.
///
/// Answers that it already holds are still given while the API server is away.
#[derive(Clone)]
pub struct Lookup {
    cluster: Cluster,
    per_namespace: bool,
    watches: Arc<Mutex<Watches>>,
}

type Watches = HashMap<(Kind, String), Weak<Watched>>;

struct Watched {
    feed: Feed,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_name: HashMap<Key, Weak<Answer>>,
    /// By namespace, then by the text of the selector.
    by_selector: HashMap<String, HashMap<String, Weak<Answer>>>,
    /// How far the watch has come.
    revision: u64,
}

enum Question {
    Name(Key),
    Labels { namespace: String, selector: Selector },
}

struct Answer {
    question: Question,
    watched: Arc<Watched>,
    content: Mutex<Content>,
    /// Lets many passes share one read.
    reading: tokio::sync::Mutex<()>,
    notifier: Notifier<()>,
}

#[derive(Default)]
struct Content {
    /// By name, with its revision. Until `complete`, `None` records a removal that the read may not know of.
    objects: BTreeMap<String, (u64, Option<Arc<Object>>)>,
    complete: bool,
    /// Counts the gaps in the watch. A read that spans one is not kept.
    epoch: u64,
}

impl Lookup {
    /// Watches each kind across the cluster, on one connection, unless this process serves only some namespaces.
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), per_namespace: !cluster.namespaces().is_empty(), watches: Arc::default() }
    }

    /// Watches each namespace that is asked about by itself, and so needs no cluster-wide permission.
    pub fn per_namespace(cluster: &Cluster) -> Self {
        Self { per_namespace: true, ..Self::new(cluster) }
    }

    /// One object. A kind that the cluster does not serve is a "not found" error, and wakes `pass` when it comes.
    pub async fn get(&self, pass: &Pass, kind: &Kind, key: &Key) -> Result<Option<Arc<Object>>, ApiError> {
        Ok(self.ask(pass, kind, Question::Name(key.clone())).await?.pop())
    }

    /// The objects of a namespace that match `selector`, by name.
    pub async fn select(
        &self,
        pass: &Pass,
        kind: &Kind,
        namespace: &str,
        selector: &Selector,
    ) -> Result<Vec<Arc<Object>>, ApiError> {
        self.ask(pass, kind, Question::Labels { namespace: namespace.to_owned(), selector: selector.clone() }).await
    }

    /// Whether objects of `kind` in `namespace` can be watched now.
    pub async fn health(&self, pass: &Pass, kind: &Kind, namespace: &str) -> Result<(), ApiError> {
        let watched = self.watched(kind, namespace);
        pass.hold(watched.clone());
        watched.feed.health().await
    }

    /// Takes in what a write returned, so that the next pass need not wait for the watch.
    pub fn remember(&self, kind: &Kind, written: Object) {
        let watched = self.watches.lock().get(&self.watch_key(kind, &written.key.namespace)).and_then(Weak::upgrade);
        if let Some(watched) = watched {
            let state = watched.state.lock();
            if written.revision() > state.revision {
                offer(state, written, true);
            }
        }
    }

    fn watch_key(&self, kind: &Kind, namespace: &str) -> (Kind, String) {
        (kind.clone(), if self.per_namespace { namespace.to_owned() } else { String::new() })
    }

    fn watched(&self, kind: &Kind, namespace: &str) -> Arc<Watched> {
        let key = self.watch_key(kind, namespace);
        let mut watches = self.watches.lock();
        if let Some(watched) = watches.get(&key).and_then(Weak::upgrade) {
            return watched;
        }
        // The feed's task may run on another thread at once, but has a request to make before it needs `this`.
        let watched = Arc::new_cyclic(|this| Watched {
            feed: Feed::start(self.cluster.clone(), kind.clone(), Scope::default().in_namespace(&key.1), this.clone()),
            state: Mutex::default(),
        });
        watches.retain(|_, watched| watched.strong_count() > 0);
        watches.insert(key, Arc::downgrade(&watched));
        watched
    }

    async fn ask(&self, pass: &Pass, kind: &Kind, question: Question) -> Result<Vec<Arc<Object>>, ApiError> {
        let answer = self.watched(kind, question.namespace()).answer(question);
        answer.notifier.subscribe(pass, ());
        pass.hold(answer.clone());

        let _reading = answer.reading.lock().await;
        if !answer.content.lock().complete {
            return match self.complete(&answer, kind).await {
                Err(error) if error.is_forbidden() && self.cluster.has_lost(answer.question.namespace()).await => {
                    Ok(Vec::new())
                }
                objects => objects,
            };
        }
        Ok(answer.content.lock().present())
    }

    async fn complete(&self, answer: &Answer, kind: &Kind) -> Result<Vec<Arc<Object>>, ApiError> {
        // The watch must be running first, or a change just after the read would be lost.
        answer.watched.feed.health().await?;
        let epoch = answer.content.lock().epoch;
        let objects = answer.question.read(&self.cluster, kind).await?;
        Ok(answer.content.lock().complete_with(objects, epoch))
    }
}

impl Question {
    fn namespace(&self) -> &str {
        match self {
            Self::Name(Key { namespace, .. }) | Self::Labels { namespace, .. } => namespace,
        }
    }

    async fn read(&self, cluster: &Cluster, kind: &Kind) -> Result<Vec<Object>, ApiError> {
        let scope = Scope::default().in_namespace(self.namespace());
        // A list even for one name: the roles that Knative's add-ons bring allow `list` but not always `get`.
        let scope = match self {
            Self::Name(key) => scope.named(&key.name),
            Self::Labels { selector, .. } => scope.labelled(selector.to_string()),
        };
        Ok(feed::list(cluster, kind, &scope).await?.0)
    }

    fn admits(&self, object: &Object) -> bool {
        match self {
            Self::Name(_) => true,
            Self::Labels { selector, .. } => selector.matches(&object.labels),
        }
    }
}

impl Watched {
    fn answer(self: Arc<Self>, question: Question) -> Arc<Answer> {
        let mut state = self.state.lock();
        let slot = match &question {
            Question::Name(key) => state.by_name.entry(key.clone()).or_default(),
            Question::Labels { namespace, selector } => {
                state.by_selector.entry(namespace.clone()).or_default().entry(selector.to_string()).or_default()
            }
        };
        slot.upgrade().unwrap_or_else(|| {
            let (content, reading, notifier) = Default::default();
            let answer = Arc::new(Answer { question, watched: self.clone(), content, reading, notifier });
            *slot = Arc::downgrade(&answer);
            answer
        })
    }
}

/// Updates the answers under the lock, so that a remembered write and the watch cannot overtake each other.
fn offer(state: parking_lot::MutexGuard<'_, State>, object: Object, exists: bool) {
    let selecting = state.by_selector.get(&object.key.namespace).into_iter().flat_map(HashMap::values);
    let answers: Vec<_> =
        state.by_name.get(&object.key).into_iter().chain(selecting).filter_map(Weak::upgrade).collect();
    let object = Arc::new(object);
    for answer in &answers {
        if answer.content.lock().put(&object, exists && answer.question.admits(&object)) {
            answer.notifier.notify(&());
        }
    }
    // Dropping the last handle to an answer takes this lock.
    drop(state);
}

impl Consumer for Watched {
    const LISTS: bool = false;

    fn restart(&self, _: &str, _: Vec<Object>, revision: u64) {
        let mut state = self.state.lock();
        state.revision = revision;
        let all = state.by_name.values().chain(state.by_selector.values().flat_map(HashMap::values));
        let answers: Vec<_> = all.filter_map(Weak::upgrade).collect();
        drop(state);
        for answer in answers {
            let mut content = answer.content.lock();
            *content = Content { epoch: content.epoch + 1, ..Content::default() };
            drop(content);
            answer.notifier.notify(&());
        }
    }

    fn changed(&self, object: Object, exists: bool) {
        let mut state = self.state.lock();
        state.revision = object.revision();
        offer(state, object, exists);
    }
}

impl Content {
    /// Tells whether the answer may have changed.
    fn put(&mut self, object: &Arc<Object>, belongs: bool) -> bool {
        let (name, revision) = (&object.key.name, object.revision());
        if self.objects.get(name).is_some_and(|(held, _)| revision != 0 && *held >= revision) {
            return false;
        }
        if !belongs && self.complete {
            return self.objects.remove(name).is_some();
        }
        self.objects.insert(name.clone(), (revision, belongs.then(|| object.clone())));
        belongs
    }

    fn complete_with(&mut self, read: Vec<Object>, epoch: u64) -> Vec<Arc<Object>> {
        let read: Vec<_> = read.into_iter().map(Arc::new).collect();
        if epoch != self.epoch {
            return read;
        }
        for object in &read {
            self.put(object, true);
        }
        self.objects.retain(|_, (_, object)| object.is_some());
        self.complete = true;
        self.present()
    }

    fn present(&self) -> Vec<Arc<Object>> {
        self.objects.values().filter_map(|(_, object)| object.clone()).collect()
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        let mut state = self.watched.state.lock();
        // The same question may have been asked anew in the meantime.
        let ended = |slot: Option<&Weak<Answer>>| slot.is_some_and(|answer| answer.strong_count() == 0);
        match &self.question {
            Question::Name(key) => {
                if ended(state.by_name.get(key)) {
                    state.by_name.remove(key);
                }
            }
            Question::Labels { namespace, selector } => {
                let Some(answers) = state.by_selector.get_mut(namespace) else { return };
                if ended(answers.get(&selector.to_string())) {
                    answers.remove(&selector.to_string());
                }
                if answers.is_empty() {
                    state.by_selector.remove(namespace);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(name: &str, revision: u64) -> Object {
        serde_json::from_str(&format!(r#"{{"metadata": {{"name": "{name}", "resourceVersion": "{revision}"}}}}"#))
            .unwrap()
    }

    #[test]
    fn the_newer_of_the_watch_and_the_read_wins() {
        let mut content = Content::default();
        content.put(&Arc::new(object("deleted", 7)), false);
        content.put(&Arc::new(object("edited", 8)), true);
        content.put(&Arc::new(object("recreated", 2)), false);
        let read = vec![object("deleted", 4), object("edited", 5), object("recreated", 6)];
        let answer: Vec<_> = content.complete_with(read, 0).iter().map(|object| format!("{object:?}")).collect();
        assert_eq!(answer, ["edited@8", "recreated@6"]);
        assert_eq!(content.objects.len(), 2);
    }

    #[test]
    fn objects_that_answer_no_question_are_not_kept_and_wake_nobody() {
        let mut content = Content::default();
        content.complete_with(Vec::new(), 0);
        assert!(!content.put(&Arc::new(object("other", 1)), false));
        assert!(content.objects.is_empty());
    }

    #[test]
    fn a_read_across_a_gap_in_the_watch_is_used_but_not_kept() {
        let mut content = Content { epoch: 1, ..Content::default() };
        assert_eq!(content.complete_with(vec![object("a", 1)], 0).len(), 1);
        assert!(!content.complete);
    }
}
