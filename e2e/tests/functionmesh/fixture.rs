//! Manifests and checks that the tests share.

pub(crate) use e2e::merged;
use e2e::{ApiRequest, Cluster, Json, Namespace, Value, json, manifest};

pub(crate) const CHART: &str = e2e::controllers::FUNCTION_MESH.chart;
pub(crate) const API_VERSION: &str = "compute.functionmesh.io/v1alpha1";
pub(crate) const MESH: &str = "functionmesh";
pub(crate) const FINALIZER: &str = "cleanup.subscription.finalizer";

/// A new namespace in the cluster that all tests share.
pub(crate) async fn namespace() -> Namespace {
    let cluster = Cluster::shared().await;
    cluster.shared_release(CHART, json!({"rbac": {"secrets": true}})).await;
    namespace_in(&cluster).await
}

pub(crate) async fn namespace_in(cluster: &Cluster) -> Namespace {
    let ns = cluster.namespace().await.within(std::time::Duration::from_secs(120));
    ns.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: pulsar}, data: {brokerServiceURL: 'pulsar://none'}}")
        .await;
    ns
}

pub(crate) fn object(kind: &str, name: &str, spec: Value) -> Value {
    manifest::object(API_VERSION, kind, name, spec)
}

/// The spec of a Function or a Sink. The local cluster has no such image, so its pods cost nothing.
pub(crate) fn idle(edit: Value) -> Value {
    let spec = json!({
        "image": "idle", "className": "Main", "java": {"jar": "/a.jar"}, "input": {"topics": ["in"]},
        "pulsar": {"pulsarConfig": "pulsar"}, "resources": {"requests": {"memory": "1M"}},
    });
    merged(spec, edit)
}

pub(crate) fn idle_source(edit: Value) -> Value {
    merged(idle(json!({"input": null, "output": {"topic": "out"}})), edit)
}

/// The spec of a Go function whose program prints its arguments, and then exits or waits as `$EXIT` says.
pub(crate) fn running(edit: Value) -> Value {
    let program = r#"printf '%s\n' '#!/bin/sh' 'echo "$2"; [ -z "$EXIT" ] || exit $EXIT; trap exit TERM; sleep 9999 & wait' > /code/f"#;
    let mounts = json!([{"name": "code", "mountPath": "/code"}]);
    let pod = json!({
        "volumes": [{"name": "code", "emptyDir": {}}],
        "initContainers": [{"name": "code", "image": "busybox", "args": ["-c", program], "volumeMounts": mounts}],
    });
    let go = json!({"image": "busybox", "className": null, "java": null, "golang": {"go": "/code/f"}, "volumeMounts": mounts, "pod": pod});
    merged(idle(go), edit)
}

pub(crate) fn named(name: &str, spec: Value) -> Value {
    merged(spec, json!({"name": name}))
}

pub(crate) fn annotation(name: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {format!("compute.functionmesh.io/{name}"): value}}})
}

pub(crate) fn template(set: &Value) -> &Value {
    &set["spec"]["template"]
}

/// The last container, which is the instance's.
pub(crate) fn runner(set: &Value) -> &Value {
    template(set)["spec"]["containers"].items().last().unwrap()
}

/// `Ready`, of a component or of a mesh.
pub(crate) fn ready(object: &Value) -> &Value {
    object["status"]["conditions"].get("Ready").unwrap_or_else(|| object.condition("Ready"))
}

/// Waits until `Ready` has `reason` at the object's present generation. It is empty when all is well.
pub(crate) async fn wait_reason(ns: &Namespace, kind: &str, name: &str, reason: &str) -> Value {
    ns.wait_for(kind, name, |object| object.is_current() && ready(object)["reason"].text() == reason).await
}

/// Waits until an [`idle`] component or a mesh of them has all its objects.
pub(crate) async fn wait_applied(ns: &Namespace, kind: &str, name: &str) -> Value {
    wait_reason(ns, kind, name, "ImagePullFailed").await
}

/// A condition of upstream's form, as `status/action`.
pub(crate) fn state(condition: &Value) -> String {
    format!("{}/{}", condition["status"].text(), condition["action"].text())
}

/// Returns once the controller has dealt with all that happened before: its queues are first come, first served.
pub(crate) async fn settle(cluster: &Cluster) {
    let ns = namespace_in(cluster).await;
    let stopped = json!({"name": "a", "replicas": 0});
    let spec = json!({"functions": [idle(stopped.clone())], "sinks": [idle(stopped.clone())], "sources": [idle_source(stopped)]});
    ns.apply_json(&object("FunctionMesh", "last", spec)).await;
    ns.wait_ready(MESH, "last").await;
}

pub(crate) fn controller() -> String {
    format!("system:serviceaccount:{}:{CHART}", Cluster::SYSTEM_NAMESPACE)
}

/// Has the controller look at everything in `ns` again, and returns what it wrote there, apart from Events.
pub(crate) async fn writes_of_another_pass(ns: &Namespace) -> Vec<ApiRequest> {
    settle(ns.cluster()).await;
    let audit = ns.cluster().audit();
    for kind in [MESH, "function", "source", "sink"] {
        for object in ns.list(kind, "").await {
            touch(ns, kind, object.name()).await;
        }
    }
    settle(ns.cluster()).await;
    audit.writes_in(&controller(), ns.name()).into_iter().filter(|write| write.resource != "events").collect()
}

pub(crate) async fn touch(ns: &Namespace, kind: &str, name: &str) {
    ns.patch(kind, name, json!({"metadata": {"annotations": {"touched": fastrand::u64(..).to_string()}}})).await;
}

/// Scales as an autoscaler does.
pub(crate) async fn scale(ns: &Namespace, kind: &str, name: &str, replicas: u32) {
    ns.patch(kind, &format!("{name}/scale"), json!({"spec": {"replicas": replicas}})).await;
}
