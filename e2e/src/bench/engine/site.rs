//! The broker and the controller, and the processors that the cases start.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kafka::rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde_json::{Value, json};
use tokio::{task::spawn_blocking, time::sleep};

use crate::{Cluster, Kafka, Listener, Namespace, Pod, bench::streaming, metric};

pub(super) const PROCESSOR: &str = "streamprocessor";
const ENGINE: &str = "stream-processor";
/// A Stream's default.
pub(super) const PARTITIONS: i32 = 10;
pub(super) const TIMEOUT: Duration = Duration::from_secs(240);
/// How often a timed wait looks. It bounds the error of a round's time.
const POLL: Duration = Duration::from_millis(25);

pub(super) struct Site {
    pub(super) namespace: Namespace,
    pub(super) kafka: Kafka,
    offsets: Arc<BaseConsumer>,
}

/// Events in an open transaction. No processor reads them yet, so writing them takes nothing from a timed round.
pub(super) struct Staged(BaseProducer);

impl Staged {
    pub(super) async fn commit(self) -> Instant {
        let commit = move || {
            let start = Instant::now();
            self.0.commit_transaction(TIMEOUT).unwrap();
            // Closing a client takes a while, and must not delay the timing.
            std::thread::spawn(|| drop(self));
            start
        };
        spawn_blocking(commit).await.unwrap()
    }
}

impl Site {
    pub(super) async fn new(cluster: &Cluster) -> Self {
        let namespace = cluster.namespace_named("bench").await.within(TIMEOUT);
        let kafka = Kafka::start_direct(&namespace).await;
        let values = json!({"kafka": {"brokers": [kafka.server(Listener::Plain)]}});
        cluster.shared_release("streamprocessor-controller", values).await;
        let offsets = Arc::new(kafka.client(&[("isolation.level", "read_uncommitted")]));
        Self { namespace, kafka, offsets }
    }

    pub(super) async fn add_stream(&self, name: &str) {
        self.namespace.apply_json(&streaming("Stream", name, json!({}))).await;
        self.namespace.wait_ready("stream", name).await;
    }

    /// It partitions as the engine does, so that no event is repartitioned.
    pub(super) fn producer(&self, further: &[(&str, &str)]) -> BaseProducer {
        let usual = [
            ("partitioner", "murmur2_random"),
            ("batch.size", "65536"),
            ("queue.buffering.max.messages", "0"),
            ("delivery.report.only.error", "true"),
        ];
        self.kafka.client(&[&usual, further].concat())
    }

    /// Writes records, each a key and a value.
    pub(super) async fn stage(
        &self,
        topic: &str,
        records: impl Iterator<Item = (String, String)> + Send + 'static,
    ) -> Staged {
        let (id, timeout) = (format!("bench-{}", fastrand::u64(..)), TIMEOUT.as_millis().to_string());
        let producer =
            self.producer(&[("linger.ms", "100"), ("transactional.id", &id), ("transaction.timeout.ms", &timeout)]);
        let topic = topic.to_owned();
        let write = move || {
            producer.init_transactions(TIMEOUT).unwrap();
            producer.begin_transaction().unwrap();
            records.for_each(|record| send(&producer, &topic, record));
            producer.flush(TIMEOUT).unwrap();
            Staged(producer)
        };
        spawn_blocking(write).await.unwrap()
    }

    /// Returns the engine, once it is ready.
    pub(super) async fn start_engine(&self, name: &str, mut spec: Value) -> Pod {
        spec["replicas"] = 1.into();
        self.namespace.apply_json(&streaming("StreamProcessor", name, spec)).await;
        self.namespace.wait_ready(PROCESSOR, name).await;
        let pod = async || self.namespace.pods(&format!("{ENGINE}={name}")).await.pop().ok_or("none");
        self.namespace.eventually("the engine's pod", pod).await.container(ENGINE)
    }

    pub(super) async fn stop_engine(&self, name: &str) {
        self.namespace.patch(PROCESSOR, name, json!({"spec": {"replicas": 0}})).await;
        let gone = async || self.namespace.pods(&format!("{ENGINE}={name}")).await.is_empty();
        self.namespace.wait_until("the engine's end", gone).await;
    }

    /// The offsets in `topic`, committed or not. One in hundreds is the marker of a transaction.
    pub(super) async fn written(&self, topic: &str) -> usize {
        let ask = || {
            let (client, ends) = (self.offsets.clone(), ends(topic));
            async { spawn_blocking(move || client.offsets_for_times(ends, TIMEOUT)).await.unwrap() }
        };
        let ends = self.namespace.eventually(&format!("the end of {topic}"), ask).await;
        ends.elements().iter().filter_map(|it| it.offset().to_raw()).sum::<i64>().max(0) as usize
    }

    /// Waits until `read` gives at least `count`, and returns what it gave and when.
    pub(super) async fn reach(&self, what: &str, count: usize, read: impl AsyncFn() -> usize) -> (usize, Instant) {
        let start = Instant::now();
        let attempt = async || loop {
            match read().await {
                value if value >= count => return Ok((value, Instant::now())),
                value if start.elapsed() > TIMEOUT => return Err(value),
                _ => sleep(POLL).await,
            }
        };
        // For the logs that it shows on failure.
        self.namespace.eventually(&format!("{count} {what}"), attempt).await
    }
}

/// One of an engine's metrics, or 0 while it has none of that name.
pub(super) async fn engine_metric(engine: &Pod, name: &str) -> f64 {
    metric(&engine.get("engine-metrics", "/metrics").await, name, &[]).unwrap_or_default()
}

/// The input events whose results an engine has committed.
pub(super) async fn processed(engine: &Pod) -> usize {
    engine_metric(engine, "weir_stream_processed_total").await as usize
}

pub(super) fn send(producer: &BaseProducer, topic: &str, (key, value): (String, String)) {
    producer.send(BaseRecord::to(topic).key(&key).payload(&value)).map_err(|(error, _)| error).unwrap();
}

pub(super) fn ends(topic: &str) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_range(topic, 0, PARTITIONS - 1);
    list.set_all_offsets(Offset::End).unwrap();
    list
}
