//! One processor's topics on a broker, and the means to write and read them.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use e2e::{Cluster, Json, Kafka, Namespace, Value, json};
use kafka::rdkafka::{
    Message, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions},
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer},
    error::KafkaError,
    message::{Headers, OwnedMessage},
    producer::{FutureProducer, FutureRecord},
};
use parking_lot::Mutex;
use streamprocessor_controller::wiring::{self, variable};
use tempfile::TempDir;
use tokio::{sync::OnceCell, task::spawn_blocking};

use crate::processes::Engine;

pub(crate) const TASKS: i32 = 3;
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

pub(crate) fn event(id: &str) -> Value {
    json!({"specversion": "1.0", "id": id, "source": "/test", "type": "test"})
}

pub(crate) fn with(mut event: Value, attribute: &str, value: impl Into<Value>) -> Value {
    event[attribute] = value.into();
    event
}

/// For the example that keeps a total.
pub(crate) fn sale(id: impl ToString, amount: i64) -> Value {
    with(event(&id.to_string()), "data", json!({"amount": amount}))
}

/// A function's answer that adds the id of the input `in` to that of the state, as the output and as the new state.
pub(crate) fn history(bundle: &Value) -> Value {
    let result = event(&[&bundle["state"], &bundle["in"]].map(|it| it["id"].as_str().unwrap_or_default()).concat());
    json!({"out": result, "state": result})
}

pub(crate) fn header<'a>(record: &'a OwnedMessage, name: &str) -> Option<&'a str> {
    let found = record.headers()?.iter().find(|header| header.key == name);
    found.map(|header| str::from_utf8(header.value.unwrap()).unwrap())
}

/// The data of an event that has it in a string.
pub(crate) fn data(event: &Value) -> Value {
    serde_json::from_str(event["data"].text()).unwrap()
}

pub(crate) fn key(record: &OwnedMessage) -> &str {
    str::from_utf8(record.key().unwrap_or_default()).unwrap()
}

pub(crate) fn value(record: &OwnedMessage) -> Value {
    record.payload().map_or(Value::Null, |json| serde_json::from_slice(json).unwrap())
}

pub(crate) fn ids(records: &[OwnedMessage]) -> Vec<String> {
    records.iter().map(|record| value(record)["id"].text().to_owned()).collect()
}

/// Tests name topics briefly. On the broker each name begins with the namespace's.
pub(crate) struct Fixture {
    pub(crate) ns: Namespace,
    pub(crate) kafka: Kafka,
    pub(crate) producer: FutureProducer,
    directory: TempDir,
}

impl Fixture {
    /// On the broker that most tests share, with the internal topics of the processor `app`.
    pub(crate) async fn new(topics: &[&str]) -> Self {
        static KAFKA: OnceCell<Kafka> = OnceCell::const_new();
        let cluster = Cluster::shared().await;
        let kafka = KAFKA.get_or_init(async || Kafka::start(&cluster.namespace().await).await).await;
        let fixture = Self::on(kafka.clone()).await;
        fixture.create_internal("app").await;
        for topic in topics {
            fixture.create(topic, TASKS, &[]).await;
        }
        fixture
    }

    pub(crate) async fn on(kafka: Kafka) -> Self {
        let ns = Cluster::shared().await.namespace().await.within(PATIENCE);
        let producer = kafka.client(&[("enable.idempotence", "true"), ("partitioner", "murmur2_random")]);
        Self { ns, kafka, producer, directory: tempfile::tempdir().unwrap() }
    }

    pub(crate) fn name(&self, brief: &str) -> String {
        format!("{}-{brief}", self.ns.name())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) async fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        self.kafka.create_topic_with(&self.name(topic), partitions, settings).await;
    }

    pub(crate) async fn create_internal(&self, app: &str) {
        self.create(&wiring::changelog_topic(app), TASKS, &wiring::CHANGELOG_SETTINGS).await;
        self.create(&wiring::repartition_topic(app), TASKS, &wiring::REPARTITION_SETTINGS).await;
        self.create(&wiring::dead_letter_topic(app), TASKS, &wiring::DEAD_LETTER_SETTINGS).await;
    }

    /// Gives the processor `app` this many tasks.
    pub(crate) async fn grow(&self, app: &str, tasks: i32) {
        for topic in [wiring::changelog_topic(app), wiring::repartition_topic(app)] {
            self.kafka.grow_topic(&self.name(&topic), tasks).await;
        }
    }

    pub(crate) fn admin(&self) -> (AdminClient<DefaultClientContext>, AdminOptions) {
        (self.kafka.client(&[]), AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE)))
    }

    pub(crate) async fn delete(&self, topic: &str) {
        let (admin, options) = self.admin();
        admin.delete_topics(&[&self.name(topic)], &options).await.unwrap().remove(0).unwrap();
        // The broker learns of it after the controller has answered.
        let gone = async || match admin.inner().fetch_metadata(Some(&self.name(topic)), PATIENCE) {
            Ok(metadata) if metadata.topics()[0].partitions().is_empty() => Ok(()),
            _ => Err("it is still there"),
        };
        self.ns.eventually("the topic's end", gone).await;
    }

    /// A replica of `app`, whose function is at the path `app`. Parameters default to the brief names.
    pub(crate) fn engine(&self, [inputs, outputs, state]: [&str; 3], more: &[(&str, &str)]) -> Engine {
        let binding = |text: &str| self.name(&if text.contains(':') { text.into() } else { format!("{text}:{text}") });
        let list = |text: &str| Vec::from_iter(text.split_terminator(',').map(binding)).join(",");
        let usual = [
            (variable::BROKERS, self.kafka.local_address().to_string()),
            (variable::APP_ID, self.name("app")),
            (variable::SOCKET, self.path("app").display().to_string()),
            (variable::INPUTS, list(inputs)),
            (variable::OUTPUTS, list(outputs)),
            (variable::STATE, list(state)),
        ];
        let all = usual.into_iter().chain(more.iter().map(|(name, value)| (*name, (*value).to_owned())));
        Engine::start(&self.ns, &Vec::from_iter(all.map(|(name, value)| (name.to_owned(), value))))
    }

    /// Sends events with their keys, in order, and waits until the broker has them all.
    pub(crate) async fn send(&self, topic: &str, events: impl IntoIterator<Item = (impl AsRef<str>, Value)>) {
        let topic = self.name(topic);
        let send = |(key, event): (_, Value)| {
            let (key, json): (&str, _) = (AsRef::as_ref(&key), event.to_string());
            self.producer.send_result(FutureRecord::to(&topic).key(key).payload(&json)).map_err(|it| it.0).unwrap()
        };
        for sent in Vec::from_iter(events.into_iter().map(send)) {
            sent.await.unwrap().unwrap();
        }
    }

    /// Sends sales, each in a batch of its own.
    pub(crate) async fn sell(&self, topic: &str, partition: i32, sales: impl IntoIterator<Item = Value>) {
        let topic = self.name(topic);
        for json in sales.into_iter().map(|sale| sale.to_string()) {
            let record = FutureRecord::to(&topic).partition(partition).key("k").payload(&json);
            self.producer.send(record, PATIENCE).await.unwrap();
        }
    }

    /// Waits for `count` totals, and returns the sum of the last, which must be no later one.
    pub(crate) async fn total(&self, count: usize) -> i64 {
        let totals = self.read("total", count).await;
        assert_eq!(totals.len(), count, "{:?}", ids(&totals));
        data(&value(&totals[count - 1]))["sum"].as_i64().unwrap()
    }

    /// How many records of `topic` are below the offsets that `app` has committed.
    pub(crate) async fn committed(&self, topic: &str) -> i64 {
        self.kafka.committed(&self.name("app"), &self.name(topic), TASKS).await.values().sum()
    }

    /// Reads what is committed in a topic of [`TASKS`] partitions.
    pub(crate) fn reader(&self, topic: &str) -> Reader {
        let properties = [("group.id", "none"), ("enable.auto.commit", "false"), ("isolation.level", "read_committed")];
        let (consumer, mut all) = (self.kafka.client::<BaseConsumer>(&properties), TopicPartitionList::new());
        all.add_partition_range(&self.name(topic), 0, TASKS - 1);
        all.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&all).unwrap();
        let ends = Arc::new(self.kafka.client(&[("isolation.level", "read_uncommitted")]));
        Reader { ns: self.ns.clone(), topic: self.name(topic), consumer, ends, records: Mutex::default() }
    }

    /// Waits for `count` committed records, and returns all that there are then.
    pub(crate) async fn read(&self, topic: &str, count: usize) -> Vec<OwnedMessage> {
        let reader = self.reader(topic);
        reader.wait(count).await;
        reader.all().await
    }
}

pub(crate) struct Reader {
    ns: Namespace,
    topic: String,
    consumer: BaseConsumer,
    ends: Arc<BaseConsumer>,
    records: Mutex<Vec<OwnedMessage>>,
}

impl Reader {
    pub(crate) fn count(&self) -> usize {
        let (mut records, started) = (self.records.lock(), Instant::now());
        // It shares its thread with the test's functions.
        while started.elapsed() < Duration::from_millis(200)
            && let Some(polled) = self.consumer.poll(Duration::ZERO)
        {
            records.extend(polled.map(|record| record.detach()));
        }
        records.len()
    }

    /// The last record of each key, of those that can be read now.
    pub(crate) fn last_of_each_key(&self) -> Vec<OwnedMessage> {
        self.count();
        let records = self.records.lock();
        BTreeMap::from_iter(records.iter().map(|record| (record.key(), record))).into_values().cloned().collect()
    }

    pub(crate) async fn wait(&self, count: usize) {
        let enough = async || Some(self.count()).filter(|seen| *seen < count).map_or(Ok(()), Err);
        self.ns.eventually(&format!("{count} records in {}", self.topic), enough).await;
    }

    /// Reads up to the topic's present end, past any transaction that is open now.
    pub(crate) async fn all(self) -> Vec<OwnedMessage> {
        for partition in 0..TASKS {
            let ask = || {
                let (client, topic) = (self.ends.clone(), self.topic.clone());
                async move {
                    spawn_blocking(move || client.fetch_watermarks(&topic, partition, PATIENCE / 10)).await.unwrap()
                }
            };
            let (_, end) = self.ns.eventually::<_, KafkaError, _>("the end", ask).await;
            let reached = async || {
                self.count();
                let at = self.consumer.position().unwrap().find_partition(&self.topic, partition).unwrap().offset();
                if at.to_raw().unwrap().max(0) >= end { Ok(()) } else { Err(format!("{at:?} of {end}")) }
            };
            self.ns.eventually("the end to be read", reached).await;
        }
        self.records.into_inner()
    }
}
