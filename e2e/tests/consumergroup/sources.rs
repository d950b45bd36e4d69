//! KafkaSource: defaults, status, edits and refusals.

use e2e::{Json, Listener, Value, json};

use crate::fixture::*;

#[tokio::test]
async fn a_minimal_source_delivers_what_comes_after_it_without_writing_to_the_api_server() {
    let it = Fixture::shared(2).await;
    it.produce(0..4).await;
    let minimal = json!({"consumerGroup": null, "initialOffset": null});
    let change =
        json!({"apiVersion": "sources.knative.dev/v1beta1", "metadata": {"annotations": null}, "spec": minimal});
    let source = it.ready("a", change).await;
    let uid = source.uid();
    assert!(source["spec"]["consumerGroup"].text().starts_with(&format!("knative-kafka-source-{}.a.", it.ns.name())));
    assert_eq!(source["status"]["sinkUri"], it.sink.url());
    assert_eq!(source["status"]["placements"], json!([{"podName": format!("{POOL}-0"), "vreplicas": 1}]));
    assert_eq!(it.ns.get(GROUP, uid).await["status"]["replicas"], 1);

    let audit = it.ns.cluster().audit();
    it.produce(4..10).await;
    let first = it.sink.wait_for(|request| request.text() == "5").await;
    for (header, expected) in [
        ("ce-id", "partition:1/offset:2"),
        ("ce-type", "dev.knative.kafka.event"),
        ("ce-source", &format!("/apis/v1/namespaces/{0}/kafkasources/a#{0}", it.topic)),
        ("prefer", "reply"),
        ("kn-namespace", it.ns.name()),
    ] {
        assert_eq!(first.header(header), expected);
    }
    it.receive_exactly(4..10).await;
    let group_id = source["spec"]["consumerGroup"].text();
    let committed = async || it.kafka.committed(group_id, &it.topic, 2).await.values().eq(&[5, 5]);
    it.ns.wait_until("the commit", committed).await;
    let writes = audit.requests().into_iter().filter(|r| r.is_write() && r.user.ends_with("consumergroup-dispatcher"));
    assert_eq!(writes.filter(|r| r.namespace == it.ns.name() && r.resource != "events").count(), 0);
}

#[tokio::test]
async fn a_service_is_called_on_its_only_port() {
    let it = Fixture::shared(1).await;
    it.ns.patch("service", "sink", json!({"spec": {"ports": [{"name": "http", "port": 8080}]}})).await;
    let source = it.ready("a", json!({"spec": {"sink": {"ref": {"address": "http"}}}})).await;
    assert_eq!(source["status"]["sinkUri"], format!("{}:8080", it.sink.url()));
    it.produce(0..3).await;
    it.receive_exactly(0..3).await;
}

#[tokio::test]
async fn scaling_on_one_pod_and_removing_fields_reach_the_member() {
    let it = Fixture::shared(1).await;
    let other = format!("{}-other", it.topic);
    it.kafka.create_topic(&other, 1).await;
    it.ns.apply_json(&secret("ca", json!({"ca": it.kafka.ca()}))).await;
    let full = json!({
        "bootstrapServers": [it.kafka.server(Listener::Tls)],
        "topics": [it.topic, other],
        "ceOverrides": {"extensions": {"route": "a"}},
        "delivery": {"deadLetterSink": {"uri": "http://dead.example"}},
        "net": {"tls": {"enable": true, "caCert": from_secret("ca", "ca")}},
    });
    it.ready("a", json!({"spec": full})).await;
    let members = it.kafka.members(&it.group_id("a")).await;
    it.ns.kubectl(&["scale", "kafkasource/a", "--replicas=50"]).await;
    it.ns.wait_for(SOURCE, "a", |source| source["status"]["consumers"] == 50).await;
    assert_eq!((members.len(), it.kafka.members(&it.group_id("a")).await), (1, members));

    it.apply("a", json!({})).await;
    let consumer = it.consumer_where("a", |consumer| consumer["spec"]["topics"] == json!([it.topic])).await;
    for pointer in ["/spec/ceOverrides", "/spec/auth", "/spec/delivery/deadLetterSink", "/status/deadLetterSinkUri"] {
        assert_eq!(consumer.pointer(pointer), None::<&Value>, "{pointer}");
    }
    it.produce(0..1).await;
    assert_eq!(it.sink.wait_count(1).await[0].header("ce-route"), "");
}

#[tokio::test]
async fn bad_input_is_refused_at_admission_or_named_in_status() {
    let it = Fixture::shared(1).await;
    let key_type = json!({"metadata": {"labels": {"kafkasources.sources.knative.dev/key-type": "long"}}});
    for (change, named) in [
        (json!({"spec": {"topics": []}}), "spec.topics"),
        (json!({"spec": {"sink": null}}), "spec.sink"),
        (json!({"spec": {"consumers": -1}}), "spec.consumers"),
        (json!({"spec": {"consumers": 10_001}}), "spec.consumers"),
        (json!({"spec": {"ordering": "sorted"}}), "spec.ordering"),
        (json!({"spec": {"delivery": {"retry": -1}}}), "spec.delivery.retry"),
        (json!({"spec": {"delivery": {"backoffDelay": "5s"}}}), "spec.delivery.backoffDelay"),
        (json!({"spec": {"delivery": {"timeout": "PT0S"}}}), "spec.delivery.timeout"),
        (json!({"spec": {"net": {"sasl": {"enable": "YES"}}}}), "enable"),
        (json!({"spec": {"resources": {}}}), "resources"),
        (key_type, "key-type"),
    ] {
        let refusal = it.ns.try_apply_json(&it.source("refused", change)).await.unwrap_err();
        assert!(refusal.contains(named), "{refusal}");
    }

    let absent = json!({"sink": {"ref": {"name": "absent"}}});
    let cases = [
        (json!({"spec": {"bootstrapServers": ["unlisted.example:9092"]}}), "BrokerNotAllowed", "unlisted.example"),
        (json!({"spec": absent}), "PropagateSubscriberURI", "does not exist"),
        (json!({"spec": {"sink": {"ref": null, "uri": "ftp://a"}}}), "ConsumerBinding", "http://"),
    ];
    for (index, (change, ..)) in cases.iter().enumerate() {
        it.apply(&format!("bad-{index}"), change.clone()).await;
    }
    for (index, (_, reason, text)) in cases.iter().enumerate() {
        let source = it.ns.wait_not_ready(SOURCE, &format!("bad-{index}"), reason, text).await;
        let needs_edit = *reason == "BrokerNotAllowed";
        assert_eq!(source.condition("Stalled")["status"] == "True", needs_edit, "{reason}");
    }
    let late = it.ns.sink("absent").await;
    it.produce(0..1).await;
    late.wait_count(1).await;

    let renamed = it.ns.try_patch(SOURCE, "bad-1", json!({"spec": {"consumerGroup": "other"}})).await;
    assert!(renamed.unwrap_err().contains("immutable"));
    let idle =
        it.ready("idle", json!({"spec": {"consumers": 0, "net": {"sasl": {"roleARN": from_secret("s", "k")}}}})).await;
    assert_eq!(
        (&idle["status"]["sinkUri"], &idle["spec"]["net"]["sasl"]["roleARN"]),
        (&json!(it.sink.url()), &from_secret("s", "k"))
    );
}
