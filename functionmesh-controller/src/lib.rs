//! Turns a FunctionMesh into Functions, Sources and Sinks, and each of those into running Pulsar instances.
//! `docs/functionmesh.md` is the manual.

mod api;
mod metrics;
mod reconcile;
mod resources;
mod settings;
mod status;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

use shared::{
    Kind, Process,
    cache::{Scope, Store},
    children::Children,
    process::Controller,
};

use self::{
    api::{ComponentType, FUNCTION_MESH},
    reconcile::{BackendConfigs, ComponentReconciler, Context, MeshReconciler, VerticalAutoscalers},
    resources::{COMPONENT_LABEL, PREDECESSORS},
    settings::Settings,
};

const CONTROLLER: Controller =
    Controller { name: env!("CARGO_PKG_NAME"), about: env!("CARGO_PKG_DESCRIPTION"), crds: api::crds };

const AUTOSCALER: Kind = Kind::new("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");

/// Runs the controller, or the sub-command that the command line names.
pub fn main() -> anyhow::Result<()> {
    shared::process::main(&CONTROLLER, start)
}

/// Loads the caches, then starts a reconciler for each kind.
async fn start(process: Process, settings: Settings) -> anyhow::Result<()> {
    let settings = settings.with_config_file()?;
    LazyLock::force(&metrics::CLEANUPS);
    let (cluster, scope) = (process.cluster(), Scope::default().in_namespace(&settings.watched_namespace));
    let labelled = scope.clone().labelled(COMPONENT_LABEL);
    let components = ComponentType::ALL
        .map(|component_type| (component_type, Store::start(cluster, component_type.kind(), scope.clone())));
    let children = [Kind::STATEFUL_SET, Kind::SERVICE, AUTOSCALER, Kind::JOB]
        .map(|kind| Store::start(cluster, kind, labelled.clone()));
    let pods = Store::start_indexed(cluster, Kind::POD, labelled.clone(), reconcile::stateful_set_of);
    let meshes = settings.enable_function_mesh_controller.then(|| Store::start(cluster, FUNCTION_MESH, scope.clone()));
    let backend_configs = BackendConfigs::start(&process, &settings, scope).await;
    for store in components.iter().map(|(_, store)| store).chain(&children).chain([&pods]).chain(&meshes) {
        store.synced().await;
    }

    let [stateful_sets, services, autoscalers, jobs] = children;
    let context = Arc::new(Context {
        process: process.clone(),
        settings,
        backend_configs,
        stateful_sets: Children::new(cluster, stateful_sets.clone(), PREDECESSORS),
        stateful_set_store: stateful_sets,
        services: Children::new(cluster, services, PREDECESSORS),
        autoscalers: Children::new(cluster, autoscalers, PREDECESSORS),
        vertical_autoscalers: VerticalAutoscalers::new(cluster, labelled),
        pods,
        jobs,
    });
    for (component_type, store) in &components {
        let reconciler =
            ComponentReconciler { component_type: *component_type, store: store.clone(), context: context.clone() };
        shared::reconcile::start(&process, store, reconciler);
    }
    if let Some(meshes) = &meshes {
        shared::reconcile::start(&process, meshes, MeshReconciler { cluster: cluster.clone(), components });
    }
    Ok(())
}
