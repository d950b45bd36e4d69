//! Adopting what Knative's controller left, under CRDs that are not ours.

use std::collections::BTreeSet;

use e2e::{Chart, Cluster, Json, Kafka, Listener, Pod, Release, Value, json};

use crate::fixture::*;

#[tokio::test]
async fn knatives_objects_and_offsets_are_kept() {
    let cluster = Cluster::start().await;
    let system = cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await;
    for (api_version, kind) in
        [("sources.knative.dev/v1beta1", "KafkaSource"), (INTERNAL, "ConsumerGroup"), (INTERNAL, "Consumer")]
    {
        system.apply_json(&open_crd(api_version, kind)).await;
    }
    let release = Release::new(Chart::named(CHART), system, CHART);
    let it = Fixture::on(release, Kafka::start(&cluster.namespace().await).await, 1).await;
    let (server, id) = (it.kafka.server(Listener::Plain), "knative-kafka-source-11111111-2222-3333-4444-555555555555");
    it.produce(0..5).await;
    it.kafka.commit(id, &it.topic, 0, 3).await;

    java_member(&it, "old", id, "enable.auto.commit=false").await;

    let spec = json!({"consumerGroup": id, "initialOffset": "latest", "consumers": 1});
    let metadata = json!({"annotations": null, "finalizers": ["kafkasources.sources.knative.dev"]});
    let source =
        it.source("a", json!({"apiVersion": "sources.knative.dev/v1beta1", "metadata": metadata, "spec": spec}));
    let source = it.ns.create_as("kubectl", &source).await;
    let uid = source.uid();
    let labels = json!({"kafka.eventing.knative.dev/metadata.uid": uid});
    let mut consumer = json!({
        "topics": [it.topic],
        "configs": {"Configs": {"group.id": id, "bootstrap.servers": server}},
        "auth": {"NetSpec": {"sasl": {"user": {}, "password": {}, "type": {}}, "tls": {}}, "AuthSpec": null, "SecretSpec": null},
        "delivery": {"retry": 10, "ordering": "ordered", "initialOffset": "latest"},
        "reply": {"noReply": {"enabled": true}},
        "subscriber": source["spec"]["sink"],
        "ceOverrides": {"extensions": {"removed": "since"}},
        "vReplicas": null,
        "podBind": null,
    });
    let child = |kind: &str, name: &str, owner: &Value, spec: Value| {
        let finalizer = format!("{}s.internal.kafka.eventing.knative.dev", kind.to_lowercase());
        let metadata =
            json!({"name": name, "labels": labels, "ownerReferences": controlled_by(owner), "finalizers": [finalizer]});
        json!({"apiVersion": INTERNAL, "kind": kind, "metadata": metadata, "spec": spec})
    };
    let template = json!({"metadata": {"creationTimestamp": null, "labels": labels}, "spec": consumer});
    let group = child("ConsumerGroup", uid, &source, json!({"template": template, "replicas": 1, "selector": labels}));
    let group = it.ns.create_as("kafka-controller", &group).await;
    it.ns.patch_status(GROUP, uid, json!({"placements": [{"podName": format!("{POOL}-0"), "vreplicas": 1}]})).await;
    consumer["vReplicas"] = json!(1);
    consumer["podBind"] = json!({"podName": format!("{POOL}-0"), "podNamespace": Cluster::SYSTEM_NAMESPACE});
    it.ns.create_as("kafka-controller", &child("Consumer", &format!("{uid}-x7k2p"), &group, consumer)).await;
    let joined = async || it.kafka.members(id).await.pop().ok_or("no member");
    it.ns.eventually("the old member", joined).await;

    it.release.upgrade(json!({"crds": {"install": false}})).await;
    it.not_ready("a", "ConsumerBinding", "members of another kind").await;
    it.ns.delete("pod", "old").await;
    assert_eq!(it.ns.wait_ready(SOURCE, "a").await["spec"], source["spec"]);
    assert_eq!(it.sink.wait_count(1).await[0].header("ce-removed"), "");
    it.receive_exactly(3..5).await;
    assert_eq!(it.ns.get(GROUP, uid).await["metadata"]["uid"], group["metadata"]["uid"]);

    // The source that follows shows that the new leader has been through its objects.
    let (audit, user) = (cluster.audit(), it.release.user().await);
    it.release.restart().await;
    let later = it.ready("later", json!({"apiVersion": "sources.knative.dev/v1beta1"})).await;
    let mut writes = audit.writes_in(&user, it.ns.name());
    writes.retain(|write| write.resource != "events" && write.name != "later" && !write.name.starts_with(later.uid()));
    assert!(writes.is_empty(), "{writes:?}");
    it.remove("a").await;
    assert_eq!(it.kafka.committed(id, &it.topic, 1).await[&0], 5);
}

/// Kafka's own consumer, with the assignor of Knative's dispatcher, which has nothing in common with ours.
async fn java_member(it: &Fixture, name: &str, group: &str, property: &str) -> Pod {
    let server = it.kafka.server(Listener::Plain);
    let assignor = "partition.assignment.strategy=org.apache.kafka.clients.consumer.StickyAssignor";
    let mut command = vec!["java", "-cp", "/opt/kafka/libs/*", "org.apache.kafka.tools.consumer.ConsoleConsumer"];
    command.extend(["--bootstrap-server", &server, "--topic", &it.topic, "--group", group]);
    command.extend([assignor, property].into_iter().flat_map(|property| ["--consumer-property", property]));
    let containers = json!([{"name": "java", "image": Kafka::IMAGE, "command": command}]);
    let spec = json!({"containers": containers, "terminationGracePeriodSeconds": PATIENCE.as_secs()});
    it.ns.apply_json(&object("v1", "Pod", name, spec)).await;
    it.ns.pod(name)
}

fn printed(member: &Pod) -> Vec<i32> {
    member.logs().lines().filter_map(|line| line.parse().ok()).collect()
}

#[tokio::test]
async fn a_group_goes_from_java_to_us_and_back_with_each_record_once() {
    let it = Fixture::shared(3).await;
    let (group, from_start) = (it.group_id("a"), "auto.offset.reset=earliest");
    let before = java_member(&it, "before", &group, from_start).await;
    it.produce(0..30).await;
    it.ns.wait_until("Java's records", async || printed(&before).len() == 30).await;

    // With `latest`, a takeover that did not find Java's offsets would skip records.
    let load = it.load(30);
    it.apply("a", json!({"spec": {"initialOffset": "latest"}})).await;
    it.ns.wait_until("more records", async || printed(&before).len() > 80).await;
    it.ns.remove("pod", "before").await;
    it.flowing().await;

    it.remove("a").await;
    let after = java_member(&it, "after", &group, from_start).await;
    let total = load.stop().await + 30;
    it.produce(total - 30..total).await;
    let complete = async || {
        let seen = [printed(&before), it.sink.received().iter().map(number).collect(), printed(&after)].concat();
        let distinct = BTreeSet::from_iter(&seen).len();
        if distinct == total as usize { Ok(seen) } else { Err(format!("{distinct} of {total}")) }
    };
    assert_eq!(it.by_partition(it.ns.eventually("every record", complete).await), it.by_partition(0..total));
}
