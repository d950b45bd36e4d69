//! Objects as Knative Eventing leaves them.

use e2e::{Json, Value, json};

use crate::fixture::*;

#[tokio::test]
async fn knatives_objects_are_adopted_without_a_restart() {
    let (release, ns) = own_cluster(json!({"replicas": 0})).await;
    let own = json!({"name": "OWN", "value": "1"});
    let injected = [json!({"name": "K_SINK", "value": SINK}), json!({"name": "K_CE_OVERRIDES"})];
    let container = json!({"env": [own], "readinessProbe": {"tcpSocket": {"port": 1}}});
    let template =
        merged(pod(container), &json!({"metadata": {"labels": {"v": "1"}}, "spec": {"serviceAccountName": "default"}}));
    let stored = ns.apply_json(&source("s", json!({"template": template}))).await;

    let owners = json!([{
        "apiVersion": stored["apiVersion"], "kind": stored["kind"], "name": "s", "uid": stored["metadata"]["uid"],
        "controller": true, "blockOwnerDeletion": true,
    }]);
    let finalized = json!({"metadata": {"finalizers": ["sinkbindings.sources.knative.dev"]}});
    let child = binding("s-sinkbinding", json!({"subject": {"name": "s-deployment", "namespace": ns.name()}}));
    ns.create_as("controller", &merged(merged(child, &finalized), &json!({"metadata": {"ownerReferences": owners}})))
        .await;
    let labels = json!({"v": "1", "sources.knative.dev/source": "container-source-controller", "sources.knative.dev/containerSource": "s"});
    let mut deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "s-deployment", "labels": labels, "ownerReferences": owners},
        "spec": {"selector": {"matchLabels": labels}, "template": merged(template, &json!({"metadata": {"labels": labels}}))},
    });
    deployment["spec"]["template"]["spec"]["containers"][0]["env"] = json!([own, injected[0], injected[1]]);
    ns.create_as("controller", &deployment).await;
    ns.kubectl(&["scale", "deployment/s-deployment", "--replicas=2"]).await;
    for name in ["kept", "deleted"] {
        let mut bound = workload("Deployment", name, "a");
        bound["spec"]["template"]["spec"]["containers"][0]["env"] = json!(injected);
        ns.create_as("webhook", &bound).await;
        ns.create_as("user", &merged(binding(name, json!({"subject": {"name": name}})), &finalized)).await;
        ns.patch_status(BINDING, name, json!({"observedGeneration": 1, "sinkUri": SINK})).await;
    }
    ns.delete(BINDING, "deleted").await;
    let before = [ns.get("deployment", "s-deployment").await, ns.get("deployment", "kept").await];

    release.upgrade(json!({"replicas": 1})).await;
    ns.wait_ready(BINDING, "kept").await;
    wait_reason(&ns, SOURCE, "s", "Ready", "MinimumReplicasUnavailable").await;
    assert_eq!(writes_of_another_pass(&ns).await, []);
    for deployment in before {
        assert_eq!(ns.get("deployment", deployment.name()).await["spec"], deployment["spec"]);
    }
    ns.wait_gone(BINDING, "deleted").await;
    assert_eq!(env(&ns.get("deployment", "deleted").await, "K_SINK"), None);

    // A field that Knative's manager owned can be removed.
    ns.patch(SOURCE, "s", json!([{"op": "remove", "path": "/spec/template/spec/containers/0/env"}])).await;
    ns.wait_for("deployment", "s-deployment", |deployment| env(deployment, "OWN").is_none()).await;

    ns.patch(SOURCE, "s", json!({"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})).await;
    assert!(wait_reason(&ns, SOURCE, "s", "Ready", "SelectorMismatch").await["message"].text().contains("v=1"));
    ns.delete("deployment", "s-deployment").await;
    ns.wait_for("deployment", "s-deployment", |new: &Value| new["spec"]["template"]["metadata"]["labels"]["v"] == "2")
        .await;
}
