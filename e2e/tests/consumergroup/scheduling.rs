//! Placement and the size of the pools. No broker is needed for that.

use e2e::{Cluster, Json, Namespace, Value, json, metric};

use crate::fixture::*;

async fn want(ns: &Namespace, name: &str, replicas: u32, change: Value) {
    let change = merged(json!({"spec": {"replicas": replicas}}), change);
    ns.apply_json(&group(name, "127.0.0.1:1", "t", "http://127.0.0.1:1", change)).await;
}

/// Waits until a group has these virtual replicas on the pods, by ordinal, and one Consumer on each.
async fn placed(ns: &Namespace, name: &str, counts: &[u32]) {
    let expected = counts.iter().enumerate().filter(|(_, count)| **count > 0);
    let expected =
        Vec::from_iter(expected.map(|(pod, count)| json!({"podName": format!("{POOL}-{pod}"), "vreplicas": count})));
    let group = ns.wait_for(GROUP, name, |group| group["status"]["placements"].items() == expected).await;
    let matching = async || {
        let consumers = ns.list("consumers", group["status"]["selector"].text()).await;
        let spec =
            |it: &Value| json!({"podName": it["spec"]["podBind"]["podName"], "vreplicas": it["spec"]["vReplicas"]});
        let same = consumers.len() == expected.len() && consumers.iter().all(|it| expected.contains(&spec(it)));
        same.then_some(()).ok_or(json!(consumers))
    };
    ns.eventually("one Consumer for each placement", matching).await;
}

async fn sized(system: &Namespace, pods: u32) {
    let has = |set: &Value| {
        set["spec"]["replicas"] == pods && set["status"]["readyReplicas"].as_u64().unwrap_or(0) == u64::from(pods)
    };
    system.wait_for("statefulset", POOL, has).await;
}

#[tokio::test]
async fn a_pool_grows_follows_its_policy_and_compacts() {
    let cluster = Cluster::start().await;
    let mut values = json!({"pools": ["source", "trigger"], "scheduler": {"podCapacity": 4, "maxDispatchers": 3, "shrinkAfterSeconds": 1}});
    let release = cluster.shared_release(CHART, values.clone()).await;
    let (system, ns) = (release.namespace(), cluster.namespace().await.within(PATIENCE));
    sized(system, 0).await;
    want(&ns, "a", 6, json!({})).await;
    placed(&ns, "a", &[4, 2]).await;
    want(&ns, "b", 7, json!({})).await;
    ns.wait_not_ready(GROUP, "b", "Schedule", "6 of 7 virtual replicas are placed").await;
    placed(&ns, "b", &[0, 2, 4]).await;
    let page = release.pods().await[0].metrics().await;
    assert_eq!(metric(&page, "weir_scheduler_vreplicas", &[("state", "unplaced")]), Some(1.0));

    want(&ns, "b", 5, json!({})).await;
    placed(&ns, "b", &[0, 2, 3]).await;
    want(&ns, "a", 1, json!({})).await;
    placed(&ns, "b", &[1, 4]).await;
    sized(system, 2).await;

    // A new leader would fill the first pod with b, if it did not go by what is stored.
    values["scheduler"]["minDispatchers"] = json!(3);
    release.upgrade(values).await;
    sized(system, 3).await;
    placed(&ns, "b", &[1, 4]).await;
    let unschedulable = |value: Value| annotations(json!({"eventing.knative.dev/unschedulable": value}));
    system.patch("pod", &format!("{POOL}-0"), unschedulable(json!("true"))).await;
    placed(&ns, "a", &[0, 0, 1]).await;
    placed(&ns, "b", &[0, 4, 1]).await;
    system.patch("pod", &format!("{POOL}-0"), unschedulable(Value::Null)).await;
    for name in ["a", "b"] {
        ns.remove(GROUP, name).await;
    }

    let policy = |weight: u32| json!({"priorities": json!([{"Name": "EvenPodSpread", "Weight": weight, "Args": "{\"MaxSkew\": 2}"}]).to_string()});
    system.apply_json(&config_map("config-kafka-scheduler", policy(10))).await;
    system
        .wait_for("statefulset", POOL, |set| set["metadata"]["annotations"]["weir.dev/last-good-policy"].is_string())
        .await;
    system.apply_json(&config_map("config-kafka-scheduler", merged(policy(11), json!({"predicates": "["})))).await;
    let message = system.wait_event("InvalidPolicy", "").await["message"].text().to_owned();
    assert!(message.contains("predicates: not a JSON list") && message.contains("Weight must be 0 to 10"), "{message}");
    release.restart().await;
    want(&ns, "c", 4, json!({})).await;
    placed(&ns, "c", &[2, 1, 1]).await;

    system.apply_json(&config_map("config-kafka-features", json!({"dispatcher-rate-limiter": "enabled"}))).await;
    let is_limited = |consumer: &Value| consumer["metadata"]["annotations"]["weir.dev/max-rate"] == "100";
    ns.wait_until("Knative's rate limit", async || ns.list("consumers", "").await.iter().any(is_limited)).await;
    let node = system.get("pod", &format!("{POOL}-2")).await["spec"]["nodeName"].text().to_owned();
    system.patch("node", &node, json!({"spec": {"unschedulable": true}})).await;
    let on_last = |it: &Value| it["podName"] == format!("{POOL}-2");
    ns.wait_for(GROUP, "c", |group| !group["status"]["placements"].items().iter().any(on_last)).await;
    system.patch("node", &node, json!({"spec": {"unschedulable": false}})).await;

    for kind in ["Trigger", "KafkaChannel", "Stranger"] {
        let owner = foreign(&ns, "test.weir.dev/v1", kind, json!({"name": "owner"})).await;
        want(&ns, &kind.to_lowercase(), 1, json!({"metadata": {"ownerReferences": controlled_by(&owner)}})).await;
    }
    ns.wait_for(GROUP, "trigger", |group| group["status"]["placements"][0]["podName"] == "kafka-broker-dispatcher-0")
        .await;
    ns.wait_not_ready(GROUP, "kafkachannel", "Schedule", "its pool is off").await;
    ns.wait_not_ready(GROUP, "stranger", "Schedule", "a Stranger controls").await;
}
