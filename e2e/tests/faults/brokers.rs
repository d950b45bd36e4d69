//! What the samples read from and send to, and what the controllers keep there.

use std::time::Duration;

use e2e::{
    Cluster, Json, Kafka, Listener, Namespace, Nats, Sink, Value,
    controllers::{DURABLES, GROUPS, TOPICS, Variables},
    json,
};
use kafka::rdkafka::{
    admin::{AdminClient, AdminOptions},
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer},
};
use tokio::task::spawn_blocking;

pub(crate) struct Brokers {
    pub(crate) kafka: Kafka,
    pub(crate) nats: Nats,
    namespace: Namespace,
    _sink: Sink,
}

impl Brokers {
    /// A topic in Kafka, and a stream in NATS with the subjects below that name.
    const INPUT: &str = "input";

    pub(crate) async fn start(cluster: &Cluster) -> Self {
        let namespace = cluster.namespace_named("brokers").await;
        let nats = namespace.nats("nats", Nats::JETSTREAM);
        let (kafka, nats, sink) = tokio::join!(Kafka::start(&namespace), nats, namespace.sink("sink"));
        kafka.create_topic(Self::INPUT, 1).await;
        let brokers = Self { kafka, nats, namespace, _sink: sink };
        let stream = json!({"name": Self::INPUT, "subjects": [format!("{}.>", Self::INPUT)]});
        brokers.jet_stream("STREAM.CREATE", stream).await.unwrap();
        brokers
    }

    pub(crate) fn variables(&self) -> Variables {
        let sink = json!({"apiVersion": "v1", "kind": "Service", "namespace": self.namespace.name(), "name": "sink"});
        let (kafka, nats) = (self.kafka.server(Listener::Plain), self.nats.url());
        Variables { kafka, nats, sink: json!({"ref": sink}), ..Variables::default() }
    }

    /// What a broker has of `kind`, in the shape of objects. Nothing if it is a kind of the cluster.
    pub(crate) async fn list(&self, kind: &str) -> Option<Vec<Value>> {
        let found = match kind {
            DURABLES => self.namespace.eventually(kind, || self.durables()).await,
            GROUPS => self.namespace.eventually(kind, || self.groups()).await,
            TOPICS => self.namespace.eventually(kind, || self.topics()).await,
            _ => return None,
        };
        Some(found.into_iter().map(|(name, spec)| json!({"metadata": {"name": name}, "spec": spec})).collect())
    }

    /// Deletes those of [`GROUPS`] that have no members.
    pub(crate) async fn expire_groups(&self) {
        let admin: AdminClient<DefaultClientContext> = self.kafka.client(&[]);
        for (group, _) in self.namespace.eventually(GROUPS, || self.groups()).await {
            // What stays shows in the inventory.
            _ = admin.delete_groups(&[&group], &AdminOptions::new()).await;
        }
    }

    async fn durables(&self) -> anyhow::Result<Vec<(String, Value)>> {
        let list = self.jet_stream("CONSUMER.LIST", json!({})).await?;
        Ok(list["consumers"].items().iter().map(|it| (it["name"].text().into(), it["config"].clone())).collect())
    }

    async fn groups(&self) -> anyhow::Result<Vec<(String, Value)>> {
        let client: BaseConsumer = self.kafka.client(&[]);
        let ask = move || {
            let list = client.fetch_group_list(None, Duration::from_secs(10))?;
            let names = list.groups().iter().map(|group| group.name().to_owned());
            Ok(names.filter(|name| name.starts_with("knative-kafka-source-")).map(|name| (name, Value::Null)).collect())
        };
        spawn_blocking(ask).await?
    }

    async fn topics(&self) -> anyhow::Result<Vec<(String, Value)>> {
        let client: BaseConsumer = self.kafka.client(&[]);
        let metadata = spawn_blocking(move || client.fetch_metadata(None, Duration::from_secs(10))).await??;
        let names = metadata.topics().iter().map(|topic| topic.name().to_owned());
        Ok(names
            .filter(|name| name != Self::INPUT && !name.starts_with("__"))
            .map(|name| (name, Value::Null))
            .collect())
    }

    async fn jet_stream(&self, endpoint: &str, request: Value) -> anyhow::Result<Value> {
        // A client would end with the runtime of the test that made it.
        let client = async_nats::connect(self.nats.local_url()).await?;
        let answer = client.request(format!("$JS.API.{endpoint}.{}", Self::INPUT), request.to_string().into()).await?;
        let answer: Value = serde_json::from_slice(&answer.payload)?;
        anyhow::ensure!(answer["error"].is_null(), "{endpoint}: {answer}");
        Ok(answer)
    }
}
