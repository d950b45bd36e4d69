//! Reads and writes Kafka. A reader assigns itself the partitions: it joins no group, and commits nothing.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Error, Result, anyhow, bail};
use jiff::Timestamp;
use kafka::{
    Connection, Context, TOPIC_IDS,
    control::{self, TIMEOUT},
    rdkafka::{
        Message, Offset, TopicPartitionList,
        consumer::{BaseConsumer, Consumer},
        error::{KafkaError, RDKafkaErrorCode as Code},
        message::{BorrowedMessage, Header, OwnedHeaders},
        producer::{FutureProducer, FutureRecord},
    },
};

use super::{
    Replies,
    protocol::{Blob, Read, Record, Reply, Start, Task, Write},
};

const READER: [(&str, &str); 10] = [
    // librdkafka assigns nothing without one. The broker need not allow it.
    ("group.id", "kubectl-weir"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "earliest"),
    ("enable.partition.eof", "true"),
    ("fetch.max.bytes", "1048576"),
    ("fetch.wait.max.ms", "250"),
    ("queued.max.messages.kbytes", "2048"),
    ("fetch.queue.backoff.ms", "10"),
    TOPIC_IDS,
];
/// The partitioner is that of Java's client, an Inbound and an engine.
const WRITER: [(&str, &str); 4] = [
    ("partitioner", "murmur2_random"),
    ("acks", "all"),
    ("message.timeout.ms", "20000"),
    ("message.max.bytes", "17000000"),
];
/// How long a read up to the end may bring nothing.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

type Reader = BaseConsumer<Context>;

/// Blocks until the task is done.
pub(super) fn work(connection: &Connection, task: Task, replies: &Replies) -> Result<String> {
    let reader = control::client::<Reader>(connection, &READER).map_err(Error::msg)?;
    match task {
        Task::Read(read) if read.follow => follow(&reader, &read, replies),
        Task::Read(read) => {
            // One by one, as the event for a partition's end names no topic.
            read.topics.iter().try_for_each(|topic| read_to_end(&reader, topic, &read, replies))?;
            Ok(String::new())
        }
        Task::Write(record) => {
            partitions(&reader, &record.topic)?;
            write(connection, &record)
        }
    }
}

fn partitions(reader: &Reader, topic: &str) -> Result<Vec<i32>> {
    let metadata = control::metadata(reader, topic).map_err(|cause| anyhow!("cannot reach Kafka: {cause}"))?;
    let found = metadata.topics().first().with_context(|| format!("Kafka says nothing of topic {topic}"))?;
    match found.error().map(Code::from) {
        Some(Code::UnknownTopicOrPartition) => bail!("topic {topic} does not exist"),
        Some(code) => Err(refusal(code, topic)),
        None => Ok(found.partitions().iter().map(|partition| partition.id()).collect()),
    }
}

fn refusal(code: Code, topic: &str) -> Error {
    match code {
        Code::TopicAuthorizationFailed => anyhow!("this login lacks the ACL for {topic}: name another with --secret"),
        code => anyhow!("Kafka refuses {topic}: {code}"),
    }
}

/// Adds the partitions of `topic` to `list` at their first offsets. Returns the ends of those that have more.
fn place(reader: &Reader, topic: &str, start: &Start, list: &mut TopicPartitionList) -> Result<BTreeMap<i32, i64>> {
    let mut ends = BTreeMap::new();
    for partition in partitions(reader, topic)? {
        let failed =
            |error| anyhow!("cannot read partition {partition} of {topic}: {}", control::explain(reader, &error));
        let (low, high) = reader.fetch_watermarks(topic, partition, TIMEOUT).map_err(failed)?;
        let first = match start {
            Start::Earliest => low,
            Start::Latest => high,
            Start::Time(time) => {
                let mut times = TopicPartitionList::new();
                times.add_partition_offset(topic, partition, Offset::Offset(time.as_millisecond().max(0)))?;
                let found = reader.offsets_for_times(times, TIMEOUT).map_err(failed)?;
                found.elements().first().and_then(|it| it.offset().to_raw()).filter(|at| *at >= 0).unwrap_or(high)
            }
            Start::Offsets { topic_id, offsets } => {
                let is_same = topic_id.is_some() && *topic_id == control::topic_id(reader, topic);
                offsets
                    .get(&partition.to_string())
                    .copied()
                    .filter(|at| is_same && (low..=high).contains(at))
                    .unwrap_or(low)
            }
        };
        list.add_partition_offset(topic, partition, Offset::Offset(first))?;
        ends.extend((first < high).then_some((partition, high)));
    }
    Ok(ends)
}

fn follow(reader: &Reader, read: &Read, replies: &Replies) -> Result<String> {
    let mut list = TopicPartitionList::new();
    for topic in &read.topics {
        place(reader, topic, &read.from, &mut list)?;
    }
    reader.assign(&list)?;
    reply(replies, Reply::Following)?;
    loop {
        match reader.poll(Duration::from_secs(1)) {
            Some(Ok(message)) => pass_on(&message, read, replies)?,
            Some(Err(error)) => check(reader, &error, &read.topics.join(", "))?,
            None => {}
        }
    }
}

fn read_to_end(reader: &Reader, topic: &str, read: &Read, replies: &Replies) -> Result<()> {
    let mut list = TopicPartitionList::new();
    let mut ends = place(reader, topic, &read.from, &mut list)?;
    reader.assign(&list)?;
    let mut last_progress = Instant::now();
    while !ends.is_empty() {
        match reader.poll(Duration::from_secs(1)) {
            Some(Ok(message)) => {
                let Some(&end) = ends.get(&message.partition()) else { continue };
                if message.offset() < end {
                    pass_on(&message, read, replies)?;
                }
                if message.offset() + 1 >= end {
                    ends.remove(&message.partition());
                }
                last_progress = Instant::now();
            }
            // The last offsets may be those of a transaction's marker.
            Some(Err(KafkaError::PartitionEOF(partition))) => _ = ends.remove(&partition),
            Some(Err(error)) => check(reader, &error, topic)?,
            None => {}
        }
        if last_progress.elapsed() > STALL_TIMEOUT {
            bail!("Kafka sends no more of {topic}: {}", reader.context().recent_error().unwrap_or_default());
        }
    }
    Ok(reader.unassign()?)
}

/// Fails on an error that waiting does not cure. The client retries after the others.
fn check(reader: &Reader, error: &KafkaError, topics: &str) -> Result<()> {
    match error.rdkafka_error_code() {
        Some(
            code @ (Code::TopicAuthorizationFailed
            | Code::UnknownTopicOrPartition
            | Code::UnknownPartition
            | Code::BadMessage
            | Code::BadCompression),
        ) => Err(refusal(code, topics)),
        _ if reader.context().is_refused() => bail!("cannot reach Kafka: {}", reader.context().explain(error)),
        _ => Ok(()),
    }
}

fn pass_on(message: &BorrowedMessage, read: &Read, replies: &Replies) -> Result<()> {
    let blob = |bytes: &[u8]| Blob(bytes.to_vec());
    let record = Record {
        time: message.timestamp().to_millis().and_then(|time| Timestamp::from_millisecond(time).ok()),
        topic: message.topic().to_owned(),
        position: Some(position(message.topic(), message.partition(), message.offset())),
        key: message.key().map(blob),
        headers: kafka::headers(message).map(|(name, value)| (name.to_owned(), blob(value))).collect(),
        value: message.payload().map(blob),
    };
    if read.wants(&record) { reply(replies, Reply::Record(record)) } else { Ok(()) }
}

fn position(topic: &str, partition: i32, offset: i64) -> String {
    format!("{topic}:{partition}={offset}")
}

fn reply(replies: &Replies, reply: Reply) -> Result<()> {
    replies.blocking_send(reply).map_err(|_| anyhow!("the plugin has gone"))
}

fn write(connection: &Connection, Write { topic, key, content_type, value }: &Write) -> Result<String> {
    let context = connection.context();
    let producer: FutureProducer<Context> = connection.client(WRITER, context.clone()).map_err(Error::msg)?;
    let mut record = FutureRecord::<String, _>::to(topic).payload(&value.0);
    record.key = key.as_ref();
    record.headers =
        content_type.as_ref().map(|it| OwnedHeaders::new().insert(Header { key: "content-type", value: Some(it) }));
    match tokio::runtime::Handle::current().block_on(producer.send(record, Duration::ZERO)) {
        Ok(written) => Ok(position(topic, written.partition, written.offset)),
        Err((error, _)) => Err(match error.rdkafka_error_code() {
            Some(code @ Code::TopicAuthorizationFailed) => refusal(code, topic),
            _ => anyhow!("Kafka has not confirmed the record: {}", context.explain(&error)),
        }),
    }
}
