//! A mesh and its children.

use e2e::{Json, Value, json};

use crate::fixture::*;

fn mesh(name: &str, functions: &[Value]) -> Value {
    object("FunctionMesh", name, json!({"functions": functions}))
}

fn entry(name: &str) -> Value {
    idle(json!({"name": name}))
}

#[tokio::test]
async fn entries_become_children_that_follow_them() {
    let ns = namespace().await;
    let spec = json!({"functions": [entry("f"), entry("gone")], "sinks": [entry("f")], "sources": [named("s", idle_source(json!({})))]});
    let stored = ns.apply_json(&object("FunctionMesh", "m", spec)).await;
    for (kind, name) in [("function", "m-f"), ("function", "m-gone"), ("sink", "m-f"), ("source", "m-s")] {
        let child = wait_applied(&ns, kind, name).await;
        assert_eq!(child["metadata"]["ownerReferences"][0]["uid"], stored.uid());
        assert_eq!(ns.get("service", &format!("{name}-{kind}-headless")).await["spec"]["clusterIP"], "None");
    }
    // Upstream's conditions do not wait for pods, and Ready does.
    let applied = ns.wait_for(MESH, "m", |mesh| state(&mesh["status"]["condition"]) == "True/NoAction").await;
    let expected = json!({"f": {"condition": "SinkReady", "status": "True", "action": "NoAction"}});
    assert_eq!(applied["status"]["sinkConditions"], expected);
    assert!(
        ready(&wait_applied(&ns, MESH, "m").await)["message"].text().starts_with("function m-f: pod m-f-function-0")
    );
    assert_eq!(writes_of_another_pass(&ns).await, []);

    ns.patch("function", "m-f", json!({"spec": {"className": "Edited", "funcConfig": {"added": false}}})).await;
    ns.wait_for("function", "m-f", |f| f["spec"]["className"] == "Main" && f["spec"]["funcConfig"].is_null()).await;
    let sink = ns.get("sink", "m-f").await;
    ns.delete("sink", "m-f").await;
    ns.wait_replaced("sink", &sink).await;

    // Without the status, only the owner tells that the child was this mesh's.
    ns.patch(MESH, "m", annotation("managed", Some("false"))).await;
    ns.patch(MESH, "m/status", json!([{"op": "replace", "path": "/status", "value": {}}])).await;
    ns.patch(MESH, "m", json!({"spec": {"functions": [idle(json!({"name": "f", "image": "other"}))]}})).await;
    assert!(writes_of_another_pass(&ns).await.iter().all(|write| !write.resource.starts_with("functionmeshes")));
    ns.get("function", "m-gone").await;
    ns.patch(MESH, "m", annotation("managed", None)).await;
    ns.wait_gone("statefulset", "m-gone-function").await;
    ns.wait_for("statefulset", "m-f-function", |set| runner(set)["image"] == "other").await;
    let keys = |mesh: &Value| mesh["status"]["functionConditions"].as_object().map(|map| map.len());
    ns.wait_for(MESH, "m", |mesh| keys(mesh) == Some(1)).await;
}

#[tokio::test]
async fn ready_follows_the_pods() {
    let ns = namespace().await;
    ns.apply_json(&mesh("empty", &[])).await;
    ns.apply_json(&mesh("m", &[running(json!({"name": "f"}))])).await;
    ns.kubectl(&["wait", "--for=condition=Ready", "--timeout=120s", "functionmesh/m", "functionmesh/empty"]).await;
    ns.kubectl(&["wait", "--for=jsonpath={.status.conditions.Ready.status}=True", "function/m-f"]).await;
    assert_eq!(state(&ns.get("function", "m-f").await["status"]["conditions"]["StatefulSet"]), "True/NoAction");
    let table = ns.kubectl(&["get", "functions"]).await;
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        (&words[..9], words[10]),
        (&["NAME", "REPLICAS", "RUNNING", "AGE", "READY", "REASON", "m-f", "1", "1"][..], "True")
    );

    ns.apply_json(&mesh("m", &[running(json!({"name": "f", "pod": {"env": [{"name": "EXIT", "value": "7"}]}}))])).await;
    let crashing = wait_reason(&ns, MESH, "m", "ContainerCrashing").await;
    assert!(ready(&crashing)["message"].text().contains("exited with code 7"), "{crashing}");
    assert_eq!(state(&ns.get("function", "m-f").await["status"]["conditions"]["StatefulSet"]), "True/Wait");

    ns.apply_json(&mesh("m", &[running(json!({"name": "f", "secretsMap": {"a": {"path": "absent", "key": "a"}}}))]))
        .await;
    assert!(ready(&wait_reason(&ns, MESH, "m", "ContainerCannotStart").await)["message"].text().contains("absent"));
    ns.apply_json(&mesh("m", &[running(json!({"name": "f", "pod": {"nodeSelector": {"no": "node"}}}))])).await;
    wait_reason(&ns, MESH, "m", "Unschedulable").await;
    ns.apply_json(&mesh("m", &[running(json!({"name": "f"}))])).await;
    ns.wait_ready(MESH, "m").await;
}

#[tokio::test]
async fn an_autoscalers_count_survives_an_unready_child_and_an_edit() {
    let ns = namespace().await;
    let scaled = |edit| mesh("m", &[merged(idle(json!({"name": "f", "replicas": 1, "maxReplicas": 5})), edit)]);
    ns.apply_json(&scaled(json!({}))).await;
    wait_applied(&ns, MESH, "m").await;
    let audit = ns.cluster().audit();
    scale(&ns, "function", "m-f", 4).await;
    ns.wait_for("statefulset", "m-f-function", |set| set["spec"]["replicas"] == 4).await;
    settle(ns.cluster()).await;
    assert!(audit.writes_in(&controller(), ns.name()).iter().all(|write| write.resource != "functions"));

    ns.apply_json(&scaled(json!({"image": "edited"}))).await;
    assert_eq!(ns.wait_for("function", "m-f", |f| f["spec"]["image"] == "edited").await["spec"]["replicas"], 4);
    ns.apply_json(&scaled(json!({"maxReplicas": 2}))).await;
    ns.wait_for("statefulset", "m-f-function", |set| set["spec"]["replicas"] == 2).await;
}
