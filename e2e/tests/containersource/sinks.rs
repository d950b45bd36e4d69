//! How a sink becomes an address.

use e2e::{Json, Namespace, Value, json};

use crate::fixture::*;

async fn publish(ns: &Namespace, api_version: &str, status: Value) {
    ns.apply_json(&json!({"apiVersion": api_version, "kind": "Cactus", "metadata": {"name": "c"}, "status": status}))
        .await;
}

#[tokio::test]
async fn an_addressable_with_an_irregular_plural_is_followed_from_before_its_kind_exists() {
    let ns = namespace().await;
    let api_version = format!("{}.example/v1", ns.name());
    let sink = merged(reference(&api_version, "Cactus", "c"), json!({"uri": "x"}));
    ns.apply_json(&source("s", json!({"sink": sink}))).await;
    let says =
        async |text: &str| ns.wait_for(SOURCE, "s", |s| s.condition("Ready")["message"].text().contains(text)).await;

    says("install its CRD").await;
    custom_kind(&ns, "Cactus", "cacti").await;
    says("duck.knative.dev/addressable").await;
    open_custom_kinds(&ns, "addressable").await;
    says("does not exist").await;
    publish(&ns, &api_version, json!({})).await;
    says("no address").await;

    publish(&ns, &api_version, json!({"address": {"url": "http://one:80/ns/default"}})).await;
    wait_sink(&ns, "deployment", "s-deployment", Some("http://one:80/ns/x")).await;
    let preferred = json!({"url": "https://two/", "CACerts": "theirs", "audience": "two"});
    publish(&ns, &api_version, json!({"address": {"url": "http://one"}, "addresses": [preferred]})).await;
    let deployment = wait_sink(&ns, "deployment", "s-deployment", Some("https://two/x")).await;
    assert_eq!(env(&deployment, "K_CA_CERTS"), Some("theirs"));
    ns.wait_for(SOURCE, "s", |s| s["status"]["sinkAudience"] == "two" && s["status"]["sinkCACerts"] == "theirs").await;
}

#[tokio::test]
async fn a_binding_that_is_pointed_at_a_missing_sink_forgets_the_old_one() {
    let ns = namespace().await;
    ns.apply_json(&workload("Deployment", "old", "a")).await;
    ns.apply_json(&binding("b", json!({"subject": by_label("a")}))).await;
    ns.wait_ready(BINDING, "b").await;
    ns.patch(BINDING, "b", json!({"spec": {"sink": reference("v1", "Service", "next")}})).await;
    wait_reason(&ns, BINDING, "b", "Ready", "NoAddressable").await;
    assert_eq!(env(&ns.apply_json(&workload("Deployment", "new", "a")).await, "K_SINK"), None);
    assert_eq!(env(&ns.get("deployment", "old").await, "K_SINK"), Some(SINK));

    let next = ns.sink("next").await;
    for name in ["old", "new"] {
        wait_sink(&ns, "deployment", name, Some(&next.url())).await;
    }
    ns.wait_ready(BINDING, "b").await;
}

#[tokio::test]
async fn the_admin_can_limit_sinks_and_what_the_webhook_sees() {
    let sinks =
        json!({"clusterDomain": "corp", "denyCrossNamespace": true, "allowedHosts": ["*.svc.corp", "sink.example"]});
    let (release, ns) = own_cluster(json!({})).await;
    ns.apply_json(&binding("earlier", json!({"sink": {"uri": "http://other.example"}, "subject": by_label("x")})))
        .await;
    ns.wait_ready(BINDING, "earlier").await;
    release.upgrade(json!({"sinks": sinks, "selectionMode": "inclusion"})).await;
    wait_reason(&ns, BINDING, "earlier", "Ready", "SinkNotAllowed").await;
    assert!(ns.get(BINDING, "earlier").await["status"]["sinkUri"].is_null());

    let _sink = ns.sink("sink").await;
    let elsewhere = merged(reference("v1", "Service", "kubernetes"), json!({"ref": {"namespace": "default"}}));
    let refused =
        [elsewhere, json!({"uri": "http://kubernetes.default.svc.corp"}), json!({"uri": "http://other.example"})];
    for sink in refused {
        ns.apply_json(&source("s", json!({"sink": sink}))).await;
        wait_reason(&ns, SOURCE, "s", "Ready", "SinkNotAllowed").await;
    }
    ns.apply_json(&source("s", json!({"sink": reference("v1", "Service", "sink")}))).await;
    wait_sink(&ns, "deployment", "s-deployment", Some(&format!("http://sink.{}.svc.corp", ns.name()))).await;

    let include = "bindings.knative.dev/include";
    let jobs = merged(by_label("a"), json!({"apiVersion": "batch/v1", "kind": "Job"}));
    ns.apply_json(&binding("b", json!({"subject": jobs}))).await;
    ns.wait_for("namespace", ns.name(), |namespace| namespace["metadata"]["labels"][include] == "true").await;
    let included = merged(job("included", "a"), json!({"metadata": {"labels": {include: "true"}}}));
    wait_webhook(&ns, &included).await;
    assert_eq!(env(&ns.apply_json(&job("unlabelled", "a")).await, "K_SINK"), None);
}
