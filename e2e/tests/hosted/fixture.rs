//! A hosted broker with both charts, and the objects to run on it.

use std::{collections::BTreeMap, time::Duration};

use e2e::{
    Cluster, HostedKafka, Json, Listener, Namespace, Release, Value, json,
    manifest::{object, secret},
    merged,
};
use kafka::rdkafka::{
    admin::{AdminClient, AdminOptions, AlterConfig, ConfigSource, ResourceSpecifier},
    client::DefaultClientContext,
};

const PATIENCE: Duration = Duration::from_secs(120);
pub(crate) const SOURCE: &str = "kafkasource";
pub(crate) const PROCESSOR: &str = "streamprocessor";

pub(crate) struct Site {
    pub(crate) hosted: HostedKafka,
    pub(crate) sources: Release,
    pub(crate) streams: Release,
    admin: AdminClient<DefaultClientContext>,
}

impl Site {
    /// The stream controller logs in with tokens, and so do the pods of a namespace that has the Secret `login`.
    pub(crate) async fn start() -> Self {
        let cluster = Cluster::start().await;
        let home = cluster.namespace().await;
        let sources = cluster.shared_release("consumergroup-controller", json!({}));
        let (hosted, sources) = tokio::join!(HostedKafka::start(&home), sources);
        let system = cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await;
        system.apply_json(&secret("login", hosted.issuer.register("controller", "s3cret"))).await;
        let brokers = [hosted.kafka.server(Listener::Sasl)];
        let values = json!({
            "kafka": {"brokers": brokers, "secretName": "login", "workloadSecretName": "login"},
            "topics": {"partitions": 1, "checkSeconds": 2, "allowed": ["*=*"], "adopted": ["*=adopted-*"]},
        });
        let streams = cluster.shared_release("streamprocessor-controller", values).await;
        Self { admin: hosted.kafka.client(&[]), hosted, sources, streams }
    }

    pub(crate) async fn namespace(&self, name: &str) -> Namespace {
        self.streams.namespace().cluster().namespace_named(name).await.within(PATIENCE)
    }

    /// A KafkaSource that delivers to the Service `sink`.
    pub(crate) fn source(&self, name: &str, topic: &str, listener: Listener, net: Value) -> Value {
        let sink = json!({"ref": {"apiVersion": "v1", "kind": "Service", "name": "sink"}});
        let spec = json!({"bootstrapServers": [self.hosted.kafka.server(listener)], "topics": [topic], "sink": sink});
        let spec = merged(spec, json!({"net": net, "initialOffset": "earliest"}));
        object("sources.knative.dev/v1", "KafkaSource", name, spec)
    }

    /// The topic's own settings, if it exists.
    pub(crate) async fn settings(&self, topic: &str) -> Option<BTreeMap<String, String>> {
        let described = self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &AdminOptions::new()).await;
        let entries = Some(described.unwrap().remove(0).unwrap().entries).filter(|all| !all.is_empty())?;
        let own = entries.into_iter().filter(|entry| entry.source == ConfigSource::DynamicTopic);
        Some(own.map(|entry| (entry.name, entry.value.unwrap())).collect())
    }

    /// Removes all of the topic's own settings, as Strimzi does for a KafkaTopic that has none.
    pub(crate) async fn reset(&self, topic: &str) {
        let change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        self.admin.alter_configs([&change], &AdminOptions::new()).await.unwrap();
    }
}

pub(crate) fn streaming(kind: &str, name: &str, spec: Value) -> Value {
    object("streaming.knative.dev/v1alpha1", kind, name, spec)
}

pub(crate) async fn ready(ns: &Namespace, kind: &str, name: &str, spec: Value) -> Value {
    ns.apply_json(&streaming(kind, name, spec)).await;
    ns.wait_ready(&kind.to_lowercase(), name).await
}

/// Waits until the object is not ready, and says `text`.
pub(crate) async fn says(ns: &Namespace, kind: &str, name: &str, text: &str) {
    let found = ns.wait_for(kind, name, |it| it.condition("Ready")["message"].text().contains(text)).await;
    assert!(found.condition("Ready")["status"] == "False" && !found.to_string().contains("hunter2"), "{found}");
}
