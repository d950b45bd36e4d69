//! KafkaSources, and a sink of the user's own.

use std::{collections::BTreeSet, time::Duration};

use e2e::{
    Json, Kafka, Listener, Namespace, Release, Reply, Value,
    controllers::CONSUMER_GROUP,
    json,
    manifest::{config_map, object, secret},
    merged, workspace,
};
use kafka::rdkafka::producer::{FutureProducer, FutureRecord};

use crate::fixture::*;

const GROUP: &str = "consumergroup";
const PARTITIONS: i32 = 4;

struct Site {
    ns: Namespace,
    release: Release,
    kafka: &'static Kafka,
    producer: FutureProducer,
}

impl Site {
    /// The controller has two replicas, of which only one has the signal.
    async fn new() -> Self {
        let ns = namespace().await;
        let values =
            json!({"replicas": 2, "rbac": {"keda": true}, "scheduler": {"podCapacity": 100, "minDispatchers": 1}});
        let (release, kafka) =
            tokio::join!(ns.cluster().shared_release(CONSUMER_GROUP.chart, values), kafka(ns.cluster()));
        let defaults = json!({"max-scale": "3", "polling-interval": "2", "cooldown-period": "5"});
        release.namespace().apply_json(&config_map("config-kafka-autoscaler", defaults)).await;
        release
            .namespace()
            .apply_json(&config_map("config-kafka-features", json!({"controller-autoscaler-keda": "enabled"})))
            .await;
        kafka.create_topic(ns.name(), PARTITIONS).await;
        Self { ns, release, kafka, producer: kafka.client(&[]) }
    }

    /// Applies a source whose sink is the Service of its name, and returns its group.
    async fn source(&self, name: &str, change: Value) -> Value {
        let spec = json!({
            "bootstrapServers": [self.kafka.server(Listener::Plain)],
            "topics": [self.ns.name()],
            "initialOffset": "earliest",
            "sink": {"ref": {"apiVersion": "v1", "kind": "Service", "name": name}},
        });
        let source =
            self.ns.apply_json(&merged(object("sources.knative.dev/v1", "KafkaSource", name, spec), change)).await;
        self.ns.wait_for(GROUP, source.uid(), |_| true).await
    }

    async fn produce(&self, count: i32, key: fn(i32) -> i32) {
        let send = |n: i32| {
            let (key, value) = (key(n).to_string(), n.to_string());
            let record = FutureRecord::to(self.ns.name()).partition(n % PARTITIONS).key(&key).payload(&value);
            self.producer.send_result(record).map_err(|(error, _)| error).unwrap()
        };
        for sent in Vec::from_iter((0..count).map(send)) {
            sent.await.unwrap().unwrap();
        }
    }

    async fn wait_backlog(&self, source: &str, events: f64) {
        let labels = [("namespace", self.ns.name()), ("name", source)];
        let reported = async || {
            let mut found = Vec::new();
            for pod in self.release.pods().await {
                found.extend(e2e::metric(&pod.metrics().await, "weir_backlog_events", &labels));
            }
            if found == [events] { Ok(()) } else { Err(format!("{found:?}")) }
        };
        self.ns.eventually("one replica's report of the backlog", reported).await;
    }
}

#[tokio::test]
async fn sources_go_from_zero_to_several_and_back() {
    let site = Site::new().await;
    let (ns, key) = (&site.ns, |key| json!({"secretKeyRef": {"name": "auth", "key": key}}));
    let login = json!({"user": "alice", "password": "alice-secret", "type": "SCRAM-SHA-512", "ca": site.kafka.ca()});
    ns.apply_json(&secret("auth", login)).await;
    let net = json!({
        "sasl": {"enable": true, "user": key("user"), "password": key("password"), "type": key("type")},
        "tls": {"enable": true, "caCert": key("ca")},
    });
    let secured = json!({
        "metadata": {"annotations": {"autoscaling.eventing.knative.dev/activation-lag-threshold": "5"}},
        "spec": {"bootstrapServers": [site.kafka.server(Listener::SaslTls)], "net": net},
    });
    let mut sources = Vec::new();
    for (name, change) in [("plain", json!({})), ("secured", secured)] {
        let sink = ns.sink(name).await;
        sink.reply(Reply::status(202).after(Duration::from_secs(1)));
        sources.push((site.source(name, change).await, sink));
    }
    for (group, _) in &sources {
        wait_replicas(ns, GROUP, group.name(), |replicas| replicas == 0).await;
    }
    site.produce(1000, |n| n).await;
    for (group, sink) in &sources {
        wait_replicas(ns, GROUP, group.name(), |replicas| replicas == 3).await;
        sink.reply(Reply::status(202));
    }
    for (group, sink) in &sources {
        wait_replicas(ns, GROUP, group.name(), |replicas| replicas == 0).await;
        let received = sink.received();
        assert_eq!((received.len(), BTreeSet::from_iter(received.iter().map(|it| it.text())).len()), (1000, 1000));
    }
}

#[tokio::test]
async fn a_dead_sink_and_a_stuck_key_add_no_replica() {
    let site = Site::new().await;
    let ns = &site.ns;
    let (dead, picky) = (ns.sink("dead").await, ns.sink("picky").await);
    dead.reply(Reply::status(503));
    picky.reply_with(|request| Reply::status(if request.header("ce-key") == "0" { 422 } else { 202 }));
    let by_key = json!({"metadata": {"annotations": {"weir.dev/ordering": "key"}}});
    let groups = [site.source("dead", json!({})).await, site.source("picky", by_key).await];
    for group in &groups {
        wait_replicas(ns, GROUP, group.name(), |replicas| replicas == 0).await;
    }
    site.produce(1000, |n| if n < 900 { 0 } else { n }).await;
    ns.wait_not_ready("kafkasource", "dead", "SinkUnavailable", "").await;
    site.wait_backlog("dead", 1000.0).await;
    site.wait_backlog("picky", 900.0).await;
    for group in &groups {
        assert_one_replica(ns, group).await;
    }
    for (sink, group) in [dead, picky].iter().zip(&groups) {
        sink.reply(Reply::status(202));
        ns.remove("kafkasource", group["metadata"]["ownerReferences"][0]["name"].text()).await;
    }
}

#[tokio::test]
async fn the_example_wakes_a_sink_and_stops_it() {
    let site = Site::new().await;
    let (ns, name) = (&site.ns, "payment-display");
    let receiver = workspace::read("examples/kafkasource.yaml");
    ns.apply(&Vec::from_iter(receiver.split("---\n").filter(|it| it.contains("app: payment-display"))).join("---\n"))
        .await;
    let unscaled = json!({
        "metadata": {"annotations": {"autoscaling.eventing.knative.dev/class": "disabled"}},
        "spec": {"sink": {"ref": {"name": name}}},
    });
    site.source("payments", unscaled).await;
    let example = workspace::read("examples/autoscaled-sink.yaml");
    ns.apply(&example.replace("/default/", &format!("/{}/", ns.name())).replace("Period: 300", "Period: 5")).await;
    wait_replicas(ns, "deployment", name, |replicas| replicas == 0).await;
    ns.wait_until("no pod", async || ns.pods("app=payment-display").await.is_empty()).await;
    site.produce(100, |n| n).await;
    wait_replicas(ns, "deployment", name, |replicas| replicas == 1).await;
    wait_replicas(ns, "deployment", name, |replicas| replicas == 0).await;
    site.wait_backlog("payments", 0.0).await;
}
