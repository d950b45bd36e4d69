//! The two webhooks, and the upkeep of their configuration.

mod binding;
mod certificate;
mod defaulting;
mod review;
mod server;

use std::{collections::HashMap, sync::Arc, time::Duration};

use shared::{Cluster, Kind, Pass, Process, watch::Lookup};

pub(crate) use self::server::{WebhookFlags, Webhooks};
use crate::{
    api::Subject,
    bindings::Bindings,
    resources::webhook_entries::{self, Named, SelectionMode, Settings},
};

/// No watch tells when a kind is installed or opened to us.
const UNKNOWN_KIND_POLL: Duration = Duration::from_secs(10);

pub(crate) fn serve(
    process: &Process,
    webhooks: &Webhooks,
    lookup: &Lookup,
    bindings: &Bindings,
    mode: SelectionMode,
    own_user: String,
) -> anyhow::Result<()> {
    let claims = bindings.clone();
    let routes = review::route("/defaulting", async |request| defaulting::review(&request))
        .merge(review::route("/sinkbindings", move |request| binding::review(claims.clone(), request)));
    let served = process.cluster().namespaces().to_vec();
    let settings = Settings { mode, own_namespace: process.namespace().to_owned(), own_user, served };
    let upkeep = Arc::new((process.cluster().clone(), lookup.clone(), bindings.clone(), settings));
    webhooks.serve(routes, move |pass, mut entries| {
        let upkeep = upkeep.clone();
        async move {
            let (cluster, lookup, bindings, settings) = &*upkeep;
            webhook_entries::configure(&mut entries, &named(&pass, cluster, lookup, bindings).await, settings);
            entries
        }
    })
}

async fn named(pass: &Pass, cluster: &Cluster, lookup: &Lookup, bindings: &Bindings) -> Vec<Named> {
    let (mut named, mut kinds) = (Vec::new(), HashMap::new());
    for binding in bindings.standalone(pass) {
        let Some((Subject { api_version, kind, .. }, target)) = Subject::of(&binding) else { continue };
        let namespace = binding.key.namespace.clone();
        // By namespace too, because one may be closed to us while the others are not.
        let key = (namespace.clone(), (api_version, kind));
        if !kinds.contains_key(&key) {
            kinds.insert(key.clone(), bindable(pass, cluster, lookup, &key.1, &namespace).await);
        }
        match &kinds[&key] {
            Some(kind) => named.push(Named { kind: kind.clone(), namespace, target }),
            None => pass.again_in(UNKNOWN_KIND_POLL),
        }
    }
    named
}

/// Only kinds that we may watch, so that a tenant cannot route any other through the webhook.
async fn bindable(
    pass: &Pass,
    cluster: &Cluster,
    lookup: &Lookup,
    (api_version, kind): &(String, String),
    namespace: &str,
) -> Option<Kind> {
    let kind = cluster.discover(api_version, kind).await.ok()?;
    let closed = lookup.health(pass, &kind, namespace).await.is_err_and(|e| e.is_forbidden() || e.is_not_found());
    (!closed).then_some(kind)
}
