//! The passes of a mesh and of its three kinds of component.

mod backend;
mod cleanup;
mod component;
mod mesh;
mod rollout;
mod vpa;

use shared::{Cluster, Process, cache::Store, children::Children};

pub(crate) use self::{
    backend::BackendConfigs, cleanup::stateful_set_of, component::ComponentReconciler, mesh::MeshReconciler,
    vpa::VerticalAutoscalers,
};
use crate::settings::Settings;

/// What the reconcilers of the three kinds of component share.
pub(crate) struct Context {
    pub(crate) process: Process,
    pub(crate) settings: Settings,
    pub(crate) backend_configs: BackendConfigs,
    pub(crate) stateful_sets: Children,
    pub(crate) stateful_set_store: Store,
    pub(crate) services: Children,
    pub(crate) autoscalers: Children,
    pub(crate) vertical_autoscalers: VerticalAutoscalers,
    /// Indexed by [`stateful_set_of`].
    pub(crate) pods: Store,
    pub(crate) jobs: Store,
}

impl Context {
    fn cluster(&self) -> &Cluster {
        self.process.cluster()
    }
}
