//! ContainerSource and SinkBinding.

use serde_json::{Value, json};

use super::{Descriptor, Growth, service_ref};
use crate::{demo, manifest::object};

pub const CONTAINER_SOURCE: Descriptor = Descriptor {
    chart: "containersource-controller",
    sample: SAMPLE,
    crd: "containersources.sources.knative.dev",
    inventory: &[("containersources", 1), ("sinkbindings", 2), ("deployments", 1), ("statefulsets", 1)],
    marked: &["deployments", "statefulsets"],
    telling_write: "/deployments",
    workload: Some(WORKLOAD),
    faulty: FAULTY,
    demo: Some(|ns| {
        let kinds = "containersources,sinkbindings,deployments";
        Box::pin(demo::example(ns, "examples/containersource.yaml", "heartbeat", kinds, "event-display"))
    }),
    growth: Some(Growth {
        plural: "sources",
        usual: 500,
        values: |_| json!({}),
        kind: ["sources.knative.dev", "v1", "ContainerSource"],
        object: source,
        converged: |source| source["status"]["sinkUri"].is_string(),
        edit: |word| json!({"spec": {"ceOverrides": {"extensions": {"mark": word}}}}),
        served: (["apps", "v1", "Deployment"], |_| true),
    }),
    ..Descriptor::PLAIN
};

const SAMPLE: &str = "
apiVersion: sources.knative.dev/v1
kind: ContainerSource
metadata: {name: $NAME}
spec:
  sink: $SINK
  ceOverrides: {extensions: {mark: $MARK}}
  template: {spec: {containers: [{name: main, image: weir.invalid/event-display}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: $NAME}
spec:
  replicas: 0
  selector: {matchLabels: {app: $NAME}}
  template: {metadata: {labels: {app: $NAME}}, spec: {containers: [{name: main, image: weir.invalid/event-display}]}}
---
apiVersion: sources.knative.dev/v1
kind: SinkBinding
metadata: {name: $NAME}
spec: {sink: $SINK, ceOverrides: {extensions: {mark: $MARK}}, subject: {apiVersion: apps/v1, kind: StatefulSet, name: $NAME}}
";

const WORKLOAD: &str = r#"
apiVersion: sources.knative.dev/v1
kind: ContainerSource
metadata: {name: $NAME}
spec:
  sink: {ref: {apiVersion: v1, kind: Service, name: beats}}
  template: {spec: {containers: [{name: main, image: weir.invalid/heartbeat}]}}
---
apiVersion: sources.knative.dev/v1
kind: SinkBinding
metadata: {name: $NAME}
spec:
  sink: {ref: {apiVersion: v1, kind: Service, name: beats}}
  subject: {apiVersion: batch/v1, kind: Job, selector: {matchLabels: {bound: "true"}}}
"#;

const FAULTY: &str = "
apiVersion: sources.knative.dev/v1
kind: SinkBinding
metadata: {name: faulty}
spec:
  sink: {uri: 'http://refusing.$NAME.svc'}
  subject: {apiVersion: apps/v1, kind: Deployment, name: absent}
";

pub(crate) fn source(name: &str) -> Value {
    let pod = json!({"containers": [{"name": "main", "image": "weir.invalid/heartbeat", "args": ["--period=1"]}]});
    let spec = json!({"sink": service_ref("sink"), "template": {"spec": pod}});
    object("sources.knative.dev/v1", "ContainerSource", name, spec)
}
