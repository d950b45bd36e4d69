//! A NATSTrigger delivers the messages of a subject to a Service.

use super::{apply, follow, kubectl, start_nats};
use crate::Namespace;

pub(super) async fn show(namespace: &Namespace) {
    start_nats(namespace.cluster()).await;
    apply(namespace, "examples/nats-trigger.yaml").await;
    namespace.wait_ready("natstrigger", "orders").await;
    kubectl(namespace, &["get", "natstriggers"]).await;
    follow(namespace, "order-display", 3).await;
}
