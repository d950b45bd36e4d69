//! Finds the record batches that cannot be read, by reading single records.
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
    message::BorrowedMessage,
};
use serde::{Deserialize, Serialize};

use crate::{BoundedDrop, Connection, Context, control};

/// The timeout for reading one record.
const TIMEOUT: Duration = Duration::from_secs(20);

const PROPERTIES: [(&str, &str); 9] = [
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

/// Why a batch cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Defect {
    /// See [`is_damage`].
    Checksum,
    /// It cannot be decompressed.
    Compression,
}

/// The defect that a consumer's error stands for, if any.
pub fn defect(code: Code) -> Option<Defect> {
    if code == Code::BadCompression { Some(Defect::Compression) } else { is_damage(code).then_some(Defect::Checksum) }
}

/// Whether a consumer's error stands for a damaged batch. The byte for a batch's version is outside its checksum.
pub fn is_damage(code: Code) -> bool {
    matches!(code, Code::BadMessage | Code::NotImplemented)
}

/// What a reader that starts at some offset gets first.
pub enum Found<'a> {
    /// Its offset is later than the requested one if no committed record is there.
    Record(BorrowedMessage<'a>),
    /// The end of the partition.
    End,
    /// The log does not have the offset.
    OutOfRange,
    /// A batch with this defect.
    Unreadable(Defect),
}

/// Why a [`Probe`] found nothing.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The login may not read this topic.
    #[error("Kafka refuses to read {0}: grant Read on it")]
    Denied(String),
    /// Any other cause.
    #[error("{0}")]
    Failed(String),
}

/// Reads one partition at a time, and blocks. It does not join its group, and needs only the right to describe it.
pub struct Probe<'a> {
    connection: &'a Connection,
    group_id: &'a str,
    consumer: Option<BoundedDrop<BaseConsumer<Context>>>,
}

impl<'a> Probe<'a> {
    /// It connects at the first read.
    pub fn new(connection: &'a Connection, group_id: &'a str) -> Self {
        Self { connection, group_id, consumer: None }
    }

    fn consumer(&mut self) -> Result<&BaseConsumer<Context>, String> {
        let properties = Vec::from_iter(PROPERTIES.into_iter().chain([("group.id", self.group_id)]));
        let consumer = self.consumer.take().map_or_else(|| control::client(self.connection, &properties), Ok)?;
        Ok(&**self.consumer.insert(consumer))
    }

    /// Reads at `offset`.
    pub fn read(&mut self, topic: &str, partition: i32, offset: i64) -> Result<Found<'_>, ReadError> {
        let failed = |cause: &str| ReadError::Failed(format!("cannot read partition {partition} of {topic}: {cause}"));
        let consumer = self.consumer().map_err(|cause| failed(&cause))?;
        let (mut list, started) = (TopicPartitionList::new(), Instant::now());
        let assigned = list.add_partition_offset(topic, partition, Offset::Offset(offset));
        assigned.and_then(|()| consumer.assign(&list)).map_err(|error| failed(&error.to_string()))?;
        while started.elapsed() < TIMEOUT {
            let code = match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(record)) => return Ok(Found::Record(record)),
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(Found::End),
                Some(Err(error)) => error.rdkafka_error_code(),
                None => None,
            };
            match (code, code.and_then(defect)) {
                (_, Some(defect)) => return Ok(Found::Unreadable(defect)),
                (Some(Code::AutoOffsetReset), _) => return Ok(Found::OutOfRange),
                (Some(Code::TopicAuthorizationFailed), _) => return Err(ReadError::Denied(topic.to_owned())),
                _ => {}
            }
        }
        Err(failed(consumer.context().recent_error().as_deref().unwrap_or("no answer")))
    }

    /// The defect of the batch at `offset`, if it has one.
    pub fn defect_at(&mut self, topic: &str, partition: i32, offset: i64) -> Result<Option<Defect>, ReadError> {
        Ok(if let Found::Unreadable(defect) = self.read(topic, partition, offset)? { Some(defect) } else { None })
    }
}

/// Reads at each of `positions`, a topic, partition and offset, until one fails its checksum. Returns its index and the
/// damaged offsets. It blocks.
pub fn find(
    connection: &Connection,
    group_id: &str,
    positions: &[(&str, i32, i64)],
) -> Result<Option<(usize, Range<i64>)>, String> {
    let mut probe = Probe::new(connection, group_id);
    for (index, &(topic, partition, start)) in positions.iter().enumerate() {
        let is_damaged = |probe: &mut Probe, offset| {
            probe
                .defect_at(topic, partition, offset)
                .map(|it| it == Some(Defect::Checksum))
                .map_err(|it| it.to_string())
        };
        if is_damaged(&mut probe, start)? {
            let watermarks = probe.consumer()?.fetch_watermarks(topic, partition, control::TIMEOUT);
            let log = start..watermarks.map_err(|error| error.to_string())?.1;
            return Ok(Some((index, start..first_intact(log, |offset| is_damaged(&mut probe, offset))?)));
        }
    }
    Ok(None)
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
