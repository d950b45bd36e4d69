//! An inverted index of selector queries, so that a change is tested only against those that it may affect.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use crate::{
    Object,
    api::selector::{Expression, Selector},
};

/// An index key: a namespace, a name, a label key or a label. It is one string, because the index holds many.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Term(String);

impl Term {
    pub(super) fn namespace(namespace: &str) -> Self {
        Self(namespace.to_owned())
    }

    pub(super) fn name(namespace: &str, name: &str) -> Self {
        Self(format!("{namespace}/{name}"))
    }

    fn label_key(namespace: &str, key: &str) -> Self {
        Self(format!("{namespace} {key}"))
    }

    fn label(namespace: &str, key: &str, value: &str) -> Self {
        Self(format!("{namespace} {key}={value}"))
    }

    /// Terms of which every object that meets `expression` has one. `None` for a negative expression.
    fn required_by(namespace: &str, expression: Expression) -> Option<Vec<Self>> {
        match expression {
            Expression::Equal(key, value) => Some(vec![Self::label(namespace, &key, &value)]),
            Expression::In(key, values) => {
                Some(values.iter().map(|value| Self::label(namespace, &key, value)).collect())
            }
            Expression::Exists(key) => Some(vec![Self::label_key(namespace, &key)]),
            Expression::NotEqual(..) | Expression::NotIn(..) | Expression::DoesNotExist(_) => None,
        }
    }

    fn all_of(object: &Object) -> impl Iterator<Item = Self> {
        let namespace = &object.key.namespace;
        let of_label =
            |(key, value): (&String, &String)| [Self::label_key(namespace, key), Self::label(namespace, key, value)];
        let of_key = [Self::namespace(namespace), Self::name(namespace, &object.key.name)];
        of_key.into_iter().chain(object.labels.iter().flat_map(of_label))
    }
}

pub(super) struct Index<T> {
    /// By term, then by the item's address, which is unique for as long as the map points to it.
    entries: BTreeMap<(Term, usize), Weak<T>>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new() }
    }
}

impl<T> Index<T> {
    /// Terms of which every match of `selector` has one.
    ///
    /// They come from the expression with the fewest index entries, because selectors tend to share a label such as
    /// `created-by`, and to differ in another.
    pub(super) fn terms_for(&self, namespace: &str, selector: &Selector) -> Vec<Term> {
        let choices = selector.clone().into_iter().filter_map(|expression| Term::required_by(namespace, expression));
        let rarest = choices.min_by_key(|terms| terms.iter().flat_map(|term| self.under(term.clone())).count());
        rarest.unwrap_or_else(|| vec![Term::namespace(namespace)])
    }

    pub(super) fn insert(&mut self, term: Term, item: &Arc<T>) {
        self.entries.insert((term, Arc::as_ptr(item).addr()), Arc::downgrade(item));
    }

    pub(super) fn remove(&mut self, term: Term, item: &T) {
        self.entries.remove(&(term, std::ptr::from_ref(item).addr()));
    }

    /// The items that are indexed under any term of `object`, each once.
    pub(super) fn candidates_for(&self, object: &Object) -> Vec<Arc<T>> {
        if self.is_empty() {
            return Vec::new();
        }
        let mut items = Vec::from_iter(Term::all_of(object).flat_map(|term| self.under(term)));
        // Deduplicate before the upgrade. Dropping an `Arc` here could drop its item, which then locks this index to
        // leave it.
        items.sort_unstable_by_key(|item| item.as_ptr());
        items.dedup_by_key(|item| item.as_ptr());
        items.into_iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn under(&self, term: Term) -> impl Iterator<Item = &Weak<T>> {
        self.entries.range((term.clone(), 0)..=(term, usize::MAX)).map(|(_, item)| item)
    }
}
