//! Reads single records, outside the group and one partition at a time. Each call blocks.
//!
//! The group's consumer cannot tell where a batch is unreadable, as its errors name no partition.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use kafka::{
    BoundedDrop, Connection, Context, control, damage,
    rdkafka::{
        Message, Offset,
        consumer::{BaseConsumer, Consumer},
        error::{KafkaError, RDKafkaErrorCode as Code},
        message::BorrowedMessage,
    },
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    fault::{Fault, OrTransient},
    machine::Millis,
    position::Fingerprint,
    report::Defect,
    topics,
};

/// The timeout for reading one record.
const TIMEOUT: Duration = Duration::from_secs(20);

/// What a reader that starts at some offset gets first.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ProbeResult {
    /// A record and its timestamp. Its offset is later than the requested one if no committed record is there.
    Record(Fingerprint, Millis),
    End,
    OutOfRange,
    Unreadable(Defect),
}

/// The batch defect that a consumer error stands for, if any.
pub(super) fn defect(code: Code) -> Option<Defect> {
    match code {
        Code::BadCompression => Some(Defect::Compression),
        _ => damage::is_damage(code).then_some(Defect::Checksum),
    }
}

pub(super) fn fingerprint(record: &BorrowedMessage) -> Fingerprint {
    let headers = kafka::headers(record).map(|(_, value)| value);
    let parts = record.key().into_iter().chain(record.payload()).chain(headers);
    let time = record.timestamp().to_millis().unwrap_or_default() as u64;
    Fingerprint { offset: record.offset(), hash: parts.fold(time, |hash, part| xxh3_64_with_seed(part, hash)) }
}

pub(super) struct Probe<'a> {
    connection: &'a Connection,
    group_id: &'a str,
    /// Created on the first read.
    consumer: Option<BoundedDrop<BaseConsumer<Context>>>,
}

impl<'a> Probe<'a> {
    pub(super) fn new(connection: &'a Connection, group_id: &'a str) -> Self {
        Self { connection, group_id, consumer: None }
    }

    pub(super) fn read(&mut self, topic: &str, partition: i32, offset: i64) -> Result<ProbeResult, Fault> {
        let consumer = match &mut self.consumer {
            Some(consumer) => consumer,
            none => {
                let properties =
                    Vec::from_iter(damage::PROBE_PROPERTIES.into_iter().chain([("group.id", self.group_id)]));
                none.insert(control::client(self.connection, &properties).cannot("make a Kafka client")?)
            }
        };
        let action = format!("read partition {partition} of {topic}");
        consumer.assign(&topics::list([(topic, partition, Offset::Offset(offset))])).cannot(&action)?;
        let started = Instant::now();
        while started.elapsed() < TIMEOUT {
            let code = match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(record)) => {
                    let time = record.timestamp().to_millis().and_then(|time| time.try_into().ok());
                    return Ok(ProbeResult::Record(fingerprint(&record), time.unwrap_or_default()));
                }
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(ProbeResult::End),
                Some(Err(error)) => error.rdkafka_error_code(),
                None => None,
            };
            match (code, code.and_then(defect)) {
                (_, Some(defect)) => return Ok(ProbeResult::Unreadable(defect)),
                (Some(Code::AutoOffsetReset), _) => return Ok(ProbeResult::OutOfRange),
                (Some(Code::TopicAuthorizationFailed), _) => return Err(Fault::unreadable([topic])),
                _ => {}
            }
        }
        Err(consumer.context().recent_error().unwrap_or_else(|| "no answer".into())).cannot(&action)
    }

    /// The first readable offset after the unreadable start of `log`.
    pub(super) fn first_readable(&mut self, topic: &str, partition: i32, log: Range<i64>) -> Result<i64, Fault> {
        damage::first_intact(log, |offset| {
            Ok(matches!(self.read(topic, partition, offset)?, ProbeResult::Unreadable(_)))
        })
    }
}
