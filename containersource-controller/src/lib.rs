//! Serves Knative's ContainerSource and SinkBinding. `docs/containersource.md` is the manual.

mod api;
mod bindings;
mod knative_leases;
mod metrics;
mod reconcile;
mod resources;
mod status;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod trust_bundles;
mod watched_object;
mod webhook;

use std::sync::Arc;

use shared::{
    Key, Kind, Process,
    api::{
        destination::{Resolver, SinkFlags},
        knative::FEATURES,
    },
    cache::{Lookup, Scope, Store},
    children::{Children, Repairs},
};

use self::{
    api::{BINDING, SOURCE},
    bindings::Bindings,
    knative_leases::LeaseFlags,
    reconcile::{BindingReconciler, Oidc, SourceReconciler, Subjects},
    resources::{PREDECESSORS, deployment, trust_bundle, webhook_entries::SelectionMode},
    trust_bundles::TrustBundles,
    watched_object::WatchedObject,
    webhook::{WebhookFlags, Webhooks},
};

/// The flags of this controller, beside those that all have.
#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    sinks: SinkFlags,
    #[command(flatten)]
    webhook: WebhookFlags,
    #[command(flatten)]
    knative_leases: LeaseFlags,
    /// Where config-features and the trust bundles are [default: the system namespace]
    #[arg(long, env = "WEIR_KNATIVE_NAMESPACE")]
    knative_namespace: Option<String>,
    /// The controller's own ServiceAccount, whose writes bypass the binding webhook
    #[arg(long, env = "WEIR_SERVICE_ACCOUNT", default_value = "")]
    service_account: String,
    /// "inclusion" has the webhook see only labelled namespaces and workloads; anything else is "exclusion"
    #[arg(long, env = "SINK_BINDING_SELECTION_MODE", default_value = "exclusion")]
    selection_mode: SelectionMode,
}

const CONTROLLER: shared::process::Controller = shared::controller!(api::crds);

/// Runs the controller, or the sub-command that the command line names.
pub fn main() -> anyhow::Result<()> {
    shared::process::main(&CONTROLLER, start)
}

/// Loads the caches, then starts the webhooks and both reconcilers.
pub async fn start(process: Process, flags: Flags) -> anyhow::Result<()> {
    let cluster = process.cluster();
    if let Some(preview) = cluster.preview() {
        preview.tolerate(&["SubjectMissing"]);
    }
    let all = Scope::default;
    let knative_namespace = flags.knative_namespace.unwrap_or_else(|| process.namespace().to_owned());
    knative_leases::start(&process, flags.knative_leases, &knative_namespace).await;
    let sources = Store::load(cluster, SOURCE, all()).await;
    let binding_store = Store::load_indexed(cluster, BINDING, all(), bindings::index_terms).await;
    let deployments =
        Children::load(cluster, Kind::DEPLOYMENT, all().labelled(deployment::selector()), PREDECESSORS).await;
    let bundles =
        all().also_in(&knative_namespace).labelled(trust_bundle::selector()).summarised(trust_bundle::summary);
    let bundles = Store::load(cluster, Kind::CONFIG_MAP, bundles).await;
    let features = WatchedObject::load(cluster, Kind::CONFIG_MAP, Key::new(&knative_namespace, FEATURES)).await;
    let webhooks = Webhooks::load(&process, flags.webhook).await;

    let lookup = Lookup::new(cluster);
    let trust_bundles = Arc::new(TrustBundles::new(&process, knative_namespace, bundles, binding_store.clone()));
    let bindings = Bindings { store: binding_store.clone(), trust_bundles };
    if let Some(webhooks) = &webhooks {
        let own_user = format!("system:serviceaccount:{}:{}", process.namespace(), flags.service_account);
        webhooks.serve(&process, &lookup, &bindings, flags.selection_mode, own_user)?;
    }
    let source_reconciler = SourceReconciler {
        bindings: bindings.clone(),
        binding_children: Children::new(cluster, binding_store.clone(), PREDECESSORS),
        deployments,
    };
    let binding_reconciler = BindingReconciler {
        resolver: Resolver::new(cluster, &lookup, flags.sinks),
        oidc: Oidc::new(cluster, features),
        subjects: Subjects {
            process: process.clone(),
            lookup,
            bindings,
            webhooks,
            mode: flags.selection_mode,
            repairs: Repairs::default(),
        },
    };
    shared::reconcile::start(&process, &sources, source_reconciler);
    shared::reconcile::start(&process, &binding_store, binding_reconciler);
    Ok(())
}
