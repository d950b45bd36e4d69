//! The admin's limits on sinks hold under every name that a sink can have.

use e2e::{
    Cluster, Json, Value, json,
    manifest::{object, open_crd},
    merged,
};

use crate::fixture::*;

/// Applies a source that runs nowhere, and waits until its sink is resolved or refused.
async fn judge(team: &Team, name: &str, sink: Value) -> Result<String, String> {
    team.apply(&source(name, "kafka.invalid:9092", "t", json!({"spec": {"consumers": 0, "sink": sink}}))).await;
    let is_judged = |it: &Value| it["status"]["sinkUri"].is_string() || it.condition("Ready")["status"] == "False";
    let judged = team.ns.wait_for(SOURCE, name, is_judged).await;
    judged["status"]["sinkUri"]
        .as_str()
        .map(str::to_owned)
        .ok_or(judged.condition("Ready")["message"].text().to_owned())
}

#[tokio::test]
async fn a_sink_is_judged_by_where_its_name_leads() {
    let cluster = Cluster::start().await;
    let sinks = json!({"denyCrossNamespace": true, "allowedHosts": ["*.svc.cluster.local", "*.allowed.invalid"]});
    cluster.shared_release(KAFKA_CHART, json!({"sinks": sinks})).await;
    let (shop, bank) = tokio::join!(Team::new(&cluster), Team::new(&cluster));
    bank.ns.sink("vault").await;
    let (own, other) = (shop.ns.name(), bank.ns.name());
    for (name, target) in [
        ("inward", format!("vault.{other}.svc.cluster.local")),
        ("outward", "a.other.invalid".into()),
        ("twice", format!("outward.{own}.svc.cluster.local.")),
        ("circle", format!("circle.{own}.svc.cluster.local")),
        ("partner", "a.allowed.invalid".into()),
    ] {
        shop.ns
            .apply_json(&object("v1", "Service", name, json!({"type": "ExternalName", "externalName": target})))
            .await;
    }
    let service = |name: &str| json!({"ref": {"name": name}});
    let uri = |host: String| json!({"ref": null, "uri": format!("http://{host}")});
    for (index, (sink, refusal)) in [
        (service("inward"), Some("sinks.denyCrossNamespace")),
        (uri(format!("inward.{own}.svc.cluster.local")), Some("sinks.denyCrossNamespace")),
        (uri(format!("vault.{other}")), Some("sinks.denyCrossNamespace")),
        (uri("consumergroup-controller-metrics".into()), Some("sinks.denyCrossNamespace")),
        (service("outward"), Some("sinks.allowedHosts")),
        (service("twice"), Some("sinks.allowedHosts")),
        (service("circle"), Some("lead to each other")),
        (service("partner"), None),
        (uri("b.allowed.invalid".into()), None),
    ]
    .into_iter()
    .enumerate()
    {
        match (judge(&shop, &format!("s{index}"), sink.clone()).await, refusal) {
            (Err(message), Some(part)) => assert!(message.contains(part), "{sink}: {message}"),
            (judged, refusal) => assert!(judged.is_ok() && refusal.is_none(), "{sink}: {judged:?}"),
        }
    }
}

#[tokio::test]
async fn a_reference_into_another_namespace_copies_no_password() {
    let release = release(KAFKA_CHART).await;
    let cluster = release.namespace().cluster();
    let (shop, bank) = tokio::join!(Team::new(cluster), Team::new(cluster));
    bank.ns.apply_json(&open_crd("test.weir.dev/v1", "Vault", "vaults")).await;
    let rules = json!([{"apiGroups": ["test.weir.dev"], "resources": ["vaults"], "verbs": ["list", "watch"]}]);
    let metadata = json!({"name": "vaults", "labels": {"duck.knative.dev/addressable": "true"}});
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata, "rules": rules});
    bank.ns.apply_json(&role).await;
    let address = json!({"status": {"address": {"url": "http://bank:hunter2@vault.invalid/in"}}});
    bank.ns.apply_json(&merged(object("test.weir.dev/v1", "Vault", "v", json!({})), address)).await;

    let sink =
        json!({"ref": {"apiVersion": "test.weir.dev/v1", "kind": "Vault", "name": "v", "namespace": bank.ns.name()}});
    for (team, expected) in [(&shop, "http://vault.invalid/in"), (&bank, "http://bank:hunter2@vault.invalid/in")] {
        team.apply(&source("a", "kafka.invalid:9092", "t", json!({"spec": {"consumers": 0, "sink": sink}}))).await;
        let resolved = team.ns.wait_for(SOURCE, "a", |it| it["status"]["sinkUri"].is_string()).await;
        assert_eq!(resolved["status"]["sinkUri"], expected);
    }
}
