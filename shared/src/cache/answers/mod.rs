//! The questions that passes have asked about one kind, and their answers, which a watch keeps current.

mod index;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, MutexGuard};

use self::index::{Index, Term};
use super::{feed::Consumer, quota::Quota};
use crate::{
    Key, Object,
    api::selector::{Selector, SelectorExt},
    queue::Notifier,
};

pub(super) enum Question {
    Name(Key),
    Labels { namespace: String, selector: Selector },
}

pub(super) struct Answers(Mutex<State>, Arc<Quota>);

/// Its lock is taken before that of a [`Content`]. Dropping the last handle to an answer takes it too.
#[derive(Default)]
struct State {
    by_name: HashMap<Key, Weak<Answer>>,
    /// By namespace and the text of the selector.
    by_selector: HashMap<(String, String), Weak<Answer>>,
    /// Those of `by_selector`, each under its [`Answer::terms`].
    index: Index<Answer>,
    /// How far the watch has come.
    revision: u64,
}

/// It is kept current until its last handle is dropped.
pub(super) struct Answer {
    pub(super) question: Question,
    /// Lets many passes share one read.
    pub(super) reading: tokio::sync::Mutex<()>,
    pub(super) notifier: Notifier<()>,
    answers: Arc<Answers>,
    /// For a selector: an object has one of these when it comes to match.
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
    /// At first, after a read that failed, and after a gap in the watch. The next read will see all changes.
    #[default]
    Unread,
    Reading,
    Complete,
}

impl Question {
    pub(super) fn namespace(&self) -> &str {
        match self {
            Self::Name(Key { namespace, .. }) | Self::Labels { namespace, .. } => namespace,
        }
    }

    fn admits(&self, object: &Object) -> bool {
        match self {
            Self::Name(_) => true,
            Self::Labels { selector, .. } => selector.matches(&object.labels),
        }
    }
}

impl Answers {
    pub(super) fn new(quota: Arc<Quota>) -> Self {
        Self(Mutex::default(), quota)
    }

    /// The one answer to `question`, which is new and unread unless somebody still holds it.
    pub(super) fn to(self: &Arc<Self>, question: Question) -> Arc<Answer> {
        let State { by_name, by_selector, index, .. } = &mut *self.0.lock();
        let slot = match &question {
            Question::Name(key) => by_name.entry(key.clone()).or_default(),
            Question::Labels { namespace, selector } => {
                by_selector.entry((namespace.clone(), selector.to_string())).or_default()
            }
        };
        if let Some(answer) = slot.upgrade() {
            return answer;
        }
        let entry_terms = match &question {
            Question::Name(_) => Vec::new(),
            Question::Labels { namespace, selector } => index.terms_for(namespace, selector),
        };
        let answer = Arc::new(Answer {
            question,
            reading: tokio::sync::Mutex::default(),
            notifier: Notifier::default(),
            answers: self.clone(),
            entry_terms,
            content: Mutex::default(),
        });
        *slot = Arc::downgrade(&answer);
        answer.entry_terms.iter().for_each(|term| index.insert(term.clone(), &answer));
        answer
    }

    /// Takes in what a write returned, unless the watch is past it.
    pub(super) fn remember(&self, written: Object) {
        let state = self.0.lock();
        if written.revision() > state.revision {
            offer(state, &self.1, written, true);
        }
    }
}

/// Updates the answers under the lock, so that a remembered write and the watch cannot overtake each other.
fn offer(mut state: MutexGuard<'_, State>, quota: &Arc<Quota>, mut object: Object, exists: bool) {
    let mut answers = state.index.concerned_by(&object);
    answers.extend(state.by_name.get(&object.key).and_then(Weak::upgrade));
    if !answers.is_empty() {
        let held = answers.iter().find_map(|answer| answer.content.lock().objects.get(&object.key.name)?.1.clone());
        quota.admit(&mut object, held.as_deref());
    }
    let object = Arc::new(object);
    for answer in &answers {
        answer.offer(&mut state.index, &object, exists);
    }
    // Before the handles go.
    drop(state);
}

impl Consumer for Answers {
    const LISTS: bool = false;

    fn restart(&self, _: &str, _: Vec<Object>, revision: u64) {
        let mut state = self.0.lock();
        state.revision = revision;
        let all = Vec::from_iter(state.by_name.values().chain(state.by_selector.values()).filter_map(Weak::upgrade));
        drop(state);
        for answer in all {
            answer.forget();
            answer.notifier.notify(&());
        }
    }

    fn changed(&self, object: Object, exists: bool) {
        let mut state = self.0.lock();
        state.revision = object.revision();
        offer(state, &self.1, object, exists);
    }
}

impl Answer {
    /// The objects, by name, unless they have to be read first.
    pub(super) fn known(&self) -> Option<Vec<Arc<Object>>> {
        let content = self.content.lock();
        (content.phase == Phase::Complete).then(|| content.present())
    }

    /// From now on, notes the changes that a read may miss.
    pub(super) fn begin_read(self: &Arc<Self>) {
        self.refile(|content| *content = Content { phase: Phase::Reading, ..Content::default() });
    }

    /// The objects, by name, going by what was `read` and what has changed since [`Self::begin_read`].
    pub(super) fn end_read(self: &Arc<Self>, mut read: Vec<Object>) -> Vec<Arc<Object>> {
        read.iter_mut().for_each(|object| self.answers.1.admit(object, None));
        self.refile(|content| content.complete_with(read))
    }

    pub(super) fn forget(self: &Arc<Self>) {
        self.refile(|content| *content = Content::default());
    }

    /// Every object whose change matters to a selector's answer has one of these.
    fn terms(&self, content: &Content) -> Vec<Term> {
        let Question::Labels { namespace, .. } = &self.question else { return Vec::new() };
        let mut terms = self.entry_terms.clone();
        match content.phase {
            Phase::Unread => {}
            // The read may bring any object, in a version whose labels are gone by then.
            Phase::Reading => terms.push(Term::namespace(namespace)),
            Phase::Complete => terms.extend(content.objects.keys().map(|name| Term::name(namespace, name))),
        }
        terms
    }

    fn refile<T>(self: &Arc<Self>, edit: impl FnOnce(&mut Content) -> T) -> T {
        let mut state = self.answers.0.lock();
        let mut content = self.content.lock();
        self.terms(&content).into_iter().for_each(|term| state.index.remove(term, self));
        let result = edit(&mut content);
        self.terms(&content).into_iter().for_each(|term| state.index.insert(term, self));
        result
    }

    fn offer(self: &Arc<Self>, index: &mut Index<Self>, object: &Arc<Object>, exists: bool) {
        let belongs = exists && self.question.admits(object);
        let mut content = self.content.lock();
        if !content.put(object, belongs) {
            return;
        }
        if matches!(self.question, Question::Labels { .. }) && content.phase == Phase::Complete {
            let term = Term::name(&object.key.namespace, &object.key.name);
            if belongs { index.insert(term, self) } else { index.remove(term, self) }
        }
        drop(content);
        self.notifier.notify(&());
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        let mut state = self.answers.0.lock();
        self.terms(&self.content.lock()).into_iter().for_each(|term| state.index.remove(term, self));
        // The same question may have been asked anew in the meantime.
        let has_ended = |answer: &Weak<Self>| answer.strong_count() == 0;
        match &self.question {
            Question::Name(key) => {
                if state.by_name.get(key).is_some_and(has_ended) {
                    state.by_name.remove(key);
                }
            }
            Question::Labels { namespace, selector } => {
                let key = (namespace.clone(), selector.to_string());
                if state.by_selector.get(&key).is_some_and(has_ended) {
                    state.by_selector.remove(&key);
                }
            }
        }
    }
}

impl Content {
    /// Tells whether the answer may have changed.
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
