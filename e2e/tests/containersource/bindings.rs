//! SinkBindings that users write.

use e2e::{Json, json};

use crate::fixture::*;

#[tokio::test]
async fn every_built_in_kind_is_bound_and_left_as_it_was_on_deletion() {
    let ns = namespace().await;
    for kind in ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"] {
        let name = kind.to_lowercase();
        let init = json!({"spec": {"template": {"spec": {"initContainers": [{"name": "init", "image": IDLE}]}}}});
        let before = ns.apply_json(&merged(workload(kind, &name, "a"), init.clone())).await;
        ns.apply_json(&binding(&name, json!({"subject": {"kind": kind, "name": name}}))).await;
        ns.wait_ready(BINDING, &name).await;
        let bound = ns.get(&name, &name).await;
        assert_eq!(env(&bound, "K_SINK"), Some(SINK));
        assert_eq!(pod_spec(&bound)["initContainers"][0]["env"], pod_spec(&bound)["containers"][0]["env"]);

        ns.remove(BINDING, &name).await;
        let after = ns.get(&name, &name).await;
        assert_eq!((&after["spec"], &after["metadata"]["labels"]), (&before["spec"], &before["metadata"]["labels"]));
    }
}

#[tokio::test]
async fn a_custom_kind_with_an_irregular_plural_is_bound_once_it_is_opened() {
    let ns = namespace().await;
    let api_version = custom_kind(&ns, "Octopus", "octopodes").await;
    let kind = format!("octopodes.{}.example", ns.name());
    let octopus = |name: &str, spec| json!({"apiVersion": api_version, "kind": "Octopus", "metadata": {"name": name}, "spec": spec});
    ns.apply_json(&octopus("a-misfit", json!({"template": "text"}))).await;
    ns.apply_json(&octopus("old", json!({"template": pod(json!({}))}))).await;
    ns.apply_json(&binding("b", json!({"subject": {"apiVersion": api_version, "kind": "Octopus", "selector": {}}})))
        .await;
    let closed = wait_reason(&ns, BINDING, "b", "Ready", "SubjectUnavailable").await;
    assert!(closed["message"].text().contains("duck.knative.dev/podspecable"), "{closed}");

    open_custom_kinds(&ns, "podspecable").await;
    wait_sink(&ns, &kind, "old", Some(SINK)).await;
    let failed = wait_reason(&ns, BINDING, "b", "Ready", "BindingFailed").await;
    assert!(failed["message"].text().contains("a-misfit: it has no pod template"), "{failed}");
    wait_webhook(&ns, &octopus("new", json!({"template": pod(json!({}))}))).await;
}

#[tokio::test]
async fn the_webhook_binds_a_new_workload_and_keeps_a_replaced_one_bound() {
    let ns = namespace().await;
    let expressions = json!([
        {"key": "app", "operator": "In", "values": ["a", "b"]},
        {"key": "tier", "operator": "NotIn", "values": ["test"]},
        {"key": "app", "operator": "Exists"},
        {"key": "skip", "operator": "DoesNotExist"},
    ]);
    ns.apply_json(&binding("b", json!({"subject": {"selector": {"matchExpressions": expressions}}}))).await;
    ns.wait_ready(BINDING, "b").await;
    wait_webhook(&ns, &workload("Deployment", "w", "a")).await;

    assert_eq!(env(&ns.apply_json(&workload("Deployment", "w", "a")).await, "K_SINK"), Some(SINK));
    assert_eq!(env(&ns.apply_json(&workload("Deployment", "other", "c")).await, "K_SINK"), None);
    let strip = r#"[{"op": "remove", "path": "/spec/template/spec/containers/0/env"}]"#;
    ns.eventually("an update to be bound", async || {
        let stored =
            ns.kubectl(&["patch", "deployment/w", "--type=json", "-p", strip, "--dry-run=server", "-o", "json"]).await;
        if stored.contains("K_SINK") { Ok(()) } else { Err(stored) }
    })
    .await;
    assert_eq!(replica_sets(&ns, "w").await.len(), 1);
    assert_eq!(writes_of_another_pass(&ns).await, []);
}

#[tokio::test]
async fn a_workload_that_is_no_longer_a_subject_is_unbound() {
    let ns = namespace().await;
    for (kind, name) in
        [("Deployment", "relabelled"), ("Deployment", "dropped"), ("Deployment", "kept"), ("StatefulSet", "set")]
    {
        ns.apply_json(&workload(kind, name, "a")).await;
    }
    ns.apply_json(&binding("b", json!({"subject": by_label("a")}))).await;
    ns.wait_ready(BINDING, "b").await;
    let kept = wait_sink(&ns, "deployment", "kept", Some(SINK)).await;

    ns.patch("deployment", "relabelled", json!({"metadata": {"labels": {"app": "other"}}})).await;
    wait_sink(&ns, "deployment", "relabelled", None).await;

    ns.apply_json(&binding("b", json!({"subject": {"name": "kept"}}))).await;
    wait_sink(&ns, "deployment", "dropped", None).await;
    assert_eq!(ns.get("deployment", "kept").await["metadata"]["generation"], kept["metadata"]["generation"]);

    ns.apply_json(&binding("b", json!({"subject": {"kind": "StatefulSet", "name": "set"}}))).await;
    wait_sink(&ns, "statefulset", "set", Some(SINK)).await;
    wait_sink(&ns, "deployment", "kept", None).await;
}

#[tokio::test]
async fn of_two_bindings_the_first_wins_and_hands_over_in_one_step() {
    let ns = namespace().await;
    ns.apply_json(&workload("Deployment", "w", "a")).await;
    ns.apply_json(&binding("z-first", json!({"subject": by_label("a")}))).await;
    ns.wait_ready(BINDING, "z-first").await;
    ns.apply_json(&binding("a-second", json!({"subject": {"name": "w"}, "sink": {"uri": "http://second"}}))).await;

    let conflict = wait_reason(&ns, BINDING, "a-second", "Ready", "BindingConflict").await;
    assert!(conflict["message"].text().contains("SinkBinding z-first"), "{conflict}");
    assert_eq!(writes_of_another_pass(&ns).await, []);
    assert_eq!(env(&ns.get("deployment", "w").await, "K_SINK"), Some(SINK));

    let audit = ns.cluster().audit();
    ns.delete(BINDING, "z-first").await;
    ns.wait_ready(BINDING, "a-second").await;
    ns.wait_gone(BINDING, "z-first").await;
    assert_eq!(env(&ns.get("deployment", "w").await, "K_SINK"), Some("http://second"));
    let patches = controller_writes(&ns, &audit).into_iter().filter(|write| write.name == "w" && write.code == 200);
    assert_eq!(patches.count(), 1);
}

#[tokio::test]
async fn a_binding_cannot_take_a_sources_deployment() {
    let ns = namespace().await;
    ns.apply_json(&binding("all", json!({"subject": {"selector": {}}, "sink": {"uri": "http://other"}}))).await;
    ns.apply_json(&source("s", json!({}))).await;
    let conflict = wait_reason(&ns, BINDING, "all", "Ready", "BindingConflict").await;
    assert!(conflict["message"].text().contains("ContainerSource s"), "{conflict}");
    assert_eq!(env(&ns.get("deployment", "s-deployment").await, "K_SINK"), Some(SINK));
    assert_eq!(replica_sets(&ns, "s-deployment").await.len(), 1);
}

#[tokio::test]
async fn a_deployments_replica_set_is_not_bound() {
    let ns = namespace().await;
    ns.apply_json(&binding("b", json!({"subject": {"kind": "ReplicaSet", "selector": {}}}))).await;
    wait_webhook(&ns, &workload("ReplicaSet", "bare", "a")).await;
    ns.apply_json(&workload("Deployment", "w", "a")).await;
    let conflict = wait_reason(&ns, BINDING, "b", "Ready", "BindingConflict").await;
    assert!(conflict["message"].text().contains("Deployment w"), "{conflict}");
    assert_eq!(Vec::from_iter(replica_sets(&ns, "w").await.iter().map(|set| env(set, "K_SINK"))), [None]);
}
