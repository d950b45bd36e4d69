//! KafkaSources, on one dispatcher.

use std::time::Duration;

use kafka::rdkafka::{
    consumer::{BaseConsumer, Consumer},
    message::{Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use super::{Broker, Input, Mode, Settings};
use crate::{Json, Kafka, Listener, Namespace, Pod, manifest::object};

const SOURCE: &str = "kafkasource";
const DISPATCHER: &str = "kafka-source-dispatcher-0";
const PARTITIONS: i32 = 8;
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct KafkaSources {
    namespace: Namespace,
    kafka: Kafka,
    server: String,
    dispatcher: Pod,
}

impl KafkaSources {
    pub(super) async fn new(namespace: &Namespace) -> Self {
        let values = json!({"scheduler": {"minDispatchers": 1}});
        let release = namespace.cluster().shared_release("consumergroup-controller", values);
        let (kafka, release) = tokio::join!(Kafka::start_direct(namespace), release);
        release.namespace().wait_ready("pod", DISPATCHER).await;
        let (server, dispatcher) = (kafka.server(Listener::Plain), release.namespace().pod(DISPATCHER));
        Self { namespace: namespace.within(TIMEOUT), kafka, server, dispatcher }
    }
}

impl Broker for KafkaSources {
    const HEADERS: &[(&str, &str)] = &[
        ("content-type", "application/json"),
        ("ce-specversion", "1.0"),
        ("ce-type", "dev.knative.kafka.event"),
        ("ce-source", "/apis/v1/namespaces/bench/kafkasources/run-10#uniform"),
        ("ce-time", "2025-01-01T00:00:00.123Z"),
        ("ce-id", "partition:0/offset:10000"),
        ("ce-subject", "partition:0#10000"),
        ("ce-key", "1000"),
        ("ce-partitionkey", "1000"),
        ("ce-knativekafkapartition", "0"),
        ("ce-knativekafkaoffset", "10000"),
        ("prefer", "reply"),
        ("kn-namespace", "bench"),
    ];
    const BATCH_TARGET: Option<f64> = Some(3.0);

    async fn load(&self, &input: &Input) {
        self.kafka.create_topic(input.name, PARTITIONS).await;
        let producer: BaseProducer = self.kafka.client(&[
            // Batches of the size that Java's producer makes, which a retry must not reorder.
            ("batch.size", "16384"),
            ("enable.idempotence", "true"),
            ("delivery.report.only.error", "true"),
        ]);
        let consumer: BaseConsumer = self.kafka.client(&[]);
        let load = move || {
            for (index, (key, payload)) in input.generate().enumerate() {
                let (partition, key) = (key as i32 % PARTITIONS, key.to_string());
                let headers =
                    OwnedHeaders::new().insert(Header { key: "content-type", value: Some("application/json") });
                let record = BaseRecord::to(input.name).partition(partition).key(&key).payload(&payload);
                producer.send(record.headers(headers)).map_err(|(error, _)| error).unwrap();
                if index % 50_000 == 0 {
                    producer.flush(TIMEOUT).unwrap();
                }
            }
            producer.flush(TIMEOUT).unwrap();
            let end = |partition| consumer.fetch_watermarks(input.name, partition, TIMEOUT).unwrap().1;
            assert_eq!((0..PARTITIONS).map(end).sum::<i64>(), input.events as i64, "the broker has every record");
        };
        spawn_blocking(load).await.unwrap();
    }

    async fn start(&self, name: &str, input: &Input, Settings { in_flight, mode }: Settings, sink: Value) {
        let spec = json!({
            "bootstrapServers": [self.server], "topics": [input.name], "initialOffset": "earliest", "sink": sink,
            "consumerGroup": name,
        });
        let mut source = object("sources.knative.dev/v1", "KafkaSource", name, spec);
        let mut annotations = json!({"weir.dev/max-in-flight": in_flight.to_string()});
        match mode {
            Mode::KeyOrder => annotations["weir.dev/ordering"] = "key".into(),
            Mode::Unordered | Mode::Batches(_) => source["spec"]["ordering"] = "unordered".into(),
        }
        if let Mode::Batches(size) = mode {
            annotations["weir.dev/batch-size"] = size.to_string().into();
        }
        source["metadata"]["annotations"] = annotations;
        self.namespace.apply_json(&source).await;
    }

    async fn delete_all(&self) {
        for source in self.namespace.list(SOURCE, "").await {
            self.namespace.delete(SOURCE, source.name()).await;
        }
    }

    async fn wait_deleted(&self) {
        let gone = async || self.namespace.list("consumergroups", "").await.is_empty();
        self.namespace.wait_until("the groups to go", gone).await;
    }

    fn pod(&self) -> Pod {
        self.dispatcher.clone()
    }

    fn kafka_server(&self) -> Option<&str> {
        Some(&self.server)
    }
}
