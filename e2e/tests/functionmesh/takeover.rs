//! Objects as Function Mesh leaves them. The annotation `managed` keeps the controller away until they are all there.

use e2e::{Json, Namespace, Value, json, manifest::controlled_by};

use crate::fixture::*;

const UPSTREAM: &str = "manager";

/// Makes the Function `name` with its children, and returns its pod once that runs.
async fn left_by_upstream(ns: &Namespace, name: &str, owners: Value, condition: &str, revision: &Value) -> Value {
    let defaults = json!({
        "name": "f", "replicas": 1, "tenant": "public", "autoAck": true, "cleanupSubscription": true,
        "resources": {"requests": {"cpu": "100m"}},
    });
    let function = merged(object("Function", name, idle(defaults)), annotation("managed", Some("false")));
    let function = ns.create_as(UPSTREAM, &merged(function, json!({"metadata": {"ownerReferences": owners}}))).await;
    let labels = json!({"compute.functionmesh.io/component": "function", "name": name});
    let metadata = |suffix: &str| json!({"name": format!("{name}-{suffix}"), "labels": labels, "ownerReferences": controlled_by(&function)});
    let repeated =
        json!([{"name": "Z", "value": "shared"}, {"name": "A", "value": "1"}, {"name": "Z", "value": "own"}]);
    let container =
        json!({"name": "pulsar-function", "image": "busybox", "command": ["sh", "-c", "sleep 9999"], "env": repeated});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [container], "terminationGracePeriodSeconds": 1}});
    let set = json!({
        "selector": {"matchLabels": labels}, "template": pod, "replicas": 1,
        "serviceName": format!("{name}-function-headless"), "podManagementPolicy": "Parallel",
    });
    let service = json!({"clusterIP": "None", "selector": labels, "ports": [{"name": "tcp-grpc", "port": 9093}]});
    let job = json!({"template": {"spec": {"restartPolicy": "OnFailure", "containers": [{"name": "cleanup", "image": "idle"}]}}});
    let job_metadata =
        merged(metadata("function-cleanup"), json!({"ownerReferences": null, "labels": {"owner": function.uid()}}));
    for child in [
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata("function"), "spec": set}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata("function-headless"), "spec": service}),
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": job_metadata, "spec": job}),
    ] {
        ns.create_as(UPSTREAM, &child).await;
    }
    let conditions = json!({"StatefulSet": {"condition": "StatefulSetReady", "status": condition, "action": "Wait"}});
    let status = json!({"conditions": conditions, "replicas": 1, "observedGeneration": 1, "namespacedBackendConfigRevision": revision});
    ns.patch_status("function", name, status).await;
    ns.wait_ready("pod", &format!("{name}-function-0")).await
}

#[tokio::test]
async fn a_current_template_stays_until_its_inputs_change() {
    let ns = namespace().await;
    let config = ns
        .apply_json(&object("BackendConfig", "backend-config", json!({"autoUpdate": true, "env": {"Z": "shared"}})))
        .await;
    let entry = idle(
        json!({"name": "f", "maxReplicas": null, "cleanupSubscription": true, "resources": {"requests": {"cpu": "0.1"}}}),
    );
    let mesh = |edit| object("FunctionMesh", "m", json!({"functions": [merged(entry.clone(), edit)]}));
    let stored = ns.apply_json(&merged(mesh(json!({})), annotation("managed", Some("false")))).await;
    let pod =
        left_by_upstream(&ns, "m-f", controlled_by(&stored), "True", &config["metadata"]["resourceVersion"]).await;
    let before = ns.get("statefulset", "m-f-function").await;

    ns.patch("function", "m-f", annotation("managed", None)).await;
    ns.apply_json(&mesh(json!({}))).await;
    ns.wait_ready(MESH, "m").await;
    ns.wait_gone("job", "m-f-function-cleanup").await;
    assert_eq!(writes_of_another_pass(&ns).await, []);
    assert_eq!(ns.get("statefulset", "m-f-function").await["spec"], before["spec"]);
    assert_eq!(ns.get("function", "m-f").await["metadata"]["generation"], 1);

    ns.patch(MESH, "m", json!([{"op": "add", "path": "/spec/functions/0/replicas", "value": 2}])).await;
    let scaled = ns.wait_for("statefulset", "m-f-function", |set| set["status"]["readyReplicas"] == 2).await;
    assert_eq!((template(&scaled), ns.get("pod", pod.name()).await.uid()), (template(&before), pod.uid()));

    ns.apply_json(&mesh(json!({"className": "Edited"}))).await;
    let rolled = ns.wait_for("statefulset", "m-f-function", |set| runner(set)["image"] == "idle").await;
    let names: Vec<_> = runner(&rolled)["env"].items().iter().map(|variable| variable["name"].text()).collect();
    assert_eq!(names, ["Z", "POD_NAME"]);
    assert_eq!(rolled["spec"]["selector"], before["spec"]["selector"]);
    // Going back to the old inputs must not make our template pass for upstream's.
    ns.apply_json(&mesh(json!({}))).await;
    ns.wait_for("statefulset", "m-f-function", |set| !runner(set)["command"].to_string().contains("Edited")).await;
}

#[tokio::test]
async fn a_template_is_replaced_only_if_upstream_had_yet_to_write_it() {
    let ns = namespace().await;
    // Upstream says False for good if a liveness probe has no thresholds.
    let pod = left_by_upstream(&ns, "false-drift", Value::Null, "False", &Value::Null).await;
    left_by_upstream(&ns, "paused", Value::Null, "False", &Value::Null).await;
    left_by_upstream(&ns, "edited", Value::Null, "True", &Value::Null).await;
    ns.patch("function", "paused", annotation("pause-rollout", Some("true"))).await;
    ns.patch("function", "edited", json!({"spec": {"className": "Edited"}})).await;
    for name in ["false-drift", "paused", "edited"] {
        ns.patch("function", name, annotation("managed", None)).await;
    }
    ns.wait_for("function", "paused", |function| function["status"]["pendingChange"].is_string()).await;
    assert_eq!(runner(&ns.get("statefulset", "paused-function").await)["image"], "busybox");
    ns.patch("function", "paused", annotation("pause-rollout", None)).await;
    for name in ["paused", "edited"] {
        ns.wait_for("statefulset", &format!("{name}-function"), |set| runner(set)["image"] == "idle").await;
    }
    wait_reason(&ns, "function", "false-drift", "").await;
    assert_eq!(ns.get("pod", pod.name()).await.uid(), pod.uid());
}

#[tokio::test]
async fn another_controller_with_upstreams_manager_name_keeps_its_fields() {
    let ns = namespace().await;
    ns.apply_json(&object("Function", "f", idle(json!({})))).await;
    wait_applied(&ns, "function", "f").await;
    ns.kubectl(&["annotate", "statefulset/f-function", "theirs=1", "--field-manager", UPSTREAM]).await;
    ns.patch("function", "f", json!({"spec": {"image": "idle:2"}})).await;
    let set = ns.wait_for("statefulset", "f-function", |set| runner(set)["image"] == "idle:2").await;
    assert_eq!(set["metadata"]["annotations"]["theirs"], "1");
}
