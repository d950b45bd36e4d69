//! NATSTrigger.

use serde_json::json;

use super::{Broker, DURABLES, Descriptor, Growth, Kind, is_ready, service_ref};
use crate::{Json, demo, manifest::object};

const KIND: Kind = ["kubeless.io", "v1beta1", "NATSTrigger"];

pub const NATS_TRIGGER: Descriptor = Descriptor {
    chart: "nats-trigger-controller",
    brokers: &[Broker::Nats],
    values: "nats: {url: $NATS}",
    sample: SAMPLE,
    crd: "natstriggers.kubeless.io",
    inventory: &[("natstriggers", 1), (DURABLES, 1)],
    marked: &[DURABLES],
    workload: Some(WORKLOAD),
    faulty: FAULTY,
    demo: Some(|ns| {
        Box::pin(demo::example(ns, "examples/nats-trigger.yaml", "orders", "natstriggers", "order-display"))
    }),
    growth: Some(Growth {
        plural: "triggers",
        usual: 1000,
        values: |_| json!({"subscriptionsPerNamespace": 100_000}),
        kind: KIND,
        object: |name| {
            object("kubeless.io/v1beta1", KIND[2], name, json!({"topic": name, "sink": service_ref("sink")}))
        },
        converged: |trigger| trigger.condition("Ready")["status"] == "True",
        edit: |word| json!({"spec": {"topic": word}}),
        served: (KIND, is_ready),
    }),
    ..Descriptor::PLAIN
};

const SAMPLE: &str = "
apiVersion: kubeless.io/v1beta1
kind: NATSTrigger
metadata: {name: $NAME}
spec: {topic: input.$MARK, jetStream: {stream: input, deletionPolicy: Delete}, sink: $SINK}
";

const WORKLOAD: &str = "
apiVersion: kubeless.io/v1beta1
kind: NATSTrigger
metadata: {name: $NAME}
spec:
  topic: $NAME
  jetStream: {stream: $NAME}
  sink: {ref: {apiVersion: v1, kind: Service, name: messages}}
";

/// A dropped, a filtered and an unkeyed message, a gap and a failed watch.
const FAULTY: &str = "
apiVersion: kubeless.io/v1beta1
kind: NATSTrigger
metadata: {name: faulty}
spec: {topic: faulty, functionSelector: {}, sink: {ref: {apiVersion: v1, kind: Service, name: refusing}}}
---
apiVersion: kubeless.io/v1beta1
kind: NATSTrigger
metadata: {name: filtered}
spec: {topic: faulty, filter: 'FALSE', sink: {ref: {apiVersion: v1, kind: Service, name: refusing}}}
---
apiVersion: kubeless.io/v1beta1
kind: NATSTrigger
metadata: {name: unkeyed}
spec: {topic: faulty, ordering: key, orderBy: absent, sink: {ref: {apiVersion: v1, kind: Service, name: refusing}}}
---
apiVersion: kubeless.io/v1beta1
kind: NATSTrigger
metadata: {name: overtaken}
spec: {topic: short, paused: true, jetStream: {stream: short}, sink: {uri: 'http://refusing.$NAME.svc'}}
---
apiVersion: kubeless.io/v1beta1
kind: NATSTrigger
metadata: {name: no-secret}
spec: {topic: none, functionSelector: {}, connection: {secretRef: {name: absent}}}
";
