//! Caches that watches keep current. A read subscribes its [`crate::Pass`] to what it read.
//!
//! A [`Store`] holds every object in a scope: our own kinds and their children. A [`Lookup`] holds only
//! what some pass has asked for: sinks, subjects and Secrets.

mod lookup;
mod queries;
mod quota;
mod store;
mod watcher;

use std::collections::BTreeSet;

use serde_json::Value;

pub(crate) use self::store::Change;
pub use self::{lookup::Lookup, store::Store};
use crate::Object;

/// The annotation in which our pods report on an object. A change of it is no edit, and gets no priority.
pub const REPORT_ANNOTATION: &str = "weir.dev/report";

/// Which objects of a kind to watch. The default is all, in every namespace that this process serves.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub(crate) namespace: String,
    pub(crate) labels: Option<String>,
    name: Option<String>,
    also_in: Option<String>,
    summary: Option<Summary>,
}

/// Gives the fields that a cache keeps in place of an object's own.
type Summary = fn(&Object) -> Value;

impl Scope {
    /// Only those in `namespace`. An empty one stands for all.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    /// Also those in `namespace`, even if this process does not serve it.
    pub fn also_in(self, namespace: &str) -> Self {
        Self { also_in: Some(namespace.to_owned()), ..self }
    }

    /// Only those that match a label selector such as `a=b`.
    pub fn labelled(self, selector: impl Into<String>) -> Self {
        Self { labels: Some(selector.into()), ..self }
    }

    /// Only the one of this name. RBAC can then be limited to it with `resourceNames`.
    ///
    /// Without a namespace, it is a cluster-scoped object.
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    /// Makes a store hold only the metadata and the `summary` of each object, for kinds that are large.
    pub fn summarised(self, summary: fn(&Object) -> Value) -> Self {
        Self { summary: Some(summary), ..self }
    }

    /// `object` as a cache holds it.
    fn reduce(&self, mut object: Object) -> Object {
        if let Some(summary) = self.summary {
            object.summarise(&summary(&object));
        }
        object
    }

    /// Splits it into one scope per watch, since a watch covers either one namespace or all.
    fn split(self, served: &[String]) -> Vec<Self> {
        if served.is_empty() || !self.namespace.is_empty() || self.name.is_some() {
            return vec![self];
        }
        let namespaces: BTreeSet<_> = served.iter().chain(&self.also_in).collect();
        namespaces.into_iter().map(|namespace| self.clone().in_namespace(namespace)).collect()
    }

    pub(crate) fn field_selector(&self) -> Option<String> {
        let escaped = |name: &String| name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        self.name.as_ref().map(|name| format!("metadata.name={}", escaped(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_scope_of_all_namespaces_is_narrowed_to_the_served_ones() {
        let all = Scope::default;
        for (scope, served, watched) in [
            (all(), &[][..], &[""][..]),
            (all().also_in("own"), &[], &[""]),
            (all(), &["b", "a", "b"], &["a", "b"]),
            (all().also_in("own"), &["a"], &["a", "own"]),
            (all().also_in("a"), &["a"], &["a"]),
            (all().in_namespace("own"), &["a"], &["own"]),
            (all().named("cluster-scoped"), &["a"], &[""]),
        ] {
            let parts = scope.clone().split(&Vec::from_iter(served.iter().map(ToString::to_string)));
            assert_eq!(Vec::from_iter(parts.iter().map(|part| &part.namespace)), watched, "{scope:?}");
        }
    }
}
