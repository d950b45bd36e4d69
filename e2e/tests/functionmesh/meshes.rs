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
async fn a_bad_entry_says_why_and_holds_up_no_other() {
    let ns = namespace().await;
    ns.apply_json(&mesh("a-b", &[entry("c")])).await;
    ns.apply_json(&mesh("a", &[entry("twice"), entry("old"), entry("spoilt")])).await;
    let (foreign, kept) =
        (wait_applied(&ns, "function", "a-b-c").await, wait_applied(&ns, "function", "a-twice").await);
    wait_applied(&ns, "function", "a-old").await;

    let long = "x".repeat(42);
    let entries = [
        entry(""),
        idle(json!({"name": "twice", "image": "first"})),
        idle(json!({"name": "twice", "image": "second"})),
        idle(json!({"name": "b-c", "image": "thief"})),
        entry(&long),
        idle(json!({"name": "spoilt", "pulsar": null})),
        idle(json!({"name": "refused", "replicas": 1, "minReplicas": 2})),
        entry("zzz"),
    ];
    ns.apply_json(&mesh("a", &entries)).await;
    wait_applied(&ns, "function", "a-zzz").await;
    ns.wait_gone("function", "a-old").await;
    let status = ns.wait_for(MESH, "a", |mesh| mesh["status"]["functionConditions"]["zzz"]["status"] == "True").await;
    assert_eq!(
        (state(&status["status"]["condition"]), ready(&status)["status"].text()),
        ("False/Wait".into(), "False")
    );
    for (name, expected, reason, message) in [
        ("twice", "False/Update", "InvalidSpec", "2 entries have it"),
        ("b-c", "False/Create", "NameConflict", "a-b-c exists"),
        (&long, "False/Create", "InvalidSpec", "at most 43"),
        ("spoilt", "False/Update", "InvalidSpec", "pulsarConfig: is required"),
        ("refused", "False/Create", "ApplyFailed", "between minReplicas and maxReplicas"),
    ] {
        let condition = &status["status"]["functionConditions"][name];
        assert_eq!((state(condition).as_str(), condition["reason"].text()), (expected, reason), "{name}");
        assert!(condition["message"].text().contains(message), "{condition}");
    }
    assert_eq!(ns.get("function", "a-twice").await["spec"], kept["spec"]);

    ns.apply_json(&mesh("a", &[entry("")])).await;
    assert!(ready(&wait_reason(&ns, MESH, "a", "InvalidSpec").await)["message"].text().contains("name: is required"));
    ns.wait_gone("function", "a-twice").await;
    let after = ns.get("function", "a-b-c").await;
    assert_eq!((after.uid(), &after["spec"]), (foreign.uid(), &foreign["spec"]));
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

#[tokio::test]
async fn an_unmanaged_child_is_left_alone() {
    let ns = namespace().await;
    ns.apply_json(&mesh("m", &[entry("f")])).await;
    wait_applied(&ns, MESH, "m").await;
    let edit = json!({"spec": {"image": "mine", "cleanupSubscription": true}});
    let edited = ns.patch("function", "m-f", merged(annotation("managed", Some("false")), edit)).await;
    for entries in [&[idle(json!({"name": "f", "image": "theirs"}))][..], &[]] {
        ns.apply_json(&mesh("m", entries)).await;
        settle(ns.cluster()).await;
        assert_eq!(ns.get("function", "m-f").await, edited);
    }
    assert_eq!(runner(&ns.get("statefulset", "m-f-function").await)["image"], "idle");
}

#[tokio::test]
async fn a_mesh_that_is_being_deleted_makes_nothing() {
    let ns = namespace().await;
    ns.apply_json(&merged(mesh("m", &[entry("f")]), json!({"metadata": {"finalizers": ["test.weir.dev/hold"]}}))).await;
    wait_applied(&ns, MESH, "m").await;
    let audit = ns.cluster().audit();
    ns.kubectl(&["delete", "functionmesh/m", "--cascade=foreground", "--wait=false"]).await;
    ns.wait_gone("function", "m-f").await;
    settle(ns.cluster()).await;
    assert!(audit.writes_in(&controller(), ns.name()).iter().all(|write| write.resource != "functions"));
    assert_eq!(ns.list("statefulset", "").await, [] as [Value; 0]);
    ns.patch(MESH, "m", json!({"metadata": {"finalizers": null}})).await;
}
