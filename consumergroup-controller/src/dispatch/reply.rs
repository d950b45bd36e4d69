//! Writes the events that a subscriber answers with to the Consumer's first topic.

use std::sync::Arc;

use kafka::{
    BoundedDrop, Connection, Context,
    rdkafka::{
        message::{Header, OwnedHeaders},
        producer::{FutureProducer, FutureRecord},
        util::Timeout,
    },
};
use parking_lot::Mutex;

use super::plan::Plan;
use crate::event::Event;

/// The partitioner is Java's, so that a key stays in the partition that other producers give it.
const PROPERTIES: [(&str, &str); 5] = [
    ("acks", "all"),
    ("linger.ms", "1"),
    ("message.timeout.ms", "30000"),
    ("message.max.bytes", "2097152"),
    ("partitioner", "murmur2_random"),
];

type Producer = Arc<BoundedDrop<FutureProducer<Context>>>;

/// The producer for replies. It connects at the first reply, because most Consumers never have one.
#[derive(Default)]
pub(super) struct TopicReplies(Mutex<Option<(Connection, Producer)>>);

impl TopicReplies {
    pub(super) async fn send(&self, plan: &Plan, event: &Event) -> Result<(), String> {
        let add =
            |all: OwnedHeaders, (key, value): (String, &str)| all.insert(Header { key: &key, value: Some(value) });
        let mut record = FutureRecord::to(&plan.subscription.topics[0]).payload(&event.data[..]);
        record.key = event.get("partitionkey");
        record.headers = Some(event.kafka_headers().fold(OwnedHeaders::new(), add));
        // A full queue makes room within `message.timeout.ms`.
        let sent = self.producer(&plan.connection)?.send(record, Timeout::Never).await;
        sent.map(drop).map_err(|(error, _)| error.to_string())
    }

    fn producer(&self, connection: &Connection) -> Result<Producer, String> {
        let mut cached = self.0.lock();
        if let Some((_, producer)) = cached.as_ref().filter(|(made_for, _)| made_for == connection) {
            return Ok(producer.clone());
        }
        let producer: FutureProducer<Context> = connection.client(PROPERTIES, connection.context())?;
        let producer = Arc::new(BoundedDrop::from(producer));
        *cached = Some((connection.clone(), producer.clone()));
        Ok(producer)
    }
}
