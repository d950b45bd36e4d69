//! Starts the watches, and a reconciler for each kind.

mod backend;
mod cleanup;
mod component;
mod mesh;
mod rollout;
mod vertical;

use std::sync::{Arc, LazyLock};

use shared::{
    Cluster, Kind, Process,
    apply::Children,
    reconcile,
    watch::{Mirror, Scope},
};

use self::{backend::Backends, component::Components, mesh::Meshes, vertical::VerticalAutoscalers};
use crate::{
    api::{FUNCTION_MESH, Role},
    metrics,
    resources::COMPONENT_LABEL,
    settings::Settings,
};

const AUTOSCALER: Kind = Kind::new("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");

/// Upstream's field manager is named after its binary.
const PREDECESSORS: &[&str] = &["manager"];

/// What the reconcilers of the three kinds of component share.
struct Context {
    process: Process,
    settings: Settings,
    backends: Backends,
    stateful_sets: Children,
    stateful_set_cache: Mirror,
    services: Children,
    autoscalers: Children,
    vertical_autoscalers: VerticalAutoscalers,
    pods: Mirror,
    jobs: Mirror,
}

impl Context {
    fn cluster(&self) -> &Cluster {
        self.process.cluster()
    }
}

pub(crate) async fn start(process: Process, settings: Settings) -> anyhow::Result<()> {
    let settings = settings.with_config_file()?;
    LazyLock::force(&metrics::CLEANUPS);
    let (cluster, scope) = (process.cluster(), Scope::default().in_namespace(&settings.watched_namespace));
    let labelled = scope.clone().labelled(COMPONENT_LABEL);
    let components = Role::ALL.map(|role| (role, Mirror::start(cluster, role.kind(), scope.clone())));
    let children = [Kind::STATEFUL_SET, Kind::SERVICE, AUTOSCALER, Kind::POD, Kind::JOB]
        .map(|kind| Mirror::start(cluster, kind, labelled.clone()));
    let meshes = settings.enable_function_mesh_controller.then(|| Mirror::start(cluster, FUNCTION_MESH, scope.clone()));
    let backends = Backends::start(&process, &settings, scope).await;
    for mirror in components.iter().map(|(_, mirror)| mirror).chain(&children).chain(&meshes) {
        mirror.synced().await;
    }

    let [stateful_sets, services, autoscalers, pods, jobs] = children;
    let context = Arc::new(Context {
        process: process.clone(),
        settings,
        backends,
        stateful_sets: Children::new(cluster, stateful_sets.clone(), PREDECESSORS),
        stateful_set_cache: stateful_sets,
        services: Children::new(cluster, services, PREDECESSORS),
        autoscalers: Children::new(cluster, autoscalers, PREDECESSORS),
        vertical_autoscalers: VerticalAutoscalers::new(cluster, labelled),
        pods,
        jobs,
    });
    for (role, mirror) in &components {
        reconcile::start(
            &process,
            mirror,
            Components { role: *role, mirror: mirror.clone(), context: context.clone() },
        );
    }
    if let Some(meshes) = &meshes {
        reconcile::start(&process, meshes, Meshes { cluster: cluster.clone(), components });
    }
    Ok(())
}
