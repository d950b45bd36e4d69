//! A NATSTrigger delivers the messages of a subject to a Service.

use super::{apply, follow, kubectl};
use crate::{Namespace, tools};

pub(super) async fn show(namespace: &Namespace) {
    tools::NATS.fetch().unwrap_or_else(|error| panic!("{error:#}"));
    let nats = namespace.cluster().namespace_named("nats-io").await;
    kubectl(&nats, &["apply", "-f", "examples/nats-server.yaml"]).await;
    nats.wait_rollout("nats").await;

    apply(namespace, "examples/nats-trigger.yaml").await;
    namespace.wait_ready("natstrigger", "orders").await;
    kubectl(namespace, &["get", "natstriggers"]).await;
    follow(namespace, "order-display", 3).await;
}
