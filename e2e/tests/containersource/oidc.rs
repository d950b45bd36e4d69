//! Tokens for sinks that have an audience.

use e2e::{Cluster, Json, Namespace, Received, Value, json, manifest::config_map};

use crate::fixture::*;

const SECRET: &str = "s-sinkbinding-oidc-token";

async fn set_feature(cluster: &Cluster, value: &str) {
    let features = config_map("config-features", json!({"authentication-oidc": value}));
    cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await.apply_json(&features).await;
}

/// Who the API server says sent `event`, if its token is valid for `audience`.
async fn sender(ns: &Namespace, event: &Received, audience: &str) -> Option<String> {
    let token = event.header("authorization").strip_prefix("Bearer ")?;
    let spec = json!({"token": token, "audiences": [audience]});
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": spec});
    ns.create_as("sink", &review).await["status"]["user"]["username"].as_str().map(str::to_owned)
}

fn mounts_token(workload: &Value) -> bool {
    pod_spec(workload)["volumes"].named("oidc-token").is_object()
}

#[tokio::test]
async fn events_carry_a_token_that_follows_the_audience() {
    let ns = namespace().await;
    set_feature(ns.cluster(), "Enabled").await;
    settle(ns.cluster()).await;
    let sink = ns.sink("sink").await;
    let template = pod(json!({"image": "weir.invalid/heartbeat"}));
    ns.apply_json(&source("s", json!({"sink": {"uri": sink.url(), "audience": "one"}, "template": template}))).await;

    let account = ns.wait_ready(SOURCE, "s").await["status"]["auth"]["serviceAccountName"].text().to_owned();
    let expected = Some(ns.user(&account));
    assert_eq!(sender(&ns, &sink.wait_count(1).await[0], "one").await, expected);
    assert_eq!(writes_of_another_pass(&ns).await, []);

    ns.patch(SOURCE, "s", json!({"spec": {"sink": {"audience": "two"}}})).await;
    ns.eventually("a token for the new audience", async || {
        sender(&ns, sink.received().last().unwrap(), "two").await.ok_or("the old one")
    })
    .await;
    let secret = ns.get("secret", SECRET).await;
    ns.delete("secret", SECRET).await;
    ns.wait_replaced("secret", &secret).await;
    assert_eq!(replica_sets(&ns, "s-deployment").await.len(), 1);

    ns.patch(SOURCE, "s", json!({"spec": {"sink": {"audience": null}}})).await;
    ns.wait_gone("secret", SECRET).await;
    ns.wait_for("deployment", "s-deployment", |deployment| !mounts_token(deployment)).await;
    ns.wait_for(SOURCE, "s", |source| source["status"]["auth"].is_null()).await;
    wait_reason(&ns, BINDING, "s-sinkbinding", "OIDCTokenSecretCreated", "Sink has no audience defined").await;
    ns.get("serviceaccount", &account).await;
}

#[tokio::test]
async fn a_tug_of_war_over_the_account_ends() {
    let ns = namespace().await;
    set_feature(ns.cluster(), "Enabled").await;
    settle(ns.cluster()).await;
    ns.apply_json(&source("s", json!({"sink": {"audience": "one"}}))).await;
    let binding = ns.wait_ready(BINDING, "s-sinkbinding").await;
    let account = binding["status"]["auth"]["serviceAccountName"].text();

    ns.eventually("the controller to give up", async || {
        ns.patch("serviceaccount", account, json!({"metadata": {"annotations": {"description": "mine"}}})).await;
        let ready = ns.get(BINDING, "s-sinkbinding").await.condition("Ready").clone();
        if ready["message"].text().contains("another writer") { Ok(()) } else { Err(ready) }
    })
    .await;
}

#[tokio::test]
async fn the_feature_flag_is_live_and_the_permissions_are_optional() {
    let (release, ns) = own_cluster(json!({})).await;
    let account = format!("--as={}", release.user().await);
    assert!(ns.try_kubectl(&["get", "secrets", &account]).await.unwrap_err().contains("forbidden"));
    ns.apply_json(&workload("Deployment", "w", "a")).await;
    ns.apply_json(&binding("b", json!({"sink": {"audience": "one"}, "subject": {"name": "w"}}))).await;
    wait_reason(&ns, BINDING, "b", "OIDCIdentityCreated", "authentication-oidc feature disabled").await;

    set_feature(ns.cluster(), "enabled").await;
    ns.wait_for(BINDING, "b", |binding| binding.condition("Ready")["message"].text().contains("rbac.oidc")).await;
    release.upgrade(json!({"rbac": {"oidc": true}})).await;
    ns.wait_for("deployment", "w", mounts_token).await;
    ns.wait_ready(BINDING, "b").await;
    assert_eq!(writes_of_another_pass(&ns).await, []);

    set_feature(ns.cluster(), "disabled").await;
    ns.wait_gone("secret", "b-oidc-token").await;
    ns.wait_for("deployment", "w", |deployment| !mounts_token(deployment)).await;
}
