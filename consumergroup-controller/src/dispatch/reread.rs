//! Reads single records again, to see whether a log still has them.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use kafka::{
    Context, control,
    rdkafka::{
        Message, Offset, TopicPartitionList,
        consumer::{BaseConsumer, Consumer},
        error::{KafkaError, KafkaResult},
    },
};

use super::{
    checkpoint::RecordStamp,
    partition::{PartitionId, PartitionOffsets},
    plan::Plan,
};

/// How many records to read: the one that was read last, and the next.
const RECORDS: usize = 2;

type Found = BTreeMap<PartitionId, Vec<RecordStamp>>;

/// The first two records from each of `offsets` on, as far as they exist and come in time. It blocks.
pub(super) fn records(plan: &Plan, offsets: &PartitionOffsets, within: Duration) -> Found {
    let (mut found, deadline) = (Found::new(), Instant::now() + within);
    if offsets.is_empty() {
        return found;
    }
    let properties = [
        // It does not join the group.
        ("group.id", &*plan.subscription.properties["group.id"]),
        ("enable.auto.commit", "false"),
        ("enable.partition.eof", "true"),
        // An offset outside the log has no records.
        ("auto.offset.reset", "latest"),
        ("max.partition.fetch.bytes", "16384"),
        ("message.max.bytes", "65536"),
        ("fetch.max.bytes", "524288"),
        ("queued.max.messages.kbytes", "256"),
        ("fetch.queue.backoff.ms", "10"),
        ("fetch.wait.max.ms", "10"),
    ];
    let consumer = control::client::<BaseConsumer<Context>>(&plan.connection, &properties);
    // One topic at a time, because the end of a partition is reported without its topic.
    let is_complete = consumer.is_ok_and(|consumer| {
        let mut topics = plan.subscription.topics.iter().enumerate();
        topics.all(|topic| read_topic(&consumer, topic, offsets, deadline, &mut found) == Ok(true))
    });
    if !is_complete {
        tracing::warn!("cannot read the last records again: a log that was cut may go unnoticed");
    }
    found
}

/// Reads one topic's records into `found`. Returns whether every partition answered.
fn read_topic(
    consumer: &BaseConsumer<Context>,
    (index, topic): (usize, &String),
    offsets: &PartitionOffsets,
    deadline: Instant,
    found: &mut Found,
) -> KafkaResult<bool> {
    let (mut list, mut open) = (TopicPartitionList::new(), Vec::new());
    for ((_, partition), offset) in offsets.iter().filter(|(id, _)| id.0 == index) {
        list.add_partition_offset(topic, *partition, Offset::Offset(*offset))?;
        open.push(*partition);
    }
    if !open.is_empty() {
        consumer.assign(&list)?;
    }
    while !open.is_empty() && Instant::now() < deadline {
        let done = match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(record)) if record.topic() == topic && open.contains(&record.partition()) => {
                let stamps = found.entry((index, record.partition())).or_default();
                stamps.push(RecordStamp::new(record.offset(), record.timestamp().to_millis()));
                (stamps.len() == RECORDS).then(|| record.partition())
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => Some(partition),
            // After that the client may jump to any offset.
            Some(Err(error)) if error.rdkafka_error_code().is_some_and(kafka::damage::is_damage) => return Err(error),
            _ => None,
        };
        if let Some(partition) = done {
            open.retain(|other| *other != partition);
            let mut list = TopicPartitionList::new();
            list.add_partition(topic, partition);
            consumer.pause(&list)?;
        }
    }
    Ok(open.is_empty())
}
