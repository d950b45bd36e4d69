//! VerticalPodAutoscalers, whose API is optional and may be installed at any time.

use std::sync::OnceLock;

use shared::{
    Cluster, Failure,
    cache::{Scope, Store},
    children::Children,
};

use crate::resources::PREDECESSORS;

pub(crate) struct VerticalAutoscalers {
    cluster: Cluster,
    scope: Scope,
    children: OnceLock<Children>,
}

impl VerticalAutoscalers {
    pub(crate) fn new(cluster: &Cluster, scope: Scope) -> Self {
        Self { cluster: cluster.clone(), scope, children: OnceLock::new() }
    }

    /// Starts the watch on first use. `None` if the cluster does not serve the kind.
    pub(super) async fn children(&self) -> Result<Option<Children>, Failure> {
        let children = match self.children.get() {
            Some(children) => children,
            None => match self.cluster.discover("autoscaling.k8s.io/v1", "VerticalPodAutoscaler").await {
                Ok(kind) => self.children.get_or_init(|| {
                    Children::new(&self.cluster, Store::start(&self.cluster, kind, self.scope.clone()), PREDECESSORS)
                }),
                Err(error) if error.is_not_found() => return Ok(None),
                Err(error) => return Err(error.into()),
            },
        };
        match children.health().await {
            Ok(()) => Ok(Some(children.clone())),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}
