//! A KafkaSource delivers the records of a topic to a Service.

use std::time::Duration;

use super::{apply, follow, kubectl};
use crate::{Kafka, Namespace};

pub(super) async fn show(namespace: &Namespace) {
    Kafka::fetch();
    // A JVM is slow to start on a small machine.
    let patience = Duration::from_secs(180);
    let kafka = namespace.cluster().namespace_named("kafka").await.within(patience);
    kubectl(&kafka, &["apply", "-f", "examples/kafka-broker.yaml"]).await;
    kafka.wait_rollout("kafka").await;

    apply(namespace, "examples/kafkasource.yaml").await;
    namespace.within(patience).wait_ready("kafkasource", "payments").await;
    kubectl(namespace, &["get", "kafkasources,consumergroups,consumers"]).await;
    follow(namespace, "payment-display", 3).await;
}
