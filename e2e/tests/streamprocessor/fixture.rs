//! A namespace, the objects to put in it, and the means to see what Kafka has.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
pub(crate) use e2e::merged;
use e2e::{Cluster, Json, Kafka, Listener, Namespace, Release, Value, json};
use http::{Request, Response};
use kafka::rdkafka::{
    Message, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, AlterConfig, ConfigSource, NewPartitions, ResourceSpecifier},
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer},
    message::Headers,
};
use tokio::{sync::OnceCell, task::spawn_blocking};

pub(crate) const CHART: &str = e2e::controllers::STREAM_PROCESSOR.chart;
pub(crate) const PROCESSOR: &str = "streamprocessor";
pub(crate) const MARK: &str = "message.timestamp.before.max.ms";
pub(crate) const STRUCTURED: (&str, &str) = ("content-type", "application/cloudevents+json");
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) fn object(kind: &str, name: &str, spec: Value) -> Value {
    let object = json!({"apiVersion": "streaming.knative.dev/v1alpha1", "kind": kind, "metadata": {"name": name}});
    merged(object, json!({"spec": spec}))
}

pub(crate) fn event(id: &str, change: Value) -> Value {
    merged(json!({"specversion": "1.0", "id": id, "source": "/test", "type": "test"}), change)
}

pub(crate) fn deployment_of(processor: &str) -> String {
    format!("streaming-node-deployment-{processor}")
}

#[derive(Debug)]
pub(crate) struct Topic {
    pub(crate) partitions: usize,
    /// Its own.
    pub(crate) settings: BTreeMap<String, String>,
}

impl Topic {
    pub(crate) fn setting(&self, name: &str) -> &str {
        self.settings.get(name).map_or("", String::as_str)
    }
}

#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) partition: i32,
    pub(crate) key: String,
    pub(crate) headers: Vec<(String, Vec<u8>)>,
    /// What is not JSON is a string.
    pub(crate) value: Value,
}

pub(crate) struct Fixture {
    pub(crate) ns: Namespace,
    pub(crate) release: Release,
    pub(crate) kafka: Kafka,
    admin: Arc<AdminClient<DefaultClientContext>>,
}

impl Fixture {
    /// On the shared cluster. Topics start with `test-`, and those with `adopted` after their namespace are adopted.
    pub(crate) async fn shared() -> Self {
        static KAFKA: OnceCell<Kafka> = OnceCell::const_new();
        let cluster = Cluster::shared().await;
        let kafka = KAFKA.get_or_init(async || Kafka::start(&cluster.namespace().await).await).await;
        let values = json!({
            "kafka": {"brokers": [kafka.server(Listener::Plain)]},
            "topics": {"partitions": 2, "checkSeconds": 2, "allowed": ["*=test-*"], "adopted": ["*={namespace}-adopted*"]},
        });
        Self::on(cluster.shared_release(CHART, values).await, kafka.clone()).await
    }

    pub(crate) async fn on(release: Release, kafka: Kafka) -> Self {
        let ns = release.namespace().cluster().namespace().await.within(PATIENCE);
        Self { ns, release, admin: Arc::new(kafka.client(&[])), kafka }
    }

    /// Another namespace on the same cluster.
    pub(crate) async fn neighbour(&self) -> Self {
        Self::on(self.release.clone(), self.kafka.clone()).await
    }

    /// For a test that depends on its namespace's name.
    pub(crate) async fn in_namespace(self, name: &str) -> Self {
        Self { ns: self.ns.cluster().namespace_named(name).await.within(PATIENCE), ..self }
    }

    /// A name that no other test has, as topics and groups know no namespaces.
    pub(crate) fn name(&self, name: &str) -> String {
        format!("{}-{name}", self.ns.name())
    }

    /// The consumer group of a new processor.
    pub(crate) fn group_of(&self, processor: &str) -> String {
        format!("stream-processor-{}_{processor}", self.ns.name())
    }

    pub(crate) fn changelog_of(&self, processor: &str) -> String {
        format!("{}__changelog", self.group_of(processor))
    }

    pub(crate) fn dead_letters_of(&self, processor: &str) -> String {
        format!("{}__dead-letters", self.group_of(processor))
    }

    pub(crate) async fn apply(&self, kind: &str, name: &str, spec: Value) -> Value {
        self.ns.apply_json(&object(kind, name, spec)).await
    }

    pub(crate) async fn ready(&self, kind: &str, name: &str, spec: Value) -> Value {
        self.apply(kind, name, spec).await;
        self.ns.wait_ready(&kind.to_lowercase(), name).await
    }

    /// Makes a ready Stream, and returns its whole name.
    pub(crate) async fn stream(&self, name: &str) -> String {
        self.ready("Stream", &self.name(name), Value::Null).await.name().to_owned()
    }

    async fn topic(&self, name: &str) -> Result<Option<Topic>, String> {
        let (admin, topic) = (self.admin.clone(), name.to_owned());
        let count = move || {
            admin.inner().fetch_metadata(Some(&topic), PATIENCE / 10).map(|it| it.topics()[0].partitions().len())
        };
        let partitions = spawn_blocking(count).await.unwrap().map_err(|error| error.to_string())?;
        if partitions == 0 {
            return Ok(None);
        }
        let described = self.admin.describe_configs([&ResourceSpecifier::Topic(name)], &AdminOptions::new()).await;
        let entries = described.map_err(|error| error.to_string())?.remove(0).unwrap().entries;
        if entries.is_empty() {
            return Err("no settings".into());
        }
        let own = entries.into_iter().filter(|entry| entry.source == ConfigSource::DynamicTopic);
        Ok(Some(Topic { partitions, settings: own.map(|entry| (entry.name, entry.value.unwrap())).collect() }))
    }

    pub(crate) async fn wait_topic(&self, name: &str, holds: impl Fn(&Topic) -> bool) -> Topic {
        let found = async || match self.topic(name).await? {
            Some(topic) if holds(&topic) => Ok(topic),
            other => Err(format!("{other:?}")),
        };
        self.ns.eventually(&format!("topic {name}"), found).await
    }

    pub(crate) async fn wait_no_topic(&self, name: &str) {
        let gone = async || self.topic(name).await?.map_or(Ok(()), |topic| Err(format!("{topic:?}")));
        self.ns.eventually(&format!("the end of topic {name}"), gone).await;
    }

    /// Replaces all of a topic's own settings.
    pub(crate) async fn configure(&self, name: &str, settings: &[(&str, &str)]) {
        let change =
            AlterConfig { specifier: ResourceSpecifier::Topic(name), entries: settings.iter().copied().collect() };
        self.admin.alter_configs([&change], &AdminOptions::new()).await.unwrap();
    }

    pub(crate) async fn add_partitions(&self, name: &str, total: usize) {
        let more = NewPartitions::new(name, total);
        self.admin.create_partitions([&more], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    }

    /// The committed records of a topic, once it has at least `count`.
    pub(crate) async fn records(&self, topic: &str, count: usize) -> Vec<Record> {
        let mut all = TopicPartitionList::new();
        all.add_partition_range(topic, 0, self.wait_topic(topic, |_| true).await.partitions as i32 - 1);
        all.set_all_offsets(Offset::Beginning).unwrap();
        let consumer: BaseConsumer = self.kafka.client(&[("group.id", "reader"), ("enable.auto.commit", "false")]);
        let read = move || {
            consumer.assign(&all).unwrap();
            let (started, mut records) = (Instant::now(), Vec::new());
            while records.len() < count {
                assert!(started.elapsed() < PATIENCE, "waited for {count} records, and got {records:?}");
                records.extend(consumer.poll(Duration::from_millis(100)).and_then(Result::ok).map(|record| {
                    Record {
                        partition: record.partition(),
                        key: record.key_view::<str>().unwrap_or(Ok("")).unwrap().to_owned(),
                        headers: record
                            .headers()
                            .iter()
                            .flat_map(|all| all.iter())
                            .map(|it| (it.key.to_owned(), it.value.unwrap().into()))
                            .collect(),
                        value: serde_json::from_slice(record.payload().unwrap())
                            .unwrap_or_else(|_| json!(record.payload_view::<str>().unwrap().unwrap())),
                    }
                }));
            }
            records
        };
        spawn_blocking(read).await.unwrap()
    }

    /// The sum and the count of each event that `weir.invalid/example-total` has written, in order.
    pub(crate) async fn totals(&self, stream: &str, count: usize) -> Vec<(i64, i64)> {
        let read = |data: Value| (data["sum"].as_i64().unwrap(), data["count"].as_i64().unwrap());
        let records = self.records(stream, count).await;
        records.iter().map(|record| read(serde_json::from_str(record.value["data"].text()).unwrap())).collect()
    }

    /// Posts to a server of an Inbound, also to one that is not ready.
    pub(crate) async fn post(&self, inbound: &str, headers: &[(&str, &str)], body: impl ToString) -> Response<String> {
        let head = headers.iter().fold(Request::post("/"), |head, (name, value)| head.header(*name, value.as_bytes()));
        self.request(inbound, head.body(Bytes::from(body.to_string())).unwrap()).await
    }

    pub(crate) async fn request(&self, inbound: &str, request: Request<Bytes>) -> Response<String> {
        let server = self.ns.pods(&format!("streaming-inbound={inbound}")).await.remove(0);
        server.try_request("http", request).await.unwrap()
    }

    pub(crate) async fn send(&self, inbound: &str, event: Value) {
        let answer = self.post(inbound, &[STRUCTURED], event).await;
        assert_eq!(answer.status(), 202, "{}", answer.body());
    }
}

/// A processor of one input that runs no pod, with `change` merged over it.
pub(crate) fn idle(input: &str, change: Value) -> Value {
    merged(json!({"replicas": 0, "input": [{"name": input}], "container": {"name": "f", "image": "none"}}), change)
}
