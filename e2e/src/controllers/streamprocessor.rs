//! Stream, StreamProcessor and Inbound.

use super::{Broker, Descriptor, TOPICS};
use crate::demo;

pub const STREAM_PROCESSOR: Descriptor = Descriptor {
    chart: "streamprocessor-controller",
    brokers: &[Broker::Kafka],
    values: "{kafka: {brokers: [$KAFKA]}, topics: {partitions: 1}}",
    sample: SAMPLE,
    crd: "streamprocessors.streaming.knative.dev",
    inventory: &[
        ("streamprocessors", 1),
        ("inbounds", 1),
        ("streams", 1),
        ("deployments", 2),
        ("services", 1),
        (TOPICS, 4),
    ],
    marked: &["deployments"],
    telling_write: "/deployments/streaming-node-",
    workload: Some(WORKLOAD),
    faulty: FAULTY,
    demo: Some(|ns| Box::pin(demo::streamprocessor::show(ns))),
    ..Descriptor::PLAIN
};

const SAMPLE: &str = "
apiVersion: streaming.knative.dev/v1alpha1
kind: StreamProcessor
metadata: {name: $NAME}
spec:
  container: {image: weir.invalid/example-total, env: [{name: MARK, value: $MARK}]}
  input: [{name: $NAME}]
  deletionPolicy: Delete
---
{apiVersion: streaming.knative.dev/v1alpha1, kind: Inbound, metadata: {name: $NAME}, spec: {streamName: $NAME}}
---
{apiVersion: streaming.knative.dev/v1alpha1, kind: Stream, metadata: {name: $NAME}, spec: {deletionPolicy: Delete}}
";

const WORKLOAD: &str = "
apiVersion: streaming.knative.dev/v1alpha1
kind: Stream
metadata: {name: $NAME}
spec: {partitions: 1, deletionPolicy: Delete}
---
apiVersion: streaming.knative.dev/v1alpha1
kind: Stream
metadata: {name: $NAME-totals}
spec: {partitions: 1}
---
apiVersion: streaming.knative.dev/v1alpha1
kind: StreamProcessor
metadata: {name: $NAME}
spec:
  container: {name: main, image: weir.invalid/example-total}
  input: [{name: $NAME}]
  state: {name: $NAME-totals, parameterName: total}
  deletionPolicy: Delete
---
apiVersion: streaming.knative.dev/v1alpha1
kind: Inbound
metadata: {name: $NAME}
spec: {streamName: $NAME}
";

const FAULTY: &str = "
apiVersion: streaming.knative.dev/v1alpha1
kind: Stream
metadata: {name: faulty}
spec: {retention: soon}
";
