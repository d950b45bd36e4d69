//! FunctionMesh, Function, Source and Sink.

use serde_json::{Value, json};

use super::{Descriptor, Growth};
use crate::{demo, manifest::object};

const FUNCTIONS: &str = "functions.compute.functionmesh.io";

pub const FUNCTION_MESH: Descriptor = Descriptor {
    chart: "functionmesh-controller",
    sample: SAMPLE,
    crd: "functionmeshes.compute.functionmesh.io",
    inventory: &[
        ("functionmeshes", 1),
        (FUNCTIONS, 1),
        ("sinks", 1),
        ("statefulsets", 2),
        ("services", 2),
        ("jobs", 0),
    ],
    marked: &[FUNCTIONS, "statefulsets"],
    telling_write: "-f-function",
    workload: Some(WORKLOAD),
    faulty: FAULTY,
    demo: Some(|ns| Box::pin(demo::functionmesh::show(ns))),
    growth: Some(Growth {
        plural: "meshes",
        usual: 100,
        values: |_| json!({}),
        kind: ["compute.functionmesh.io", "v1alpha1", "FunctionMesh"],
        object: mesh,
        converged: is_complete,
        edit: |word| json!([{"op": "replace", "path": "/spec/functions/0/className", "value": word}]),
        served: (["apps", "v1", "StatefulSet"], |_| true),
    }),
    ..Descriptor::PLAIN
};

/// An edit changes the function and replaces the sink. There is no Pulsar, so the sink's clean-up Job gets a client
/// that does nothing.
const SAMPLE: &str = "
apiVersion: compute.functionmesh.io/v1alpha1
kind: FunctionMesh
metadata: {name: $NAME}
spec:
  functions:
    - {name: f, input: {topics: [$MARK]}, image: busybox, className: Main, java: {jar: /a.jar}, replicas: 0,
       pulsar: {pulsarConfig: pulsar}, resources: {requests: {memory: 1M}}}
  sinks:
    - {name: $MARK, input: {topics: [in]}, image: busybox, className: Main, java: {jar: /a.jar}, replicas: 0,
       pulsar: {pulsarConfig: pulsar}, resources: {requests: {memory: 1M}}, cleanupSubscription: true,
       pod: {volumes: [{name: client, hostPath: {path: /bin/true}}]},
       volumeMounts: [{name: client, mountPath: /pulsar/bin/pulsar-admin}]}
";

/// The Function runs a program that only waits: the suite `functionmesh` has a Pulsar to deliver to it.
const WORKLOAD: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: pulsar}
data: {brokerServiceURL: "pulsar://pulsar"}
---
apiVersion: compute.functionmesh.io/v1alpha1
kind: Function
metadata: {name: $NAME}
spec:
  image: busybox
  golang: {go: /code/f}
  input: {topics: [in]}
  cleanupSubscription: true
  pulsar: {pulsarConfig: pulsar}
  resources: {requests: {memory: 1M}}
  volumeMounts: [{name: code, mountPath: /code}]
  pod:
    volumes: [{name: code, emptyDir: {}}]
    initContainers:
      - name: code
        image: busybox
        args: [-c, "printf '%s\\n' '#!/bin/sh' 'trap exit TERM; sleep 9999 & wait' > /code/f"]
        volumeMounts: [{name: code, mountPath: /code}]
"#;

const FAULTY: &str = "
apiVersion: compute.functionmesh.io/v1alpha1
kind: Sink
metadata: {name: faulty}
spec: {image: idle, className: Main, java: {jar: /a.jar}, input: {topics: [a/b]}, pulsar: {pulsarConfig: pulsar}}
";

/// The components of [`mesh`], each with its kind and its list in a mesh.
pub(crate) const ENTRIES: [(&str, &str, &str); 5] = [
    ("read", "Source", "sources"),
    ("parse", "Function", "functions"),
    ("enrich", "Function", "functions"),
    ("route", "Function", "functions"),
    ("write", "Sink", "sinks"),
];

pub(crate) fn mesh(name: &str) -> Value {
    let mut spec = json!({"sources": [], "functions": [], "sinks": []});
    for (at, (entry, kind, list)) in ENTRIES.into_iter().enumerate() {
        let mut entry = json!({
            "name": entry, "className": "example.Main", "image": "example", "java": {"jar": "/pulsar/example.jar"},
            "pulsar": {"pulsarConfig": "pulsar"}, "replicas": 1,
            "resources": {"requests": {"cpu": "100m", "memory": "1G"}, "limits": {"cpu": "200m", "memory": "1100M"}},
        });
        if kind != "Source" {
            entry["input"] = json!({"topics": [format!("{name}-{at}")]});
        }
        if kind != "Sink" {
            entry["output"] = json!({"topic": format!("{name}-{}", at + 1)});
            // The default, like `replicas`. With both, the Function Mesh operator needs no webhook.
            entry["forwardSourceMessageProperty"] = json!(true);
        }
        spec[list].as_array_mut().unwrap().push(entry);
    }
    object("compute.functionmesh.io/v1alpha1", "FunctionMesh", name, spec)
}

pub(crate) fn is_complete(mesh: &Value) -> bool {
    mesh["status"]["condition"]["status"] == "True"
}
