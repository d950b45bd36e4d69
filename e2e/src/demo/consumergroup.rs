//! A KafkaSource delivers the records of a topic to a Service.

use super::{PATIENCE, apply, follow, kubectl, start_kafka};
use crate::Namespace;

pub(super) async fn show(namespace: &Namespace) {
    start_kafka(namespace.cluster()).await;
    apply(namespace, "examples/kafkasource.yaml").await;
    namespace.within(PATIENCE).wait_ready("kafkasource", "payments").await;
    kubectl(namespace, &["get", "kafkasources,consumergroups,consumers"]).await;
    follow(namespace, "payment-display", 3).await;
}
