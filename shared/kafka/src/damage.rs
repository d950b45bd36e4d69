//! Finds the records whose checksum does not match.
//!
//! A consumer's error names no partition. After it librdkafka loses its place in the fetch, and may stall, or jump to
//! any offset. So the consumer must not be polled again until the partition is known and paused.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode as Code},
};

use crate::{Connection, Context, control};

/// The timeout of the whole search.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Of a consumer that reads single records, outside its group.
pub const PROBE_PROPERTIES: [(&str, &str); 9] = [
    ("isolation.level", "read_committed"),
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "error"),
    // One batch at a time, and no wait for the last fetch.
    ("max.partition.fetch.bytes", "1"),
    ("queued.min.messages", "1"),
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.error.backoff.ms", "10"),
    ("fetch.wait.max.ms", "10"),
];

/// Whether a consumer's error stands for a damaged batch. The byte for a batch's version is outside its checksum.
pub fn is_damage(code: Code) -> bool {
    matches!(code, Code::BadMessage | Code::NotImplemented)
}

/// Reads at each of `positions`, a topic, partition and offset, until one is damaged. Returns its index and the damaged
/// offsets. It blocks. It does not join the group, and needs only the right to describe it.
pub fn find(
    connection: &Connection,
    group_id: &str,
    positions: &[(&str, i32, i64)],
) -> Result<Option<(usize, Range<i64>)>, String> {
    let properties = Vec::from_iter(PROBE_PROPERTIES.into_iter().chain([("group.id", group_id)]));
    let consumer = control::client::<BaseConsumer<Context>>(connection, &properties)?;
    let deadline = Instant::now() + TIMEOUT;
    for (index, &(topic, partition, start)) in positions.iter().enumerate() {
        let is_damaged = |offset| read(&consumer, (topic, partition, offset), deadline);
        if is_damaged(start)? {
            let end = consumer.fetch_watermarks(topic, partition, control::TIMEOUT).map_err(|it| it.to_string())?.1;
            return Ok(Some((index, start..first_intact(start..end, is_damaged)?)));
        }
    }
    Ok(None)
}

fn read(consumer: &BaseConsumer<Context>, position: (&str, i32, i64), deadline: Instant) -> Result<bool, String> {
    let (topic, partition, offset) = position;
    let mut list = TopicPartitionList::new();
    let assigned = list.add_partition_offset(topic, partition, Offset::Offset(offset));
    assigned.and_then(|()| consumer.assign(&list)).map_err(|error| error.to_string())?;
    while Instant::now() < deadline {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => return Ok(false),
            Some(Err(error)) if error.rdkafka_error_code().is_some_and(is_damage) => return Ok(true),
            _ => {}
        }
    }
    Err(consumer.context().recent_error().unwrap_or_else(|| format!("cannot read partition {partition} of {topic}")))
}

/// The first intact offset after the damaged ones at the start of `log`. An exponential search, as a batch can be long.
pub fn first_intact<E>(log: Range<i64>, mut is_damaged: impl FnMut(i64) -> Result<bool, E>) -> Result<i64, E> {
    let (mut damaged, mut intact, mut step) = (log.start, log.end, 1);
    while damaged + 1 < intact {
        let next = damaged + step.min((intact - damaged) / 2);
        match is_damaged(next)? {
            true => (damaged, step) = (next, step * 2),
            false => intact = next,
        }
    }
    Ok(intact)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_the_damage_is_found_in_few_reads() {
        for (intact, end) in [(8, 8), (8, 9), (9, 100), (5_000, 5_000), (5_000, 1 << 40)] {
            let mut reads = 0;
            let is_damaged = |offset| {
                reads += 1;
                Ok::<_, ()>(offset < intact)
            };
            assert_eq!(first_intact(7..end, is_damaged), Ok(intact));
            assert!(reads <= 30, "{reads}");
        }
    }
}
