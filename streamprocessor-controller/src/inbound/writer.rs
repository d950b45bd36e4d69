//! The producer, kept connected with the present credentials.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use kafka::{
    BoundedDrop, Connection, Context,
    rdkafka::{
        error::{KafkaError, RDKafkaErrorCode as Code},
        message::{Header, Message, OwnedHeaders},
        producer::{FutureProducer, FutureRecord, Producer},
    },
};
use parking_lot::Mutex;
use shared::process::Program;

use super::metrics;
use crate::QUICK_CONNECT;

/// The partitioner is Java's, so that a key stays in the partition that other producers give it.
const PROPERTIES: [(&str, &str); 12] = [
    ("acks", "all"),
    ("enable.idempotence", "true"),
    ("partitioner", "murmur2_random"),
    ("linger.ms", "1"),
    // Within the time that a server has to drain.
    ("message.timeout.ms", "15000"),
    // A request to a frozen broker blocks its partitions, so it must time out before they get a new leader, which takes
    // nine seconds. A broker that is only waiting for its followers reports its own timeout a little earlier.
    ("socket.timeout.ms", "5000"),
    ("request.timeout.ms", "4000"),
    QUICK_CONNECT,
    ("message.max.bytes", "1048576"),
    // A topic's size limit applies to a whole batch, and the client does not split one that is refused.
    ("batch.size", "16384"),
    ("queue.buffering.max.kbytes", "32768"),
    ("allow.auto.create.topics", "false"),
];
/// The header by which a KafkaSource, or any reader of CloudEvents' Kafka binding, recognizes a structured event.
const STRUCTURED: Header<'_, &str> = Header { key: "content-type", value: Some("application/cloudevents+json") };
const CHECK_EVERY: Duration = Duration::from_secs(2);
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
/// The timeout of a readiness check. It outlasts a connection to a frozen broker, which must not make the server
/// unready.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Record {
    pub(super) key: String,
    pub(super) value: Vec<u8>,
}

pub(super) enum WriteError {
    TooLarge,
    /// The records may be in the topic or not.
    Failed(String),
}

pub(super) struct Writer {
    topic: String,
    brokers: String,
    secret: Option<PathBuf>,
    client: Mutex<Arc<Client>>,
    /// The partitions that had no leader at the last check.
    leaderless: Mutex<Vec<i32>>,
}

struct Client {
    connection: Connection,
    /// A clone of the producer's context, which a `FutureProducer` does not expose.
    context: Context,
    producer: BoundedDrop<FutureProducer<Context>>,
}

impl Client {
    fn new(connection: Connection) -> Result<Arc<Self>, String> {
        let context = connection.context();
        let producer: FutureProducer<Context> = connection.client(PROPERTIES, context.clone())?;
        Ok(Arc::new(Self { connection, context, producer: producer.into() }))
    }
}

impl Writer {
    pub(super) fn topic(&self) -> &str {
        &self.topic
    }

    /// Starts the producer, and a thread that keeps `program` ready while the topic can be reached.
    pub(super) fn start(
        program: &Program,
        topic: String,
        brokers: String,
        secret: Option<PathBuf>,
    ) -> anyhow::Result<Arc<Self>> {
        let client =
            Connection::mounted(&brokers, secret.as_deref()).and_then(Client::new).map_err(|it| anyhow!(it))?;
        let writer =
            Arc::new(Self { topic, brokers, secret, client: Mutex::new(client), leaderless: Mutex::default() });
        program.set_unready("kafka", Some("connecting to Kafka"));
        let (program, watched) = (program.clone(), writer.clone());
        std::thread::Builder::new().name("check".into()).spawn(move || {
            loop {
                let error = watched.check().err();
                if let (true, Some(cause)) = (program.set_unready("kafka", error.as_deref()), error) {
                    tracing::warn!("not ready: {cause}");
                }
                std::thread::sleep(CHECK_EVERY);
            }
        })?;
        Ok(writer)
    }

    /// Replaces a producer that has failed for good or whose Secret has changed, and looks for the topic. It blocks.
    fn check(&self) -> Result<(), String> {
        let mut client = self.client.lock().clone();
        // A Secret that is being replaced may be unusable for a moment, while the old login still works.
        let mounted = Connection::mounted(&self.brokers, self.secret.as_deref());
        let connection = mounted.as_ref().unwrap_or(&client.connection);
        if *connection != client.connection || client.producer.client().fatal_error().is_some() {
            let new = Client::new(connection.clone())?;
            *self.client.lock() = new.clone();
            client = new;
        }
        let unreachable =
            |error| mounted.err().unwrap_or_else(|| format!("cannot reach Kafka: {}", client.context.explain(&error)));
        let started = Instant::now();
        let metadata = loop {
            match client.producer.client().fetch_metadata(Some(&self.topic), METADATA_TIMEOUT) {
                Ok(metadata) => break metadata,
                Err(error) if client.context.is_refused() || started.elapsed() > CHECK_TIMEOUT => {
                    return Err(unreachable(error));
                }
                Err(_) => std::thread::sleep(METADATA_TIMEOUT / 10),
            }
        };
        let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        // The server stays ready for the other partitions. The Stream's status has the outage.
        *self.leaderless.lock() = partitions.filter(|it| it.leader() < 0).map(|it| it.id()).collect();
        match metadata.topics().iter().find_map(|topic| topic.error()) {
            Some(error) => Err(format!("topic {}: {}", self.topic, Code::from(error))),
            None => Ok(()),
        }
    }

    /// Writes the records in order, and succeeds once every in-sync replica has them all.
    pub(super) async fn write(&self, records: Vec<Record>) -> Result<(), WriteError> {
        let client = self.client.lock().clone();
        let failed = |error: KafkaError| match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge) => WriteError::TooLarge,
            Some(Code::MessageTimedOut) => WriteError::Failed(client.context.explain(&error)),
            _ => WriteError::Failed(error.to_string()),
        };
        let mut deliveries = Vec::with_capacity(records.len());
        for Record { key, value } in records {
            let headers = OwnedHeaders::new_with_capacity(1).insert(STRUCTURED);
            let record = FutureRecord::to(&self.topic).key(&key).payload(&value).headers(headers);
            deliveries.push(client.producer.send_result(record).map_err(|(error, _)| failed(error))?);
        }
        for delivery in deliveries {
            let delivery = delivery.await.map_err(|_| failed(KafkaError::Canceled))?;
            delivery.map_err(|(error, record)| match record.partition() {
                partition if self.leaderless.lock().contains(&partition) => {
                    WriteError::Failed(format!("partition {partition} of topic {} has no leader", self.topic))
                }
                _ => failed(error),
            })?;
            metrics::EVENTS.inc();
        }
        Ok(())
    }
}
