//! Objects as Knative Eventing leaves them.

use e2e::{Json, Value, json, manifest::controlled_by};

use crate::fixture::*;

#[tokio::test]
async fn knatives_objects_are_adopted_without_a_restart() {
    let (release, ns) = own_cluster(json!({"replicas": 0})).await;
    let own = json!({"name": "OWN", "value": "1"});
    let injected = [json!({"name": "K_SINK", "value": SINK}), json!({"name": "K_CE_OVERRIDES"})];
    let container = json!({"env": [own], "readinessProbe": {"tcpSocket": {"port": 1}}});
    let template =
        merged(pod(container), json!({"metadata": {"labels": {"v": "1"}}, "spec": {"serviceAccountName": "default"}}));
    let stored = ns.apply_json(&source("s", json!({"template": template}))).await;

    let owners = controlled_by(&stored);
    let finalized = json!({"metadata": {"finalizers": ["sinkbindings.sources.knative.dev"]}});
    let child = binding("s-sinkbinding", json!({"subject": {"name": "s-deployment", "namespace": ns.name()}}));
    ns.create_as(
        "controller",
        &merged(merged(child, finalized.clone()), json!({"metadata": {"ownerReferences": owners}})),
    )
    .await;
    let labels = json!({"v": "1", "sources.knative.dev/source": "container-source-controller", "sources.knative.dev/containerSource": "s"});
    let mut deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "s-deployment", "labels": labels, "ownerReferences": owners},
        "spec": {"selector": {"matchLabels": labels}, "template": merged(template, json!({"metadata": {"labels": labels}}))},
    });
    deployment["spec"]["template"]["spec"]["containers"][0]["env"] = json!([own, injected[0], injected[1]]);
    ns.create_as("controller", &deployment).await;
    ns.kubectl(&["scale", "deployment/s-deployment", "--replicas=2"]).await;
    for name in ["kept", "deleted"] {
        let mut bound = workload("Deployment", name, "a");
        bound["spec"]["template"]["spec"]["containers"][0]["env"] = json!(injected);
        ns.create_as("webhook", &bound).await;
        ns.create_as("user", &merged(binding(name, json!({"subject": {"name": name}})), finalized.clone())).await;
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

#[tokio::test]
async fn knatives_bundles_and_tokens_stay_until_the_controller_is_told_where_their_settings_are() {
    let rbac = json!({"oidc": true, "trustBundles": true});
    let (release, ns) = own_cluster(json!({"replicas": 0, "rbac": rbac})).await;
    let knative = ns.cluster().namespace_named("knative-eventing").await;
    let core = |kind: &str, metadata: Value, data: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "data": data});
    let labels = json!({"networking.knative.dev/trust-bundle": "true"});
    knative.apply_json(&core("ConfigMap", json!({"name": "ca", "labels": labels}), json!({"k": "new"}))).await;
    knative
        .apply_json(&core("ConfigMap", json!({"name": "config-features"}), json!({"authentication-oidc": "enabled"})))
        .await;

    let owned_by = |owner: &Value| json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner.name(), "uid": owner["metadata"]["uid"]});
    let stored = ns.apply_json(&binding("b", json!({"sink": {"audience": "a"}, "subject": {"name": "w"}}))).await;
    let status =
        json!({"observedGeneration": 1, "sinkUri": SINK, "sinkAudience": "a", "oidcTokenSecretName": "b-oidc-token"});
    ns.patch_status(BINDING, "b", status).await;
    let owners = [merged(owned_by(&stored), json!({"controller": true}))];
    let token =
        json!({"name": "b-oidc-token", "labels": {"eventing.knative.dev/oidc": "enabled"}, "ownerReferences": owners});
    ns.create_as("sinkbinding-controller", &core("Secret", token, json!({"token": "b2xk"}))).await;
    // Stands for another kind of Knative's that shares the copy.
    let neighbour =
        owned_by(&ns.apply_json(&source("neighbour", json!({"sink": reference("v1", "Service", "x")}))).await);
    let copy = json!({"name": "cakne-bundle", "labels": labels, "ownerReferences": [neighbour]});
    ns.create_as("controller", &core("ConfigMap", copy, json!({"k": "old"}))).await;
    ns.apply_json(&workload("Deployment", "w", "a")).await;

    release.upgrade(json!({"replicas": 1, "rbac": rbac})).await;
    ns.wait_for(BINDING, "b", |binding| binding.condition("Ready")["message"].text().contains("knativeNamespace"))
        .await;
    let before = ns.wait_for("deployment", "w", |deployment| pod_spec(deployment)["volumes"].items().len() == 2).await;
    assert_eq!(ns.get("secret", "b-oidc-token").await["data"]["token"], "b2xk");

    release.upgrade(json!({"replicas": 1, "rbac": rbac, "knativeNamespace": knative.name()})).await;
    ns.wait_ready(BINDING, "b").await;
    let copy = ns.get("configmap", "cakne-bundle").await;
    assert!(copy["data"]["k"] == "new" && copy["metadata"]["ownerReferences"].items().contains(&neighbour), "{copy}");
    assert_ne!(ns.get("secret", "b-oidc-token").await["data"]["token"], "b2xk");
    assert_eq!(ns.get("deployment", "w").await["spec"], before["spec"]);
}
