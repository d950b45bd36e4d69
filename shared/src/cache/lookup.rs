//! A cache of only those objects that some pass asks for.
//!
//! One watch for each kind in use streams the changes by, and those that answer no question are dropped.
//! A new question costs one read. Its answer, and the watch, end with the last pass that asked.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{
    Scope,
    answers::{Answer, Answers, Question},
    feed::{self, Feed},
    quota::Quota,
};
use crate::{ApiError, Cluster, Key, Kind, Object, Pass, api::selector::Selector};

/// Finds objects of any kind by name or by selector.
///
/// Answers that it already holds are still given while the API server is away.
#[derive(Clone)]
pub struct Lookup {
    cluster: Cluster,
    width: Width,
    quota: Arc<Quota>,
    watches: Arc<Mutex<Watches>>,
}

/// How much one watch covers.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Width {
    Object,
    Namespace,
    Cluster,
}

/// By kind, namespace and name. The last two are empty for all.
type Watches = HashMap<(Kind, Key), Weak<Watched>>;

struct Watched {
    feed: Feed,
    answers: Arc<Answers>,
}

impl Lookup {
    /// Watches each kind across the cluster, on one connection, unless this process serves only some namespaces.
    pub fn new(cluster: &Cluster) -> Self {
        let width = if cluster.namespaces().is_empty() { Width::Cluster } else { Width::Namespace };
        Self {
            cluster: cluster.clone(),
            width,
            quota: Quota::new(cluster.namespace_cache_bytes),
            watches: Arc::default(),
        }
    }

    /// Watches each namespace that is asked about by itself, and so needs no cluster-wide permission.
    pub fn per_namespace(cluster: &Cluster) -> Self {
        Self { width: Width::Namespace, ..Self::new(cluster) }
    }

    /// Watches each object that is asked about by itself, and so needs a permission for its name only.
    pub fn per_object(cluster: &Cluster) -> Self {
        Self { width: Width::Object, ..Self::new(cluster) }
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
        let watched = self.watched(kind, &Key::new(namespace, ""));
        pass.hold(watched.clone());
        watched.feed.health().await
    }

    /// Takes in what a write returned, so that the next pass need not wait for the watch.
    pub fn remember(&self, kind: &Kind, written: Object) {
        let watched = self.watches.lock().get(&self.watch_key(kind, &written.key)).and_then(Weak::upgrade);
        if let Some(watched) = watched {
            watched.answers.remember(written);
        }
    }

    fn watch_key(&self, kind: &Kind, key: &Key) -> (Kind, Key) {
        let part = |width, text| if self.width <= width { text } else { "" };
        (kind.clone(), Key::new(part(Width::Namespace, &key.namespace), part(Width::Object, &key.name)))
    }

    fn watched(&self, kind: &Kind, key: &Key) -> Arc<Watched> {
        let key = self.watch_key(kind, key);
        let mut watches = self.watches.lock();
        if let Some(watched) = watches.get(&key).and_then(Weak::upgrade) {
            return watched;
        }
        let answers = Arc::new(Answers::new(self.quota.clone()));
        let scope = Scope::default().in_namespace(&key.1.namespace);
        let scope = if key.1.name.is_empty() { scope } else { scope.named(&key.1.name) };
        let feed = Feed::start(self.cluster.clone(), kind.clone(), scope, Arc::downgrade(&answers));
        let watched = Arc::new(Watched { feed, answers });
        watches.retain(|_, watched| watched.strong_count() > 0);
        watches.insert(key, Arc::downgrade(&watched));
        watched
    }

    async fn ask(&self, pass: &Pass, kind: &Kind, question: Question) -> Result<Vec<Arc<Object>>, ApiError> {
        let watched = match &question {
            Question::Name(key) => self.watched(kind, key),
            Question::Labels { namespace, .. } => self.watched(kind, &Key::new(namespace, "")),
        };
        let answer = watched.answers.to(question);
        answer.notifier.subscribe(pass, ());
        pass.hold((watched.clone(), answer.clone()));

        let _reading = answer.reading.lock().await;
        let objects = match answer.known() {
            Some(objects) => objects,
            None => match self.read(&watched.feed, kind, &answer).await {
                Err(error) if error.is_forbidden() && self.cluster.has_lost(answer.question.namespace()).await => {
                    Vec::new()
                }
                objects => objects?,
            },
        };
        // The retry reads anew, and there may be room by then.
        if let Err(omitted) = objects.iter().try_for_each(|object| object.check_whole()) {
            answer.forget();
            return Err(ApiError::refused(413, format!("{} {}", kind.name, omitted.message)));
        }
        Ok(objects)
    }

    async fn read(&self, feed: &Feed, kind: &Kind, answer: &Arc<Answer>) -> Result<Vec<Arc<Object>>, ApiError> {
        // The watch must be running first, or a change just after the read would be lost.
        feed.health().await?;
        let scope = Scope::default().in_namespace(answer.question.namespace());
        // A list even for one name: the roles that Knative's add-ons bring allow `list` but not always `get`.
        let scope = match &answer.question {
            Question::Name(key) => scope.named(&key.name),
            Question::Labels { selector, .. } => scope.labelled(selector.to_string()),
        };
        answer.begin_read();
        let (objects, _) = feed::list(&self.cluster, kind, &scope).await.inspect_err(|_| answer.forget())?;
        Ok(answer.end_read(objects))
    }
}
