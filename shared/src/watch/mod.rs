//! Caches that watches keep current. A read subscribes its [`crate::Pass`] to what it read.
//!
//! A [`Mirror`] holds every object in a scope: our own kinds and their children. A [`Lookup`] holds only
//! what some pass has asked for: sinks, subjects and Secrets.

mod feed;
mod lookup;
mod mirror;

pub(crate) use self::mirror::Change;
pub use self::{lookup::Lookup, mirror::Mirror};

/// Which objects of a kind to watch. The default is all, in every namespace.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub(crate) namespace: String,
    pub(crate) labels: Option<String>,
    name: Option<String>,
}

impl Scope {
    /// Only those in `namespace`. An empty one stands for all.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    /// Only those that match a label selector such as `a=b`.
    pub fn labelled(self, selector: impl Into<String>) -> Self {
        Self { labels: Some(selector.into()), ..self }
    }

    /// Only the one of this name. RBAC can then be limited to it with `resourceNames`.
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    pub(crate) fn field_selector(&self) -> Option<String> {
        let escaped = |name: &String| name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        self.name.as_ref().map(|name| format!("metadata.name={}", escaped(name)))
    }
}
