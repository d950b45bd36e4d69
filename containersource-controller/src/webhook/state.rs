//! What the webhook's server, its configuration's reconciler and the binding reconciler all read.

use std::{net::SocketAddr, sync::Arc};

use serde_json::Value;
use shared::{Kind, Pass};

use super::probe::{Probe, Reachability};
use crate::watched_object::WatchedObject;

pub(super) const CONFIGURATION: Kind =
    Kind::new("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");

/// One MutatingWebhookConfiguration, and the Secret with its server's certificate.
#[derive(Clone)]
pub(crate) struct Webhooks {
    pub(super) address: SocketAddr,
    pub(super) configuration: WatchedObject,
    pub(super) secret: WatchedObject,
    pub(super) probe: Arc<Probe>,
}

impl Webhooks {
    /// The entries of the configuration as they are stored now.
    pub(crate) fn entries(&self, pass: &Pass) -> Vec<Value> {
        self.configuration.get(pass).and_then(|object| object.parse("webhooks").ok()).unwrap_or_default()
    }

    /// Whether the API server can call the webhook, as far as the leader knows.
    pub(crate) fn reachability(&self, pass: &Pass) -> Reachability {
        self.probe.reachability(pass)
    }
}
