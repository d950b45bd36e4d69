//! Writes to Kafka: replies to the Consumer's first topic, and dead letters to their topic.

use std::sync::Arc;

use delivery::{OrderKey, trace::TraceContext};
use kafka::{
    BoundedDrop, Connection, Context,
    control::TIMEOUT,
    rdkafka::{
        error::RDKafkaErrorCode as Code,
        message::{Header, OwnedHeaders},
        producer::{FutureProducer, FutureRecord, Producer as _},
        util::Timeout,
    },
};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::{client::partitions_in, plan::Plan};
use crate::event::{Event, Record};

const PROPERTIES: [(&str, &str); 3] = [("acks", "all"), ("linger.ms", "1"), ("message.timeout.ms", "30000")];
/// The partitioner is Java's, so that a key stays in the partition that other producers give it.
const FOR_REPLIES: &[(&str, &str)] = &[("message.max.bytes", "2097152"), ("partitioner", "murmur2_random")];
/// The broker alone limits the size. It counts compressed bytes, as it did for the original.
const FOR_DEAD_LETTERS: &[(&str, &str)] =
    &[("message.max.bytes", "536870912"), ("compression.type", "lz4"), ("allow.auto.create.topics", "false")];

type Producer = Arc<BoundedDrop<FutureProducer<Context>>>;

/// A producer that connects at its first use, because most Consumers never need one.
#[derive(Default)]
struct LazyProducer(Mutex<Option<(Connection, Producer)>>);

impl LazyProducer {
    fn get(&self, connection: &Connection, properties: &[(&str, &str)]) -> Result<Producer, String> {
        let mut cached = self.0.lock();
        if let Some((_, producer)) = cached.as_ref().filter(|(made_for, _)| made_for == connection) {
            return Ok(producer.clone());
        }
        let properties = PROPERTIES.into_iter().chain(properties.iter().copied());
        let producer: FutureProducer<Context> = connection.client(properties, connection.context())?;
        let producer = Arc::new(BoundedDrop::from(producer));
        *cached = Some((connection.clone(), producer.clone()));
        Ok(producer)
    }
}

#[derive(Default)]
pub(super) struct Producers {
    replies: LazyProducer,
    dead_letters: LazyProducer,
    /// The dead-letter topic and how many partitions it has, until a write fails.
    partitions: tokio::sync::Mutex<Option<(String, u64)>>,
}

impl Producers {
    pub(super) async fn send_reply(
        &self,
        plan: &Plan,
        event: &Event,
        trace: Option<&TraceContext>,
    ) -> Result<(), String> {
        let add =
            |all: OwnedHeaders, (key, value): (String, &str)| all.insert(Header { key: &key, value: Some(value) });
        let mut record = FutureRecord::to(&plan.reply_topic).payload(&event.data[..]);
        record.key = event.get("partitionkey");
        let parent = trace.map(TraceContext::traceparent);
        let trace = [("traceparent", parent.as_deref()), ("tracestate", trace.and_then(TraceContext::tracestate))];
        let trace = trace.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        record.headers = Some(event.kafka_headers().chain(trace).fold(OwnedHeaders::new(), add));
        // A full queue makes room within `message.timeout.ms`.
        let sent = self.replies.get(&plan.connection, FOR_REPLIES)?.send(record, Timeout::Never).await;
        sent.map(drop).map_err(|(error, _)| error.to_string())
    }

    /// Writes `letter`, and waits until Kafka has it. Those from one partition of `origin` go to one partition, which
    /// keeps their order whatever the key is.
    pub(super) async fn send_dead_letter(
        &self,
        connection: &Connection,
        topic: &str,
        origin: &str,
        letter: &Record,
    ) -> Result<(), String> {
        let producer = self.dead_letters.get(connection, FOR_DEAD_LETTERS)?;
        let spread = (OrderKey::new(0, origin.as_bytes()).0 >> 1) + u64::from(letter.partition.unsigned_abs());
        let partition = spread % self.count_partitions(&producer, topic).await?;
        let add = |all: OwnedHeaders, (key, value): &(String, Vec<u8>)| all.insert(Header { key, value: Some(value) });
        let mut record = FutureRecord::<[u8], [u8]>::to(topic).partition(partition as i32);
        record.key = Some(&letter.key[..]).filter(|key| !key.is_empty());
        record.payload = Some(&letter.value[..]).filter(|_| !letter.is_tombstone);
        record.headers = Some(letter.headers.iter().fold(OwnedHeaders::new(), add));
        let Err((error, _)) = producer.send(record, Timeout::Never).await else { return Ok(()) };
        self.partitions.lock().await.take();
        Err(match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge) => {
                format!("it is too large for topic {topic}: raise its max.message.bytes")
            }
            Some(Code::TopicAuthorizationFailed) => format!("the login lacks Write on topic {topic}"),
            _ => format!("topic {topic}: {error}"),
        })
    }

    async fn count_partitions(&self, producer: &Producer, topic: &str) -> Result<u64, String> {
        let mut cached = self.partitions.lock().await;
        if let Some((_, count)) = cached.as_ref().filter(|(known, _)| known == topic) {
            return Ok(*count);
        }
        let (producer, name) = (producer.clone(), topic.to_owned());
        let count = spawn_blocking(move || {
            let metadata = producer.client().fetch_metadata(Some(&name), TIMEOUT);
            let metadata = metadata.map_err(|error| format!("cannot reach Kafka: {error}"))?;
            partitions_in(&metadata, &name).map(|partitions| partitions.len().max(1) as u64)
        });
        let count = count.await.map_err(|_| "the Kafka client failed".to_owned())??;
        *cached = Some((topic.to_owned(), count));
        Ok(count)
    }
}
