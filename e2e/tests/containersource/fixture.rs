//! Manifests and checks that the tests share.

pub(crate) use e2e::merged;
use e2e::{
    ApiRequest, Audit, Cluster, Json, Namespace, Release, Value, json,
    manifest::{object, open_crd},
};

pub(crate) const CHART: &str = e2e::controllers::CONTAINER_SOURCE.chart;
pub(crate) const SOURCE: &str = "containersource";
pub(crate) const BINDING: &str = "sinkbinding";
pub(crate) const SINK: &str = "http://sink.example";
/// The local cluster has no such image, so its pods cost nothing.
pub(crate) const IDLE: &str = "idle";

/// A new namespace in the cluster that all tests share.
pub(crate) async fn namespace() -> Namespace {
    let cluster = Cluster::shared().await;
    release(&cluster).await;
    cluster.namespace().await
}

/// A namespace in a new cluster, for a test that changes what all namespaces depend on.
pub(crate) async fn own_cluster(values: Value) -> (Release, Namespace) {
    let cluster = Cluster::start().await;
    (cluster.shared_release(CHART, values).await, cluster.namespace().await)
}

pub(crate) async fn release(cluster: &Cluster) -> Release {
    cluster.shared_release(CHART, json!({"rbac": {"oidc": true}})).await
}

pub(crate) fn pod(container: Value) -> Value {
    json!({"spec": {"containers": [merged(json!({"name": "main", "image": IDLE}), container)]}})
}

/// A source that sends to [`SINK`], with `spec` merged over it.
pub(crate) fn source(name: &str, spec: Value) -> Value {
    let base = json!({"sink": {"uri": SINK}, "template": pod(json!({}))});
    object("sources.knative.dev/v1", "ContainerSource", name, merged(base, spec))
}

/// A binding of Deployments to [`SINK`], with `spec` merged over it.
pub(crate) fn binding(name: &str, spec: Value) -> Value {
    let base = json!({"sink": {"uri": SINK}, "subject": {"apiVersion": "apps/v1", "kind": "Deployment"}});
    object("sources.knative.dev/v1", "SinkBinding", name, merged(base, spec))
}

pub(crate) fn by_label(app: &str) -> Value {
    json!({"selector": {"matchLabels": {"app": app}}})
}

/// For `spec.sink`, in place of the default URI.
pub(crate) fn reference(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"uri": null, "ref": {"apiVersion": api_version, "kind": kind, "name": name}})
}

/// A workload of `apps/v1` with the label `app`.
pub(crate) fn workload(kind: &str, name: &str, app: &str) -> Value {
    let template = merged(pod(json!({})), json!({"metadata": {"labels": {"pod": name}}}));
    let spec = json!({"selector": {"matchLabels": {"pod": name}}, "template": template});
    merged(object("apps/v1", kind, name, spec), json!({"metadata": {"labels": {"app": app}}}))
}

pub(crate) fn job(name: &str, app: &str) -> Value {
    let template = pod(json!({"image": "weir.invalid/heartbeat", "args": ["--count=1"]}));
    let spec = json!({"template": merged(template, json!({"spec": {"restartPolicy": "Never"}}))});
    merged(object("batch/v1", "Job", name, spec), json!({"metadata": {"labels": {"app": app}}}))
}

/// Installs a schemaless kind in a group of the namespace's own, and returns its `apiVersion`.
pub(crate) async fn custom_kind(ns: &Namespace, kind: &str, plural: &str) -> String {
    let api_version = format!("{}.example/v1", ns.name());
    ns.apply_json(&open_crd(&api_version, kind, plural)).await;
    api_version
}

/// Opens the kinds of [`custom_kind`] to the controller, as `addressable` or `podspecable`.
pub(crate) async fn open_custom_kinds(ns: &Namespace, duck: &str) {
    ns.apply_json(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
        "metadata": {"name": format!("{}-{duck}", ns.name()), "labels": {format!("duck.knative.dev/{duck}"): "true"}},
        "rules": [{"apiGroups": [format!("{}.example", ns.name())], "resources": ["*"], "verbs": ["list", "watch", "patch"]}],
    }))
    .await;
}

pub(crate) fn pod_spec(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

/// A variable of the first container.
pub(crate) fn env<'a>(workload: &'a Value, name: &str) -> Option<&'a str> {
    let variable = pod_spec(workload)["containers"][0]["env"].named(name);
    variable.is_object().then(|| variable["value"].text())
}

pub(crate) async fn wait_sink(ns: &Namespace, kind: &str, name: &str, sink: Option<&str>) -> Value {
    ns.wait_for(kind, name, |workload| env(workload, "K_SINK") == sink).await
}

/// Waits until a condition has `reason` at the object's present generation, and returns the condition.
pub(crate) async fn wait_reason(ns: &Namespace, kind: &str, name: &str, condition: &str, reason: &str) -> Value {
    let object = ns.wait_for(kind, name, |it| it.is_current() && it.condition(condition)["reason"] == reason).await;
    object.condition(condition).clone()
}

pub(crate) async fn replica_sets(ns: &Namespace, deployment: &str) -> Vec<Value> {
    ns.wait_for("deployment", deployment, Json::is_current).await;
    let mut all = ns.list("replicaset", "").await;
    all.retain(|set| set["metadata"]["ownerReferences"][0]["name"] == deployment);
    all
}

/// Returns once the controller has dealt with all that happened before: its queues are first come, first served.
pub(crate) async fn settle(cluster: &Cluster) {
    let ns = cluster.namespace().await;
    ns.apply_json(&source("last-in-line", json!({}))).await;
    wait_reason(&ns, SOURCE, "last-in-line", "Ready", "MinimumReplicasUnavailable").await;
}

/// Has the controller look at every source and binding of `ns` again, and returns what it wrote there.
pub(crate) async fn writes_of_another_pass(ns: &Namespace) -> Vec<ApiRequest> {
    settle(ns.cluster()).await;
    let audit = ns.cluster().audit();
    for kind in [SOURCE, BINDING] {
        for object in ns.list(kind, "").await {
            let stamp = &object["metadata"]["resourceVersion"];
            ns.patch(kind, object.name(), json!({"metadata": {"annotations": {"touched": stamp}}})).await;
        }
    }
    settle(ns.cluster()).await;
    controller_writes(ns, &audit)
}

/// Without Events, which are published in the background and may belong to an earlier change.
pub(crate) fn controller_writes(ns: &Namespace, audit: &Audit) -> Vec<ApiRequest> {
    let user = format!("system:serviceaccount:{}:{CHART}", Cluster::SYSTEM_NAMESPACE);
    let mut writes = audit.writes_in(&user, ns.name());
    writes.retain(|write| write.resource != "events");
    writes
}

/// What the API server would store for `object`, or `None` if it refuses. Nothing is created.
pub(crate) async fn admitted(ns: &Namespace, object: &Value) -> Option<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, object.to_string()).unwrap();
    let arguments =
        ["create", "--dry-run=server", "--validate=false", "-o", "json", "-f", file.path().to_str().unwrap()];
    ns.try_kubectl(&arguments).await.ok().map(|output| output.parse().unwrap())
}

/// Waits until the webhook binds `workload`: the API server loads new rules a moment after they are stored.
pub(crate) async fn wait_webhook(ns: &Namespace, workload: &Value) {
    let bound = async || admitted(ns, workload).await.filter(|it| env(it, "K_SINK").is_some()).ok_or("not bound");
    ns.eventually("the webhook", bound).await;
}
