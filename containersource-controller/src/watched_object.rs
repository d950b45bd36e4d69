//! A watch on a single named object.

use std::sync::Arc;

use shared::{
    Cluster, Key, Kind, Object, Pass,
    cache::{Scope, Store},
};

/// A store that holds only one object, so that RBAC can be limited to its name.
#[derive(Clone)]
pub(crate) struct WatchedObject {
    pub(crate) key: Key,
    pub(crate) store: Store,
}

impl WatchedObject {
    pub(crate) async fn load(cluster: &Cluster, kind: Kind, key: Key) -> Self {
        let scope = Scope::default().in_namespace(&key.namespace).named(&key.name);
        Self { key, store: Store::load(cluster, kind, scope).await }
    }

    pub(crate) fn get(&self, pass: &Pass) -> Option<Arc<Object>> {
        self.store.get(pass, &self.key)
    }
}
