//! KafkaSource, ConsumerGroup and Consumer.

use serde_json::{Value, json};

use super::{Broker, Descriptor, GROUPS, Growth, service_ref};
use crate::{Json, demo, manifest::object};

pub const CONSUMER_GROUP: Descriptor = Descriptor {
    chart: "consumergroup-controller",
    workers: &["consumergroup-dispatcher"],
    brokers: &[Broker::Kafka],
    // The dispatchers keep the direct way to the API server.
    fault_values: "{scheduler: {minDispatchers: 1}, dispatcher: {extraEnv: []}}",
    sample: SAMPLE,
    crd: "kafkasources.sources.knative.dev",
    inventory: &[("kafkasources", 1), ("consumergroups", 1), ("consumers", 1), (GROUPS, 1)],
    marked: &["consumers"],
    telling_write: "/consumers/",
    workload: Some(WORKLOAD),
    faulty: FAULTY,
    demo: Some(|ns| {
        let kinds = "kafkasources,consumergroups,consumers";
        Box::pin(demo::example(ns, "examples/kafkasource.yaml", "payments", kinds, "payment-display"))
    }),
    growth: Some(Growth {
        plural: "groups",
        usual: 100,
        values: pool_that_never_starts,
        kind: ["sources.knative.dev", "v1", "KafkaSource"],
        object: source,
        converged: |source| source.condition("Ready")["reason"] == "BindInProgress",
        edit: |word| json!({"spec": {"ceOverrides": {"extensions": {"mark": word}}}}),
        served: (["internal.kafka.eventing.knative.dev", "v1alpha1", "Consumer"], |_| true),
    }),
    ..Descriptor::PLAIN
};

const SAMPLE: &str = "
apiVersion: sources.knative.dev/v1
kind: KafkaSource
metadata: {name: $NAME, annotations: {weir.dev/deletion-policy: delete}}
spec: {bootstrapServers: [$KAFKA], topics: [input], ceOverrides: {extensions: {mark: $MARK}}, sink: $SINK}
";

const WORKLOAD: &str = "
apiVersion: sources.knative.dev/v1
kind: KafkaSource
metadata: {name: $NAME}
spec:
  bootstrapServers: [$KAFKA]
  topics: [$NAME-records]
  sink: {ref: {apiVersion: v1, kind: Service, name: records}}
";

const FAULTY: &str = "
apiVersion: sources.knative.dev/v1
kind: KafkaSource
metadata: {name: faulty, annotations: {weir.dev/paused: perhaps}}
spec: {bootstrapServers: [$KAFKA], topics: [$NAME-records], sink: {uri: 'http://refusing.$NAME.svc'}}
";

/// From the earliest offset, a group needs nothing of Kafka until a dispatcher runs it.
fn source(name: &str) -> Value {
    let sink = service_ref("sink");
    let spec = json!({"bootstrapServers": ["kafka:9092"], "topics": [name], "initialOffset": "earliest", "sink": sink});
    object("sources.knative.dev/v1", "KafkaSource", name, spec)
}

/// Its pods get a node, so groups are placed on them, but no image.
fn pool_that_never_starts(groups: usize) -> Value {
    const CAPACITY: usize = 20;
    let pods = groups.div_ceil(CAPACITY);
    json!({
        "scheduler": {"podCapacity": CAPACITY, "minDispatchers": pods, "maxDispatchers": pods},
        "dispatcher": {"image": {"repository": "none"}},
    })
}
