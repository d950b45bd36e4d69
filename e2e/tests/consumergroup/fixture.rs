//! A namespace with a topic and a sink, and the means to count every record.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use e2e::{Cluster, Json, Kafka, Listener, Namespace, Pod, Received, Release, Reply, Sink, Value, json, manifest};
pub(crate) use e2e::{
    manifest::{config_map, controlled_by, object, secret},
    merged,
};
use kafka::rdkafka::{
    TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};
use tokio::{sync::OnceCell, task::JoinHandle};

pub(crate) const CHART: &str = e2e::controllers::CONSUMER_GROUP.chart;
pub(crate) const SOURCE: &str = "kafkasource";
pub(crate) const GROUP: &str = "consumergroup";
pub(crate) const INTERNAL: &str = "internal.kafka.eventing.knative.dev/v1alpha1";
pub(crate) const POOL: &str = "kafka-source-dispatcher";
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) fn annotations(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

pub(crate) struct Fixture {
    pub(crate) ns: Namespace,
    pub(crate) release: Release,
    pub(crate) kafka: Kafka,
    pub(crate) producer: FutureProducer,
    pub(crate) sink: Sink,
    /// Named as the namespace. So is the Kafka group of [`Self::source`].
    pub(crate) topic: String,
    pub(crate) partitions: i32,
}

impl Fixture {
    /// On the shared cluster, whose one dispatcher has room for all tests.
    pub(crate) async fn shared(partitions: i32) -> Self {
        static KAFKA: OnceCell<Kafka> = OnceCell::const_new();
        let cluster = Cluster::shared().await;
        let values = json!({
            "scheduler": {"podCapacity": 1000, "minDispatchers": 1},
            "rbac": {"oidc": true, "keda": true},
            "allowLocalDestinations": true,
            "kafka": {
                "deletionTimeoutSeconds": 15,
                "allowedHosts": ["*.svc.cluster.local", "127.0.0.1"],
                "allowedTopics": {"*": ["{namespace}", "{namespace}-*"]},
                "sharedSecretNamespaces": [Cluster::SYSTEM_NAMESPACE],
            },
        });
        let system = cluster.namespace_named(Cluster::SYSTEM_NAMESPACE).await;
        system.apply_json(&config_map("config-features", json!({"authentication-oidc": "enabled"}))).await;
        let kafka = KAFKA.get_or_init(async || Kafka::start(&cluster.namespace().await).await);
        let (release, kafka) = tokio::join!(cluster.shared_release(CHART, values), kafka);
        Self::on(release, kafka.clone(), partitions).await
    }

    /// On a cluster and a broker of the caller's own.
    pub(crate) async fn alone(values: Value, partitions: i32) -> Self {
        let cluster = Cluster::start().await;
        let kafka = async { Kafka::start(&cluster.namespace().await).await };
        let (release, kafka) = tokio::join!(cluster.shared_release(CHART, values), kafka);
        Self::on(release, kafka, partitions).await
    }

    pub(crate) async fn on(release: Release, kafka: Kafka, partitions: i32) -> Self {
        let ns = release.namespace().cluster().namespace().await.within(PATIENCE);
        let topic = ns.name().to_owned();
        kafka.create_topic(&topic, partitions).await;
        let producer = kafka.client(&[("enable.idempotence", "true"), ("linger.ms", "2")]);
        Self { sink: ns.sink("sink").await, ns, release, kafka, producer, topic, partitions }
    }

    /// A source of the topic from its beginning, with `change` merged over it. It commits often.
    pub(crate) fn source(&self, name: &str, change: Value) -> Value {
        let properties =
            "auto.commit.interval.ms=200, session.timeout.ms=6000, topic.metadata.refresh.interval.ms=1000";
        let source = json!({
            "apiVersion": "sources.knative.dev/v1",
            "kind": "KafkaSource",
            "metadata": {"name": name, "annotations": {"weir.dev/client-properties": properties}},
            "spec": {
                "bootstrapServers": [self.kafka.server(Listener::Plain)],
                "topics": [self.topic],
                "consumerGroup": self.group_id(name),
                "initialOffset": "earliest",
                "sink": {"ref": {"apiVersion": "v1", "kind": "Service", "name": "sink"}},
            },
        });
        merged(source, change)
    }

    pub(crate) fn group_id(&self, source: &str) -> String {
        format!("{}-{source}", self.topic)
    }

    pub(crate) async fn apply(&self, name: &str, change: Value) -> Value {
        self.ns.apply_json(&self.source(name, change)).await
    }

    pub(crate) async fn ready(&self, name: &str, change: Value) -> Value {
        self.apply(name, change).await;
        self.ns.wait_ready(SOURCE, name).await
    }

    /// Waits until the source is not ready for `reason`, with `text` in the message, and returns the message.
    pub(crate) async fn not_ready(&self, name: &str, reason: &str, text: &str) -> String {
        self.ns.wait_not_ready(SOURCE, name, reason, text).await.condition("Ready")["message"].text().to_owned()
    }

    pub(crate) async fn group_of(&self, source: &str) -> String {
        self.ns.get(SOURCE, source).await.uid().to_owned()
    }

    /// Waits until the source's one Consumer has taken up a change.
    pub(crate) async fn consumer_where(&self, source: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let selector = format!("kafka.eventing.knative.dev/metadata.uid={}", self.group_of(source).await);
        let found = async || self.ns.list("consumers", &selector).await.into_iter().find(&holds).ok_or("none");
        let name = self.ns.eventually("a Consumer", found).await.name().to_owned();
        self.ns.wait_ready("consumer", &name).await
    }

    /// Each record is its number, and the numbers go round the partitions.
    pub(crate) async fn produce(&self, numbers: Range<i32>) {
        Kafka::produce(&self.producer, &self.topic, numbers.map(|n| (n % self.partitions, n.to_string()))).await;
    }

    /// Produces records of a partition, a key and a value. An empty key is none.
    pub(crate) async fn produce_keyed(&self, records: impl IntoIterator<Item = (i32, String, String)>) {
        self.produce_with(records, &[]).await;
    }

    pub(crate) async fn produce_with(
        &self,
        records: impl IntoIterator<Item = (i32, String, String)>,
        headers: &[(&str, &str)],
    ) {
        let send = |(partition, key, value): (i32, String, String)| {
            let add = |all: OwnedHeaders, (key, value): &(&str, &str)| all.insert(Header { key, value: Some(*value) });
            let mut record = FutureRecord::to(&self.topic).partition(partition).payload(&value);
            record.key = Some(&key).filter(|key| !key.is_empty());
            record.headers = Some(headers.iter().fold(OwnedHeaders::new(), add));
            self.producer.send_result(record).map_err(|(error, _)| error).unwrap()
        };
        for sent in Vec::from_iter(records.into_iter().map(send)) {
            sent.await.unwrap().unwrap();
        }
    }

    /// Lets the sink `answer`, and lists the records that it accepts from now on.
    pub(crate) fn track_accepted(&self, answer: impl FnMut(&Received) -> Reply + Send + 'static) -> Accepted {
        let accepted = Accepted::default();
        accepted.answer(self, answer);
        accepted
    }

    /// Produces until it is stopped.
    pub(crate) fn load(&self, first: i32) -> Load {
        self.load_in_batches(first, 10)
    }

    /// The same with `batch` records, twenty times a second.
    pub(crate) fn load_in_batches(&self, first: i32, batch: i32) -> Load {
        let (producer, topic, partitions) = (self.producer.clone(), self.topic.clone(), self.partitions);
        let stop = Arc::<AtomicBool>::default();
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            let mut next = first;
            while !stopped.load(Relaxed) && next < first + 50_000 {
                Kafka::produce(&producer, &topic, (next..next + batch).map(|n| (n % partitions, n.to_string()))).await;
                next += batch;
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            next
        });
        Load { stop, task }
    }

    /// Waits until the sink has seen every one of `numbers`. Returns all that it has seen, and forgets them.
    pub(crate) async fn receive(&self, numbers: Range<i32>) -> Vec<i32> {
        let all = async || {
            let seen: BTreeSet<_> = self.sink.received().iter().map(number).collect();
            let missing: Vec<_> = numbers.clone().filter(|n| !seen.contains(n)).collect();
            missing.first().map_or(Ok(()), |first| Err(format!("{} are missing, first {first}", missing.len())))
        };
        self.ns.eventually("every record", all).await;
        self.sink.take().iter().map(number).collect()
    }

    /// As [`Self::receive`], and each must have come once, in its partition's order.
    pub(crate) async fn receive_exactly(&self, numbers: Range<i32>) {
        let seen = self.receive(numbers.clone()).await;
        assert_eq!(self.by_partition(seen), self.by_partition(numbers));
    }

    pub(crate) fn by_partition(&self, numbers: impl IntoIterator<Item = i32>) -> BTreeMap<i32, Vec<i32>> {
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        numbers.into_iter().for_each(|n| partitions.entry(n % self.partitions).or_default().push(n));
        partitions
    }

    /// Waits until more records have arrived, as a sign that they flow.
    pub(crate) async fn flowing(&self) {
        self.sink.wait_count(self.sink.count() + 50).await;
    }

    pub(crate) async fn committed(&self, source: &str) -> i64 {
        self.kafka.committed(&self.group_id(source), &self.topic, self.partitions).await.values().sum()
    }

    pub(crate) async fn commit_metadata(&self, source: &str, partition: i32) -> String {
        let consumer: BaseConsumer = self.kafka.client(&[("group.id", &self.group_id(source))]);
        let mut list = TopicPartitionList::new();
        list.add_partition(&self.topic, partition);
        let read = move || consumer.committed_offsets(list, PATIENCE).unwrap().elements()[0].metadata().to_owned();
        tokio::task::spawn_blocking(read).await.unwrap()
    }

    pub(crate) async fn wait_committed(&self, source: &str, total: i64) {
        let reached = async || match self.committed(source).await {
            sum if sum == total => Ok(()),
            sum => Err(sum),
        };
        self.ns.eventually(&format!("commits that add up to {total}"), reached).await;
    }

    /// Waits until the source's group has its offsets in its status.
    pub(crate) async fn wait_saved(&self, source: &str) {
        let saved = |group: &Value| group["status"]["annotations"]["weir.dev/saved-offsets"].is_string();
        self.ns.wait_for(GROUP, &self.group_of(source).await, saved).await;
    }

    pub(crate) fn dispatcher(&self, ordinal: usize) -> Pod {
        self.release.namespace().pod(&format!("{POOL}-{ordinal}"))
    }

    /// The first dispatcher that the source is placed on.
    pub(crate) async fn first_dispatcher(&self, source: &str) -> Pod {
        let placed = self.ns.wait_for(SOURCE, source, |it| it["status"]["placements"][0].is_object()).await;
        self.release.namespace().pod(placed["status"]["placements"][0]["podName"].text())
    }

    /// Waits until a metric of the source, on the pool's first dispatcher, `holds`.
    pub(crate) async fn wait_metric(
        &self,
        source: &str,
        name: &str,
        more: &[(&str, &str)],
        holds: impl Fn(f64) -> bool,
    ) {
        let labels = [&[("namespace", self.ns.name()), ("name", source)], more].concat();
        self.ns.wait_metric(&self.dispatcher(0), name, &labels, holds).await;
    }

    pub(crate) async fn remove(&self, source: &str) {
        let group = self.group_of(source).await;
        self.ns.delete(SOURCE, source).await;
        self.ns.wait_gone(GROUP, &group).await;
    }
}

/// The numbers of the records that a sink has accepted, in order.
#[derive(Clone, Default)]
pub(crate) struct Accepted(Arc<Mutex<Vec<i32>>>);

impl Accepted {
    /// Changes the sink's answers.
    pub(crate) fn answer(&self, it: &Fixture, mut answer: impl FnMut(&Received) -> Reply + Send + 'static) {
        let accepted = self.clone();
        it.sink.reply_with(move |request| {
            let reply = answer(request);
            if reply.is_success() {
                accepted.push(number(request));
            }
            reply
        });
    }

    pub(crate) fn push(&self, number: i32) {
        self.0.lock().unwrap().push(number);
    }

    pub(crate) fn all(&self) -> Vec<i32> {
        self.0.lock().unwrap().clone()
    }

    pub(crate) async fn wait_count(&self, it: &Fixture, count: usize) {
        let enough = async || if self.all().len() >= count { Ok(()) } else { Err(self.all().len()) };
        it.ns.eventually(&format!("{count} accepted records"), enough).await;
    }
}

pub(crate) struct Load {
    stop: Arc<AtomicBool>,
    task: JoinHandle<i32>,
}

impl Load {
    /// The number after the last one produced.
    pub(crate) async fn stop(self) -> i32 {
        self.stop.store(true, Relaxed);
        self.task.await.unwrap()
    }
}

pub(crate) fn number(request: &Received) -> i32 {
    request.text().parse().unwrap()
}

pub(crate) fn from_secret(name: &str, key: &str) -> Value {
    json!({"secretKeyRef": {"name": name, "key": key}})
}

/// A ConsumerGroup as a person would write it, with `change` merged over it.
pub(crate) fn group(name: &str, server: &str, topic: &str, subscriber: &str, change: Value) -> Value {
    let consumer = json!({
        "topics": [topic],
        "configs": {"Configs": {"group.id": format!("{topic}-{name}"), "bootstrap.servers": server}},
        "delivery": {"initialOffset": "earliest", "ordering": "ordered"},
        "subscriber": {"uri": subscriber},
    });
    let spec = json!({"template": {"spec": consumer}});
    merged(object(INTERNAL, "ConsumerGroup", name, spec), change)
}

/// A CRD without a schema, but with the subresource `status`.
pub(crate) fn open_crd(api_version: &str, kind: &str) -> Value {
    let mut crd = manifest::open_crd(api_version, kind, &format!("{}s", kind.to_lowercase()));
    crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    crd
}

/// Makes an object of a kind that has no controller here.
pub(crate) async fn foreign(ns: &Namespace, api_version: &str, kind: &str, metadata: Value) -> Value {
    ns.apply_json(&open_crd(api_version, kind)).await;
    ns.apply_json(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})).await
}
