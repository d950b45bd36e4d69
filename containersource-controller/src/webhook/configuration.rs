//! Keeps the certificate and the MutatingWebhookConfiguration current.
//!
//! The chart creates the configuration, so that it is deleted with the release, and omits the fields that the leader
//! fills in. Applying the chart again therefore undoes nothing.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use shared::{
    Cluster, Failure, Kind, Object, Pass, Process,
    cache::Lookup,
    children::owner,
    queue::{self, RunsOn},
};

use super::{
    certificate::{self, Credentials},
    secret_path,
    state::{CONFIGURATION, Webhooks},
};
use crate::{
    api::{Subject, SubjectKind},
    bindings::Bindings,
    resources::webhook_entries::{self, ResolvedSubject, Settings},
    watched_object::WatchedObject,
};

/// How often to retry an unusable kind. No watch event tells when it is installed or we are granted access.
const UNKNOWN_KIND_POLL: Duration = Duration::from_secs(10);

pub(super) struct ConfigurationReconciler {
    pub(super) cluster: Cluster,
    pub(super) webhooks: Webhooks,
    pub(super) lookup: Lookup,
    pub(super) bindings: Bindings,
    pub(super) settings: Settings,
}

impl ConfigurationReconciler {
    pub(super) fn start(self, process: &Process) {
        let reconciler = Arc::new(self);
        queue::singleton(process, "webhook-configuration", RunsOn::Leader, move |pass| {
            let reconciler = reconciler.clone();
            async move { reconciler.run(&pass).await }
        });
    }

    async fn run(&self, pass: &Pass) -> Result<(), Failure> {
        let watched = &self.webhooks.configuration;
        let configuration = watched.get(pass).ok_or_else(|| {
            let message = format!("{} {} does not exist: apply the chart again", CONFIGURATION.name, watched.key);
            Failure::stalled("WebhookMissing", message)
        })?;
        let stored = self.webhooks.entries(pass);
        let Some(service) = stored.iter().find_map(|entry| entry["clientConfig"]["service"]["name"].as_str()) else {
            return Err(Failure::stalled("WebhookMissing", "the webhook configuration names no Service"));
        };
        let host = format!("{service}.{}.svc", self.settings.own_namespace);
        let credentials = self.ensure_credentials(pass, &configuration, &host).await?;

        let mut wanted = stored.clone();
        for entry in &mut wanted {
            entry["clientConfig"]["caBundle"] = json!(credentials.trusted);
        }
        secret_path::ensure(&mut wanted)?;
        webhook_entries::configure(&mut wanted, &self.resolve_subjects(pass).await, &self.settings);
        let patch = json_patch::diff(&json!({"webhooks": stored}), &json!({"webhooks": wanted}));
        if !patch.is_empty() {
            watched.store.remember(self.cluster.patch(&CONFIGURATION, &configuration, patch).await?);
        }
        Ok(())
    }

    async fn ensure_credentials(
        &self,
        pass: &Pass,
        configuration: &Object,
        host: &str,
    ) -> Result<Credentials, Failure> {
        pass.requeue_after(certificate::CHECK_INTERVAL);
        let now = Timestamp::now();
        let secret = self.webhooks.secret.get(pass);
        let stored = secret.as_deref().and_then(Credentials::of);
        if let Some(stored) = stored.clone().filter(|stored| stored.is_valid_for(host, now)) {
            return Ok(stored);
        }
        tracing::info!(host, "issuing a webhook certificate");
        let issued = Credentials::issue(host, now, stored.as_ref())?;
        let WatchedObject { key, store } = &self.webhooks.secret;
        store.remember(match secret {
            Some(secret) => self.cluster.set(&Kind::SECRET, &secret, &[("/data", json!(issued))]).await?,
            None => {
                // Owned by the configuration, so that uninstalling leaves no key behind.
                let owners = [owner::reference(&CONFIGURATION, configuration)];
                let secret = json!({"metadata": {"name": key.name, "ownerReferences": owners}, "data": issued});
                self.cluster.create(&Kind::SECRET, &key.namespace, &secret).await?
            }
        });
        Ok(issued)
    }

    /// The subjects of all standalone bindings whose kind can be bound.
    async fn resolve_subjects(&self, pass: &Pass) -> Vec<ResolvedSubject> {
        let mut subjects = Vec::new();
        // Keyed by namespace too, because RBAC may forbid one namespace and allow the others.
        let mut kinds = HashMap::new();
        for binding in self.bindings.standalone(pass) {
            let Some((subject, target)) = Subject::of(&binding) else { continue };
            let namespace = binding.key.namespace.clone();
            let key = (namespace.clone(), subject.versioned_kind());
            if !kinds.contains_key(&key) {
                kinds.insert(key.clone(), self.bindable_kind(pass, &subject.versioned_kind(), &namespace).await);
            }
            match &kinds[&key] {
                Some(kind) => subjects.push(ResolvedSubject { kind: kind.clone(), namespace, target }),
                None => pass.requeue_after(UNKNOWN_KIND_POLL),
            }
        }
        subjects
    }

    /// Resolves `kind` if we may watch it, so that a tenant cannot route any other kind through the webhook.
    async fn bindable_kind(&self, pass: &Pass, kind: &SubjectKind, namespace: &str) -> Option<Kind> {
        let kind = self.cluster.discover(&kind.api_version, &kind.name).await.ok()?;
        let health = self.lookup.health(pass, &kind, namespace).await;
        let inaccessible = health.is_err_and(|error| error.is_inaccessible());
        (!inaccessible).then_some(kind)
    }
}
