//! The local cluster itself: if the stand-ins are wrong, the controllers' tests prove nothing.

mod harness;
mod kubelet;
mod network;

use e2e::{Cluster, Namespace, Value, json};

async fn namespace() -> Namespace {
    Cluster::shared().await.namespace().await
}

/// A pod that runs a shell script once. `container` and `spec` hold further fields.
fn script(name: &str, script: &str, mut container: Value, mut spec: Value) -> Value {
    container["name"] = json!("main");
    container["image"] = json!("busybox");
    container["args"] = json!(["-c", script]);
    spec["containers"] = json!([container]);
    spec.as_object_mut().into_iter().for_each(|spec| _ = spec.entry("restartPolicy").or_insert(json!("Never")));
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
}

fn heartbeat(name: &str, sink: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{containers: [
            {{name: main, image: 'weir.invalid/heartbeat:any', args: [--period, 100ms, --sink, '{sink}']}}]}}}}"
    )
}

const DISPLAY: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: display}
spec:
  replicas: 2
  selector: {matchLabels: {app: display}}
  template:
    metadata: {labels: {app: display}}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: display}}
      containers:
        - name: main
          image: weir.invalid/event-display:1.0
          ports: [{name: web, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /healthz, port: web}, periodSeconds: 1, failureThreshold: 1}
---
apiVersion: v1
kind: Service
metadata: {name: display}
spec:
  selector: {app: display}
  ports: [{port: 80, targetPort: web}]
";
