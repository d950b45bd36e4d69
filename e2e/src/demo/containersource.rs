//! A ContainerSource sends heartbeats to a Service.

use super::{apply, follow, kubectl};
use crate::Namespace;

pub(super) async fn show(namespace: &Namespace) {
    apply(namespace, "examples/containersource.yaml").await;
    namespace.wait_ready("containersource", "heartbeat").await;
    namespace.wait_rollout("event-display").await;
    kubectl(namespace, &["get", "containersources,sinkbindings,deployments"]).await;
    follow(namespace, "event-display", 3).await;
}
